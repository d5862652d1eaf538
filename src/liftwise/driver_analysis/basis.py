"""Expands each column into simple shapes, called atoms, from which every regression picks its terms."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from liftwise.driver_analysis.layout import DriverLayout
from liftwise.driver_analysis.panel import Panel
from liftwise.stats.contrast import Floats, Ints
from liftwise.stats.learners.encoding import ColumnCoding
from liftwise.stats.linear_algebra import Mask

AtomProduct = tuple[int, ...]
"""A term of a regression: the product of the atoms at these positions."""
Donors = Mapping[int, Any]
"""Changes some columns for a what-if prediction. Each maps to the row whose value it takes, or to one for each row."""

KNOTS = (0.5, 0.2, 0.8, 0.35, 0.65, 0.05, 0.95)
"""The quantiles at which a number may bend, the most useful first."""
MOST_LEVELS = 40
WIDE = 300
"""Past this many columns, a number gets only its first four shapes."""
MOST_SQUARE = 25
"""A square is capped at that of five standard deviations, so that one outlier cannot decide its slope."""
CONSTANT_ATOM, CONSTANT_COLUMN = 0, -1
"""The constant is the first atom, and belongs to no real column."""
LINES, LINES_AND_SQUARES, SIMPLE_SHAPES, ALL_SHAPES = 1, 2, 4, 99
"""How many of a number's `shapes` to take, simplest first. A category's indicators all count as lines."""
MOST_FACTORS_PER_COLUMN = 6


class _Atom(NamedTuple):
    column: int
    complexity: int
    values: Floats | Mask


def shapes(values: Floats, knots: tuple[float, ...] = KNOTS) -> list[Floats]:
    """Returns a number's shapes: itself, its square, its rank, and its distance from each quantile in `knots`.

    None depends on the number's origin. A number with few distinct values gets only as many shapes as it can support.
    """
    is_present = ~np.isnan(values)
    filled = np.where(is_present, values, np.median(values[is_present]))
    standardised = (filled - values[is_present].mean()) / (values[is_present].std() or 1)
    _, codes, counts = np.unique(standardised, return_inverse=True, return_counts=True)
    rank = (np.cumsum(counts) - counts / 2)[codes]
    bends = [np.abs(standardised - knot) for knot in dict.fromkeys(np.quantile(standardised, knots))]
    return [standardised, np.minimum(standardised**2, MOST_SQUARE), rank, *bends][: max(len(counts) - 1, 1)]


@dataclass(frozen=True, eq=False)
class Basis:
    """The atoms of all columns. `atoms` is rows × atoms, each standardised except the first, which is the constant."""

    table: Floats
    """The encoded columns, rows × columns: numbers, or the codes of levels."""
    is_category: list[bool]
    """Whether each column is a category."""
    atoms: Floats
    column_of_atom: Ints
    """Each atom's column, or `CONSTANT_COLUMN`."""
    complexity: Ints
    """How complex each atom is: 0 for a straight line or an indicator, 1 for a square, and so on."""
    panel: Panel | None
    additive: list[int]
    """The columns that may not enter interactions."""

    @classmethod
    def of(cls, layout: DriverLayout) -> Self:
        """Encodes each column, and makes its atoms: shapes of a number, indicators of levels, and one for gaps."""
        columns = layout.columns
        table, is_category = np.zeros((len(columns[0]), len(columns)), order="F"), []
        knots = KNOTS if len(columns) <= WIDE else KNOTS[:1]
        raw_atoms = [_Atom(column=CONSTANT_COLUMN, complexity=0, values=np.ones(len(table)))]
        for index, raw_column in enumerate(columns):
            coding = ColumnCoding.of("", raw_column)
            is_category.append(bool(coding and coding.levels))
            if coding is None:
                continue
            table[:, index] = values = coding.reader(raw_column)(slice(None))
            if coding.levels:
                raw_atoms += [_Atom(index, 0, values == code) for code in range(min(len(coding.levels), MOST_LEVELS))]
            else:
                raw_atoms += [_Atom(index, complexity, shape) for complexity, shape in enumerate(shapes(values, knots))]
            if coding.has_missing:
                raw_atoms.append(_Atom(index, 0, np.isnan(values)))
        column_of_atom, complexity = (
            np.array([atom.column for atom in raw_atoms]),
            np.array([atom.complexity for atom in raw_atoms]),
        )
        atoms = np.ones((len(table), len(raw_atoms)), order="F")
        for position in range(len(raw_atoms) - 1, 0, -1):
            shape = raw_atoms.pop().values  # Each is released once it is copied, to save memory.
            atoms[:, position] = (shape - shape.mean()) / (shape.std() or 1)
        return cls(table, is_category, atoms, column_of_atom, complexity, layout.panel, layout.additive)

    def within(self, values: Floats) -> Floats:
        """Removes each series' fixed effects, if there are series, so that no term is spent on telling them apart."""
        return self.panel.within(values) if self.panel else values

    @cached_property
    def centred(self) -> Floats:
        """The atoms with the series' fixed effects removed. The constant stays."""
        centred = self.within(self.atoms)
        centred[:, CONSTANT_ATOM] = 1
        return centred

    def values(self, terms: Sequence[AtomProduct]) -> Floats:
        """Evaluates the terms, rows × terms, with the series' fixed effects removed."""
        matrix = np.empty((len(self.atoms), len(terms)), order="F")
        for index, term in enumerate(terms):
            matrix[:, index] = self.centred[:, term[0]] if len(term) == 1 else self.atoms[:, term].prod(axis=1)
        products = [index for index, term in enumerate(terms) if len(term) > 1]
        if self.panel and products:
            matrix[:, products] = self.within(matrix[:, products])
        return matrix

    def with_donor_values(self, terms: Sequence[AtomProduct], rows: Ints, donors: Donors) -> Floats:
        """Evaluates the terms on `rows`, as if some columns had the values of the `donors` rows."""
        matrix = np.ones((len(rows), len(terms)))
        for index, term in enumerate(terms):
            for atom in term:
                matrix[:, index] *= self.atoms[donors.get(self.column_of_atom[atom], rows), atom]
        return matrix

    def touches(self, term: AtomProduct, columns: Collection[int]) -> bool:
        """Tells whether the term uses any of the columns."""
        return any(self.column_of_atom[atom] in columns for atom in term)

    def is_static(self, columns: Collection[int]) -> bool:
        """Tells whether the series' fixed effects explain the columns entirely."""
        return self.panel is not None and not np.any(self.centred[:, self.atoms_of(columns, LINES)].var(axis=0) > 1e-12)

    def is_atom_of(self, columns: Collection[int]) -> Mask:
        """Marks the atoms that are made from the columns."""
        return np.isin(self.column_of_atom, np.fromiter(columns, int), kind="table")

    def atoms_of(self, columns: Collection[int], shape_count: int = ALL_SHAPES) -> Ints:
        """Returns the positions of the columns' atoms, up to `shape_count` shapes of each, such as `LINES`."""
        return np.flatnonzero(self.is_atom_of(columns) & (self.complexity < shape_count))

    @cached_property
    def factors(self) -> Ints:
        """The atoms that interactions are made of: lines, squares and the commonest levels."""
        position_in_column = np.arange(len(self.column_of_atom)) - np.searchsorted(
            self.column_of_atom, self.column_of_atom
        )
        may_interact = (self.column_of_atom != CONSTANT_COLUMN) & ~self.is_atom_of(self.additive)
        return np.flatnonzero(
            may_interact & (self.complexity < LINES_AND_SQUARES) & (position_in_column < MOST_FACTORS_PER_COLUMN)
        )

    @cached_property
    def factor_values(self) -> Any:
        """The values of those atoms, rows × factors, in single precision for speed."""
        return self.atoms[:, self.factors].astype(np.float32)

    @cached_property
    def product_mean_squares(self) -> Any:
        """The mean square of each product of two factors."""
        squares = self.factor_values**2
        return squares.T @ squares / len(squares) + 1e-6
