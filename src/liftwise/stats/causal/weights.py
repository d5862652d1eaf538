"""The one place where weights are normalised and judged."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from liftwise.stats.contrast import Floats, Ints

Estimand = Literal["ate", "att", "overlap"]


def normalise(weights: Floats, arms: Ints) -> Floats:
    """Scaled to a mean of 1 within each arm. An arm with no weight keeps its zeros."""
    means = np.bincount(arms, weights) / np.maximum(np.bincount(arms), 1)
    return weights / np.where(means > 0, means, 1)[arms]


def from_logs(log_weights: Floats) -> tuple[Floats, float]:
    """Weights whose largest is 1, so that none overflows, and the log of what they were divided by."""
    top = 0.0 if np.isneginf(log_weights).all() else float(log_weights.max())
    return np.exp(log_weights - top), top


def pareto_shape(descending: Floats) -> float | None:
    """Zhang and Stephens's fit of a generalised Pareto to the largest weights. None if they are few or tied."""
    count = int(min(len(descending) / 5, 3 * np.sqrt(len(descending))))
    excess = np.sort(descending[:count] - descending[count])
    if count < 10 or not (quartile := excess[int(count / 4 + 0.5) - 1]) > max(1e-9 * descending[count], 1e-250):
        return None
    points = 30 + int(np.sqrt(count))
    rates = 1 / excess[-1] + (1 - np.sqrt(points / (np.arange(points) + 0.5))) / (3 * quartile)
    rates = rates[rates != 0]
    shapes = np.log1p(-np.outer(rates, excess)).mean(axis=1)
    likelihood = from_logs(count * (np.log(-rates / shapes) - shapes - 1))[0]
    return float(np.log1p(-np.average(rates, weights=likelihood) * excess).mean())


def effective_size(weights: Floats) -> float:
    """Kish's: the number of equally weighted units that would be as precise."""
    return float(weights.sum() ** 2 / (weights @ weights))


@dataclass(frozen=True)
class WeightSummary:
    """How evenly one set of weights is spread."""

    units: int
    effective_size: float
    largest_share: float
    """Of the total weight, held by the heaviest unit."""
    top_percent_share: float
    """Held by the heaviest 1% of units."""
    pareto_k: float | None = None
    """The shape of their tail. From 0.5 up, their variance is infinite."""

    @classmethod
    def of(cls, weights: Floats) -> Self:
        shares = np.sort(weights)[::-1] / weights.sum()
        top = shares[: -(-len(shares) // 100)].sum()
        return cls(len(shares), effective_size(shares), float(shares[0]), float(top), pareto_shape(shares))

    @property
    def warning(self) -> str | None:
        """Of a heavy tail, unless even the largest weight is near the mean; or of a few weights that are all."""
        is_heavy = (self.pareto_k or 0) > 0.5 and self.largest_share * self.units > 10
        if not is_heavy and (self.largest_share < 0.25 or self.units < 20):
            return None
        shape = f" (Pareto k {self.pareto_k:.2f}, the limit 0.5)" if is_heavy else ""
        return (
            f"The weights have a heavy tail{shape}: one holds {self.largest_share:.1%} of them all, so the error "
            "may be understated. Collect more data like that with the largest weights."
        )


def tilt(probabilities: Floats, arms: Ints, estimand: Estimand, variant: int) -> tuple[Floats, Floats]:
    """Each unit's share in the estimand's population, and the weight that carries its arm there.

    The share includes the correction for having estimated the propensity, which makes the score orthogonal.
    """
    received = probabilities[np.arange(len(arms)), arms]
    if estimand == "ate":
        return np.ones(len(arms)), 1 / received
    if estimand == "att":
        return (arms == variant).astype(float), probabilities[:, variant] / received
    weights = 1 / (1 / probabilities).sum(axis=1) / received
    return weights**2, weights
