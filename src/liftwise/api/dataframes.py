"""Analysing data that is already in memory."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from liftwise.api.readout import Readout
from liftwise.definitions.catalog import define, words_in
from liftwise.definitions.dates import When
from liftwise.definitions.resolve import make_plan
from liftwise.errors import DataError, DefinitionError
from liftwise.warehouse.engines.connection import connect
from liftwise.warehouse.names import distinct_names, find_column
from liftwise.warehouse.units.assignment import POSITION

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
            _refuse_rounded_ids(tables[f"frame_{index}"], entry.get("unit", {}))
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
        advice = " For a file, use liftwise.Project().run(path, ...)." if isinstance(data, str | Path) else ""
        raise DefinitionError(f"Expected a pandas, Polars or Arrow table, not {type(data).__name__}.{advice}")
    # DuckDB has no half-precision floats.
    table = table.cast(
        pa.schema(each.with_type(pa.float32()) if each.type == pa.float16() else each for each in table.schema)
    )
    try:
        return table.select(distinct_names(table.column_names, mentioned))
    except DataError as error:
        raise DefinitionError(str(error)) from None


def _refuse_rounded_ids(table: pa.Table, unit: Any) -> None:
    for name in unit.values() if isinstance(unit, dict) else [unit]:
        if (found := find_column(str(name), table.column_names)) and pa.types.is_floating(table[found].type):
            ids = np.abs(table[found].to_numpy())
            if (ids > 2.0 ** (np.finfo(ids.dtype).nmant + 1)).any():
                raise DataError(
                    f"The ids in '{found}' are floats, too large to be exact, so units may have been merged. "
                    "Load them as text or as Int64."
                )


def _column(values: "pd.Series[Any]") -> pa.Array:
    try:
        return pa.array(values, from_pandas=values.hasnans)
    except (pa.ArrowException, OverflowError):  # Mixed types, as from a spreadsheet.
        return pa.array(values.astype("string"))
