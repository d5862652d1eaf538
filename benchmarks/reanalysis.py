"""CPU seconds of a first run at a million units, and of a reanalysis from its stored moments.

python benchmarks/reanalysis.py
"""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import duckdb

from liftwise import Project

TABLES = """
select setseed(0.5);
create table exposures as select i as user_id, if(random() < 0.5, 'a', 'b') as arm, random() as earlier,
    random() as spend, if(random() < 0.4, 'ios', 'web') as platform,
    timestamp '2026-03-02' + to_seconds(random() * 14 * 86400) as happened from range(1000000) t(i);
create table orders as select floor(random() * 1000000)::bigint as user_id, -30 * ln(1 - random()) as amount,
    timestamp '2026-01-05' + to_seconds(random() * 84 * 86400) as happened from range(20000000);
copy (select arm, spend, earlier, platform from exposures) to '{root}/units.csv';
"""
EXPERIMENTS = {
    "events": {
        "sources": {name: {"table": name, "unit": "user_id", "time": "happened"} for name in ("exposures", "orders")},
        "metrics": {
            "revenue": {"source": "orders", "agg": "sum", "expr": "amount"},
            "orders": {"source": "orders", "agg": "count"},
            "converted": {"source": "orders", "agg": "any", "window": "7d"},
            "order_value": {"numerator": "revenue", "denominator": "orders"},
        },
        "assignment": "exposures",
        "start": "2026-03-02",
        "end": "2026-03-29",
        "primary": ["revenue"],
        "secondary": ["orders", "converted", "order_value"],
    },
    "one_file": {"assignment": {"file": "units.csv"}, "primary": ["spend"], "covariates": ["earlier"]},
}


def cpu(work: Callable[..., object], *arguments: str, **keys: object) -> float:
    """The median of three, children included."""
    spent = []
    for _ in range(3):
        before = sum(os.times()[:4])
        work(*arguments, **keys)
        spent.append(sum(os.times()[:4]) - before)
    return median(spent)


def main(root: Path) -> None:
    with duckdb.connect(root / "shop.duckdb") as warehouse:
        warehouse.execute(TABLES.format(root=root))
    (root / "liftwise.yaml").write_text("warehouse: duckdb:///shop.duckdb")
    (root / "experiments").mkdir()

    def command(*arguments: str) -> None:
        subprocess.run([sys.executable, "-m", "liftwise", *arguments], cwd=root, check=True, capture_output=True)

    for name, keys in EXPERIMENTS.items():
        arms = {"variant": "arm", "control": "a", "segments": ["platform"]}
        (root / "experiments" / f"{name}.yaml").write_text(json.dumps(keys | arms))
        project = Project(root)
        for way, first, again in (
            ("Python", cpu(project.run, name), cpu(project.reanalyze, name, control="b")),
            ("command", cpu(command, "run", name), cpu(command, "reanalyze", name, "--set", "control=b")),
        ):
            print(f"{name}, {way}: run {first:.2f}, reanalyze {again:.2f}, ratio {first / again:.1f}")


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        main(Path(folder))
