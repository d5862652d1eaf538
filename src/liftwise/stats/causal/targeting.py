"""Judges a ranking of units against their effect scores: quantile groups, the targeting curve, RATE and Qini."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from liftwise.stats.causal.weights import effective_size
from liftwise.stats.contrast import Contrast, Floats, Ints


@dataclass(frozen=True)
class Targeting:
    """What treating the highest-ranked units first gains over treating at random. Ties share their ranks."""

    shares: tuple[float, ...]
    gains: tuple[Contrast, ...]
    """At each share treated, the mean effect among those units minus the mean among all."""
    rate: Contrast
    """The rank-weighted average treatment effect (RATE), which is the area under that curve."""
    qini: Contrast
    """The area under share × gain, which counts the whole ranking more evenly."""


def joint_critical_value(alpha: float, groups: int, df: float = float("inf")) -> float:
    """Returns the half-width, in standard errors, of a band that covers every group at once (Šidák's correction)."""
    return float(stdtrit(df, (1 + (1 - alpha) ** (1 / groups)) / 2))


def targeting(priority: Floats, effects: Floats, groups: Ints, inflation: float = 1.0) -> Targeting:
    """Measures what it gains to treat units in order of `priority`, with errors clustered by `groups`.

    `priority` must not have been learnt from the same units' `effects`. `inflation` multiplies the variances.
    """
    # A tier is a set of tied units, and `edges` are the shares of all units at which tiers begin and end.
    _, tier, sizes = np.unique(-priority, return_inverse=True, return_counts=True)
    edges = np.append(0, np.cumsum(sizes)) / len(priority)
    centred = effects - effects.mean()
    # The effect near each rank, which says how much it matters that the ranks are themselves estimated.
    band = np.minimum(((edges[:-1] + edges[1:]) * 10).astype(int), 19)
    local_effect = (np.bincount(band[tier], centred) / np.maximum(np.bincount(band[tier]), 1))[band]
    df = max(effective_size(np.bincount(groups).astype(float)) - 1, 1.0)

    def rank_weighted_effect(area: Floats) -> Contrast:
        """Averages the effects under a weight on ranks, given as its integral up to each tier's edge."""
        weight = np.diff(area) / np.diff(edges)
        values = weight[tier] * centred
        drift = np.append(0, np.cumsum(np.diff(weight) * (local_effect[1:] + local_effect[:-1]) / 2))[tier]
        influence = np.bincount(groups, values - drift - np.mean(values - drift)) / len(values)
        return Contrast(float(values.mean()), inflation * float(influence @ influence) * (df + 1) / df, df)

    shares = tuple(step / 20 for step in range(1, 21))
    gains = tuple(rank_weighted_effect(np.minimum(edges / share, 1) - edges) for share in shares)
    rate = rank_weighted_effect(-edges * np.log(np.maximum(edges, 1e-300)))
    return Targeting(shares, gains, rate, rank_weighted_effect(edges * (1 - edges) / 2))


def quantile_groups(priority: Floats, count: int = 5) -> Ints:
    """Returns each unit's quantile group, from 0 for the lowest. Ties stay together, so there may be fewer groups."""
    _, tier, sizes = np.unique(priority, return_inverse=True, return_counts=True)
    middles = (np.cumsum(sizes) - sizes / 2) / len(priority)
    return np.unique((middles * count).astype(int), return_inverse=True)[1][tier]
