"""Whether the arms can be compared at all: overlap, balance, and a covariate that gives the arm away."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from liftwise.stats.causal.propensity import PropensityModel
from liftwise.stats.causal.weights import Estimand, WeightSummary
from liftwise.stats.contrast import Floats, Ints

Status = Literal["pass", "warn", "fail"]

RARE = 0.01
"""A unit has no counterpart in an arm whose probability is below this, and below 1/20 of the arm's share."""
UNMATCHED_WARN, UNMATCHED_FAIL = 0.02, 0.10
COMMON_WARN, COMMON_FAIL = 0.25, 0.08
GIVEAWAY = 0.9
HISTOGRAM_BINS = 20


@dataclass(frozen=True)
class Overlap:
    """Whether one variant and control both cover the estimand's population."""

    status: Status
    message: str
    unmatched_share: float
    """Of that population, the share with almost no chance of one of the two arms."""
    lowest: float
    highest: float
    """The range of the variant's probability against control (in a log, of the arm received)."""
    control_counts: tuple[int, ...]
    variant_counts: tuple[int, ...]
    """Units by that probability, in equal bins from 0 to 1."""
    control_weights: WeightSummary
    variant_weights: WeightSummary


@dataclass(frozen=True)
class Balance:
    """Variant minus control, in standard deviations pooled before weighting."""

    covariate: str
    term: str
    """The covariate itself, one of its levels, or its being missing."""
    before: float
    after: float


@dataclass(frozen=True)
class RevealingCovariate:
    covariate: str
    arm: str
    explained: float
    """The share of the variance of being in the arm that this covariate explains alone."""


def overlap(propensity: PropensityModel, estimand: Estimand = "ate", variant: int = 1) -> Overlap:
    arms, weights = propensity.arms, propensity.weights(estimand, variant)
    if propensity.is_logged:
        chance = propensity.received
    else:
        chance = propensity.probabilities[:, variant] / propensity.probabilities[:, [0, variant]].sum(axis=1)
    members = [arms == 0, arms == variant]
    counts = [tuple(np.histogram(chance[rows], HISTOGRAM_BINS, (0, 1))[0].tolist()) for rows in members]
    spreads = [WeightSummary.of(weights[rows]) for rows in members]
    seen = chance[members[0] | members[1]]
    unmatched = _unmatched(propensity, estimand, variant, chance)
    findings = [
        _judge_support(propensity, estimand, variant, unmatched),
        *(_judge_weights(propensity.labels[arm], spread) for arm, spread in zip((0, variant), spreads, strict=True)),
    ]
    status, finding = max(findings, key=lambda found: ("pass", "warn", "fail").index(found[0]))
    message = f"Propensities run from {seen.min():.3f} to {seen.max():.3f}. {finding}"
    if status != "pass":
        message += " " + _advice(propensity, estimand, variant, chance)
    low, high = float(seen.min()), float(seen.max())
    return Overlap(status, message, unmatched, low, high, counts[0], counts[1], spreads[0], spreads[1])


def _unmatched(propensity: PropensityModel, estimand: Estimand, variant: int, chance: Floats) -> float:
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
            reach = np.bincount(propensity.sample.groups, 1 - (arms == arm) / propensity.received)
            shortfalls.append((reach.sum() - 3 * np.linalg.norm(reach - reach.mean())) / len(arms))
        return float(max(*shortfalls, 0))
    limits = np.minimum(RARE, sizes / len(arms) / 20)
    return float(np.mean((propensity.probabilities < limits)[:, [0, variant]].any(axis=1)))


def _common(propensity: PropensityModel) -> float:
    """The size of the overlap population, as a share of what a randomised test of these arms would have."""
    shares = np.bincount(propensity.arms) / len(propensity.arms)
    return float(np.mean(1 / (1 / propensity.probabilities).sum(axis=1)) * np.sum(1 / shares))


def _judge_support(
    propensity: PropensityModel, estimand: Estimand, variant: int, unmatched: float
) -> tuple[Status, str]:
    if estimand == "overlap":
        common = _common(propensity)
        status: Status = "fail" if common < COMMON_FAIL else "warn" if common < COMMON_WARN else "pass"
        return status, f"The arms have {common:.0%} of the common ground that randomising would give."
    status = "fail" if unmatched > UNMATCHED_FAIL else "warn" if unmatched > UNMATCHED_WARN else "pass"
    who = f"units in {propensity.labels[variant]}" if estimand == "att" else "units"
    if status == "pass":
        return status, f"{1 - unmatched:.1%} of {who} have counterparts in the other arm."
    return status, f"{unmatched:.1%} of {who} have almost no counterparts, so their effect is extrapolated."


def _judge_weights(label: str, spread: WeightSummary) -> tuple[Status, str]:
    # A small arm is not held against the weights: its interval already shows it.
    uneven = spread.effective_size < spread.units / 2
    status: Status = "pass"
    if uneven and (spread.effective_size < 10 or spread.largest_share > 0.25):
        status = "fail"
    elif uneven and (spread.effective_size < 50 or spread.largest_share > 0.05):
        status = "warn"
    return status, (
        f"Weighted, the {spread.units:,} units of {label} count as {spread.effective_size:,.0f}, "
        f"and one holds {spread.largest_share:.0%} of the weight, so the estimate rests on few."
    )


def _advice(propensity: PropensityModel, estimand: Estimand, variant: int, chance: Floats) -> str:
    if propensity.is_logged:
        return "Keep to the units that could have received either arm, and check the logged probabilities."
    if estimand == "overlap" or _common(propensity) < COMMON_FAIL:
        return (
            "The arms share too little for `estimand: att` or `estimand: overlap` to mend it. "
            "Check that no covariate follows from the arm, or find a comparable control group."
        )
    if estimand == "ate" and _unmatched(propensity, "att", variant, chance) <= UNMATCHED_FAIL:
        return "Try `estimand: att` (the effect on the treated) or `estimand: overlap` (on comparable units)."
    return "Try `estimand: overlap`, the effect on comparable units."


def balance(propensity: PropensityModel, estimand: Estimand = "ate", variant: int = 1) -> tuple[Balance, ...]:
    """One row for each number, each of a category's 20 commonest levels, and each kind of missing value."""
    encoding, weights = propensity.sample.encoding, propensity.weights(estimand, variant)
    members = [np.flatnonzero(propensity.arms == arm) for arm in (0, variant)]
    rows = []
    for index, part in encoding.parts(20):
        moments = []
        for member in members:
            x, w = propensity.sample.table[member, index].astype(float), weights[member]
            if part is None:
                x, w = x[~np.isnan(x)], w[~np.isnan(x)]
            else:
                x = (np.isnan(x) if part < 0 else x == part).astype(float)
            if len(x):
                moments.append((x.mean(), w @ x / w.sum(), x.var()))
        if len(moments) == 2:
            before, after, _ = np.subtract(moments[1], moments[0])
            spread = np.sqrt((moments[0][2] + moments[1][2]) / 2)
            spread = spread if spread > 1e-9 else max(abs(before) / 2, 1e-6)
            name, term = str(encoding.columns[index].name), encoding.label(index, part)
            rows.append(Balance(name, term, float(before / spread), float(after / spread)))
    return tuple(rows)


def revealing_covariate(propensity: PropensityModel) -> RevealingCovariate | None:
    """The covariate that all but determines an arm, if any: usually a copy of it, or measured after it."""
    sample, count = propensity.sample, len(propensity.labels)
    # One row for each cluster and arm: otherwise any feature of a cluster would seem to name its arm.
    rows = np.unique(sample.groups * count + propensity.arms, return_index=True)[1]
    rarest = max(int(np.bincount(propensity.arms[rows]).min()), 1)
    size = max(20_000, 200 * len(rows) // rarest)
    rows = np.random.default_rng(sample.seed).permutation(rows)[:size]
    found = []
    for index, column in enumerate(sample.encoding.columns if len(rows) >= 20 else ()):
        values = sample.table[rows, index].astype(float)
        for arm in range(count) if count > 2 else [1]:
            explained = _explained(values, (propensity.arms[rows] == arm).astype(float), column.levels is None)
            found.append(RevealingCovariate(str(column.name), propensity.labels[arm], explained))
    best = max(found, key=lambda candidate: candidate.explained, default=None)
    return best if best and best.explained >= GIVEAWAY else None


def _explained(values: Floats, member: Floats, ordered: bool) -> float:
    """The adjusted R² of membership on levels, or on bins that include the best single cut."""
    n = len(values)
    codes: Ints = np.unique(values, return_inverse=True)[1]
    if ordered and codes.max() > min(30, n // 5):
        sizes = np.cumsum(np.bincount(codes))[:-1]
        excess = np.cumsum(np.bincount(codes, member - member.mean()))[:-1]
        cut = np.argmax(excess**2 / (sizes * (n - sizes)))
        edges = np.append(np.quantile(codes, np.linspace(0, 1, min(30, n // 5))), cut)
        codes = np.unique(np.searchsorted(np.sort(edges), codes) - 99 * np.isnan(values), return_inverse=True)[1]
    levels = int(codes.max()) + 1
    if levels > n / 2 or member.var() == 0:
        return 0.0
    left = np.mean((member - (np.bincount(codes, member) / np.bincount(codes))[codes]) ** 2)
    return float(1 - left / member.var() * (n - 1) / (n - levels))
