"""Sums of products of columns by cell, for rows that are in memory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from liftwise.stats.contrast import Floats, Ints

TINY = 1e-85
"""A smaller number counts as 0: its powers would have lost their digits."""


@dataclass(frozen=True)
class Products:
    """A list of products to sum, each of up to three `columns`. The first column is a constant 1."""

    columns: list[int]
    pairs: Ints
    """Three rows: each product's index among the sums, and the positions of its two factors in `columns`."""
    triples: Ints
    """The same for products of three factors, in four rows."""

    @classmethod
    def among(cls, sums: Mapping[tuple[int, ...], int], columns: list[int]) -> Self:
        """Picks the products of these columns out of `sums`, which gives each product's index by its factors."""
        position = {column: index for index, column in enumerate(columns)}
        pairs, triples = [], []
        for factors, place in sums.items():
            if factors[0] not in position:
                continue
            own = [position[factor] for factor in factors]
            if len(own) == 3:
                triples.append([place, *own])
            elif len(own) == 2:
                pairs.append([place, *own])
            else:  # A plain sum is a product with the constant.
                pairs.append([place, own[0], 0])
        return cls(columns, np.array(pairs).T, np.array(triples).T)

    def add(
        self, values: Sequence[tuple[Floats, float]], rows: Ints, cell: Ints, sums: Floats
    ) -> tuple[Floats, Floats]:
        """Adds the rows' products to `sums[cell]`, and returns each column's lowest and highest value.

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
        place, first, second = self.pairs
        with np.errstate(invalid="ignore", over="ignore"):
            for each, (start, end) in zip(cells, pairwise(edges), strict=True):
                part = z[:, start:end]
                squares = part @ part.T
                if (tiny := squares.diagonal() < TINY**2).any():
                    part[tiny] = squares[tiny] = squares[:, tiny] = 0
                sums[each, place] += squares[first, second]
            for place, i, j, k in self.triples.T:
                sums[cells, place] += np.add.reduceat(z[i] * z[j] * z[k], edges[:-1])
        return z.min(axis=1, initial=np.inf), z.max(axis=1, initial=-np.inf)
