"""Tests of whether a residual still covaries with some directions."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import betainc, chdtrc, fdtrc

from liftwise.stats.causal.weights import effective_size
from liftwise.stats.contrast import Floats, Ints
from liftwise.stats.linear_algebra import Mask


@dataclass(frozen=True, eq=False)
class Residual:
    """What is left of the outcome once it is cleared of other columns. Directions are cleared of the same."""

    values: Floats
    freedom: int
    blocks: list[Ints]
    """Ways to group the rows whose errors may be correlated."""
    moments: Ints | None
    """Each row's step, where series may share a shock."""
    echo: Floats
    most_echoes: float
    """The bias of short series is from one to this many times `echo`. See `Panel`."""

    def combined(self, projection: Floats, curves: Floats, is_line: Mask) -> float:
        """Šidák's correction of the smallest p-value, 1 - (1 - p)^k, in a form that keeps a tiny p."""
        p_values = [self._p_value(curves[:, is_line])]
        p_values += [] if is_line.all() else [self._p_value(curves)]
        if projection.any():
            is_ahead = self._unbiased(projection[:, None])[0] > 0
            p_values.append(self._p_value(projection[:, None]) / 2 if is_ahead else 1.0)
        return float(betainc(1, len(p_values), min(p_values)))

    def _unbiased(self, directions: Floats) -> Floats:
        """The sum of the products, less as much of it as may be bias."""
        total, bias = self.values @ directions, self.echo @ directions
        return np.asarray(total - np.clip(total @ bias / (bias @ bias or 1), 1, self.most_echoes) * bias)

    def _p_value(self, directions: Floats) -> float:
        """Of a score test under the larger of the pooled and the row-wise variance, or under that of blocks."""
        count, squares = len(self.values), self.values @ self.values
        sizes, axes = np.linalg.eigh(directions.T @ directions / count)
        directions = directions @ (axes[:, sizes > 1e-6] / np.sqrt(sizes[sizes > 1e-6]))
        if not directions.size or squares < 1e-10 * count or not self.freedom:
            return 1.0
        total, products, width = self._unbiased(directions), directions * self.values[:, None], directions.shape[1]
        statistic = min(total @ total / squares, total @ np.linalg.lstsq(products.T @ products, total)[0])
        p_values = [chdtrc(width, statistic * self.freedom / count)]
        # Blocks differ in what they hold of a true effect too, and that is no error.
        missed = self.values - directions @ (self.values @ directions) / count
        for variance, freedom in self.block_variances(directions, missed):
            spare = max(freedom - width + 1, 1)
            p_values.append(fdtrc(width, spare, total @ np.linalg.lstsq(variance, total)[0] * spare / freedom / width))
        return float(max(p_values))

    def block_variances(self, directions: Floats, missed: Floats) -> Iterator[tuple[Floats, int]]:
        """The variance of the sum of their products, and its degrees of freedom, by each grouping that shows more of it
        than independent rows would in nine cases of ten. Few blocks give a noisy variance, which costs much power."""
        products = directions * missed[:, None]
        rowwise, found = products.T @ products, []
        for blocks in self.blocks:
            sums, sizes = _sums(products, blocks), np.bincount(blocks, (products**2).sum(axis=1))
            found.append((sums.T @ sums, effective_size(sizes.astype(float) + 1e-100)))
        if self.moments is not None:
            # Only through the steps' means: those of the products differ by step anyway once levels are removed.
            counts = np.bincount(self.moments)
            sums = _sums(directions, self.moments) * (np.bincount(self.moments, missed) / counts)[:, None]
            found.append((rowwise + sums.T @ sums, len(counts)))
        for variance, count in found:
            freedom = max(round(count) - 1, 1)
            if chdtrc(freedom * len(rowwise), count * np.trace(np.linalg.lstsq(rowwise, variance)[0])) < 0.1:
                yield variance * count / freedom, freedom


def _sums(values: Floats, blocks: Ints) -> Floats:
    return np.column_stack([np.bincount(blocks, each) for each in values.T])
