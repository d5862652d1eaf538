"""Judges a ranking of units against their effect scores: quantile groups, the targeting curve, RATE and Qini."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from liftwise.stats.causal.weights import effective_size
from liftwise.stats.contrast import Contrast, Floats, Ints

CURVE_POINTS = 20
"""The targeting curve is reported at this many equally spaced shares treated: 5%, 10% and so on."""
RANK_BINS = 20
"""The effect near a rank is estimated in this many equal bins of ranks. They need not match the curve's points."""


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


def joint_critical_value(alpha: float, estimates: int, df: float = float("inf")) -> float:
    """Returns the half-width, in standard errors, of intervals that cover this many estimates at once (Šidák)."""
    return float(stdtrit(df, (1 + (1 - alpha) ** (1 / estimates)) / 2))


@dataclass(frozen=True, eq=False)
class _Ranking:
    """Units in order of priority, with their effect scores. A tier is a set of tied units; tier 0 is treated first."""

    tier_of_unit: Ints
    edges: Floats
    """The shares of all units at which the tiers begin and end, from 0 to 1."""
    centred_effects: Floats
    """Each unit's effect score less the mean of all."""
    local_effects: Floats
    """For each tier, the mean centred effect in its bin of ranks."""
    cluster_ids: Ints
    df: float

    @classmethod
    def of(cls, priority: Floats, effects: Floats, cluster_ids: Ints) -> "_Ranking":
        _, tier_of_unit, tier_sizes = np.unique(-priority, return_inverse=True, return_counts=True)
        edges = np.append(0, np.cumsum(tier_sizes)) / len(priority)
        centred_effects = effects - effects.mean()
        tier_middles = (edges[:-1] + edges[1:]) / 2
        bin_of_tier = np.minimum((tier_middles * RANK_BINS).astype(int), RANK_BINS - 1)
        bin_of_unit = bin_of_tier[tier_of_unit]
        bin_means = np.bincount(bin_of_unit, centred_effects) / np.maximum(np.bincount(bin_of_unit), 1)
        df = max(effective_size(np.bincount(cluster_ids).astype(float)) - 1, 1.0)
        return cls(tier_of_unit, edges, centred_effects, bin_means[bin_of_tier], cluster_ids, df)

    def weighted_effect(self, cumulative_weight: Floats, inflation: float) -> Contrast:
        """Estimates ∫ w(u) τ(u) du, where u is the rank from 0 to 1 and τ(u) is the centred effect at that rank.

        `cumulative_weight` is W(u), the integral of w from 0 to u, at each of the `edges`. Tied units share the mean
        weight of their tier.

        A unit adds to the error twice: through its own score, and by pushing every unit behind it to a later rank. Up
        to a constant, the second part is -∫ τ dw from 0 to the unit's rank, which is added up by the trapezoid rule.
        """
        tier_weights = np.diff(cumulative_weight) / np.diff(self.edges)
        weighted_scores = tier_weights[self.tier_of_unit] * self.centred_effects
        trapezoids = np.diff(tier_weights) * (self.local_effects[1:] + self.local_effects[:-1]) / 2
        rank_correction = np.append(0, np.cumsum(trapezoids))[self.tier_of_unit]
        corrected = weighted_scores - rank_correction
        influence = np.bincount(self.cluster_ids, corrected - np.mean(corrected)) / len(corrected)
        variance = inflation * float(influence @ influence) * (self.df + 1) / self.df
        return Contrast(float(weighted_scores.mean()), variance, self.df)


def _top_share_weight(ranks: Floats, share: float) -> Floats:
    """Returns W(u) for the mean effect in the top `share` minus the mean in all: w(u) = 1{u ≤ share} / share - 1."""
    return np.minimum(ranks / share, 1) - ranks


def _rate_weight(ranks: Floats) -> Floats:
    """Returns W(u) for the area under the targeting curve: w(u) = -log(u) - 1. The floor makes 0 · log(0) zero."""
    return np.asarray(-ranks * np.log(np.maximum(ranks, 1e-300)))


def _qini_weight(ranks: Floats) -> Floats:
    """Returns W(u) for the area under share × gain: w(u) = 1/2 - u."""
    return ranks * (1 - ranks) / 2


def targeting(priority: Floats, effects: Floats, cluster_ids: Ints, inflation: float = 1.0) -> Targeting:
    """Measures what it gains to treat units in order of `priority`, highest first, with clustered errors.

    `priority` must not have been learnt from the same units' `effects`. `inflation` multiplies the variances.
    """
    ranking = _Ranking.of(priority, effects, cluster_ids)
    shares = tuple(point / CURVE_POINTS for point in range(1, CURVE_POINTS + 1))
    return Targeting(
        shares=shares,
        gains=tuple(ranking.weighted_effect(_top_share_weight(ranking.edges, share), inflation) for share in shares),
        rate=ranking.weighted_effect(_rate_weight(ranking.edges), inflation),
        qini=ranking.weighted_effect(_qini_weight(ranking.edges), inflation),
    )


def quantile_groups(priority: Floats, count: int = 5) -> Ints:
    """Returns each unit's quantile group, from 0 for the lowest. Ties stay together, so there may be fewer groups."""
    _, tier_of_unit, tier_sizes = np.unique(priority, return_inverse=True, return_counts=True)
    tier_middles = (np.cumsum(tier_sizes) - tier_sizes / 2) / len(priority)
    _, group_of_tier = np.unique((tier_middles * count).astype(int), return_inverse=True)
    return group_of_tier[tier_of_unit]
