"""Tests whether the outcome's residual still covaries with some columns, which are called directions here."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import betainc, chdtrc, fdtrc

from liftwise.stats.causal.weights import effective_size
from liftwise.stats.contrast import Floats, Ints
from liftwise.stats.linear_algebra import Mask, cluster_totals, principal_basis

BLOCK_TEST_LEVEL = 0.1


class BlockVariance(NamedTuple):
    """A variance matrix that allows for correlation within blocks of rows, with its degrees of freedom."""

    variance: Floats
    df: int


def _quadratic_form(score: Floats, variance: Floats) -> float:
    """Returns score' · variance⁻¹ · score, with a generalised inverse if the variance is singular."""
    solution, *_ = np.linalg.lstsq(variance, score)
    return float(score @ solution)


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
            is_positive = self._debiased_score(projection[:, None])[0] > 0
            p_values.append(self._p_value(projection[:, None]) / 2 if is_positive else 1.0)
        # Šidák's correction of the smallest p-value, 1 - (1 - p)^k, in a form that does not round a tiny p to 0.
        return float(betainc(1, len(p_values), min(p_values)))

    def _debiased_score(self, directions: Floats) -> Floats:
        """Returns the residual's sum of products with each direction, less as much of it as may be bias."""
        score, bias = self.values @ directions, self.nickell_bias @ directions
        # Of the multiples of the bias that are possible, take the one that leaves the smallest score.
        bias_multiple = np.clip(score @ bias / (bias @ bias or 1), 1, self.most_bias_multiple)
        return np.asarray(score - bias_multiple * bias)

    def _p_value(self, directions: Floats) -> float:
        """Runs a score test that the residual is uncorrelated with the directions, and returns its p-value.

        It takes the most cautious result among the pooled variance, the robust one and those of blocks of rows.
        """
        row_count, residual_squares = len(self.values), self.values @ self.values
        directions = directions @ principal_basis(directions.T @ directions / row_count, smallest=1e-6)
        if directions.size == 0 or residual_squares < 1e-10 * row_count or self.df == 0:
            return 1.0
        score, direction_count = self._debiased_score(directions), directions.shape[1]
        products = directions * self.values[:, None]
        pooled_statistic = float(score @ score / residual_squares)
        robust_statistic = _quadratic_form(score, products.T @ products)
        statistic = min(pooled_statistic, robust_statistic)
        p_values = [chdtrc(direction_count, statistic * self.df / row_count)]
        # A true effect also differs between blocks, so it is taken out before their variance is measured.
        errors = self.values - directions @ (self.values @ directions) / row_count
        for variance, block_df in self.block_variances(directions, errors):
            hotelling = _quadratic_form(score, variance)  # Hotelling's T², which is a multiple of an F.
            denominator_df = max(block_df - direction_count + 1, 1)
            p_values.append(
                fdtrc(direction_count, denominator_df, hotelling * denominator_df / block_df / direction_count)
            )
        return float(max(p_values))

    def block_variances(self, directions: Floats, errors: Floats) -> Iterator[BlockVariance]:
        """Yields the clustered variance of the sum of directions times errors, with its degrees of freedom.

        A grouping counts only if its variance is significantly above that of independent rows, because few blocks give
        a noisy variance, which costs much power.
        """
        products = directions * errors[:, None]
        independent_variance, candidates = products.T @ products, []
        for blocks in self.blocks:
            sums, block_squares = cluster_totals(products, blocks), np.bincount(blocks, (products**2).sum(axis=1))
            candidates.append((sums.T @ sums, effective_size(block_squares.astype(float) + 1e-100)))
        if self.time_steps is not None:
            # Only through the steps' means: those of the products differ by step anyway once levels are removed.
            rows_per_step = np.bincount(self.time_steps)
            mean_errors = np.bincount(self.time_steps, errors) / rows_per_step
            sums = cluster_totals(directions, self.time_steps) * mean_errors[:, None]
            candidates.append((independent_variance + sums.T @ sums, len(rows_per_step)))
        for variance, block_count in candidates:
            df = max(round(block_count) - 1, 1)
            # If the rows were independent, each of the directions would add about 1 to this sum of variance ratios.
            variance_ratios = np.trace(np.linalg.lstsq(independent_variance, variance)[0])
            if chdtrc(df * len(independent_variance), block_count * variance_ratios) < BLOCK_TEST_LEVEL:
                yield BlockVariance(variance * block_count / df, df)
