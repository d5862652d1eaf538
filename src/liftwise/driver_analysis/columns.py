"""Users' columns as outcomes, times and candidates."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from liftwise.definitions.suggestions import suggest
from liftwise.errors import DataError, DefinitionError
from liftwise.warehouse.names import find_column


def as_frame(data: Any) -> pd.DataFrame:
    if not (isinstance(data, pd.DataFrame) or hasattr(data, "__arrow_c_stream__")):
        raise DefinitionError(f"Expected a pandas, Polars or Arrow table, not {type(data).__name__}.")
    frame: pd.DataFrame = (data if isinstance(data, pd.DataFrame) else pa.table(data).to_pandas()).rename(columns=str)
    for name in frame.columns[frame.columns.duplicated()]:
        raise DefinitionError(f"Several columns are named '{name}'. Rename all but one.")
    return frame.reset_index(drop=True)


def named(frame: pd.DataFrame, names: Sequence[str]) -> list[str]:
    found = {
        str(name): find_column(str(name), list(frame.columns))
        for name in ([names] if isinstance(names, str) else names)
    }
    for name in (name for name, column in found.items() if column is None):
        raise DefinitionError(f"There is no column '{name}'. {suggest(name, list(frame.columns))}")
    return [str(column) for column in found.values()]


def _typed(values: "pd.Series[Any]") -> "pd.Series[Any]":
    """Floats, or a categorical of text. Dates count in days."""
    kind = pd.api.types.infer_dtype(values)
    if kind in ("datetime64", "datetime", "date"):
        return (pd.to_datetime(values, utc=True) - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)
    if kind in ("timedelta64", "timedelta"):
        return pd.to_timedelta(values) / pd.Timedelta(days=1)
    if kind in ("floating", "integer", "mixed-integer-float", "decimal", "boolean"):
        return pd.Series(values.to_numpy(float, na_value=np.nan), values.index, name=values.name)
    return values.astype(str).astype("category")


def as_outcome(given: "pd.Series[Any]") -> "pd.Series[float]":
    values = _typed(given)
    if isinstance(values.dtype, pd.CategoricalDtype):
        answers = given.astype(str).str.lower().replace({"yes": "1", "no": "0", "true": "1", "false": "0"})
        values = pd.to_numeric(answers, errors="coerce").astype(float)
        for text in given[values.isna() & given.notna()][:1]:
            raise DataError(f"The outcome '{given.name}' must be a number or yes/no, but holds '{text}'. Recode it.")
    if np.isinf(values).any():
        raise DataError(f"The outcome '{given.name}' holds infinite values, so it has no mean. Filter them out.")
    return values


def as_times(given: "pd.Series[Any]") -> "pd.Series[Any]":
    """Numbers, or time stamps: on the local clock if they are whole days there, and else in UTC."""
    if pd.api.types.is_numeric_dtype(given):
        if np.isinf(given).any():
            raise DataError(f"The time '{given.name}' holds infinite values. Filter them out.")
        return given
    if isinstance(given.dtype, pd.PeriodDtype):
        return pd.Series(given.dt.to_timestamp())
    if isinstance(given.dtype, pd.DatetimeTZDtype) and given.dt.time.nunique() == 1:
        return pd.Series(given.dt.tz_localize(None))
    stamps = pd.to_datetime(given.astype(object), errors="coerce", utc=True, format="ISO8601")
    for text in given[stamps.isna()][:1]:
        raise DataError(f"The time '{given.name}' holds '{text}'. Give numbers, or dates as in 2026-03-02.")
    return stamps.dt.tz_localize(None)


def as_candidates(frame: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    usable, notes = {}, []
    for name, given in frame.items():
        values = _typed(given)
        if values.nunique(dropna=False) < 2:
            notes.append(f"'{name}' never varies, and was left out.")
        elif isinstance(values.dtype, pd.CategoricalDtype) and 2 * values.nunique() > len(values):
            notes.append(f"'{name}' is text that seldom repeats, like an id, and was left out.")
        else:
            usable[name] = values
    if not usable:
        raise DataError(" ".join([f"No column in these {len(frame):,} rows can be a driver.", *notes]))
    return pd.DataFrame(usable), notes
