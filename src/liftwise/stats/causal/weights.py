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

    @classmethod
    def of(cls, weights: Floats) -> Self:
        shares = np.sort(weights)[::-1] / weights.sum()
        top = shares[: -(-len(shares) // 100)].sum()
        return cls(len(shares), effective_size(shares), float(shares[0]), float(top))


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
