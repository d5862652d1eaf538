"""Small projects on a warehouse loaded from DataFrames."""

import json
from dataclasses import dataclass
from pathlib import Path

import duckdb
import pandas as pd
import pyarrow as pa

from liftwise import Project

SOURCES = {
    "exposures": {"table": "exposures", "unit": "user_id", "time": "exposed_at"},
    "orders": {"table": "orders", "unit": "user_id", "time": "ordered_at"},
    "users": {"table": "users", "unit": "user_id"},
}
REVENUE = {"source": "orders", "agg": "sum", "expr": "amount"}


@dataclass
class Shop:
    root: Path

    def load(self, **tables):
        with duckdb.connect(self.root / "shop.duckdb") as database:
            for name, table in tables.items():
                database.execute(f"drop table if exists {name}")
                database.from_arrow(pa.Table.from_pandas(table, preserve_index=False)).create(name)
        (self.root / "liftwise.yaml").write_text("warehouse: duckdb:///shop.duckdb\n")
        return self

    def define(self, sources=None, metrics=None, **keys):
        """Writes the experiment `test`. JSON is YAML."""
        shared = {"sources": SOURCES | (sources or {}), "metrics": {"revenue": REVENUE} | (metrics or {})}
        usual = {"assignment": "exposures", "variant": "variant", "control": "a", "start": "2026-01-01"}
        for name, document in (("warehouse", shared), ("experiments", usual | {"primary": ["revenue"]} | keys)):
            (self.root / name).mkdir(exist_ok=True)
            (self.root / name / "test.yaml").write_text(json.dumps(document, indent=1))
        return Project(self.root)


def stamps(values):
    return pd.to_datetime(pd.Series(values), format="ISO8601").astype("datetime64[us]")


def exposures(rows, *extra):
    table = pd.DataFrame(rows, columns=["user_id", "variant", "exposed_at", *extra])
    return table.assign(exposed_at=stamps(table.exposed_at))


def orders(rows, *extra):
    table = pd.DataFrame(rows, columns=["user_id", "ordered_at", "amount", *extra])
    return table.assign(ordered_at=stamps(table.ordered_at))


def effect(readout, **wanted):
    """The one effect with these fields; by default a headline, over all units."""
    wanted = {"segment": None} | ({} if "method" in wanted else {"headline": True}) | wanted
    (found,) = [each for each in readout.result.effects if all(getattr(each, k) == v for k, v in wanted.items())]
    return found


def check(readout, name):
    """The worst check of that name."""
    found = [each for each in readout.checks if each.name == name]
    return max(found, key=lambda each: ["pass", "warn", "fail"].index(each.status))
