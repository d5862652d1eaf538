"""Series, each with a level of its own: how to remove it, and the bias that removing it leaves."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from liftwise.stats.contrast import Floats, Ints

LONG_SERIES = 30
"""From this many steps on average, each series has its own straight trend too."""
LONGEST_ECHO = 60
MOST_INERTIA = 5


@dataclass(frozen=True, eq=False)
class Panel:
    series: Ints
    steps: Ints

    @cached_property
    def _shapes(self) -> Floats:
        """Rows × (level, trend), each of length 1 within every series."""
        sizes = np.bincount(self.series)
        shapes = [np.ones(len(self.series))]
        if sizes.mean() >= LONG_SERIES:
            shapes.append(self.steps - (np.bincount(self.series, self.steps) / sizes)[self.series])
        return np.column_stack(
            [each / np.sqrt(np.bincount(self.series, each**2) + 1e-12)[self.series] for each in shapes]
        )

    @cached_property
    def _own(self) -> Any:
        """Rows × the shapes of every series."""
        places = np.arange(len(self.series)), self.series
        return sparse.hstack([sparse.csr_array((shape, places)) for shape in self._shapes.T], format="csr")

    @property
    def absorbed(self) -> int:
        """The degrees of freedom that `within` takes."""
        return round(float(np.sum(self._shapes**2)))

    @property
    def most_echoes(self) -> float:
        """`echo` falls short of the bias, the more so the shorter the series. In simulation this multiple bounds it."""
        return 1.5 + 18 * (int(self.series.max()) + 1) / len(self.series)

    def within(self, values: Floats) -> Floats:
        return np.asarray(values - self._own @ (self._own.T @ values), order="F")

    def _later(self, gap: int) -> tuple[Ints, Ints]:
        """The rows that their series continues `gap` steps on, and the rows there."""
        keys = self.series * (np.ptp(self.steps) + LONGEST_ECHO + 1) + self.steps
        return np.intersect1d(keys + gap, keys, assume_unique=True, return_indices=True)[1:]

    @cached_property
    def _next(self) -> tuple[Ints, Ints]:
        return self._later(1)

    @cached_property
    def _leaks(self) -> list[float]:
        """By the steps between them: how much of a later value `within` mixes into an earlier one, over all rows."""
        pairs = map(self._later, range(1, min(int(np.ptp(self.steps)), LONGEST_ECHO) + 1))
        return [float(np.sum(self._shapes[now] * self._shapes[then])) for now, then in pairs]

    def inertia(self, values: Floats) -> float:
        """How many rows are worth one independent row, in the correlation of two series as persistent as this."""
        now, then = (values[rows] for rows in self._next)
        memory = float((now @ then) ** 2 / ((now @ now) * (then @ then) or 1))
        return min((1 + memory) / (1 - memory + 1e-9), MOST_INERTIA)

    def echo(self, lines: Floats, residual: Floats) -> Floats:
        """The part of `residual` that is only Nickell's bias, to first order. `lines` are the columns of its model.

        A shock to the outcome lives on in every column that follows the outcome or shares its shocks. Removing a
        series' mean mixes those later values into the earlier ones, which then seem to foretell the shock. How it
        lives on is read from a linear model of the columns' next step.
        """
        (now, then), ridge = self._next, 1e-6 * len(lines) * np.eye(lines.shape[1])
        before, after, freedom = lines[now], lines[then], max(len(now) - self.absorbed, len(now) / 2, 1)
        inverse = np.linalg.inv(lines.T @ lines + ridge)
        motion = np.linalg.solve(before.T @ before + ridge, before.T @ after).astype(float)
        shocks = after - before @ motion
        # That model has the same bias, so it is corrected first.
        motion -= inverse @ self._leaked(shocks.T @ shocks / freedom, motion).T
        return np.asarray(lines @ (inverse @ self._leaked(residual[now] @ shocks / freedom, motion)))

    def _leaked(self, response: Floats, motion: Floats) -> Floats:
        """The expected sum of a shock times each column, from the columns' response to it one step later."""
        total, motion = 0 * response, motion / max(np.abs(np.linalg.eigvals(motion)).max(), 1)
        for leak in self._leaks:
            total, response = total - leak * response, response @ motion
        return total
