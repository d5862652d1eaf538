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
"""The rule is learnt from at most this many units."""
TREE_DEPTH = 2
LEAST_LEAF_SHARE, FEWEST_LEAF_UNITS = 0.04, 20
CUT_QUANTILES = 40
"""A number may be cut at the borders between this many quantile groups."""
LEVEL_PRIOR_UNITS = 20
"""A level's mean benefit is shrunk as if it had this many more units, all with the average benefit."""
MISSING_CODE = -1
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


class _Cut(NamedTuple):
    """A cut of one feature into a low side and a high side."""

    feature: int
    code_values: Floats
    """What each code stands for, in order; see `_codes_in_cut_order`."""
    low_codes: int
    """How many of the first codes are on the low side."""
    missing_is_low: bool


def learn_rule(sample: Sample, arms: Ints, benefits: Floats, cost: float) -> TreatmentRule:
    """Learns whom to treat. `benefits` are unit-level scores of the effect, signed so that more is better."""
    net_benefits = benefits - cost
    is_learning = sample.halve(arms)
    rows = np.flatnonzero(is_learning)
    rows = np.sort(np.random.default_rng(sample.seed).permutation(rows)[:LEARNING_UNITS])
    fewest_units = max(LEAST_LEAF_SHARE * len(rows), FEWEST_LEAF_UNITS)

    def grow(clause: list[_Condition], rows: Ints, parent_treats: bool) -> list[list[_Condition]]:
        """Returns the clauses to treat among these rows. A leaf follows its parent unless it clearly differs."""
        values = net_benefits[rows]
        is_clear = abs(values.sum()) > CLEAR_STANDARD_ERRORS * values.std() * np.sqrt(len(values))
        treat = bool(values.sum() > 0) if is_clear else parent_treats
        sides = []
        if len(clause) < TREE_DEPTH:
            sides = _best_cut(sample, rows, net_benefits, fewest_units, is_last_cut=len(clause) == TREE_DEPTH - 1)
        if not sides:
            return [clause] if treat else []
        return [leaf for side in sides for leaf in grow([*clause, side], rows[side.members[rows]], treat)]

    treated_leaves = grow([], rows, bool(net_benefits[rows].sum() > 0))
    treated = _meets_any(treated_leaves, len(net_benefits))
    clauses = tuple(tuple(side.text for side in clause) for clause in _simplify(treated_leaves, treated))
    held_out = ~is_learning
    over_nobody = mean_of(np.where(treated, net_benefits, 0)[held_out], sample.cluster_ids[held_out])
    over_everybody = mean_of(np.where(treated, 0, -net_benefits)[held_out], sample.cluster_ids[held_out])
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


def _best_cut(
    sample: Sample, rows: Ints, net_benefits: Floats, fewest_units: float, *, is_last_cut: bool
) -> list[_Condition]:
    """Finds the best cut of these rows on any feature, and returns its two sides; none if no cut is convincing.

    The best cut is the one whose sides differ most or, if `is_last_cut`, that gains most by treating only one side.
    """
    values = net_benefits[rows]
    units, total, variance = len(rows), values.sum(), values.var() + 1e-300
    best_gain, best_cut = 0.0, None
    for (feature, column), missing_is_low in product(enumerate(sample.encoding.columns), (False, True)):
        if missing_is_low and not column.has_missing:
            continue
        codes, code_values = _codes_in_cut_order(sample, feature, rows, values)
        # Missing values take a code before or after all the others, so that they go with one side.
        missing_code = 0 if missing_is_low else len(code_values) + 1
        codes = np.where(codes == MISSING_CODE, missing_code, codes + 1)
        low_sizes = np.cumsum(np.bincount(codes, minlength=len(code_values) + 2))[:-1]
        low_sums = np.cumsum(np.bincount(codes, values, minlength=len(code_values) + 2))[:-1]
        high_sizes, high_sums = units - low_sizes, total - low_sums
        # The squared z statistic of the difference between the two sides' means.
        chi_square = (
            (low_sums - low_sizes * total / units) ** 2 * units / np.maximum(low_sizes * high_sizes, 1) / variance
        )
        usable = (np.minimum(low_sizes, high_sizes) >= fewest_units) & (chi_square > LEAST_CHI_SQUARE)
        if is_last_cut:
            usable &= low_sums * high_sums < 0  # One side gains and the other loses.
            gains = np.maximum(low_sums, 0) + np.maximum(high_sums, 0) - max(total, 0)
        else:
            gains = chi_square
        gains = np.where(usable, gains, 0)
        if gains.max() > best_gain * (1 + 1e-9):  # A tie goes to the earlier feature, whatever the rounding.
            best_gain, best_cut = gains.max(), _Cut(feature, code_values, int(gains.argmax()), missing_is_low)
    return _conditions_of_cut(sample, best_cut) if best_cut else []


def _codes_in_cut_order(sample: Sample, index: int, rows: Ints, benefits: Floats) -> tuple[Ints, Floats]:
    """Codes a feature's rows so that every possible cut separates lower codes from higher ones. Missing is -1.

    Also returns what each code stands for: a category's level, or the highest number that it covers.
    """
    column = sample.encoding.columns[index]
    feature = _feature_values(sample, index)[rows]
    is_present = np.isfinite(feature)
    codes = np.full(len(feature), MISSING_CODE)
    if column.levels is None:
        # Cuts are rounded to the digits shown, so the rule as printed is the rule that was valued.
        decimals = _decimals_to_show(feature[is_present], column.scale)
        ranks = np.arange(1, CUT_QUANTILES) / CUT_QUANTILES
        quantiles = np.quantile(feature[is_present], ranks, method="lower") if is_present.any() else np.empty(0)
        code_values = np.append(np.unique(quantiles.round(decimals)), np.inf)
        codes[is_present] = np.searchsorted(code_values, feature[is_present])
        return codes, code_values
    levels = feature[is_present].astype(int)
    sums = np.bincount(levels, benefits[is_present] - benefits.mean(), minlength=len(column.levels))
    sizes = np.bincount(levels, minlength=len(column.levels))
    # Levels are ordered by their mean benefit, which is shrunk towards the average where a level is rare.
    order = np.argsort(sums / (sizes + LEVEL_PRIOR_UNITS), kind="stable")
    codes[is_present] = np.argsort(order)[levels]
    return codes, order.astype(float)


def _decimals_to_show(values: Floats, standard_deviation: float) -> int:
    """Returns the decimals, from 0 to 15, that give the spread three significant digits: 2 for a spread of 5."""
    # A feature that varies only by being missing has an infinite scale, which the last limit makes finite.
    spread = min(standard_deviation, _interquartile_range(values) or standard_deviation, 1e300)
    return min(max(2 - int(np.floor(np.log10(spread))), 0), 15)


def _interquartile_range(values: Floats) -> float:
    return float(np.ptp(np.quantile(values, [0.25, 0.75]))) if len(values) else 0.0


def _feature_values(sample: Sample, index: int) -> Floats:
    """Returns a number on its original scale, or a category's level codes. Missing values are NaN."""
    column = sample.encoding.columns[index]
    if column.levels is None:
        return sample.features[column.name].to_numpy(dtype=float, na_value=np.nan)
    return sample.table[:, index].astype(float)


def _conditions_of_cut(sample: Sample, cut: _Cut) -> list[_Condition]:
    """Words the two sides of a cut, the low one first, and marks their units."""
    index, code_values, low_codes, missing_is_low = cut
    column, feature = sample.encoding.columns[index], _feature_values(sample, index)
    missing = ~np.isfinite(feature)
    if low_codes in (0, len(code_values)):
        return [_Condition(f"{column.name} is missing", missing), _Condition(f"{column.name} is not missing", ~missing)]
    if column.levels is None:
        is_low = feature <= code_values[low_codes - 1]
        texts = [f"{column.name} {sign} {code_values[low_codes - 1]:.15g}" for sign in ("≤", ">")]
    else:
        is_low = np.isin(feature, code_values[:low_codes])
        texts = [_levels_text(column, code_values[:low_codes]), _levels_text(column, code_values[low_codes:])]
    if column.has_missing:
        with_missing = 0 if missing_is_low else 1
        texts[with_missing] = f"({texts[with_missing]} or missing)"
    is_low = np.where(missing, missing_is_low, is_low)
    return [_Condition(texts[0], is_low), _Condition(texts[1], ~is_low)]


def _levels_text(column: ColumnCoding, codes: Floats) -> str:
    """Words a set of levels: "plan = pro" or "plan in {free, pro}"."""
    names = sorted(column.level_name(int(code)) for code in codes)
    return f"{column.name} = {names[0]}" if len(names) == 1 else f"{column.name} in {{{', '.join(names)}}}"
