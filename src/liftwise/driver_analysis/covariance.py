"""Tests whether the outcome's residual still covaries with some columns, which are called directions here."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import betainc, chdtrc, fdtrc

from liftwise.stats.causal.weights import effective_size
from liftwise.stats.contrast import Floats, Ints
from liftwise.stats.linear_algebra import Mask, cluster_totals, principal_basis


@dataclass(frozen=True, eq=False)
class OutcomeResidual:
    """What is left of the outcome after regressing it on other columns. Directions must be net of the same columns."""

    values: Floats
    df: int
    blocks: list[Ints]
    """Ways to group the rows whose errors may be correlated."""
    time_steps: Ints | None
    """Each row's time step, if series may share a shock."""
    nickell_bias: Floats
    """The part of the residual that is estimated to be bias from short series. See `Panel.nickell_bias`."""
    most_bias_multiple: float
    """The true bias is taken to lie between one and this many times that estimate."""

    def combined_p_value(self, projection: Floats, curves: Floats, is_line: Mask) -> float:
        """Tests the residual against a feature's lines, all its shapes and its projection, and returns one p-value.

        `curves` holds the feature's shapes, of which `is_line` marks the lines. The projection's test is one-sided.
        """
        p_values = [self._p_value(curves[:, is_line])]
        if not is_line.all():
            p_values.append(self._p_value(curves))
        if projection.any():
            is_positive = self._unbiased(projection[:, None])[0] > 0
            p_values.append(self._p_value(projection[:, None]) / 2 if is_positive else 1.0)
        # Šidák's correction of the smallest p-value, 1 - (1 - p)^k, in a form that does not round a tiny p to 0.
        return float(betainc(1, len(p_values), min(p_values)))

    def _unbiased(self, directions: Floats) -> Floats:
        """Returns the residual's sum of products with each direction, less as much of it as may be bias."""
        total, bias = self.values @ directions, self.nickell_bias @ directions
        return np.asarray(total - np.clip(total @ bias / (bias @ bias or 1), 1, self.most_bias_multiple) * bias)

    def _p_value(self, directions: Floats) -> float:
        """Runs a score test that the residual is uncorrelated with the directions, and returns its p-value.

        It takes the most cautious result among the pooled variance, the robust one and those of blocks of rows.
        """
        rows, squares = len(self.values), self.values @ self.values
        directions = directions @ principal_basis(directions.T @ directions / rows, smallest=1e-6)
        if directions.size == 0 or squares < 1e-10 * rows or self.df == 0:
            return 1.0
        total, width = self._unbiased(directions), directions.shape[1]
        products = directions * self.values[:, None]
        statistic = min(total @ total / squares, total @ np.linalg.lstsq(products.T @ products, total)[0])
        p_values = [chdtrc(width, statistic * self.df / rows)]
        # A true effect also differs between blocks, so it is taken out before their variance is measured.
        errors = self.values - directions @ (self.values @ directions) / rows
        for variance, block_df in self.block_variances(directions, errors):
            hotelling = total @ np.linalg.lstsq(variance, total)[0]
            denominator_df = max(block_df - width + 1, 1)
            p_values.append(fdtrc(width, denominator_df, hotelling * denominator_df / block_df / width))
        return float(max(p_values))

    def block_variances(self, directions: Floats, errors: Floats) -> Iterator[tuple[Floats, int]]:
        """Yields the clustered variance of the sum of directions times errors, with its degrees of freedom.

        A grouping counts only if its variance is significantly (at 10%) above that of independent rows, because few
        blocks give a noisy variance, which costs much power.
        """
        products = directions * errors[:, None]
        independent, candidates = products.T @ products, []
        for blocks in self.blocks:
            sums, sizes = cluster_totals(products, blocks), np.bincount(blocks, (products**2).sum(axis=1))
            candidates.append((sums.T @ sums, effective_size(sizes.astype(float) + 1e-100)))
        if self.time_steps is not None:
            # Only through the steps' means: those of the products differ by step anyway once levels are removed.
            counts = np.bincount(self.time_steps)
            sums = (
                cluster_totals(directions, self.time_steps) * (np.bincount(self.time_steps, errors) / counts)[:, None]
            )
            candidates.append((independent + sums.T @ sums, len(counts)))
        for variance, count in candidates:
            df = max(round(count) - 1, 1)
            if chdtrc(df * len(independent), count * np.trace(np.linalg.lstsq(independent, variance)[0])) < 0.1:
                yield variance * count / df, df
