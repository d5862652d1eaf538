"""From weights and outcome predictions to a contrast between arms, with cluster-aware errors."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from liftwise.stats.causal.encoding import Mask
from liftwise.stats.causal.learners import Regression
from liftwise.stats.causal.weights import Estimand, effective_size, normalise
from liftwise.stats.contrast import Contrast, Floats, Ints, Unestimable

if TYPE_CHECKING:
    from liftwise.stats.causal.design import Design


@dataclass(frozen=True, eq=False)
class Means:
    """The means of (control, variant), and what each cluster adds to their errors."""

    values: Floats
    influence: Floats
    """Clusters × 2."""
    sizes: Floats
    """Each arm's effective number of clusters."""

    def over(self, other: "Means") -> "Means":
        """The ratio, by the delta method."""
        ratio = self.values / other.values
        return replace(self, values=ratio, influence=(self.influence - ratio * other.influence) / other.values)

    def contrast(self) -> Contrast:
        covariance = self.influence.T @ self.influence
        shares = np.diag(covariance) / np.trace(covariance) if covariance.any() else np.full(2, 0.5)
        welch = 1 / np.sum(shares**2 / np.maximum(self.sizes - 1, 1))
        return Contrast.between(self.values, covariance, min(welch, len(self.influence) - 1))


@dataclass(frozen=True, eq=False)
class Scores:
    """One metric under one estimand. It holds unit-level arrays, and is not for storing.

    Arrays cover the units of `design`, which are those that `kept` marks among the units first given.
    """

    design: "Design"
    kept: Mask
    estimand: Estimand
    outcome: Floats
    predictions: Floats
    """Units × arms."""
    model: Regression | None = None
    denominator: "Scores | None" = None

    def contrast(self, variant: int = 1, where: Mask | None = None) -> Contrast:
        """A variant against control. `where` picks among the units first given, as for a segment."""
        return self.means(variant, None if where is None else where[self.kept]).contrast()

    def means(self, variant: int, rows: Mask | None = None) -> Means:
        """Weights are normalised within each arm of the rows picked."""
        pick = slice(None) if rows is None else rows
        share, weights = (values[pick] for values in self.design.tilt(self.estimand, variant))
        arms, groups = self.design.arms[pick], self.design.sample.groups[pick]
        if rows is not None:
            groups = np.unique(groups, return_inverse=True)[1]
        self.design.require(arms, groups, (0, variant), fewest=2)
        columns = [
            weighted_mean(self.outcome[pick], self.predictions[pick, arm], share, weights * (arms == arm), groups)
            for arm in (0, variant)
        ]
        values, influence, sizes = (np.array(part) for part in zip(*columns, strict=True))
        means = Means(values, influence.T, sizes)
        if self.denominator is None:
            return means
        below = self.denominator.means(variant, rows)
        if np.any(np.abs(below.values) <= 1e-9 * np.abs(self.denominator.outcome).mean()):
            raise Unestimable("The denominator averages 0 in an arm, so there is no ratio. Read its parts.")
        return means.over(below)

    def by_arm(self) -> Floats:
        """Units × arms: m + 1[arm received](y - m) / e, whose mean is the arm's mean over all units."""
        arms = self.design.arms
        weights = normalise(self.design.tilt("ate", 1)[1], arms) * (len(arms) / np.bincount(arms))[arms]
        missed = np.bincount(arms, weights * self.residuals()) / len(arms)
        scores = self.predictions + missed
        scores[np.arange(len(arms)), arms] += weights * (self.residuals() - missed[arms])
        return scores

    def residuals(self) -> Floats:
        return self.outcome - self.predictions[np.arange(len(self.outcome)), self.design.arms]


def weighted_mean(y: Floats, m: Floats, share: Floats, weights: Floats, groups: Ints) -> tuple[float, Floats, float]:
    share, weights = share / share.sum(), weights / weights.sum()
    predicted, missed = share @ m, weights @ (y - m)
    influence = np.zeros(groups.max() + 1)
    for weight, values in ((share, m - predicted), (weights, y - m - missed)):
        # A cluster pulls the mean towards itself by its share of the weight, which hides that much error.
        leverage = np.bincount(groups, weight)
        influence += np.bincount(groups, weight * values) / np.sqrt(np.maximum(1 - leverage, 1e-12))
    return float(predicted + missed), influence, effective_size(leverage.astype(float))


def mean_of(values: Floats, groups: Ints) -> Contrast:
    """The mean of unit-level scores, with errors by cluster."""
    present = np.unique(groups, return_inverse=True)[1]
    weights = np.ones(len(values))
    mean, influence, size = weighted_mean(values, np.zeros(len(values)), weights, weights, present)
    return Contrast(mean, float(influence @ influence), max(size - 1, 1.0))


def totals(values: Floats, groups: Ints) -> Floats:
    """Clusters × columns."""
    if groups.max() + 1 == len(groups):
        return values
    return np.column_stack([np.bincount(groups, column) for column in values.T])
