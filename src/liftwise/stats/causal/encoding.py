"""Features as they come (numbers, categories, missing values) to matrices that models can read."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from liftwise.errors import Unestimable
from liftwise.stats.causal.threads import chunks, each
from liftwise.stats.contrast import Floats

Matrix = NDArray[np.floating[Any]]
Mask = NDArray[np.bool_]

MOST_LEVELS = 100
"""The commonest levels that get an indicator each, unless a model asks for all. Trees see every level."""


def snap(values: Floats, bits: int) -> Floats:
    """Round to a binary grid, so that noise in the last digits cannot change what a model selects."""
    return np.asarray(np.round(values * 2.0**bits) / 2.0**bits)


@dataclass(frozen=True)
class Column:
    """How one feature is read: a number is centred and scaled, a category is coded by frequency."""

    name: str
    levels: tuple[Any, ...] | None = None
    centre: float = 0.0
    scale: float = 1.0
    has_missing: bool = False

    @classmethod
    def of(cls, name: Any, values: "pd.Series[Any]") -> Self | None:
        """None for a feature that never varies."""
        if not pd.api.types.is_numeric_dtype(values):
            counts = values.value_counts(sort=False)
            counts = counts[counts > 0].sort_values(ascending=False, kind="stable")
            has_missing = bool(counts.sum() < len(values))
            if len(counts) + has_missing < 2:
                return None
            return cls(name, tuple(counts.index), has_missing=has_missing)
        numbers = values.to_numpy(dtype=float, na_value=np.nan)
        known = numbers[np.isfinite(numbers)]
        if not len(known):
            return None
        centre, scale = float(np.median(known[:: 1 + len(known) // 100_000])), float(known.std())
        has_missing = len(known) < len(numbers)
        if scale > 1e-13 * abs(centre):
            return cls(name, None, centre, scale, has_missing)
        return cls(name, None, centre, np.inf, True) if has_missing else None

    def reader(self, values: "pd.Series[Any]") -> Callable[[slice], Floats]:
        """Reads any run of the values. Missing ones, infinities and unseen levels become NaN."""
        if self.levels is None:
            x = values.to_numpy(dtype=float, na_value=np.nan)
            return lambda part: (np.where(np.isfinite(x[part]), x[part], np.nan) - self.centre) / self.scale
        codes, seen = pd.factorize(values)
        position = {level: code for code, level in enumerate(self.levels)}
        known = np.array([*(position.get(level, np.nan) for level in seen), np.nan], dtype=float)
        return lambda part: known[codes[part]]


@dataclass(frozen=True)
class Encoding:
    """The features that vary, and how to read them from any frame that has them."""

    columns: tuple[Column, ...]

    @classmethod
    def of(cls, features: pd.DataFrame) -> Self:
        columns = each(lambda named: Column.of(*named), features.items())
        return cls(tuple(column for column in columns if column is not None))

    def table(self, features: pd.DataFrame, *, exact: bool = False) -> Matrix:
        """One column a feature. Unless `exact`, in single precision and free of last-digit noise."""
        absent = [column.name for column in self.columns if column.name not in features.columns]
        if absent:
            raise Unestimable(f"The model needs {', '.join(absent)}, which the data lacks. Add those columns.")
        table = np.empty((len(features), len(self.columns)), np.float64 if exact else np.float32)
        readers = [column.reader(features[column.name]) for column in self.columns]

        def fill(part: slice) -> None:
            for index, read in enumerate(readers):
                table[part, index] = read(part) if exact else snap(read(part), 24)

        each(fill, chunks(len(table)))
        return table

    def parts(self, most_levels: int | None = MOST_LEVELS) -> list[tuple[int, int | None]]:
        """What `expand` makes, as (feature, part): None is the number, -1 its absence, 0 and up a level."""
        parts: list[tuple[int, int | None]] = []
        for index, column in enumerate(self.columns):
            if column.levels is None:
                parts.append((index, None))
            else:
                first = 1 if len(column.levels) <= 2 and not column.has_missing else 0
                parts += [(index, level) for level in range(first, len(column.levels[:most_levels]))]
            if column.has_missing:
                parts.append((index, -1))
        return parts

    def expand(self, table: Matrix, most_levels: int | None = MOST_LEVELS) -> Matrix:
        """Numbers only: an indicator a level, and a missing number as the median plus an indicator."""
        parts = self.parts(most_levels)
        source = np.asfortranarray(table)
        matrix = np.empty((len(table), len(parts)), table.dtype, order="F")
        for target, (index, part) in enumerate(parts):
            values = source[:, index]
            if part is None:
                matrix[:, target] = np.where(np.isnan(values), 0, values)
            else:
                matrix[:, target] = np.isnan(values) if part < 0 else values == part
        return matrix

    def label(self, index: int, part: int | None) -> str:
        column = self.columns[index]
        if part is None:
            return str(column.name)
        return f"{column.name} is missing" if part < 0 else f"{column.name} = {(column.levels or ())[part]}"
