"""Sums of products of columns by cell, for rows that are in memory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import pairwise
from typing import Self

import numpy as np

from liftwise.stats.contrast import Floats, Ints

TINY = 1e-85
"""A smaller number counts as 0: its powers would have lost their digits."""
_FEW_CELLS = 64
"""Up to this many cells, each sum is a dot product of its own, so that no other column can change its last digit.
With more, one matrix product for each cell is much faster."""


@dataclass(frozen=True)
class Products:
    """A list of products to sum, each of some `columns`. The first column is a constant 1."""

    columns: list[int]
    pairs: Ints
    """Three rows: the positions in `columns` of each product's two factors, and its index among the sums. Sorted."""
    longer: dict[int, list[int]]
    """The positions of the factors of each product that has more than two, by its index among the sums."""

    @classmethod
    def among(cls, sums: Mapping[tuple[int, ...], int], columns: list[int]) -> Self:
        """Picks the products of these columns out of `sums`, which gives each product's index by its factors."""
        position = {column: index for index, column in enumerate(columns)}
        pairs, longer = [], {}
        for factors, place in sums.items():
            if factors[0] not in position:
                continue
            own = [position[factor] for factor in factors]
            if len(own) > 2:
                longer[place] = own
            elif len(own) == 2:
                pairs.append([*own, place])
            else:  # A plain sum is a product with the constant.
                pairs.append([0, own[0], place])
        return cls(columns, np.array(sorted(pairs)).T, longer)

    @cached_property
    def _runs(self) -> list[tuple[int, slice]]:
        """The pairs in their order, as first factors that each go with a range of second factors."""
        first, second, _ = self.pairs
        breaks = np.flatnonzero((np.diff(first) != 0) | (np.diff(second) != 1)) + 1
        edges = [0, *breaks, len(first)]
        return [(int(first[start]), slice(second[start], second[end - 1] + 1)) for start, end in pairwise(edges)]

    def add(self, values: Sequence[tuple[Floats, float]], rows: Ints, cell: Ints, sums: Floats) -> Floats:
        """Adds the rows' products to `sums[cell]`, and returns the centred columns, with the rows by cell.

        `values` are the columns after the first, each with the centre that it is taken about.
        """
        # NumPy sorts short integers by radix, in one pass.
        rows = rows[np.argsort(cell.astype(np.min_scalar_type(len(sums))), kind="stable")]
        counts = np.bincount(cell)
        cells = np.flatnonzero(counts)
        edges = np.append(0, counts[cells].cumsum())
        z = np.empty((len(self.columns), len(rows)))
        z[0] = 1
        for (column, centre), centred in zip(values, z[1:], strict=True):
            column.take(rows, out=centred, mode="clip")
            if centre:
                centred -= centre
        first, second, places = self.pairs
        with np.errstate(invalid="ignore", over="ignore"):
            for each, (start, end) in zip(cells, pairwise(edges), strict=True):
                part = z[:, start:end]
                part[np.vecdot(part, part) < TINY**2] = 0
                if len(sums) <= _FEW_CELLS:
                    sums[each, places] += np.concatenate([np.vecdot(part[one], part[run]) for one, run in self._runs])
                else:
                    sums[each, places] += (part @ part.T)[first, second]
            for place, factors in self.longer.items():
                sums[cells, place] += np.add.reduceat(reduce(np.multiply, (z[at] for at in factors)), edges[:-1])
        return z
