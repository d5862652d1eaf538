"""A whom-to-treat rule from a tree two cuts deep, learnt on half of the units and valued on the rest."""

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from liftwise.stats.causal.scores import mean_of
from liftwise.stats.contrast import Contrast, Floats, Ints
from liftwise.stats.learners.encoding import ColumnCoding
from liftwise.stats.learners.sample import Sample
from liftwise.stats.linear_algebra import Mask

LEARNING_UNITS = 100_000
SMALLEST_LEAF = 0.04
LEAST_CHI_SQUARE = 6.0
"""The chi-square between two sides that a cut must show."""
CLEAR_STANDARD_ERRORS = 1.5
"""How many standard errors from 0 a leaf's mean benefit must be for it to overrule its parent."""


@dataclass(frozen=True)
class TreatmentRule:
    """Whom to treat, and what that gains over treating nobody or everybody: net of cost, per unit of the population."""

    clauses: tuple[tuple[str, ...], ...]
    """Treat a unit that meets all conditions of any clause. No clause is nobody; an empty one, everybody."""
    share: float
    """The share of units that the rule treats."""
    cost: float
    over_nobody: Contrast
    over_everybody: Contrast

    @property
    def text(self) -> str:
        """The rule in words, such as "plan = pro and age ≤ 30; or country = DE"."""
        clauses = [" and ".join(clause) or "everybody" for clause in self.clauses]
        return "; or ".join(clauses) or "nobody"


class _Condition(NamedTuple):
    """One side of a cut: its wording, such as "age ≤ 30", and the units that meet it."""

    text: str
    members: Mask


def learn_rule(sample: Sample, arms: Ints, benefits: Floats, cost: float) -> TreatmentRule:
    """Learns whom to treat. `benefits` are unit-level scores of the effect, signed so that more is better."""
    net = benefits - cost
    learning = sample.halve(arms)
    rows = np.flatnonzero(learning)
    rows = np.sort(np.random.default_rng(sample.seed).permutation(rows)[:LEARNING_UNITS])
    smallest = max(SMALLEST_LEAF * len(rows), 20)

    def grow(clause: list[_Condition], rows: Ints, parent_treats: bool) -> list[list[_Condition]]:
        """Returns the clauses to treat among these rows. A leaf follows its parent unless it clearly differs."""
        values = net[rows]
        is_clear = abs(values.sum()) > CLEAR_STANDARD_ERRORS * values.std() * np.sqrt(len(values))
        treat = bool(values.sum() > 0) if is_clear else parent_treats
        sides = []
        if len(clause) < 2:
            sides = _best_cut(sample, rows, net, smallest, decisive=len(clause) == 1)
        if not sides:
            return [clause] if treat else []
        return [leaf for side in sides for leaf in grow([*clause, side], rows[side.members[rows]], treat)]

    chosen = grow([], rows, bool(net[rows].sum() > 0))
    treated = _meets_any(chosen, len(net))
    clauses = tuple(tuple(side.text for side in clause) for clause in _simplify(chosen, treated))
    held_out = ~learning
    over_nobody = mean_of(np.where(treated, net, 0)[held_out], sample.groups[held_out])
    over_everybody = mean_of(np.where(treated, 0, -net)[held_out], sample.groups[held_out])
    return TreatmentRule(clauses, float(treated.mean()), float(cost), over_nobody, over_everybody)


def _meets_all(clause: list[_Condition], units: int) -> Mask:
    """Marks the units that meet every condition of a clause."""
    return np.asarray(np.all([np.ones(units, bool), *(side.members for side in clause)], axis=0))


def _meets_any(clauses: list[list[_Condition]], units: int) -> Mask:
    """Marks the units that meet at least one of the clauses."""
    return np.asarray(np.any([np.zeros(units, bool), *(_meets_all(clause, units) for clause in clauses)], axis=0))


def _simplify(clauses: list[list[_Condition]], treated: Mask) -> list[list[_Condition]]:
    """Drops the conditions and clauses that change nobody's treatment."""
    units, clauses = len(treated), list(clauses)
    for position, clause in enumerate(clauses):
        for side in clause:
            fewer = [other for other in clauses[position] if other is not side]
            if treated[_meets_all(fewer, units)].all():
                clauses[position] = fewer
    for position in reversed(range(len(clauses))):
        if np.array_equal(_meets_any(clauses[:position] + clauses[position + 1 :], units), treated):
            del clauses[position]
    return clauses


def _best_cut(sample: Sample, rows: Ints, net: Floats, smallest: float, *, decisive: bool) -> list[_Condition]:
    """Finds the best cut of these rows on any feature, and returns its two sides; none if no cut is convincing.

    The best cut is the one whose sides differ most or, if `decisive`, that gains most by treating only one side.
    """
    values = net[rows]
    units, total, noise = len(rows), values.sum(), values.var() + 1e-300
    best_gain, best_cut = 0.0, None
    for (index, column), missing_low in product(enumerate(sample.encoding.columns), (False, True)):
        if missing_low and not column.has_missing:
            continue
        codes, cuts = _codes_in_cut_order(sample, index, rows, values)
        missing_code = 0 if missing_low else len(cuts) + 1
        codes = np.where(codes < 0, missing_code, codes + 1)
        low_sizes = np.cumsum(np.bincount(codes, minlength=len(cuts) + 2))[:-1]
        low_sums = np.cumsum(np.bincount(codes, values, minlength=len(cuts) + 2))[:-1]
        high_sizes, high_sums = units - low_sizes, total - low_sums
        chi_square = (low_sums - low_sizes * total / units) ** 2 * units / np.maximum(low_sizes * high_sizes, 1) / noise
        usable = (np.minimum(low_sizes, high_sizes) >= smallest) & (chi_square > LEAST_CHI_SQUARE)
        if decisive:
            usable &= low_sums * high_sums < 0
            gains = np.maximum(low_sums, 0) + np.maximum(high_sums, 0) - max(total, 0)
        else:
            gains = chi_square
        gains = np.where(usable, gains, 0)
        if gains.max() > best_gain * (1 + 1e-9):
            best_gain, best_cut = gains.max(), (index, cuts, int(gains.argmax()), missing_low)
    return _conditions_of_cut(sample, *best_cut) if best_cut else []


def _codes_in_cut_order(sample: Sample, index: int, rows: Ints, values: Floats) -> tuple[Ints, Floats]:
    """Codes a feature's rows so that every possible cut separates lower codes from higher ones. Missing is -1.

    Also returns what each code stands for: a category's level, or the highest number that it covers.
    """
    column = sample.encoding.columns[index]
    feature = _feature_values(sample, index)[rows]
    known = np.isfinite(feature)
    codes = np.full(len(feature), -1)
    if column.levels is None:
        # Cuts are rounded to the digits shown, so the rule as printed is the rule that was valued.
        digits = 2 - int(
            np.floor(np.log10(min(column.scale, _interquartile_range(feature[known]) or column.scale, 1e300)))
        )
        marks = np.quantile(feature[known], np.arange(1, 40) / 40, method="lower") if known.any() else np.empty(0)
        cuts = np.append(np.unique(marks.round(min(max(digits, 0), 15))), np.inf)
        codes[known] = np.searchsorted(cuts, feature[known])
        return codes, cuts
    levels = feature[known].astype(int)
    sums = np.bincount(levels, values[known] - values.mean(), minlength=len(column.levels))
    sizes = np.bincount(levels, minlength=len(column.levels))
    # Levels are ordered by their mean benefit, which is shrunk towards the average where a level is rare.
    order = np.argsort(sums / (sizes + 20), kind="stable")
    codes[known] = np.argsort(order)[levels]
    return codes, order.astype(float)


def _interquartile_range(values: Floats) -> float:
    return float(np.ptp(np.quantile(values, [0.25, 0.75]))) if len(values) else 0.0


def _feature_values(sample: Sample, index: int) -> Floats:
    """Returns a number on its original scale, or a category's level codes. Missing values are NaN."""
    column = sample.encoding.columns[index]
    if column.levels is None:
        return sample.features[column.name].to_numpy(dtype=float, na_value=np.nan)
    return sample.table[:, index].astype(float)


def _conditions_of_cut(sample: Sample, index: int, cuts: Floats, count: int, missing_low: bool) -> list[_Condition]:
    """Words the two sides of a cut, whose low side holds the first `count` codes, and marks their units."""
    column, feature = sample.encoding.columns[index], _feature_values(sample, index)
    missing = ~np.isfinite(feature)
    if count in (0, len(cuts)):
        return [_Condition(f"{column.name} is missing", missing), _Condition(f"{column.name} is not missing", ~missing)]
    if column.levels is None:
        low = feature <= cuts[count - 1]
        texts = [f"{column.name} {sign} {cuts[count - 1]:.15g}" for sign in ("≤", ">")]
    else:
        low = np.isin(feature, cuts[:count])
        texts = [_levels_text(column, cuts[:count]), _levels_text(column, cuts[count:])]
    if column.has_missing:
        with_missing = 0 if missing_low else 1
        texts[with_missing] = f"({texts[with_missing]} or missing)"
    low = np.where(missing, missing_low, low)
    return [_Condition(texts[0], low), _Condition(texts[1], ~low)]


def _levels_text(column: ColumnCoding, codes: Floats) -> str:
    """Words a set of levels: "plan = pro" or "plan in {free, pro}"."""
    names = sorted(column.level_name(int(code)) for code in codes)
    return f"{column.name} = {names[0]}" if len(names) == 1 else f"{column.name} in {{{', '.join(names)}}}"
