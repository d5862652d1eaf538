"""Columns as a dictionary of simple shapes, from which every regression picks its terms."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from liftwise.driver_analysis.layout import Layout
from liftwise.driver_analysis.panel import Panel
from liftwise.stats.contrast import Floats, Ints
from liftwise.stats.learners.encoding import FeatureCoding
from liftwise.stats.linear_algebra import Mask

Term = tuple[int, ...]
"""The product of these atoms."""
Donors = Mapping[int, Any]
"""By column: the row that its value is taken from, or one such row for each row."""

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
    panel: Panel | None
    additive: list[int]

    @classmethod
    def of(cls, layout: Layout) -> Self:
        columns = layout.columns
        table, is_label = np.zeros((len(columns[0]), len(columns)), order="F"), []
        made: list[tuple[int, int, Any]] = [(-1, 0, np.ones(len(table)))]
        for index, given in enumerate(columns):
            column = FeatureCoding.of("", given)
            is_label.append(bool(column and column.levels))
            if column is None:
                continue
            table[:, index] = values = column.reader(given)(slice(None))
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
        return cls(table, is_label, atoms, owner, order, layout.panel, layout.additive)

    def within(self, values: Floats) -> Floats:
        """Less each series' own level. Else models would spend their terms on telling the series apart."""
        return self.panel.within(values) if self.panel else values

    @cached_property
    def centred(self) -> Floats:
        """The atoms, `within`. The constant stays."""
        centred = self.within(self.atoms)
        centred[:, 0] = 1
        return centred

    def values(self, terms: Sequence[Term]) -> Floats:
        """Rows × terms, `within`."""
        found = np.empty((len(self.atoms), len(terms)), order="F")
        for index, term in enumerate(terms):
            found[:, index] = self.centred[:, term[0]] if len(term) == 1 else self.atoms[:, term].prod(axis=1)
        products = [index for index, term in enumerate(terms) if len(term) > 1]
        if self.panel and products:
            found[:, products] = self.within(found[:, products])
        return found

    def moved(self, terms: Sequence[Term], rows: Ints, donors: Donors) -> Floats:
        """Those rows × terms, with some columns taken from other rows."""
        found = np.ones((len(rows), len(terms)))
        for index, term in enumerate(terms):
            for atom in term:
                found[:, index] *= self.atoms[donors.get(self.owner[atom], rows), atom]
        return found

    def touches(self, term: Term, columns: Collection[int]) -> bool:
        return any(self.owner[atom] in columns for atom in term)

    def is_static(self, columns: Collection[int]) -> bool:
        """Whether `within` leaves nothing of them."""
        return bool(self.panel) and not np.any(self.centred[:, self.of_columns(columns, 1)].var(axis=0) > 1e-12)

    def is_of(self, columns: Collection[int]) -> Mask:
        return np.isin(self.owner, np.fromiter(columns, int), kind="table")

    def of_columns(self, columns: Collection[int], orders: int = 99) -> Ints:
        """The atoms of those columns, or their simplest ones."""
        return np.flatnonzero(self.is_of(columns) & (self.order < orders))

    @cached_property
    def factors(self) -> Ints:
        """The atoms that interactions are made of: lines, squares and the commonest levels."""
        position = np.arange(len(self.owner)) - np.searchsorted(self.owner, self.owner)
        return np.flatnonzero((self.owner >= 0) & ~self.is_of(self.additive) & (self.order < 2) & (position < 6))

    @cached_property
    def factor_values(self) -> Any:
        return self.atoms[:, self.factors].astype(np.float32)

    @cached_property
    def factor_sizes(self) -> Any:
        """The mean square of each product of two factors."""
        squares = self.factor_values**2
        return squares.T @ squares / len(squares) + 1e-6
