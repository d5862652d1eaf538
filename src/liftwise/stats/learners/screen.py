"""Proposes the terms that the formula should try next, from histograms of its residual."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from liftwise.stats.contrast import Floats
from liftwise.stats.learners.terms import Factor, FactorShape, Term, evaluate, multiply
from liftwise.stats.linear_algebra import Matrix

BINS = 48
FEWEST_ROWS = 8
"""A knot needs this many rows on either side."""
KNOT_ROWS = 4000
"""A column's knots are placed by looking at no more than about this many of its rows."""
LEAST_PRODUCT_CHI_SQUARE = 4
LINE_PREFERENCE = 1.5
"""A line's gain is multiplied by this, since steps and hinges get the best of many knots and a line has one try."""
_LATER_BINS = np.triu(np.ones((BINS, BINS), np.float32), 1)


class _Proposal(IntEnum):
    """The kinds of factor that are scored, which number the first axis of the gains in `Screen.propose`."""

    LINE = 0
    STEP = 1
    HINGE = 2


class _Gains(NamedTuple):
    """How far the loss would fall with each kind of factor, as bins × parents × columns. A line has only one bin."""

    line: Matrix
    step: Matrix
    hinge: Matrix

    def of(self, kind: _Proposal) -> Matrix:
        return {_Proposal.LINE: self.line, _Proposal.STEP: self.step, _Proposal.HINGE: self.hinge}[kind]


class Screen:
    """Scores every knot of every column, times any parent term, from histograms of the residual.

    Histograms are bins × parents × columns, so that sums over bins are products with one small matrix.
    """

    def __init__(self, inputs: Matrix) -> None:
        """Sorts every column into bins, and builds the sparse matrix that adds rows up by bin."""
        from scipy.sparse import csc_array

        row_count, column_count = inputs.shape
        self.inputs = inputs
        self.centred = inputs - inputs.mean(axis=0)
        # Each column's knots are the upper edges of its bins, and are padded with infinity.
        self.knots = np.full((column_count, BINS), np.inf)
        codes = np.empty((row_count, column_count), np.int32)
        self.is_two_valued = np.zeros(column_count, bool)
        for column in range(column_count):
            knots = _candidate_knots(inputs[:: 1 + row_count // KNOT_ROWS, column])
            self.is_two_valued[column] = len(knots) <= 1
            self.knots[column, : len(knots)] = knots
            codes[:, column] = np.searchsorted(knots, inputs[:, column]) * column_count + column
        starts = np.arange(0, row_count * column_count + 1, column_count, dtype=np.int32)
        self.bin_membership = csc_array(
            (np.ones(row_count * column_count, np.float32), codes.ravel(), starts), (column_count * BINS, row_count)
        )
        counts = (
            np.bincount(codes.ravel(), minlength=column_count * BINS).astype(np.float32).reshape(BINS, 1, column_count)
        )
        totals = np.bincount(codes.ravel(), inputs.ravel(), column_count * BINS).reshape(BINS, 1, column_count)
        self.bin_means = (totals / np.maximum(counts, 1)).astype(np.float32)
        self.knots_by_bin = np.where(np.isfinite(self.knots), self.knots, 0).T[:, None].astype(np.float32, order="C")
        self.has_enough_rows = (_sum_above(counts) >= FEWEST_ROWS) & (row_count - _sum_above(counts) >= FEWEST_ROWS)

    def propose(self, parents: list[Term], gradient: Floats, weights: Floats, count: int) -> list[Term]:
        """Finds the `count` most promising products of a parent term and a new factor, and returns terms to try."""
        values = evaluate(parents, self.inputs)
        sums = np.vstack([values * gradient.astype(np.float32), values**2 * weights.astype(np.float32)])
        histograms = (self.bin_membership @ sums.T).reshape(BINS, len(self.knots), 2, len(parents))
        gradient_histogram, weight_histogram = np.ascontiguousarray(histograms.transpose(2, 0, 3, 1))
        by_bin = self._gains(gradient_histogram, weight_histogram)
        gains = np.stack([by_bin.of(kind).max(axis=0) for kind in _Proposal])
        best = np.argsort(-gains, axis=None, kind="stable")[:count]
        proposed: list[Term] = []
        for kind, parent, column in np.transpose(np.unravel_index(best, gains.shape)).tolist():
            if gains[kind, parent, column] > 0:
                knot = float(self.knots[column, by_bin.of(_Proposal(kind))[:, parent, column].argmax()])
                factors = self._factors(kind, column, knot)
                # The parent and the new factor are each tried alone too, as either may explain the product's gain.
                proposed += [parents[parent], (factors[0],), *(multiply(parents[parent], factor) for factor in factors)]
        return proposed

    def products(self, gradient: Floats, count: int) -> list[Term]:
        """Proposes up to `count` products of two columns, which can matter when neither column does alone."""
        scaled = self.centred * gradient.astype(np.float32)[:, None]
        gains = np.triu((scaled.T @ self.centred) ** 2 / ((scaled**2).T @ self.centred**2 + 1e-12))
        best = np.argsort(-gains, axis=None, kind="stable")[:count]
        pairs = zip(*np.unravel_index(best, gains.shape), strict=True)
        return [
            (Factor(int(first)), Factor(int(second)))
            for first, second in pairs
            if gains[first, second] > LEAST_PRODUCT_CHI_SQUARE
        ]

    def sharpen(self, terms: list[Term], slopes: Floats, gradient: Floats, weights: Floats) -> list[Term]:
        """Moves each step in the terms from its bin's edge to the best cut within one bin of it.

        The arm's model and the outcome's would otherwise miss the same sliver of units, and that is bias.
        """
        steps = {(factor.column, factor.knot) for term in terms for factor in term if factor.is_step}
        cuts = {step: self._best_cut(*step, terms, slopes, gradient, weights) for step in steps}

        def moved(factor: Factor) -> Factor:
            return factor._replace(knot=cuts[factor.column, factor.knot]) if factor.is_step else factor

        return list(dict.fromkeys(tuple(sorted(map(moved, term))) for term in terms))

    def _best_cut(
        self, column: int, knot: float, terms: list[Term], slopes: Floats, gradient: Floats, weights: Floats
    ) -> float:
        """Returns the value between the neighbouring knots at which one step leaves the smallest loss."""
        values, column_knots = self.inputs[:, column], self.knots[column]
        start, end = column_knots[column_knots < knot].max(initial=-np.inf), column_knots[column_knots > knot].min()
        rows = np.flatnonzero((values > start) & (values < end))
        rows = rows[np.argsort(values[rows], kind="stable")]
        possible_cuts = np.flatnonzero(np.diff(values[rows]))
        if len(possible_cuts) == 0:
            return knot
        # `jump` is how much the prediction of each row near the cut changes across it.
        nearby_inputs, jump = self.inputs[rows], np.zeros(len(rows))
        for term, slope in zip(terms, slopes, strict=True):
            for factor in term:
                if factor.is_step and (factor.column, factor.knot) == (column, knot):
                    other_factors = evaluate([tuple(other for other in term if other != factor)], nearby_inputs)[0]
                    jump += (slope if factor.shape == FactorShape.ABOVE else -slope) * other_factors
        # A row's cost is what it adds to the loss by being below the cut rather than above it.
        costs = jump * (2 * gradient[rows] + np.where(values[rows] > knot, 1, -1) * weights[rows] * jump)
        best = possible_cuts[np.cumsum(costs)[possible_cuts].argmin()]
        return float(values[rows[best]])

    def _factors(self, kind: int, column: int, knot: float) -> list[Factor]:
        """Returns the factors to try for a promising line, step or hinge, in both directions where it has two."""
        if kind == _Proposal.LINE:
            return [Factor(column)]
        if kind == _Proposal.HINGE:
            return [Factor(column, FactorShape.RISE, knot), Factor(column, FactorShape.FALL, knot), Factor(column)]
        above = Factor(column) if self.is_two_valued[column] else Factor(column, FactorShape.ABOVE, knot)
        return [above, Factor(column, FactorShape.BELOW, knot)]

    def _gains(self, gradients: Matrix, weights: Matrix) -> _Gains:
        """Returns how far the loss would fall with a line, and with a step or a hinge at each bin.

        Each gain is a score test, (Σ g f)² / Σ w f², for the gradients g, the weights w and a shape f net of the
        constant. Every row counts as its bin's mean x, so all knots need only sums over the bins above them. The small
        terms added to each variance keep a shape that hardly varies from scoring.
        """
        total_weight = weights.sum(axis=0) + 1e-12
        mean = (weights * self.bin_means).sum(axis=0) / total_weight
        centred = self.bin_means - mean
        gradients = gradients - weights * (gradients.sum(axis=0) / total_weight)
        weighted, products = weights * centred, gradients * centred
        squares = weighted * centred
        line_variance, line_score = squares.sum(axis=0) + 1e-6 * total_weight, products.sum(axis=0)
        line = np.where(self.is_two_valued, 0, LINE_PREFERENCE * line_score**2 / line_variance)

        weight_above, sum_above, gradient_above = _sum_above(weights), _sum_above(weighted), _sum_above(gradients)
        step = gradient_above**2 / (weight_above * (1 - weight_above / total_weight) + 1e-4 * total_weight)

        # The hinge h = max(x - knot, 0) is scored net of the line too, which it would otherwise only imitate.
        knot = self.knots_by_bin - mean
        hinge_sum = sum_above - knot * weight_above  # Σ w h
        hinge_times_line = _sum_above(squares) - knot * sum_above  # Σ w h x
        hinge_squares = hinge_times_line - knot * hinge_sum  # Σ w h²
        hinge_variance = (
            hinge_squares
            - hinge_sum * (hinge_sum / total_weight)
            - hinge_times_line * (hinge_times_line / line_variance)
        )
        hinge_score = _sum_above(products) - knot * gradient_above - hinge_times_line * (line_score / line_variance)
        hinge = hinge_score**2 / (np.maximum(hinge_variance, 0) + 1e-4 * line_variance)
        return _Gains(
            line=line[None],
            step=np.where(self.has_enough_rows, step, 0),
            hinge=np.where(self.has_enough_rows & ~self.is_two_valued, hinge, 0),
        )


def _candidate_knots(values: Matrix) -> Matrix:
    """Returns fewer than `BINS` values at which a column may be cut, in order."""
    ordered = np.sort(values)
    distinct = ordered[np.append(True, ordered[1:] != ordered[:-1])]
    if len(distinct) > BINS:
        # Half by rank among rows and half among distinct values, so that a spike at zero takes one knot.
        ranks = np.arange(1, BINS, 2) / BINS
        by_row, by_value = ranks * len(ordered), (ranks[:-1] + 1 / BINS) * len(distinct)
        distinct = np.union1d(ordered[by_row.astype(int)], distinct[by_value.astype(int)])
    return np.asarray(distinct[distinct < ordered[-1]])


def _sum_above(histogram: Matrix) -> Matrix:
    """Returns, for each bin of a histogram, the sum over the bins after it."""
    return (_LATER_BINS @ histogram.reshape(BINS, -1)).reshape(histogram.shape)
