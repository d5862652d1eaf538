"""A whom-to-treat rule from a tree two cuts deep, learnt on half of the units and valued on the rest."""

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from liftwise.stats.causal.encoding import Column, Mask
from liftwise.stats.causal.learners import Sample
from liftwise.stats.causal.scores import mean_of
from liftwise.stats.contrast import Contrast, Floats, Ints

LEARNING_UNITS = 100_000
SMALLEST_LEAF = 0.04
EVIDENCE = 6.0
"""The chi-square between two sides that a cut must show."""
DEPARTURE = 1.5
"""In standard errors."""


@dataclass(frozen=True)
class Rule:
    """Values are per unit of the whole population, net of cost, and positive where the rule does better."""

    clauses: tuple[tuple[str, ...], ...]
    """Treat a unit that meets all conditions of any clause. No clause is nobody; an empty one, everybody."""
    share: float
    cost: float
    over_nobody: Contrast
    over_everybody: Contrast

    @property
    def text(self) -> str:
        clauses = [" and ".join(clause) or "everybody" for clause in self.clauses]
        return "; or ".join(clauses) or "nobody"


class Side(NamedTuple):
    condition: str
    members: Mask


def learn_rule(sample: Sample, arms: Ints, benefits: Floats, cost: float) -> Rule:
    """`benefits` are unit-level scores of the effect, signed so that more is better."""
    net = benefits - cost
    learning = sample.halve(arms)
    rows = np.flatnonzero(learning)
    rows = np.sort(np.random.default_rng(sample.seed).permutation(rows)[:LEARNING_UNITS])
    smallest = max(SMALLEST_LEAF * len(rows), 20)

    def grow(clause: list[Side], rows: Ints, presumed: bool) -> list[list[Side]]:
        """The clauses to treat. A leaf departs from its parent only when it is clearly different."""
        values = net[rows]
        clear = abs(values.sum()) > DEPARTURE * values.std() * np.sqrt(len(values))
        treat = bool(values.sum() > 0) if clear else presumed
        sides = _cut(sample, rows, net, smallest, decisive=bool(clause)) if len(clause) < 2 else []
        if not sides:
            return [clause] if treat else []
        return [leaf for side in sides for leaf in grow([*clause, side], rows[side.members[rows]], treat)]

    chosen = grow([], rows, bool(net[rows].sum() > 0))
    treated = _meets_any(chosen, len(net))
    clauses = tuple(tuple(side.condition for side in clause) for clause in _shorten(chosen, treated))
    groups = sample.groups[~learning]
    over_nobody, over_everybody = (mean_of(gain[~learning], groups) for gain in (net * treated, -net * ~treated))
    return Rule(clauses, float(treated.mean()), float(cost), over_nobody, over_everybody)


def _meets(clause: list[Side], n: int) -> Mask:
    return np.asarray(np.all([np.ones(n, bool), *(side.members for side in clause)], axis=0))


def _meets_any(clauses: list[list[Side]], n: int) -> Mask:
    return np.asarray(np.any([np.zeros(n, bool), *(_meets(clause, n) for clause in clauses)], axis=0))


def _shorten(clauses: list[list[Side]], treated: Mask) -> list[list[Side]]:
    """Without the conditions and clauses that change nobody's treatment."""
    n, clauses = len(treated), list(clauses)
    for position, clause in enumerate(clauses):
        for side in clause:
            fewer = [other for other in clauses[position] if other is not side]
            if treated[_meets(fewer, n)].all():
                clauses[position] = fewer
    for position in reversed(range(len(clauses))):
        if np.array_equal(_meets_any(clauses[:position] + clauses[position + 1 :], n), treated):
            del clauses[position]
    return clauses


def _cut(sample: Sample, rows: Ints, net: Floats, smallest: float, *, decisive: bool) -> list[Side]:
    """The cut whose sides differ most; if `decisive`, the one that gains most by treating one side only."""
    values = net[rows]
    n, total, noise = len(rows), values.sum(), values.var() + 1e-300
    best, found = 0.0, None
    for (index, column), missing_low in product(enumerate(sample.encoding.columns), (False, True)):
        if missing_low and not column.has_missing:
            continue
        codes, cuts = _ordered(sample, index, rows, values)
        codes = np.where(codes < 0, 0 if missing_low else len(cuts) + 1, codes + 1)
        sizes, sums = (np.cumsum(np.bincount(codes, w, len(cuts) + 2))[:-1] for w in (None, values))
        evidence = (sums - sizes * total / n) ** 2 * n / np.maximum(sizes * (n - sizes), 1) / noise
        gains = np.maximum(sums, 0) + np.maximum(total - sums, 0) - max(total, 0) if decisive else evidence
        usable = (np.minimum(sizes, n - sizes) >= smallest) & (evidence > EVIDENCE)
        gains = gains * usable * (sums * (total - sums) < 0 if decisive else 1)
        if gains.max() > best * (1 + 1e-9):
            best, found = gains.max(), (index, cuts, int(gains.argmax()), missing_low)
    return _sides(sample, *found) if found else []


def _ordered(sample: Sample, index: int, rows: Ints, values: Floats) -> tuple[Ints, Floats]:
    """Rows coded in the order to cut in (-1 if missing), with each code's level or highest value."""
    column = sample.encoding.columns[index]
    x = _values(sample, index)[rows]
    known = np.isfinite(x)
    codes = np.full(len(x), -1)
    if column.levels is None:
        # Cuts are rounded to the digits shown, so the rule as printed is the rule that was valued.
        digits = 2 - int(np.floor(np.log10(min(column.scale, _spread(x[known]) or column.scale, 1e300))))
        marks = np.quantile(x[known], np.arange(1, 40) / 40, method="lower") if known.any() else np.empty(0)
        cuts = np.append(np.unique(marks.round(min(max(digits, 0), 15))), np.inf)
        codes[known] = np.searchsorted(cuts, x[known])
        return codes, cuts
    levels = x[known].astype(int)
    sums, sizes = (np.bincount(levels, w, len(column.levels)) for w in (values[known] - values.mean(), None))
    order = np.argsort(sums / (sizes + 20), kind="stable")
    codes[known] = np.argsort(order)[levels]
    return codes, order.astype(float)


def _spread(values: Floats) -> float:
    return float(np.ptp(np.quantile(values, [0.25, 0.75]))) if len(values) else 0.0


def _values(sample: Sample, index: int) -> Floats:
    column = sample.encoding.columns[index]
    if column.levels is None:
        return sample.features[column.name].to_numpy(dtype=float, na_value=np.nan)
    return sample.table[:, index].astype(float)


def _sides(sample: Sample, index: int, cuts: Floats, count: int, missing_low: bool) -> list[Side]:
    """The first `count` codes against the rest."""
    column, x = sample.encoding.columns[index], _values(sample, index)
    missing = ~np.isfinite(x)
    if count in (0, len(cuts)):
        return [Side(f"{column.name} is missing", missing), Side(f"{column.name} is not missing", ~missing)]
    if column.levels is None:
        low = x <= cuts[count - 1]
        texts = [f"{column.name} {sign} {cuts[count - 1]:.15g}" for sign in ("≤", ">")]
    else:
        low = np.isin(x, cuts[:count])
        texts = [_among(column, cuts[:count]), _among(column, cuts[count:])]
    if column.has_missing:
        texts[not missing_low] = f"({texts[not missing_low]} or missing)"
    low = np.where(missing, missing_low, low)
    return [Side(texts[0], low), Side(texts[1], ~low)]


def _among(column: Column, codes: Floats) -> str:
    names = sorted(str((column.levels or ())[int(code)]) for code in codes)
    return f"{column.name} = {names[0]}" if len(names) == 1 else f"{column.name} in {{{', '.join(names)}}}"
