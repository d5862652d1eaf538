"""Columns as a dictionary of simple shapes, from which every regression picks its terms."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from liftwise.stats.causal.encoding import Column
from liftwise.stats.contrast import Floats, Ints

KNOTS = (0.5, 0.2, 0.8, 0.35, 0.65, 0.05, 0.95)
MOST_LEVELS = 40
WIDE = 300
"""Past this many columns, a number gets only its first four shapes."""


def shapes(values: Floats, knots: tuple[float, ...] = KNOTS) -> list[Floats]:
    """Of a number: itself, its square, its rank and bends at its quantiles. Nothing depends on its origin."""
    known = ~np.isnan(values)
    z = (np.where(known, values, np.median(values[known])) - values[known].mean()) / (values[known].std() or 1)
    _, codes, counts = np.unique(z, return_inverse=True, return_counts=True)
    rank = (np.cumsum(counts) - counts / 2)[codes]
    bends = [np.abs(z - knot) for knot in dict.fromkeys(np.quantile(z, knots))]
    return [z, np.minimum(z**2, 25), rank, *bends][: max(len(counts) - 1, 1)]


@dataclass(frozen=True, eq=False)
class Basis:
    """`atoms` is rows × shapes, each standardised. The first is the constant."""

    table: Floats
    """Rows × columns: numbers, or the codes of levels."""
    is_label: list[bool]
    atoms: Floats
    owner: Ints
    """Each atom's column; -1 for the constant."""
    order: Ints
    """0 for a straight line, a level or a value's absence, 1 for a square, and so on."""

    @classmethod
    def of(cls, columns: list["pd.Series[Any]"]) -> Self:
        table, is_label = np.zeros((len(columns[0]), len(columns)), order="F"), []
        made: list[tuple[int, int, Any]] = [(-1, 0, np.ones(len(table)))]
        for index, given in enumerate(columns):
            column = Column.of("", given)
            is_label.append(bool(column and column.levels))
            if column is None:
                continue
            table[:, index] = values = column.read(given)
            if column.levels:
                made += [(index, 0, values == code) for code in range(min(len(column.levels), MOST_LEVELS))]
            else:
                found = shapes(values, KNOTS if len(columns) <= WIDE else KNOTS[:1])
                made += [(index, order, shape) for order, shape in enumerate(found)]
            if column.has_missing:
                made.append((index, 0, np.isnan(values)))
        owner, order = np.array([each[:2] for each in made]).T
        atoms = np.ones((len(table), len(made)), order="F")
        while len(made) > 1:
            shape = made.pop()[2]
            atoms[:, len(made)] = (shape - shape.mean()) / (shape.std() or 1)
        return cls(table, is_label, atoms, owner, order)

    def of_columns(self, columns: Collection[int], orders: int = 99) -> Ints:
        """The atoms of those columns, or their simplest ones."""
        return np.flatnonzero(np.isin(self.owner, list(columns)) & (self.order < orders))

    @cached_property
    def factors(self) -> Ints:
        """The atoms that interactions are made of: lines, squares and the commonest levels."""
        position = np.arange(len(self.owner)) - np.searchsorted(self.owner, self.owner)
        return np.flatnonzero((self.owner >= 0) & (self.order < 2) & (position < 6))

    @cached_property
    def factor_values(self) -> Any:
        return self.atoms[:, self.factors].astype(np.float32)

    @cached_property
    def factor_sizes(self) -> Any:
        """The mean square of each product of two factors."""
        squares = self.factor_values**2
        return squares.T @ squares / len(squares) + 1e-6
