"""Judging a ranking of units against their scores: groups, the targeting curve, RATE and Qini."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from liftwise.stats.contrast import Contrast, Floats, Ints


@dataclass(frozen=True)
class Targeting:
    """What treating the highest-ranked units first gains over treating at random. Ties share their ranks."""

    shares: tuple[float, ...]
    gains: tuple[Contrast, ...]
    """At each share treated, the mean effect among those units minus the mean among all."""
    rate: Contrast
    """The area under that curve."""
    qini: Contrast
    """The area under share × gain, which counts the whole ranking more evenly."""


def joint_critical_value(alpha: float, groups: int, df: float = float("inf")) -> float:
    """Standard errors for a band that covers every group at once (Šidák; cautious if they are correlated)."""
    return float(stdtrit(df, (1 + (1 - alpha) ** (1 / groups)) / 2))


def targeting(priority: Floats, effects: Floats, groups: Ints, inflation: float = 1.0) -> Targeting:
    """`priority` must not have been learnt from the same units' `effects`. `inflation` scales the variances."""
    _, tier, sizes = np.unique(-priority, return_inverse=True, return_counts=True)
    edges = np.append(0, np.cumsum(sizes)) / len(priority)
    centred = effects - effects.mean()
    # The effect near each rank, which says how much it matters that the ranks are themselves estimated.
    band = np.minimum(((edges[:-1] + edges[1:]) * 10).astype(int), 19)
    local = (np.bincount(band[tier], centred) / np.maximum(np.bincount(band[tier]), 1))[band]
    count = np.bincount(groups)
    df = max(float(count.sum() ** 2 / (count @ count)) - 1, 1.0)

    def weighted(area: Floats) -> Contrast:
        """From the integral of a weight on ranks, at the edges of the tiers."""
        weight = np.diff(area) / np.diff(edges)
        values = weight[tier] * centred
        drift = np.append(0, np.cumsum(np.diff(weight) * (local[1:] + local[:-1]) / 2))[tier]
        influence = np.bincount(groups, values - drift - np.mean(values - drift)) / len(values)
        return Contrast(float(values.mean()), inflation * float(influence @ influence) * (df + 1) / df, df)

    shares = tuple(step / 20 for step in range(1, 21))
    gains = tuple(weighted(np.minimum(edges / share, 1) - edges) for share in shares)
    rate = weighted(-edges * np.log(np.maximum(edges, 1e-300)))
    return Targeting(shares, gains, rate, weighted(edges * (1 - edges) / 2))


def quantile_groups(priority: Floats, count: int = 5) -> Ints:
    """Each unit's group, from 0 for the lowest. Tied units stay together, so there may be fewer groups."""
    _, tier, sizes = np.unique(priority, return_inverse=True, return_counts=True)
    middles = (np.cumsum(sizes) - sizes / 2) / len(priority)
    return np.unique((middles * count).astype(int), return_inverse=True)[1][tier]
