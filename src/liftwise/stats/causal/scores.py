"""From weights and outcome predictions to a contrast between arms, with cluster-aware errors."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from liftwise.errors import Unestimable
from liftwise.stats.causal.encoding import Mask
from liftwise.stats.causal.learners import Regression
from liftwise.stats.causal.weights import Estimand, effective_size, normalise
from liftwise.stats.contrast import Contrast, Floats, Ints

if TYPE_CHECKING:
    from liftwise.stats.causal.propensity import PropensityModel


@dataclass(frozen=True, eq=False)
class Mean:
    """A weighted mean, and what each cluster adds to its error."""

    value: float
    influence: Floats
    size: float
    """The effective number of clusters."""

    @classmethod
    def of(
        cls, values: Floats, weights: Floats, groups: Ints, predicted: Floats | None = None, share: Floats | None = None
    ) -> Self:
        """Self-normalised. With predictions: their mean, by `share` if given, plus the weighted mean of the misses."""
        predicted = np.zeros(len(values)) if predicted is None else predicted
        value, influence = 0.0, np.zeros(groups.max() + 1)
        for weight, part in (
            (np.ones(len(values)) if share is None else share, predicted),
            (weights, values - predicted),
        ):
            # About one of its own values, so that a constant has no error, not even of rounding.
            weight, origin = weight / weight.sum(), part[weight.argmax()]
            shift = weight @ (errors := part - origin)
            value += origin + shift
            # A cluster pulls the mean towards itself by its share of the weight, which hides that much error.
            leverage = np.bincount(groups, weight)
            influence += np.bincount(groups, weight * (errors - shift)) / np.sqrt(np.maximum(1 - leverage, 1e-12))
        return cls(float(value), influence, effective_size(leverage.astype(float)))

    def over(self, below: "Mean") -> "Mean":
        """The ratio, by the delta method."""
        if abs(below.value) <= 1e-9 * np.abs(below.influence).sum():
            raise Unestimable("The denominator averages 0 in an arm, so there is no ratio. Read its parts.")
        ratio = self.value / below.value
        influence = self.influence - ratio * below.influence
        varies = np.abs(influence).sum() > 1e-9 * np.abs(self.influence).sum()
        return Mean(ratio, varies * influence / below.value, self.size)

    @property
    def alone(self) -> Contrast:
        return Contrast(self.value, float(self.influence @ self.influence), max(self.size - 1, 1.0))

    def against(self, base: "Mean") -> Contrast:
        influence, sizes = np.array([base.influence, self.influence]), np.array([base.size, self.size])
        covariance = influence @ influence.T
        shares = np.diag(covariance) / np.trace(covariance) if covariance.any() else np.full(2, 0.5)
        welch = 1 / np.sum(shares**2 / np.maximum(sizes - 1, 1))
        return Contrast.between(np.array([base.value, self.value]), covariance, min(welch, len(self.influence) - 1))


@dataclass(frozen=True, eq=False)
class Scores:
    """One metric under one estimand. It holds unit-level arrays, and is not for storing.

    Arrays cover the units of `design`, which are those that `kept` marks among the units first given.
    """

    propensity: "PropensityModel"
    kept: Mask
    estimand: Estimand
    outcome: Floats
    predictions: Floats
    """Units × arms."""
    model: Regression | None = None
    denominator: "Scores | None" = None

    def contrast(self, variant: int = 1, where: Mask | None = None) -> Contrast:
        """A variant against control. `where` picks among the units first given, as for a segment."""
        rows = None if where is None or where[self.kept].all() else where[self.kept]
        control, treated = self.means(variant, rows)
        if not (contrast := treated.against(control)).variance:
            return contrast
        variance, skew = self._if_alike(variant, slice(None) if rows is None else rows)
        return replace(contrast, null_variance=variance, skew=skew)

    def means(self, variant: int, rows: Mask | None = None) -> list[Mean]:
        """The control's and the variant's. Weights are normalised within each arm of the rows picked."""
        pick = slice(None) if rows is None else rows
        share, weights = (values[pick] for values in self.propensity.tilt(self.estimand, variant))
        arms, groups = self.propensity.arms[pick], self.propensity.sample.groups[pick]
        if rows is not None:
            clustered = self.propensity.sample.clusters is not None
            groups = np.unique(groups, return_inverse=True)[1] if clustered else np.arange(len(groups))
        self.propensity.require(arms, groups, (0, variant), fewest=2)
        means = [
            Mean.of(self.outcome[pick], weights * (arms == arm), groups, self.predictions[pick, arm], share)
            for arm in (0, variant)
        ]
        return list(map(Mean.over, means, self.denominator.means(variant, rows))) if self.denominator else means

    def _if_alike(self, variant: int, rows: Mask | slice) -> tuple[float, float]:
        """The effect's variance and skewness if each unit's residual could have turned up in either arm.

        An arm that happens to lack the big spenders cannot show how much they would have weighed.
        """
        propensity, noise = self.propensity, self.residuals()[rows]
        arms, weights = propensity.arms[rows], propensity.tilt(self.estimand, variant)[1][rows]
        members = [arms == 0, arms == variant]
        pair = members[0] | members[1]
        if self.denominator is not None:
            parts = self.outcome[rows], self.denominator.outcome[rows]
            above, below = (np.average(part[pair], weights=weights[pair]) for part in parts)
            noise = (noise - above / (below or np.inf) * self.denominator.residuals()[rows]) / (below or np.inf)
        for own in members:
            noise = noise - own * np.average(noise[own], weights=weights[own])
        if propensity.is_logged:
            chances = np.array([[effective_size(weights[own]) for own in members]]) / len(arms)
            reach = np.full(pair.sum(), 1 / pair.mean())
        else:
            chances = propensity.probabilities[rows][pair][:, [0, variant]]
            reach = 1 / chances.sum(axis=1)
        noise, shares = noise[pair], (weights * propensity.received[rows])[pair]
        squares, variance, third = reach * shares * noise * noise, 0.0, 0.0
        for sign, own, chance in zip((-1, 1), members, chances.T, strict=True):
            # No unit is taken to weigh more than the arm's heaviest does.
            would, total = np.minimum(shares / chance, weights[own].max()), weights[own].sum()
            variance += squares @ would / total**2
            third += sign * (squares * noise) @ would**2 / total**3
        return float(variance), float(third / variance**1.5) if variance > 1e-200 else 0.0

    def by_arm(self) -> Floats:
        """Units × arms: m + 1[arm received](y - m) / e, whose mean is the arm's mean over all units."""
        arms = self.propensity.arms
        weights = normalise(self.propensity.tilt("ate", 1)[1], arms) * (len(arms) / np.bincount(arms))[arms]
        missed = np.bincount(arms, weights * self.residuals()) / len(arms)
        scores = self.predictions + missed
        scores[np.arange(len(arms)), arms] += weights * (self.residuals() - missed[arms])
        return scores

    def residuals(self) -> Floats:
        return self.outcome - self.predictions[np.arange(len(self.outcome)), self.propensity.arms]


def mean_of(values: Floats, groups: Ints) -> Contrast:
    """The mean of unit-level scores, with errors by cluster."""
    return Mean.of(values, np.ones(len(values)), np.unique(groups, return_inverse=True)[1]).alone


def totals(values: Floats, groups: Ints) -> Floats:
    """Clusters × columns."""
    if groups.max() + 1 == len(groups):
        return values
    return np.column_stack([np.bincount(groups, column) for column in values.T])
