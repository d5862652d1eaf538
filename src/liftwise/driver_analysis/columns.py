"""Converts the columns of a user's table to the outcome, the times and the candidate drivers of a search."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from liftwise.definitions.names import find_column
from liftwise.definitions.suggestions import suggest
from liftwise.definitions.values import YES_NO_WORDS
from liftwise.errors import DataError, DefinitionError
from liftwise.frames import as_pandas, days_since_1970, holds_times

MOST_DISTINCT_SHARE = 0.5
"""Text with more distinct values than this share of the rows is taken for an id."""


def as_frame(data: Any) -> pd.DataFrame:
    """Converts a pandas, Polars or Arrow table to a DataFrame whose rows are numbered from 0."""
    return as_pandas(data, file_method="drivers").reset_index(drop=True)


def columns_named(frame: pd.DataFrame, names: Sequence[str]) -> list[str]:
    """Finds the columns of a frame that the user means by `names`."""
    return find_columns(names, list(frame.columns))


def find_columns(names: Sequence[str], columns: Collection[str]) -> list[str]:
    """Finds the column that each name means, or raises with a suggestion. One name may be given without a list."""
    if isinstance(names, str):
        names = [names]
    matches = []
    for name in dict.fromkeys(map(str, names)):
        column = find_column(name, columns)
        if column is None:
            raise DefinitionError(f"There is no column '{name}'. {suggest(name, columns)}")
        matches.append(column)
    return matches


def _as_numbers_or_categories(values: "pd.Series[Any]") -> "pd.Series[Any]":
    """Converts a column to floats where its type allows, and else to categories. Times count in days."""
    if holds_times(values):
        return days_since_1970(values)
    kind = pd.api.types.infer_dtype(values)
    if kind in ("timedelta64", "timedelta"):
        return pd.to_timedelta(values) / pd.Timedelta(days=1)
    if kind in ("floating", "integer", "mixed-integer-float", "decimal", "boolean"):
        return pd.Series(values.to_numpy(float, na_value=np.nan), values.index, name=values.name)
    return values.astype(str).astype("category")


def as_outcome(given: "pd.Series[Any]") -> "pd.Series[float]":
    """Converts the outcome column to floats, reading yes/no words as 1 and 0. Other text or infinity is an error."""
    values = _as_numbers_or_categories(given)
    if isinstance(values.dtype, pd.CategoricalDtype):
        digits = {word: str(number) for word, number in YES_NO_WORDS.items()}
        answers = given.astype(str).str.strip().str.lower().replace(digits)
        values = pd.to_numeric(answers, errors="coerce").astype(float)
        unreadable = given[values.isna() & given.notna()]
        if len(unreadable):
            text = unreadable.iloc[0]
            raise DataError(f"The outcome '{given.name}' must be a number or yes/no, but holds '{text}'. Recode it.")
    if np.isinf(values).any():
        raise DataError(f"The outcome '{given.name}' holds infinite values, so it has no mean. Filter them out.")
    return values


def as_times(given: "pd.Series[Any]") -> "pd.Series[Any]":
    """Converts the time column to numbers, or to time stamps with no zone.

    Time stamps that all show one time of day in their own zone keep their local clock, so that daily steps stay
    even across daylight saving. Others are converted to UTC.
    """
    if pd.api.types.is_numeric_dtype(given):
        if np.isinf(given).any():
            raise DataError(f"The time '{given.name}' holds infinite values. Filter them out.")
        return given
    if isinstance(given.dtype, pd.PeriodDtype):
        return pd.Series(given.dt.to_timestamp())
    if isinstance(given.dtype, pd.DatetimeTZDtype) and given.dt.time.nunique() == 1:
        return pd.Series(given.dt.tz_localize(None))
    stamps = pd.to_datetime(given.astype(object), errors="coerce", utc=True, format="ISO8601")
    unreadable = given[stamps.isna()]
    if len(unreadable):
        text = unreadable.iloc[0]
        raise DataError(f"The time '{given.name}' holds '{text}'. Give numbers, or dates as in 2026-03-02.")
    return stamps.dt.tz_localize(None)


def as_candidates(frame: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Returns the columns that could be drivers, as floats or categories, and a note on each one left out."""
    usable, notes = {}, []
    for name, given in frame.items():
        values = _as_numbers_or_categories(given)
        if values.nunique(dropna=False) < 2:
            notes.append(f"'{name}' never varies, and was left out.")
        elif isinstance(values.dtype, pd.CategoricalDtype) and values.nunique() > MOST_DISTINCT_SHARE * len(values):
            notes.append(f"'{name}' is text that seldom repeats, like an id, and was left out.")
        else:
            usable[name] = values
    if not usable:
        raise DataError(" ".join([f"No column in these {len(frame):,} rows can be a driver.", *notes]))
    return pd.DataFrame(usable), notes
