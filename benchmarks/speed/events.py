"""Times `liftwise run` from events, and measures its memory: python -m benchmarks.speed.events"""

import argparse
import json
import subprocess
import sys
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import numpy as np
import pyarrow as pa

from benchmarks.speed.shop import METRICS, SEGMENTS, write_shop
from liftwise import Project

UNITS = "select user_id, min(exposed_at) as entry, min(variant) as arm {} from exposures group by 1"
JOINED = """from events join units using (user_id)
    where happened_at >= entry - interval 56 day and happened_at < timestamp '2026-03-30'"""


def one_query_each(database):
    """The baseline: one query for each metric, overall and for each segment, with the metric's own history."""
    means = {}
    for name, metric in METRICS.items():
        total = "max" if metric["agg"] == "any" else "sum"
        value = metric.get("expr", "1")
        for segment in (None, *SEGMENTS):
            level = f"min({segment})" if segment else "0"
            rows = database.sql(f"""
                with units as ({UNITS.format(f", {level} as level")}),
                totals as (
                    select user_id, {total}(case when happened_at >= entry then {value} end) as y,
                        {total}(case when happened_at < entry then {value} end) as h
                    {JOINED} and {metric.get("where", "true")} group by 1)
                select arm, level, count(*), sum(y), sum(y * y), sum(h), sum(h * h), sum(y * h)
                from units left join totals using (user_id) group by 1, 2 order by 1, 2""").fetchall()
            means.setdefault(name, float(rows[0][3] / rows[0][2]))
    return means


def floor(database):
    totals = f"select sum(amount) as y {JOINED} group by user_id"
    return database.sql(f"with units as ({UNITS.format('')}) select sum(y) from ({totals})").fetchall()


def whole_process(root):
    command = [sys.executable, "-m", "liftwise", "run", "--json", "--project", root]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def memory_outside_duckdb(root):
    """In bytes: the peak of Python's and NumPy's allocations, imports included, plus that of Arrow's."""
    tracemalloc.start()
    Project(root).run("big").to_html()
    return tracemalloc.get_traced_memory()[1] + pa.default_memory_pool().max_memory()


def timed(work, *arguments):
    began = time.perf_counter()
    return work(*arguments), time.perf_counter() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--units", type=int, default=1_000_000)
    parser.add_argument("--events", type=int, default=20_000_000)
    options = parser.parse_args()
    with TemporaryDirectory() as folder, ProcessPoolExecutor(1, max_tasks_per_child=1) as apart:
        root = Path(folder)
        apart.submit(write_shop, root, options.units, options.events).result()
        result, ours = timed(whole_process, root)
        with duckdb.connect(root / "shop.duckdb", read_only=True) as database:
            database.execute("SET enable_progress_bar = false")
            (means, theirs), (_, least) = timed(one_query_each, database), timed(floor, database)
        plain = [each for each in result["effects"] if each["method"] == "difference" and not each["segment"]]
        np.testing.assert_allclose([each["control_mean"] for each in plain], list(means.values()), rtol=1e-9)
        print(f"liftwise run, whole process: {ours:.1f} s")
        print(f"one query for each metric and segment: {theirs:.1f} s, {theirs / ours:.1f} times as long")
        print(f"the floor, one join and one sum a unit: {least:.1f} s")
        print(f"memory outside DuckDB: {apart.submit(memory_outside_duckdb, root).result() / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
