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
from liftwise.stats.learners.terms import Factor, FactorShape, Term, evaluate, multiply
from liftwise.stats.linear_algebra import Matrix

DIRECTION_ROWS = 15_000
SEARCH_ROWS = 40_000
"""The weighted sum of features, and the terms, are searched for on at most this many rows."""
ROUNDS = 12
ROUNDS_PER_CYCLE, PAIRS_ROUND, SHARPEN_ROUND = 3, 1, 2
"""The dearer steps run once in so many rounds: all pairs of columns in the second, and moving cuts in the third."""
NEW_FACTORS, NEW_PRODUCTS, NEW_PAIRS = 16, 12, 8
"""How many of the best single factors, products with a parent, and pairs of columns the screen proposes at a time."""
PARENTS = 8
"""How many of the selected terms are tried in products with new factors, in each round of the search."""
MOST_FACTORS = 5
MOST_TERMS_PER_GROUP = 200
MOST_CURVED_COLUMNS = 10
MOST_SURFACES = 4
"""A curve is a row of bumps along one column, and a surface is the products of two columns' bumps."""
COARSE_RANKS = np.array([0.02, 0.16, 0.5, 0.84, 0.98])
FINE_RANKS = np.array([0.005, 0.04, 0.15, 0.31, 0.5, 0.69, 0.85, 0.96, 0.995])
"""The ranks at which a curve's bumps stand. What coarse ones miss is a bias that a narrow interval would show."""
FINE_ROWS = 100_000
BUMP_ROWS = 2000
FEWEST_BUMPS = 3
BASE_PRICE, ARM_PRICE, COLUMN_PRICE, KNOT_PRICE = 2, 2, 1.3, 2.5
"""The parts of a term's price; see `_price`."""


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


def fit_formula(inputs: Matrix, target: Target, variant_count: int, hints: list[Term]) -> Formula:
    """Selects terms and fits them.

    The last `variant_count` columns of `inputs` mark the arms. `hints` are terms that were found to predict the arm.
    """
    feature_count = inputs.shape[1] - variant_count
    direction_rows = slice(None, None, ceil(len(inputs) / DIRECTION_ROWS))
    direction = find_direction(
        inputs[direction_rows, :feature_count], inputs[direction_rows, feature_count:], target.values[direction_rows]
    )
    inputs = _with_weighted_sum(inputs, direction)
    first_arm = inputs.shape[1] - variant_count
    arm_factors = [Factor(column) for column in range(first_arm, inputs.shape[1])]
    search_rows = slice(None, None, ceil(len(inputs) / SEARCH_ROWS))
    selected = _search_terms(np.asfortranarray(inputs[search_rows]), target[search_rows], arm_factors)

    ranks = FINE_RANKS if target.is_outcome and len(inputs) >= FINE_ROWS else COARSE_RANKS
    group_of: dict[Term, int] = {}
    weak_groups = _weak_term_groups(selected, inputs[search_rows], arm_factors, ranks)
    # The selected terms come first, which makes theirs the group that `fit_shrunk` hardly penalises.
    for group, members in enumerate([selected, hints, *weak_groups]):
        for term in members[:MOST_TERMS_PER_GROUP]:
            group_of.setdefault(term, group)
    terms = list(group_of)
    values = evaluate(terms, inputs)
    # On new rows a single factor may go twice as far as it did in training, and a product no further.
    reach = np.array([2 if len(term) == 1 else 1 for term in terms], np.float32)
    low, high = np.minimum(values.min(axis=1), 0) * reach, np.maximum(values.max(axis=1), 0) * reach
    coefficients, intercept = fit_shrunk(values, np.array(list(group_of.values())), target)

    kept = np.flatnonzero(coefficients)
    feature_parts = [tuple(factor for factor in terms[position] if factor.column < first_arm) for position in kept]
    arm_parts = [tuple(factor for factor in terms[position] if factor.column >= first_arm) for position in kept]
    # One input row for each arm: zeros for the features, then the arm's indicators. The control's are all 0.
    row_for_each_arm = np.pad(np.eye(variant_count, dtype=np.float32), ((1, 0), (first_arm, 0)))
    return Formula(
        terms=feature_parts,
        coefficients=(coefficients[kept, None] * evaluate(arm_parts, row_for_each_arm)).astype(np.float32),
        intercept=intercept,
        hints=[term for term in selected if all(factor.column < feature_count for factor in term)],
        direction=direction,
        low=low[kept],
        high=high[kept],
    )


def _with_weighted_sum(inputs: Matrix, direction: Matrix) -> Matrix:
    """Inserts the weighted sum of the features, if there is one, as a column between them and the arms."""
    if not direction.any():
        return inputs
    features, arm_indicators = inputs[:, : len(direction)], inputs[:, len(direction) :]
    return np.vstack([features.T, features @ direction, arm_indicators.T]).T


def _weak_term_groups(
    selected: list[Term], inputs: Matrix, arm_factors: list[Factor], ranks: Floats
) -> list[list[Term]]:
    """Lists groups of terms that may each matter a little, and that are shrunk rather than selected.

    They are every column's line, curves and surfaces in the selected columns, and the interactions of those with the
    arms.
    """
    feature_count = inputs.shape[1] - len(arm_factors)
    feature_parts = [tuple(factor for factor in term if factor.column < feature_count) for term in selected]
    without_arms = [term for term in feature_parts if term]
    lines: list[Term] = [(Factor(column),) for column in range(feature_count)]
    selected_columns = list(dict.fromkeys(factor.column for term in without_arms for factor in term))
    interacts_with_arm = {factor.column for term in selected if _has_arm_factor(term, feature_count) for factor in term}
    term_columns = [sorted({factor.column for factor in term}) for term in without_arms]
    pairs = dict.fromkeys(pair for columns in term_columns for pair in combinations(columns, 2))
    bumps = {column: _bumps(inputs, column, ranks) for column in selected_columns}
    curves: list[Term] = [(bump,) for column in selected_columns[:MOST_CURVED_COLUMNS] for bump in bumps[column]]
    surfaces: list[list[Term]] = [
        list(product(bumps[first], bumps[second])) for first, second in pairs if bumps[first] and bumps[second]
    ]
    may_differ_by_arm = [
        without_arms,
        [term for term in [*lines, *curves] if term[0].column in interacts_with_arm],
        lines,
    ]
    by_arm = [[multiply(term, arm) for term in group for arm in arm_factors] for group in may_differ_by_arm]
    return [without_arms, lines, curves, *surfaces[:MOST_SURFACES], *by_arm]


def _bumps(inputs: Matrix, column: int, ranks: Floats) -> list[Factor]:
    """Returns overlapping bumps that stand at the given ranks of a column, or none if it has few values."""
    values = inputs[:: 1 + len(inputs) // BUMP_ROWS, column]
    centres = np.unique(np.sort(values)[(ranks * len(values)).astype(int)])
    if len(centres) < FEWEST_BUMPS:
        return []
    pairs = zip(centres.tolist(), np.gradient(centres).tolist(), strict=True)
    return [Factor(column, FactorShape.BUMP, centre, gap) for centre, gap in pairs]


def _search_terms(inputs: Matrix, target: Target, arm_factors: list[Factor]) -> list[Term]:
    """Grows the list of terms in rounds: the screen proposes candidates, and stepwise selection keeps some.

    The arms' own indicators are always kept. The search ends when a round adds nothing and every term has been tried as
    a parent of new products.
    """
    screen = Screen(inputs)
    feature_count = inputs.shape[1] - len(arm_factors)
    forced: list[Term] = [(arm,) for arm in arm_factors]
    selected, linear_predictor = forced, target.constant_prediction()
    last_round_as_parent: dict[Term, int] = {}
    barred: set[Term] = {()}  # The constant, which is always fitted, and later any term that proved a fluke.
    for round_number in range(ROUNDS):
        gradient, weights, _ = target.derivatives(linear_predictor)
        # Parents take turns: those that have waited longest go first.
        parents = sorted(
            _possible_parents(selected, feature_count), key=lambda term: last_round_as_parent.get(term, -1)
        )
        last_round_as_parent |= dict.fromkeys(parents[:PARENTS], round_number)
        candidates = screen.propose([(), *forced], gradient, weights, NEW_FACTORS)
        if parents:
            candidates += screen.propose(parents[:PARENTS], gradient, weights, NEW_PRODUCTS)
        if round_number % ROUNDS_PER_CYCLE == PAIRS_ROUND:
            candidates += screen.products(gradient, NEW_PAIRS)
        without_arms = [term for term in selected if not _has_arm_factor(term, feature_count)]
        candidates += [*parents, *(multiply(term, arm) for term in without_arms for arm in arm_factors)]
        terms = [term for term in dict.fromkeys([*selected, *candidates]) if term in selected or term not in barred]
        prices = np.array([0.0 if term in forced else _price(term, feature_count) for term in terms])
        selection = select_terms(evaluate(terms, inputs), prices, len(selected), target, linear_predictor)
        barred |= {terms[position] for position in selection.flukes}
        previously_selected, selected = selected, [terms[position] for position in selection.kept]
        linear_predictor = selection.linear_predictor
        has_tried_all_parents = all(term in last_round_as_parent for term in parents)
        settled = round_number > 0 and set(previously_selected) >= set(selected) and has_tried_all_parents
        if settled or round_number % ROUNDS_PER_CYCLE == SHARPEN_ROUND:
            gradient, weights, _ = target.derivatives(linear_predictor)
            selected = screen.sharpen(selected, selection.slopes, gradient, weights)
        if settled:
            break
    return selected


def _has_arm_factor(term: Term, feature_count: int) -> bool:
    """Tells whether a factor of the term marks an arm. The arms' columns come last, and so do their factors."""
    return term[-1].column >= feature_count


def _possible_parents(selected: list[Term], feature_count: int) -> list[Term]:
    """Lists the terms that may gain a factor: those selected, and each less one factor, which lets a knot move.

    Columns from `feature_count` on mark the arms, and do not count towards a term's factors.
    """
    shortened = [term[:at] + term[at + 1 :] for term in selected for at in range(len(term))]
    parents = dict.fromkeys([*selected, *shortened])
    return [term for term in parents if 0 < sum(factor.column < feature_count for factor in term) < MOST_FACTORS]


@lru_cache(maxsize=20_000)
def _price(term: Term, feature_count: int) -> float:
    """Returns the chi-square that a term must earn to be kept: more for each column and knot that was searched for.

    The best of n useless columns earns a chi-square that grows as log(n), so a column's price does too.
    """
    columns = {factor.column for factor in term if factor.column < feature_count}
    knots = sum(factor.shape != FactorShape.LINE for factor in term)
    arm_price = ARM_PRICE if _has_arm_factor(term, feature_count) else 0
    column_price = COLUMN_PRICE * log(feature_count + 1) * len(columns)
    return BASE_PRICE + len(term) + arm_price + column_price + KNOT_PRICE * knots
