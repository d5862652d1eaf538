"""Quantiles over events, with errors from order statistics that allow for events sharing a unit."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from liftwise.stats.contrast import Floats
from liftwise.stats.cuped import Cells, adjust
from liftwise.stats.moments import Moments


@dataclass(frozen=True)
class OrderStatistics:
    """Some order statistics of a sample: the ends, every one beside the quantile wanted, fewer further off."""

    ranks: Floats
    values: Floats

    @property
    def size(self) -> float:
        return float(self.ranks[-1])

    def quantile(self, q: float) -> float:
        return float(np.interp(1 + q * (self.size - 1), self.ranks, self.values))

    def error(self, q: float, rank_error: float, reach: float) -> float:
        """The standard error that spans the order statistics `reach` rank errors to either side. Where those
        all tie, it is set by how many rank errors away the next value begins."""
        value = self.quantile(q)
        if side := max(abs(self.quantile(q + sign * reach * rank_error) - value) for sign in (-1, 1)):
            return side / reach
        neighbours = [*np.flatnonzero(self.values < value)[-1:], *np.flatnonzero(self.values > value)[:1]]
        distances = np.abs(self.ranks[neighbours] / self.size - q) / rank_error
        return float((np.abs(self.values[neighbours] - value) / np.maximum(distances, reach)).max(initial=0))


def quantile_cells(q: float, ladders: dict[tuple[int, ...], OrderStatistics], below: Moments) -> Cells:
    """`below` is a (phase, arm) grid of the ratio: events up to the cell's quantile, over events.

    That ratio's error says how far the quantile's rank is uncertain (Deng, Knoblich and Lu, 2018). The
    longer side of the order statistics' interval sets the error, which keeps tied values honest.
    """
    share = adjust(below)
    value, variance = np.full(share.value.shape, np.nan), np.full(share.value.shape, np.nan)
    for cell, ladder in ladders.items():
        value[cell] = ladder.quantile(q)
        if np.isnan(share.variance[cell]):
            continue
        # With ties the share below is not q; its variance is rescaled to the share that is.
        tied = share.value[cell] * (1 - share.value[cell])
        design_effect = share.variance[cell] * ladder.size / tied if tied > 0 else ladder.size / below.rows[cell]
        rank_error = np.sqrt(max(design_effect, 1.0) * q * (1 - q) / ladder.size)
        reach = -stdtrit(share.df[cell], 0.025)
        if reach * rank_error < min(q, 1 - q):
            variance[cell] = ladder.error(q, rank_error, reach) ** 2
    return Cells(value, variance, share.df, below.rows, below.units)
