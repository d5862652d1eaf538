"""The one place where weights are normalised and judged."""

from dataclasses import dataclass
from math import ceil
from typing import Literal, Self

import numpy as np

from liftwise.stats.contrast import Floats, Ints

Estimand = Literal["ate", "att", "overlap"]


def normalise(weights: Floats, arms: Ints) -> Floats:
    """Scales the weights to a mean of 1 within each arm. An arm with no weight keeps its zeros."""
    means = np.bincount(arms, weights) / np.maximum(np.bincount(arms), 1)
    return weights / np.where(means > 0, means, 1)[arms]


def from_logs(log_weights: Floats) -> tuple[Floats, float]:
    """Turns log weights into weights whose largest is 1, so that none overflows. Also returns the log of the
    divisor.
    """
    top = 0.0 if np.isneginf(log_weights).all() else float(log_weights.max())
    return np.exp(log_weights - top), top


def pareto_shape(descending: Floats) -> float | None:
    """Fits a generalised Pareto distribution to the largest weights (Zhang and Stephens), and returns its shape k.

    The weights come sorted from largest to smallest. Returns None if the tail has too few, or mostly tied, weights.
    """
    tail_size = int(min(len(descending) / 5, 3 * np.sqrt(len(descending))))
    if tail_size < 10:
        return None
    threshold = descending[tail_size]
    excess = np.sort(descending[:tail_size] - threshold)
    lower_quartile = excess[int(tail_size / 4 + 0.5) - 1]
    if not lower_quartile > max(1e-9 * threshold, 1e-250):
        return None
    grid_size = 30 + int(np.sqrt(tail_size))
    rates = 1 / excess[-1] + (1 - np.sqrt(grid_size / (np.arange(grid_size) + 0.5))) / (3 * lower_quartile)
    rates = rates[rates != 0]
    shapes = np.log1p(-np.outer(rates, excess)).mean(axis=1)
    likelihood, _ = from_logs(tail_size * (np.log(-rates / shapes) - shapes - 1))
    return float(np.log1p(-np.average(rates, weights=likelihood) * excess).mean())


def effective_size(weights: Floats) -> float:
    """Returns Kish's effective sample size: the number of equally weighted units that would be as precise."""
    return float(weights.sum() ** 2 / (weights @ weights))


@dataclass(frozen=True)
class WeightSummary:
    """How evenly one set of weights is spread."""

    units: int
    effective_size: float
    largest_share: float
    """The share of the total weight that the heaviest unit holds."""
    top_percent_share: float
    """The share of the total weight that the heaviest 1% of units hold."""
    pareto_k: float | None = None
    """The shape of the weights' tail. From 0.5 up, their variance is infinite."""

    @classmethod
    def of(cls, weights: Floats) -> Self:
        shares = np.sort(weights)[::-1] / weights.sum()
        top = shares[: ceil(len(shares) / 100)].sum()
        return cls(len(shares), effective_size(shares), float(shares[0]), float(top), pareto_shape(shares))

    @property
    def warning(self) -> str | None:
        """A warning if the tail is heavy or one weight dominates. A tail that ends near the mean weight is harmless."""
        is_heavy = (self.pareto_k or 0) > 0.5 and self.largest_share * self.units > 10
        if not is_heavy and (self.largest_share < 0.25 or self.units < 20):
            return None
        shape = f" (Pareto k {self.pareto_k:.2f}, the limit 0.5)" if is_heavy else ""
        return (
            f"The weights have a heavy tail{shape}: one holds {self.largest_share:.1%} of them all, so the error "
            "may be understated. Collect more data like that with the largest weights."
        )


def tilt(probabilities: Floats, arms: Ints, estimand: Estimand, variant: int) -> tuple[Floats, Floats]:
    """Returns each unit's share in the estimand's population, and the weight that makes its arm resemble that
    population.

    The share includes the correction for having estimated the propensity, which makes the score orthogonal.
    """
    received = probabilities[np.arange(len(arms)), arms]
    if estimand == "ate":
        return np.ones(len(arms)), 1 / received
    if estimand == "att":
        return (arms == variant).astype(float), probabilities[:, variant] / received
    weights = 1 / (1 / probabilities).sum(axis=1) / received
    return weights**2, weights
