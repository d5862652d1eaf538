"""Fixed effects for a panel of series: how to remove them, and the bias that removing them leaves."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from liftwise.stats.contrast import Floats, Ints
from liftwise.stats.linear_algebra import ridge_regression

LONG_SERIES = 30
"""From this many steps on average, each series has its own straight trend too."""
LONGEST_GAP = 60
"""A shock is followed for at most this many steps."""
MOST_ROWS_PER_INDEPENDENT = 5


@dataclass(frozen=True, eq=False)
class Panel:
    """Each row's series, numbered from 0, and its time step."""

    series: Ints
    steps: Ints

    @cached_property
    def _level_and_trend(self) -> Floats:
        """A column for the level and, in long series, one for the trend, each of norm 1 within every series."""
        sizes = np.bincount(self.series)
        shapes = [np.ones(len(self.series))]
        if sizes.mean() >= LONG_SERIES:
            shapes.append(self.steps - (np.bincount(self.series, self.steps) / sizes)[self.series])
        return np.column_stack(
            [shape / np.sqrt(np.bincount(self.series, shape**2) + 1e-12)[self.series] for shape in shapes]
        )

    @cached_property
    def _fixed_effects(self) -> Any:
        """A sparse orthonormal matrix with a column for each series' level, and for its trend if it has one."""
        places = np.arange(len(self.series)), self.series
        return sparse.hstack([sparse.csr_array((shape, places)) for shape in self._level_and_trend.T], format="csr")

    @property
    def absorbed(self) -> int:
        """The degrees of freedom that the fixed effects use up."""
        return round(float(np.sum(self._level_and_trend**2)))

    @property
    def most_bias_multiple(self) -> float:
        """The multiple of `nickell_bias` that bounds the true bias in simulations. It is larger for shorter series."""
        return 1.5 + 18 * (int(self.series.max()) + 1) / len(self.series)

    def within(self, values: Floats) -> Floats:
        """Subtracts each series' own level, and its own trend if the series are long."""
        return np.asarray(values - self._fixed_effects @ (self._fixed_effects.T @ values), order="F")

    def _pairs_apart(self, gap: int) -> tuple[Ints, Ints]:
        """Returns the earlier and the later rows of all pairs that are `gap` steps apart in the same series."""
        keys = self.series * (np.ptp(self.steps) + LONGEST_GAP + 1) + self.steps
        return np.intersect1d(keys + gap, keys, assume_unique=True, return_indices=True)[1:]

    @cached_property
    def _consecutive_pairs(self) -> tuple[Ints, Ints]:
        return self._pairs_apart(1)

    @cached_property
    def _leakage_by_gap(self) -> list[float]:
        """For each gap from 1 step up, how much of a later value `within` mixes into an earlier one, over all rows."""
        pairs = map(self._pairs_apart, range(1, min(int(np.ptp(self.steps)), LONGEST_GAP) + 1))
        return [float(np.sum(self._level_and_trend[now] * self._level_and_trend[then])) for now, then in pairs]

    def rows_per_independent(self, values: Floats) -> float:
        """Returns how many rows are worth one independent row, when correlating two series as persistent as this."""
        now, then = (values[rows] for rows in self._consecutive_pairs)
        squared_autocorrelation = float((now @ then) ** 2 / ((now @ now) * (then @ then) or 1))
        return min((1 + squared_autocorrelation) / (1 - squared_autocorrelation + 1e-9), MOST_ROWS_PER_INDEPENDENT)

    def nickell_bias(self, lines: Floats, residual: Floats) -> Floats:
        """Estimates the part of `residual` that is only Nickell's bias. `lines` are the columns of its model.

        A shock to the outcome lives on in every column that follows the outcome or shares its shocks. Removing a
        series' mean mixes those later values into the earlier ones, which then seem to foretell the shock. How the
        shock lives on is read from a linear model of the columns' next step.
        """
        now, then = self._consecutive_pairs
        before, after = lines[now], lines[then]
        df, penalty = max(len(now) - self.absorbed, len(now) / 2, 1), 1e-6 * len(lines)
        inverse = np.linalg.inv(lines.T @ lines + penalty * np.eye(lines.shape[1]))
        transition, _ = ridge_regression(before, after, penalty)
        shocks = after - before @ transition
        # That model has the same bias, so it is corrected first.
        transition -= inverse @ self._expected_leakage(shocks.T @ shocks / df, transition).T
        return np.asarray(lines @ (inverse @ self._expected_leakage(residual[now] @ shocks / df, transition)))

    def _expected_leakage(self, response: Floats, transition: Floats) -> Floats:
        """Returns the expected sum of a shock times each column, from the columns' response to it one step later."""
        transition = transition / max(
            np.abs(np.linalg.eigvals(transition)).max(), 1
        )  # A shock may not grow without bound.
        total = np.zeros_like(response)
        for leak in self._leakage_by_gap:
            total, response = total - leak * response, response @ transition
        return total
