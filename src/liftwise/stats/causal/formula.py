"""A regression that writes its own formula: a few selected terms, plus many weak ones shrunk together.

Selection alone misses many small effects, and shrinkage alone blunts the few large ones. Either leaves
confounding behind an interval that does not show it.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from liftwise.stats.causal.encoding import Matrix
from liftwise.stats.causal.terms import Factor, Screen, Shape, Term, evaluate, times
from liftwise.stats.contrast import Floats, Ints

SEARCH_ROWS = 40_000
ROUNDS = 12
PARENTS = 8
MOST_TERMS = 90
MOST_WEAK = 200


@dataclass(frozen=True)
class Target:
    """What is to be predicted: standardised numbers, or zeros and ones through a logistic link."""

    values: Floats
    weights: Floats
    binary: bool

    def __getitem__(self, rows: Ints | slice) -> "Target":
        return Target(self.values[rows], self.weights[rows], self.binary)

    def mean(self, index: Floats) -> Floats:
        return np.asarray(expit(index)) if self.binary else index

    def slopes(self, index: Floats) -> tuple[Floats, Floats, float]:
        """Each row's gradient and curvature of the likelihood, and the noise's variance."""
        mean = self.mean(index)
        gradient = self.weights * (self.values - mean)
        if self.binary:
            return gradient, self.weights * np.maximum(mean * (1 - mean), 1e-4), 1.0
        return gradient, self.weights, max(float(np.mean(gradient * (self.values - mean))), 1e-6)

    def loss(self, index: Floats) -> float:
        if self.binary:
            return 2 * float(self.weights @ (np.logaddexp(0, index) - self.values * index))
        return float(self.weights @ (self.values - index) ** 2)

    def flat(self) -> Floats:
        mean = (self.weights @ self.values + 0.5 * self.binary) / (self.weights.sum() + self.binary)
        return np.full(len(self.values), np.log(mean / (1 - mean)) if self.binary else mean)


@dataclass(frozen=True)
class Formula:
    terms: list[Term]
    coefficients: Floats
    intercept: float
    selected: list[Term]
    low: Matrix
    high: Matrix
    """Inputs are held within the range seen in training, so that a product cannot run away."""

    def predict(self, inputs: Matrix) -> Floats:
        values = evaluate(self.terms, np.clip(inputs, self.low, self.high))
        return (self.coefficients.astype(np.float32) @ values).astype(float) + self.intercept


def fit_formula(inputs: Matrix, target: Target, variants: int, hints: list[Term]) -> Formula:
    """The last `variants` columns mark the arms. `hints` are terms that predict the arm."""
    width = inputs.shape[1] - variants
    arms = [Factor(column) for column in range(width, width + variants)]
    every = slice(None, None, -(-len(inputs) // SEARCH_ROWS))
    selected = _search(np.asfortranarray(inputs[every]), target[every], arms)
    lines: list[Term] = [(Factor(column),) for column in range(width)][:MOST_WEAK]
    shared = [term for term in selected if term[-1].column < width]
    by_arm = [times(term, arm) for term in [*shared, *lines] for arm in arms][:MOST_WEAK]
    group_of: dict[Term, int] = {}
    for group, members in enumerate([selected, hints, lines, by_arm]):
        for term in members:
            group_of.setdefault(term, group)
    terms = list(group_of)
    coefficients, intercept = _shrink(evaluate(terms, inputs), np.array(list(group_of.values())), target)
    return Formula(terms, coefficients, intercept, selected, inputs.min(axis=0), inputs.max(axis=0))


def _search(inputs: Matrix, target: Target, arms: list[Factor]) -> list[Term]:
    screen = Screen(inputs)
    width = inputs.shape[1] - len(arms)
    forced: list[Term] = [(arm,) for arm in arms]
    selected, index = forced, target.flat()
    searched: dict[Term, int] = {}
    for turn in range(ROUNDS):
        gradient, weights, _ = target.slopes(index)
        # Terms and their parts take turns as parents; through its parts, a term can have a knot moved.
        family = [*selected, *(term[:i] + term[i + 1 :] for term in selected for i in range(len(term)))]
        family = [t for t in dict.fromkeys(family) if 0 < sum(f.column < width for f in t) < 3]
        family.sort(key=lambda term: searched.get(term, -1))
        searched |= dict.fromkeys(family[:PARENTS], turn)
        tried = screen.propose([(), *forced], gradient, weights, 16)
        if family:
            tried += screen.propose(family[:PARENTS], gradient, weights, 12)
        if turn % 3 == 1:
            tried += screen.products(gradient, 8)
        tried += [times(term, arm) for term in selected if term[-1].column < width for arm in arms]
        terms = [term for term in dict.fromkeys([*selected, *tried]) if term]
        prices = np.array([0.0 if term in forced else _price(term, width) for term in terms])
        kept, index = _select(evaluate(terms, inputs), prices, len(selected), target, index)
        before, selected = selected, [terms[position] for position in kept]
        if turn and set(before) >= set(selected) and all(term in searched for term in family):
            break
    return selected


def _price(term: Term, width: int) -> float:
    """The chi-square that a term must earn: more for each column and each knot that was searched for."""
    columns = {factor.column for factor in term if factor.column < width}
    knots = sum(factor.shape != Shape.LINE for factor in term)
    return float(2 + len(term) + 1.3 * np.log(width + 1) * len(columns) + 2.5 * knots)


def _standardise(values: Matrix, weights: Floats) -> tuple[Floats, Floats, Floats]:
    """Centres the rows of `values` in place; gives their means, spreads and correlations."""
    share = (weights / weights.sum()).astype(np.float32)
    means = values @ share
    values -= means[:, None]
    rooted = values * np.sqrt(share)
    gram = (rooted @ rooted.T).astype(float)
    spreads = np.sqrt(np.diag(gram))
    spreads = np.where(spreads > 1e-4 * np.abs(means) + 1e-10, spreads, np.inf)
    return means.astype(float), spreads, gram / np.outer(spreads, spreads)


def _select(values: Matrix, prices: Floats, held: int, target: Target, index: Floats) -> tuple[Ints, Floats]:
    """Stepwise least squares from the first `held` terms. Gives the terms kept and the new fitted index."""
    gradient, weights, noise = target.slopes(index)
    total = weights.sum()
    _, spreads, gram = _standardise(values, weights)
    working = weights * index + gradient
    table = np.column_stack([gram, values @ (working / total).astype(np.float32) / spreads])
    # Each term is judged against the noise where it acts, so that a few outliers cannot buy it a place.
    local = values**2 @ (gradient**2 / total).astype(np.float32) / spreads**2
    kept = _stepwise(table, prices * np.maximum(local, noise) / total, held)
    proposal = (table[kept, -1] / spreads[kept]).astype(np.float32) @ values[kept] + working.sum() / total
    return kept, _damp(target, index, proposal)


def _stepwise(table: Floats, prices: Floats, held: int) -> Ints:
    """Sweeps terms into and out of `table`, in place, while a move is worth its price."""
    inside = np.zeros(len(table), bool)

    def sweep(term: int) -> None:
        pivot = table[term, term]
        row, column = table[term] / pivot, table[:, term].copy()
        table[:] -= column[:, None] * row
        table[term], table[:, term], table[term, term] = row, -column / pivot, 1 / pivot
        inside[term] = not inside[term]

    for term in range(held):
        if table[term, term] > 1e-4:
            sweep(term)
    for _ in range(30):
        free = np.diagonal(table)
        gain = table[:, -1] ** 2 / np.maximum(free, 1e-12)
        leave = np.where(inside, 0.9 * prices - gain, 0)
        enter = np.where(~inside & (free > 1e-3) & (inside.sum() < MOST_TERMS), gain - prices, 0)
        move = leave if leave.max(initial=0) > 0 else enter
        if move.max(initial=0) <= 0:
            break
        sweep(int(move.argmax()))
    return np.flatnonzero(inside)


def _damp(target: Target, index: Floats, proposal: Floats) -> Floats:
    """A Newton step for a rare outcome can overshoot: halve it while that helps."""
    if target.binary:
        for _ in range(4):
            half = (index + proposal) / 2
            if target.loss(proposal) <= target.loss(half):
                break
            proposal = half
    return proposal


def _shrink(values: Matrix, groups: Ints, target: Target) -> tuple[Floats, float]:
    """Ridge regression. Group 0 is all but free; the others' penalties maximise the marginal likelihood."""
    index = target.flat()
    penalties = np.where(groups == 0, 0.5, 100.0)
    offset = np.zeros(len(values))
    for _ in range(6 if target.binary else 2):
        gradient, weights, noise = target.slopes(index)
        total = weights.sum()
        means, spreads, gram = _standardise(values, weights)
        offset += means
        working = weights * index + gradient
        moments = values @ (working / total).astype(np.float32) / spreads
        for _ in range(3):
            ridge = np.maximum(penalties * noise / total, 2e-6)
            inverse = np.linalg.inv(gram + np.diag(ridge))
            slopes = inverse @ moments
            used = np.bincount(groups, 1 - ridge * np.diag(inverse))
            size = np.bincount(groups, slopes**2)
            penalties = np.where(groups == 0, 0.5, np.clip(used / (size + 1e-12), 1, 1e8)[groups])
        level = working.sum() / total
        proposal = (slopes / spreads).astype(np.float32) @ values + level
        if target.binary and np.average((proposal - index) ** 2, weights=weights) < 0.01:
            break
        index = _damp(target, index, proposal)
    return slopes / spreads, float(level - offset @ (slopes / spreads))
