"""A regression that writes its own formula: a few selected terms, plus many weak ones shrunk together.

Selection alone misses many small effects, and shrinkage alone blunts the few large ones. Either leaves
confounding behind an interval that does not show it.
"""

from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations, product
from math import ceil, log

import numpy as np

from liftwise.stats.contrast import Floats
from liftwise.stats.learners.direction import find_direction
from liftwise.stats.learners.screen import Screen
from liftwise.stats.learners.selection import select_terms
from liftwise.stats.learners.shrinkage import fit_shrunk
from liftwise.stats.learners.target import Target
from liftwise.stats.learners.terms import Factor, FactorShape, Term, evaluate, times
from liftwise.stats.linear_algebra import Matrix

DIRECTION_ROWS = 15_000
SEARCH_ROWS = 40_000
ROUNDS = 12
PARENTS = 8
"""How many of the selected terms are tried in products with new factors, in each round of the search."""
MOST_FACTORS = 5
MOST_TERMS_PER_GROUP = 200
MOST_CURVED_COLUMNS = 10
MOST_SURFACES = 4
COARSE_RANKS = np.array([0.02, 0.16, 0.5, 0.84, 0.98])
FINE_RANKS = np.array([0.005, 0.04, 0.15, 0.31, 0.5, 0.69, 0.85, 0.96, 0.995])
"""The ranks at which a curve's bumps stand. What coarse ones miss is a bias that a narrow interval would show."""
FINE_ROWS = 100_000


@dataclass(frozen=True)
class Formula:
    """A fitted formula: an intercept plus a coefficient times each term, for every arm."""

    terms: list[Term]
    """The terms, without the factors that mark arms."""
    coefficients: Matrix
    """Each term's coefficient in each arm, terms × arms."""
    intercept: float
    hints: list[Term]
    """The selected terms that another model of the same features can use."""
    direction: Matrix
    """The weights of a sum of features that serves as one more column; all zeros if there is none."""
    low: Matrix
    high: Matrix
    """Each term is held near the range seen in training, so that a product cannot run away."""

    def predict(self, features: Matrix) -> Floats:
        """Predicts on the scale of the link, rows × arms."""
        values = evaluate(self.terms, _with_weighted_sum(features, self.direction))
        np.clip(values, self.low[:, None], self.high[:, None], out=values)
        return np.asarray((self.coefficients.T @ values).T.astype(float) + self.intercept)


def fit_formula(inputs: Matrix, target: Target, variants: int, hints: list[Term]) -> Formula:
    """Selects terms and fits them. The last `variants` columns mark the arms; `hints` are terms that predict the
    arm.
    """
    width = inputs.shape[1] - variants
    few = slice(None, None, ceil(len(inputs) / DIRECTION_ROWS))
    direction = find_direction(inputs[few, :width], inputs[few, width:], target.values[few])
    inputs = _with_weighted_sum(inputs, direction)
    first_arm = inputs.shape[1] - variants
    arms = [Factor(column) for column in range(first_arm, inputs.shape[1])]
    searched = slice(None, None, ceil(len(inputs) / SEARCH_ROWS))
    selected = _search_terms(np.asfortranarray(inputs[searched]), target[searched], arms)

    ranks = FINE_RANKS if target.is_outcome and len(inputs) >= FINE_ROWS else COARSE_RANKS
    group_of: dict[Term, int] = {}
    for group, members in enumerate([selected, hints, *_weak_term_groups(selected, inputs[searched], arms, ranks)]):
        for term in members[:MOST_TERMS_PER_GROUP]:
            group_of.setdefault(term, group)
    terms = list(group_of)
    values = evaluate(terms, inputs)
    # On new rows a single factor may go twice as far as it did in training, and a product no further.
    reach = np.array([2 if len(term) == 1 else 1 for term in terms], np.float32)
    low, high = np.minimum(values.min(axis=1), 0) * reach, np.maximum(values.max(axis=1), 0) * reach
    coefficients, intercept = fit_shrunk(values, np.array(list(group_of.values())), target)

    kept = np.flatnonzero(coefficients)
    feature_parts = [tuple(factor for factor in terms[at] if factor.column < first_arm) for at in kept]
    arm_parts = [tuple(factor for factor in terms[at] if factor.column >= first_arm) for at in kept]
    row_for_each_arm = np.pad(np.eye(variants, dtype=np.float32), ((1, 0), (first_arm, 0)))
    by_arm = (coefficients[kept, None] * evaluate(arm_parts, row_for_each_arm)).astype(np.float32)
    reusable = [term for term in selected if all(factor.column < width for factor in term)]
    return Formula(feature_parts, by_arm, intercept, reusable, direction, low[kept], high[kept])


def _with_weighted_sum(inputs: Matrix, direction: Matrix) -> Matrix:
    """Inserts the weighted sum of the features, if there is one, as a column between them and the arms."""
    if not direction.any():
        return inputs
    features, arms = inputs[:, : len(direction)], inputs[:, len(direction) :]
    return np.vstack([features.T, features @ direction, arms.T]).T


def _weak_term_groups(selected: list[Term], inputs: Matrix, arms: list[Factor], ranks: Floats) -> list[list[Term]]:
    """Lists groups of terms that may each matter a little, and that are shrunk rather than selected.

    They are every column's line, curves and surfaces in the selected columns, and the interactions of those with the
    arms.
    """
    width = inputs.shape[1] - len(arms)
    feature_parts = [tuple(factor for factor in term if factor.column < width) for term in selected]
    without_arms = [term for term in feature_parts if term]
    lines: list[Term] = [(Factor(column),) for column in range(width)]
    active = list(dict.fromkeys(factor.column for term in without_arms for factor in term))
    interacts_with_arm = {factor.column for term in selected if term[-1].column >= width for factor in term}
    term_columns = [sorted({factor.column for factor in term}) for term in without_arms]
    pairs = dict.fromkeys(pair for columns in term_columns for pair in combinations(columns, 2))
    bumps = {column: _bumps(inputs, column, ranks) for column in active}
    curves: list[Term] = [(bump,) for column in active[:MOST_CURVED_COLUMNS] for bump in bumps[column]]
    surfaces: list[list[Term]] = [
        list(product(bumps[first], bumps[second])) for first, second in pairs if bumps[first] and bumps[second]
    ]
    varied = [without_arms, [term for term in [*lines, *curves] if term[0].column in interacts_with_arm], lines]
    by_arm = [[times(term, arm) for term in group for arm in arms] for group in varied]
    return [without_arms, lines, curves, *surfaces[:MOST_SURFACES], *by_arm]


def _bumps(inputs: Matrix, column: int, ranks: Floats) -> list[Factor]:
    """Returns overlapping bumps that stand at the given ranks of a column, or none if it has few values."""
    values = inputs[:: 1 + len(inputs) // 2000, column]
    centres = np.unique(np.sort(values)[(ranks * len(values)).astype(int)])
    if len(centres) < 3:
        return []
    pairs = zip(centres.tolist(), np.gradient(centres).tolist(), strict=True)
    return [Factor(column, FactorShape.BUMP, centre, gap) for centre, gap in pairs]


def _search_terms(inputs: Matrix, target: Target, arms: list[Factor]) -> list[Term]:
    """Grows the list of terms in rounds: the screen proposes candidates, and stepwise selection keeps some.

    The arms' own indicators are always kept. The search ends when a round adds nothing and every term has been tried as
    a parent of new products.
    """
    screen = Screen(inputs)
    width = inputs.shape[1] - len(arms)
    forced: list[Term] = [(arm,) for arm in arms]
    selected, index = forced, target.constant_index()
    searched: dict[Term, int] = {}
    barred: set[Term] = {()}
    for round_number in range(ROUNDS):
        gradient, weights, _ = target.derivatives(index)
        # Parents take turns: those that have waited longest go first.
        family = sorted(_possible_parents(selected, width), key=lambda term: searched.get(term, -1))
        searched |= dict.fromkeys(family[:PARENTS], round_number)
        tried = screen.propose([(), *forced], gradient, weights, 16)
        if family:
            tried += screen.propose(family[:PARENTS], gradient, weights, 12)
        if round_number % 3 == 1:
            tried += screen.products(gradient, 8)
        tried += [*family, *(times(term, arm) for term in selected if term[-1].column < width for arm in arms)]
        terms = [term for term in dict.fromkeys([*selected, *tried]) if term in selected or term not in barred]
        prices = np.array([0.0 if term in forced else _price(term, width) for term in terms])
        kept, slopes, index, flukes = select_terms(evaluate(terms, inputs), prices, len(selected), target, index)
        barred |= {terms[position] for position in flukes}
        before, selected = selected, [terms[position] for position in kept]
        settled = round_number > 0 and set(before) >= set(selected) and all(term in searched for term in family)
        if settled or round_number % 3 == 2:
            gradient, weights, _ = target.derivatives(index)
            selected = screen.sharpen(selected, slopes, gradient, weights)
        if settled:
            break
    return selected


def _possible_parents(selected: list[Term], width: int) -> list[Term]:
    """Lists the terms that may gain a factor: those selected, and each less one factor, which lets a knot move.

    Columns from `width` on mark the arms, and do not count towards a term's factors.
    """
    shortened = [term[:at] + term[at + 1 :] for term in selected for at in range(len(term))]
    parents = dict.fromkeys([*selected, *shortened])
    return [term for term in parents if 0 < sum(factor.column < width for factor in term) < MOST_FACTORS]


@lru_cache(maxsize=20_000)
def _price(term: Term, width: int) -> float:
    """Returns the chi-square that a term must earn to be kept: more for each column and knot that was searched for."""
    columns = {factor.column for factor in term if factor.column < width}
    knots = sum(factor.shape != FactorShape.LINE for factor in term)
    arm_price = 2 if term[-1].column >= width else 0
    return 2 + len(term) + arm_price + 1.3 * log(width + 1) * len(columns) + 2.5 * knots
