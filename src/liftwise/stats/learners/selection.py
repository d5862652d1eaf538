"""Stepwise selection among the formula's candidate terms, by the sweep operator.

A sweep `table` starts as the terms' correlations, with their covariances with the target as a last column. Sweeping a
term into the regression leaves its slope in that column, and leaves the other terms net of it.
"""

import numpy as np

from liftwise.stats.contrast import Floats, Ints
from liftwise.stats.learners.target import Target
from liftwise.stats.learners.threads import chunks
from liftwise.stats.linear_algebra import Mask, Matrix

MOST_TERMS = 90

LEAST_JACKKNIFE_SUPPORT = 0.5
"""The share of its price that a term must still earn when rows are left out in turn."""


def standardise(values: Matrix, weights: Floats) -> tuple[Floats, Floats, Floats]:
    """Centres each term (a row of `values`) in place, and returns the terms' means, spreads and correlations."""
    share = (weights / weights.sum()).astype(np.float32)
    means = values @ share
    values -= means[:, None]
    gram = np.zeros((len(values), len(values)))
    for part in chunks(len(share)):
        rooted = values[:, part] * np.sqrt(share[part])
        gram += rooted @ rooted.T
    spreads = np.sqrt(np.diag(gram))
    spreads = np.where(spreads > 1e-4 * np.abs(means) + 1e-10, spreads, np.inf)
    return means.astype(float), spreads, gram / np.outer(spreads, spreads)


def select_terms(
    values: Matrix, prices: Floats, start_count: int, target: Target, index: Floats
) -> tuple[Ints, Floats, Floats, list[int]]:
    """Runs stepwise least squares on terms × rows, starting with the first `start_count` terms in the regression.

    A term stays if its chi-square beats its price; one priced at 0 always stays. Returns the positions of the terms
    kept, their slopes, the new fitted index, and the positions of flukes: terms that only fitted outliers.
    """
    gradient, weights, noise = target.derivatives(index)
    total = weights.sum()
    _, spreads, gram = standardise(values, weights)
    working_response = weights * index + gradient
    table = np.column_stack([gram, values @ (working_response / total).astype(np.float32) / spreads])
    # Each term is judged against the noise where it acts, so that a few outliers cannot buy it a place.
    local_noise = values**2 @ (gradient**2 / total).astype(np.float32) / spreads**2
    costs = prices * np.maximum(local_noise, noise) / total
    inside = _sweep_stepwise(table, costs, start_count)
    # Then the term with the least support under the jackknife is dropped, until all have enough.
    flukes: list[int] = []
    while True:
        kept = np.flatnonzero(inside)
        scaled, slopes = np.divide(values[kept], spreads[kept, None], dtype=np.float32), table[kept, -1]
        proposal = slopes.astype(np.float32) @ scaled + working_response.sum() / total
        variances = _jackknife_variances(
            scaled, table[np.ix_(kept, kept)], weights, working_response - weights * proposal, noise
        )
        support = np.where(prices[kept] == 0, np.inf, slopes**2 / variances / np.maximum(prices[kept], 1e-9))
        if support.min(initial=1) >= LEAST_JACKKNIFE_SUPPORT:
            return kept, slopes / spreads[kept], target.damped_step(index, proposal), flukes
        flukes.append(int(kept[support.argmin()]))
        _sweep(table, inside, flukes[-1])


def _sweep_stepwise(table: Floats, costs: Floats, start_count: int) -> Mask:
    """Sweeps the starting terms in, makes the best moves until none helps, and marks the terms that end up in."""
    inside = np.zeros(len(table), bool)
    for term in range(start_count):
        if table[term, term] > 1e-4:  # Otherwise it is collinear with the terms before it.
            _sweep(table, inside, term)
    for _ in range(30):
        move = _best_move(table, costs, inside)
        if not move:
            break
        for term in move:
            _sweep(table, inside, term)
    return inside


def _jackknife_variances(scaled: Matrix, inverse: Floats, weights: Floats, gradient: Floats, noise: float) -> Floats:
    """Returns each slope's variance if rows were left out in turn (HC3). It is huge where one row decides a slope."""
    influence = (inverse / weights.sum()).astype(np.float32) @ scaled
    one_less_leverage = np.maximum(1 - weights * np.einsum("ij,ij->j", influence, scaled), 1e-6)
    squared_errors = (
        np.maximum(gradient**2, np.where(one_less_leverage < 0.5, noise * weights, 0)) / one_less_leverage**2
    )
    return np.maximum(np.asarray(influence**2 @ squared_errors.astype(np.float32), dtype=np.float64), 1e-30)


def _sweep(table: Floats, inside: Mask, term: int) -> None:
    """Moves a term into or out of the regression, in place."""
    pivot = table[term, term]
    row, column = table[term] / pivot, table[:, term].copy()
    table -= column[:, None] * row
    table[term], table[:, term], table[term, term] = row, -column / pivot, 1 / pivot
    inside[term] = not inside[term]


def _best_move(table: Floats, prices: Floats, inside: Mask) -> list[int]:
    """Returns the terms to sweep next: one to drop, or else one to add or a pair to swap. Empty if nothing helps."""
    pivots, moments = np.maximum(np.diagonal(table), 1e-12), table[:, -1]
    net_gains = moments**2 / pivots - prices
    droppable = np.flatnonzero(inside & (prices > 0))
    margins = (net_gains + 0.1 * prices)[droppable]
    if len(droppable) and margins.min() < 0:
        return [int(droppable[margins.argmin()])]
    add_gains = np.where(~inside & (pivots > 1e-3) & (len(droppable) < MOST_TERMS), net_gains, 0)
    # What each term's pivot and moment would be after each drop, as droppable terms × all terms.
    links = table[droppable, :-1]
    new_pivots = pivots + links**2 / pivots[droppable, None]
    new_moments = moments + links * (moments / pivots)[droppable, None]
    swap_gains = new_moments**2 / new_pivots - 1.05 * prices - net_gains[droppable, None]
    swap_gains = np.where(~inside & (new_pivots > 1e-3), swap_gains, 0)
    if swap_gains.max(initial=0) > add_gains.max(initial=0):
        dropped, added = np.unravel_index(swap_gains.argmax(), swap_gains.shape)
        return [int(droppable[dropped]), int(added)]
    return [int(add_gains.argmax())] if add_gains.max(initial=0) > 0 else []
