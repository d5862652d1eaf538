"""The answers of `power` and `aa`."""

from dataclasses import dataclass
from datetime import date
from typing import Self

import numpy as np
from scipy.special import betaincinv

from liftwise.stats.contrast import Floats

NO_QUANTILES = "Quantiles cannot be replayed from moments."


@dataclass(frozen=True)
class Span:
    """What a test of one length would have been able to show."""

    days: int | None
    units: int
    mean: float
    variance_removed: float
    detectable_lift: float
    power: float
    """For the `mde`."""


@dataclass(frozen=True)
class Sizing:
    experiment: str
    metric: str
    mde: float
    power: float
    split: dict[str, float]
    units: int | None = None
    """Needed over all arms, in a test of the planned length."""
    days: int | None = None
    """Needed at the traffic seen; None where no length up to ten years is expected to do."""
    planned: Span | None = None
    spans: tuple[Span, ...] = ()
    reason: str | None = None


@dataclass(frozen=True)
class ErrorRate:
    metric: str
    false_positive_rate: float | None
    """Among the comparisons that got an interval."""
    low: float | None
    high: float | None
    """Its exact 95% interval, for Monte Carlo error."""
    withheld: float
    """The share of comparisons that got none, as being too skewed or too small."""

    @classmethod
    def of(cls, metric: str, p_values: Floats, alpha: float) -> Self:
        given, hits = int(np.isfinite(p_values).sum()), int((p_values < alpha).sum())
        if not given:
            return cls(metric, None, None, None, 1.0)
        low = float(betaincinv(hits, given - hits + 1, 0.025)) if hits else 0.0
        high = float(betaincinv(hits + 1, given - hits, 0.975)) if hits < given else 1.0
        return cls(metric, hits / given, low, high, 1 - given / len(p_values))


@dataclass(frozen=True)
class Replay:
    experiment: str
    runs: int
    alpha: float
    units: int
    split: dict[str, float]
    days: tuple[date, date] | None
    false_positive_rate: float
    """The share of runs in which any primary metric won or lost, after correction."""
    metrics: tuple[ErrorRate, ...]
    skipped: dict[str, str]

    @property
    def failed(self) -> bool:
        return not self.metrics or any(reason != NO_QUANTILES for reason in self.skipped.values())
