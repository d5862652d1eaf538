"""Whether the arms can be compared at all: overlap, balance, and a covariate that gives the arm away."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from liftwise.stats.causal.propensity import PropensityModel
from liftwise.stats.causal.weights import Estimand, WeightSummary
from liftwise.stats.contrast import Floats, Ints
from liftwise.stats.learners.encoding import ExpandedColumn
from liftwise.stats.linear_algebra import Matrix

OverlapStatus = Literal["pass", "warn", "fail"]

RARE = 0.01
"""A unit has no counterpart in an arm whose probability is below this, and below 1/20 of the arm's share."""
UNMATCHED_WARN, UNMATCHED_FAIL = 0.02, 0.10
COMMON_WARN, COMMON_FAIL = 0.25, 0.08
REVEALING_SHARE = 0.9
HISTOGRAM_BINS = 20
BALANCE_LEVELS = 20
SEVERITY = {"pass": 0, "warn": 1, "fail": 2}


@dataclass(frozen=True)
class Overlap:
    """Whether one variant and control both cover the estimand's population."""

    status: OverlapStatus
    message: str
    unmatched_share: float
    """The share of that population with almost no chance of one of the two arms."""
    lowest: float
    highest: float
    """`lowest` to `highest` is the range of the variant's probability against control; in a log, of the arm received.
    """
    control_counts: tuple[int, ...]
    variant_counts: tuple[int, ...]
    """The histograms of that probability in each arm, in equal bins from 0 to 1."""
    control_weights: WeightSummary
    variant_weights: WeightSummary


@dataclass(frozen=True)
class Balance:
    """How far the variant's mean of a covariate is from the control's, in standard deviations pooled before
    weighting.
    """

    covariate: str
    term: str
    """The covariate itself, one of its levels, or its being missing."""
    before: float
    after: float


@dataclass(frozen=True)
class RevealingCovariate:
    """A covariate from which a unit's arm can almost be read off."""

    covariate: str
    arm: str
    explained: float
    """The share of the variance of being in the arm that this covariate explains alone."""


def overlap(propensity: PropensityModel, estimand: Estimand = "ate", variant: int = 1) -> Overlap:
    """Checks that the variant and the control have comparable units, and that no few units hold most of the weight."""
    arms, weights = propensity.arms, propensity.weights(estimand, variant)
    if propensity.is_logged:
        chance = propensity.received
    else:
        chance = propensity.probabilities[:, variant] / propensity.probabilities[:, [0, variant]].sum(axis=1)
    members = [arms == 0, arms == variant]
    counts = [tuple(np.histogram(chance[rows], HISTOGRAM_BINS, (0, 1))[0].tolist()) for rows in members]
    summaries = [WeightSummary.of(weights[rows]) for rows in members]
    seen = chance[members[0] | members[1]]
    unmatched = _unmatched_share(propensity, estimand, variant, chance)
    findings = [
        _judge_support(propensity, estimand, variant, unmatched),
        *(_judge_weights(propensity.labels[arm], spread) for arm, spread in zip((0, variant), summaries, strict=True)),
    ]
    status, finding = max(findings, key=lambda found: SEVERITY[found[0]])
    message = f"Propensities run from {seen.min():.3f} to {seen.max():.3f}. {finding}"
    if status != "pass":
        message += " " + _advice(propensity, estimand, variant, chance)
    low, high = float(seen.min()), float(seen.max())
    return Overlap(status, message, unmatched, low, high, counts[0], counts[1], summaries[0], summaries[1])


def _unmatched_share(propensity: PropensityModel, estimand: Estimand, variant: int, chance: Floats) -> float:
    """Returns the share of the estimand's population that had almost no chance of one of the two arms."""
    arms, sizes = propensity.arms, np.bincount(propensity.arms)
    if estimand == "overlap":
        return 0.0
    if estimand == "att":
        limit = min(RARE, sizes[0] / (sizes[0] + sizes[variant]) / 20)
        return float(np.mean(1 - chance[arms == variant] < limit))
    if propensity.is_logged:
        # An arm's inverse probabilities add up to the number of units that could have received it.
        shortfalls = []
        for arm in (0, variant):
            shortfall_by_cluster = np.bincount(propensity.sample.groups, 1 - (arms == arm) / propensity.received)
            shortfalls.append(
                (shortfall_by_cluster.sum() - 3 * np.linalg.norm(shortfall_by_cluster - shortfall_by_cluster.mean()))
                / len(arms)
            )
        return float(max(*shortfalls, 0))
    limits = np.minimum(RARE, sizes / len(arms) / 20)
    return float(np.mean((propensity.probabilities < limits)[:, [0, variant]].any(axis=1)))


def _common_ground(propensity: PropensityModel) -> float:
    """Returns the size of the overlap population, as a share of what a randomised test of these arms would have."""
    shares = np.bincount(propensity.arms) / len(propensity.arms)
    return float(np.mean(1 / (1 / propensity.probabilities).sum(axis=1)) * np.sum(1 / shares))


def _judge_support(
    propensity: PropensityModel, estimand: Estimand, variant: int, unmatched: float
) -> tuple[OverlapStatus, str]:
    """Judges whether the estimand's population has units in both arms, and says so in a sentence."""
    if estimand == "overlap":
        common = _common_ground(propensity)
        finding = f"The arms have {common:.0%} of the common ground that randomising would give."
        if common < COMMON_FAIL:
            return "fail", finding
        if common < COMMON_WARN:
            return "warn", finding
        return "pass", finding
    who = f"units in {propensity.labels[variant]}" if estimand == "att" else "units"
    if unmatched <= UNMATCHED_WARN:
        return "pass", f"{1 - unmatched:.1%} of {who} have counterparts in the other arm."
    finding = f"{unmatched:.1%} of {who} have almost no counterparts, so their effect is extrapolated."
    return ("fail" if unmatched > UNMATCHED_FAIL else "warn"), finding


def _judge_weights(label: str, summary: WeightSummary) -> tuple[OverlapStatus, str]:
    """Judges whether one arm's weights rest on too few units, and words the finding for when they do."""
    # A small arm is not held against the weights: its interval already shows it.
    uneven = summary.effective_size < summary.units / 2
    status: OverlapStatus = "pass"
    if uneven and (summary.effective_size < 10 or summary.largest_share > 0.25):
        status = "fail"
    elif uneven and (summary.effective_size < 50 or summary.largest_share > 0.05):
        status = "warn"
    return status, (
        f"Weighted, the {summary.units:,} units of {label} count as {summary.effective_size:,.0f}, "
        f"and one holds {summary.largest_share:.0%} of the weight, so the estimate rests on few."
    )


def _advice(propensity: PropensityModel, estimand: Estimand, variant: int, chance: Floats) -> str:
    """Suggests an estimand that the data can support, or says that there is none."""
    if propensity.is_logged:
        return "Keep to the units that could have received either arm, and check the logged probabilities."
    if estimand == "overlap" or _common_ground(propensity) < COMMON_FAIL:
        return (
            "The arms share too little for `estimand: att` or `estimand: overlap` to mend it. "
            "Check that no covariate follows from the arm, or find a comparable control group."
        )
    if estimand == "ate" and _unmatched_share(propensity, "att", variant, chance) <= UNMATCHED_FAIL:
        return "Try `estimand: att` (the effect on the treated) or `estimand: overlap` (on comparable units)."
    return "Try `estimand: overlap`, the effect on comparable units."


def balance(propensity: PropensityModel, estimand: Estimand = "ate", variant: int = 1) -> tuple[Balance, ...]:
    """Compares the arms before and after weighting: on each number, each common level and each missing value."""
    sample, weights = propensity.sample, propensity.weights(estimand, variant)
    members = [np.flatnonzero(propensity.arms == arm) for arm in (0, variant)]
    rows = []
    for column in sample.encoding.expanded_columns(BALANCE_LEVELS):
        control, treated = (_arm_moments(column, sample.table[own, column.feature], weights[own]) for own in members)
        if control is None or treated is None:
            continue
        before, after = treated.mean - control.mean, treated.weighted_mean - control.weighted_mean
        spread = np.sqrt((control.variance + treated.variance) / 2)
        if spread <= 1e-9:  # The column is constant within each arm.
            spread = max(abs(before) / 2, 1e-6)
        name = str(sample.encoding.columns[column.feature].name)
        rows.append(Balance(name, sample.encoding.label(column), float(before / spread), float(after / spread)))
    return tuple(rows)


class _CovariateMoments(NamedTuple):
    mean: float
    weighted_mean: float
    variance: float


def _arm_moments(column: ExpandedColumn, encoded: Matrix, weights: Floats) -> _CovariateMoments | None:
    """Summarises one column in one arm. A number counts only where it is known; None if that is nowhere."""
    if column.is_number:
        known = ~np.isnan(encoded)
        encoded, weights = encoded[known], weights[known]
    if len(encoded) == 0:
        return None
    values = column.read(encoded).astype(float)
    return _CovariateMoments(values.mean(), weights @ values / weights.sum(), values.var())


def revealing_covariate(propensity: PropensityModel) -> RevealingCovariate | None:
    """Finds the covariate that all but determines an arm, if any: usually a copy of it, or measured after it."""
    sample, count = propensity.sample, len(propensity.labels)
    # One row for each cluster and arm: otherwise any feature of a cluster would seem to name its arm.
    rows = np.unique(sample.groups * count + propensity.arms, return_index=True)[1]
    rarest = max(int(np.bincount(propensity.arms[rows]).min()), 1)
    size = max(20_000, 200 * len(rows) // rarest)
    rows = np.random.default_rng(sample.seed).permutation(rows)[:size]
    if len(rows) < 20:
        return None
    found = []
    for index, column in enumerate(sample.encoding.columns):
        values = sample.table[rows, index].astype(float)
        for arm in range(count) if count > 2 else [1]:
            explained = _explained_share(values, (propensity.arms[rows] == arm).astype(float), column.levels is None)
            found.append(RevealingCovariate(str(column.name), propensity.labels[arm], explained))
    best = max(found, key=lambda candidate: candidate.explained, default=None)
    return best if best and best.explained >= REVEALING_SHARE else None


def _explained_share(values: Floats, member: Floats, ordered: bool) -> float:
    """Returns the adjusted R² of being in an arm on a covariate's levels, or on bins that include its best single
    cut.
    """
    units = len(values)
    codes: Ints = np.unique(values, return_inverse=True)[1]
    if ordered and codes.max() > min(30, units // 5):
        sizes = np.cumsum(np.bincount(codes))[:-1]
        excess = np.cumsum(np.bincount(codes, member - member.mean()))[:-1]
        cut = np.argmax(excess**2 / (sizes * (units - sizes)))
        edges = np.append(np.quantile(codes, np.linspace(0, 1, min(30, units // 5))), cut)
        bins = np.searchsorted(np.sort(edges), codes)
        bins[np.isnan(values)] = -1  # Missing values get a bin of their own.
        codes = np.unique(bins, return_inverse=True)[1]
    levels = int(codes.max()) + 1
    if levels > units / 2 or member.var() == 0:
        return 0.0
    unexplained = np.mean((member - (np.bincount(codes, member) / np.bincount(codes))[codes]) ** 2)
    return float(1 - unexplained / member.var() * (units - 1) / (units - levels))
