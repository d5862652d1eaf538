"""Analysing data that is already in memory."""

from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from liftwise.definitions.catalog import define, words_in
from liftwise.definitions.dates import When
from liftwise.definitions.errors import DefinitionError
from liftwise.definitions.plan import make_plan
from liftwise.readout import Readout
from liftwise.warehouse.assignment import POSITION
from liftwise.warehouse.connection import connect

_SOURCE_KEYS = ("unit", "time", "time_format", "columns", "categorical")


def analyze(data: Any, /, *, as_of: When = None, name: str = "analysis", **keys: Any) -> Readout:
    """Analyses a pandas, Polars or Arrow table as the assignment. It is left unchanged, and nothing is stored.

    `keys` are an experiment's, and the assignment's `unit`, `time`, `time_format`, `columns` and
    `categorical`. Further tables join as `sources={"orders": {"table": frame, "unit": ..., "time": ...}}`,
    and `population` may be a table.
    """
    own = {key: keys.pop(key) for key in _SOURCE_KEYS if key in keys}
    sources = {"data": {"table": data} | own | keys.pop("assignment", {})} | keys.pop("sources", {})
    if not isinstance(keys.get("population"), str | dict | None):
        sources["population"], keys["population"] = {"table": keys["population"]}, "population"
    mentioned = set(words_in([keys, sources]))
    tables = {}
    for index, (source, entry) in enumerate(sources.items()):
        if (isinstance(entry, dict) and not isinstance(entry.get("table", ""), str)) or source == "data":
            tables[f"frame_{index}"] = _as_arrow(entry["table"], mentioned)
            sources[source] = entry | {"table": f"frame_{index}"}
    rows = len(tables["frame_0"])
    tables["frame_0"] = tables["frame_0"].append_column(POSITION, pa.array(np.arange(rows)))
    document = {"assignment": "data", "sources": sources, "model_units": max(rows, 100)}
    plan = make_plan(define(name, document, keys, "analyze()"), as_of)
    readout = Readout.of(plan, partial(connect, None, Path.cwd(), tables))
    labels = data.index if isinstance(data, pd.DataFrame) else pd.RangeIndex(rows)
    return readout if plan.assignment.unit else replace(readout, index=labels)


def _as_arrow(data: Any, mentioned: set[str]) -> pa.Table:
    if isinstance(data, pd.DataFrame):
        table = pa.table([_column(values) for _, values in data.items()], [str(name) for name in data.columns])
    elif hasattr(data, "__arrow_c_stream__"):
        table = pa.table(data)
    else:
        raise DefinitionError(f"Expected a pandas, Polars or Arrow table, not {type(data).__name__}.")
    # SQL cannot tell names apart by letter case, so of such twins only the one in use is kept.
    alike = Counter(name.casefold() for name in table.column_names)
    kept = [i for i, name in enumerate(table.column_names) if alike[name.casefold()] == 1 or name in mentioned]
    for name, count in Counter(table.column_names[i].casefold() for i in kept).items():
        if count > 1:
            raise DefinitionError(f"{count} columns are named '{name}', letter case aside. Rename all but one.")
    return table.select(kept)


def _column(values: "pd.Series[Any]") -> pa.Array:
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # Mixed types, as from a spreadsheet.
        return pa.array(values.astype("string"))
