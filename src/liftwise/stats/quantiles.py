"""Quantiles over events, with errors from order statistics that allow for events sharing a unit."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from liftwise.stats.contrast import Floats
from liftwise.stats.cuped import Cells, adjust
from liftwise.stats.moments import Moments

_OUT_OF_REACH = 2.5
"""Another value this many critical values of rank away is about five rank errors off: one sample in millions."""
_LEAST_ERROR = 1e-6
"""The smallest standard error of a tied quantile, as a share of the step to the next value."""


@dataclass(frozen=True)
class OrderStatistics:
    """Some order statistics of a sample: the ends, every one beside the quantile wanted, fewer further off."""

    ranks: Floats
    values: Floats

    @property
    def size(self) -> float:
        """The number of values in the sample."""
        return float(self.ranks[-1])

    def quantile(self, q: float) -> float:
        """The sample quantile, interpolated between order statistics as NumPy does."""
        return float(np.interp(1 + q * (self.size - 1), self.ranks, self.values))

    def error(self, q: float, rank_error: float, critical: float) -> float:
        """The quantile's standard error, from that of its rank as a share of the sample.

        It is set by the values that lie `critical` rank errors to either side. Where those all tie, it is set by how
        many rank errors away the next value begins, and fades to almost nothing once that value is out of reach.
        """
        value = self.quantile(q)
        longer_side = max(abs(self.quantile(q + sign * critical * rank_error) - value) for sign in (-1, 1))
        if longer_side:
            return longer_side / critical
        neighbours = [*np.flatnonzero(self.values < value)[-1:], *np.flatnonzero(self.values > value)[:1]]
        distances = np.abs(self.ranks[neighbours] / self.size - q) / rank_error
        # The root of the chance that a sample gets so far falls as exp(-distance² / 4).
        fading = np.exp(np.minimum((_OUT_OF_REACH * critical) ** 2 - distances**2, 0) / 4)
        shares = np.maximum(fading / np.maximum(distances, critical), _LEAST_ERROR)
        return float((np.abs(self.values[neighbours] - value) * shares).max(initial=0))


def quantile_cells(q: float, statistics: dict[tuple[int, ...], OrderStatistics], below: Moments) -> Cells:
    """The quantile and its variance in each (phase, arm).

    `below` holds the moments of the share of events that are at most the cell's quantile. That share's error says how
    uncertain the quantile's rank is (Deng, Knoblich and Lu, 2018). The longer side of the order statistics' interval
    then sets the error, so that tied values do not make it too small.
    """
    share = adjust(below)
    value, variance = np.full(share.value.shape, np.nan), np.full(share.value.shape, np.nan)
    for cell, ordered in statistics.items():
        value[cell] = ordered.quantile(q)
        if np.isnan(share.variance[cell]):
            continue
        # With ties the share below is not q; its variance is rescaled to the share that is.
        binomial_variance = share.value[cell] * (1 - share.value[cell])
        design_effect = (
            share.variance[cell] * ordered.size / binomial_variance
            if binomial_variance > 0
            else ordered.size / below.rows[cell]
        )
        rank_error = np.sqrt(max(design_effect, 1.0) * q * (1 - q) / ordered.size)
        critical = -stdtrit(share.df[cell], 0.025)
        if critical * rank_error < min(q, 1 - q):
            variance[cell] = ordered.error(q, rank_error, critical) ** 2
    return Cells(value, variance, share.df, below.rows, below.units)
