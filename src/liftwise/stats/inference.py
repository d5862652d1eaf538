"""Intervals and p-values from a contrast: peeking, skewness, relative lift and multiplicity."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import exp, log, sqrt

import numpy as np
from scipy.special import chdtrc, ndtr, ndtri, stdtr, stdtrit

from liftwise.errors import Unestimable
from liftwise.stats.contrast import Contrast

SEQUENCE_SHARE = 0.2
"""The share of alpha that the looks before the last may spend between them."""
SKEWED = 0.1
"""Past this skewness of an estimate, one tail of the plain interval errs a third too often."""
TOO_SKEWED = 0.8

Interval = tuple[float, float]


@dataclass(frozen=True)
class Look:
    """What one reading of the data may spend: a fixed test, or a step of a confidence sequence."""

    share: float = 1.0
    information: float | None = None
    """n·ρ² of the Gaussian-mixture sequence (Waudby-Smith et al.); None for a fixed test."""

    @classmethod
    def last(cls) -> "Look":
        return cls(1 - SEQUENCE_SHARE)

    @classmethod
    def interim(cls, alpha: float, progress: float, *, has_end: bool) -> "Look":
        """`progress` is the units so far over the number at which the sequence should be tightest."""
        share = SEQUENCE_SHARE if has_end else 1.0
        tail = -2 * log(alpha * share)
        return cls(share, max(progress, 1e-3) * (tail + log(tail + 1)))

    def level(self, alpha: float) -> float:
        """The level of the one-off test that this look amounts to."""
        own, x = alpha * self.share, self.information
        return own if x is None else 2 * float(ndtr(-sqrt((x + 1) / x * log((x + 1) / own**2))))

    def spent(self, p: float) -> float:
        """The inverse of `level`: a one-off p-value as the smallest alpha at which this look rejects."""
        if (x := self.information) is not None and p > 0:
            p = sqrt(x + 1) * exp(-(float(ndtri(p / 2)) ** 2) * x / (2 * (x + 1)))
        return min(p / self.share, 1.0)

    def critical(self, alpha: float, df: float) -> float:
        """An interval's half-width in standard errors."""
        return float(-stdtrit(df, max(self.level(alpha) / 2, 1e-100)))

    def p_value(self, t: float, df: float) -> float:
        return self.spent(2 * float(stdtr(df, -abs(t))))


def with_safe_variance(contrast: Contrast, look: Look) -> Contrast:
    """The contrast with the variance that its interval may rely on.

    A small arm that happens to lack the big spenders shows a low mean and a low variance together; with
    the pooled variance it is an arm that holds them that misleads. The larger of the two is safe both ways.
    """
    if abs(contrast.skew) > TOO_SKEWED:
        raise Unestimable(
            f"Too skewed for an honest interval: a few units carry this metric and the arms are uneven "
            f"(the estimate's skewness is {abs(contrast.skew):.1f}, the limit {TOO_SKEWED}). Cap the metric "
            "(cap: 0.99), use a more even split, or wait for more units."
        )
    if look.information is not None or abs(contrast.skew) > SKEWED:
        contrast = replace(contrast, variance=max(contrast.variance, contrast.null_variance))
    if not contrast.variance > 0:
        raise Unestimable("The metric does not vary within either arm, beyond any covariates, so there is no interval.")
    return contrast


def lift(contrast: Contrast, critical: float) -> tuple[float, Interval | None]:
    """The effect over the absolute baseline, with Fieller's interval; None where that is unbounded."""
    if contrast.baseline is None:
        raise Unestimable("An effect per unit of treatment has no baseline, so no relative lift.")
    if abs(contrast.baseline) <= 1e-12 * max(abs(contrast.effect), contrast.se):
        raise Unestimable("The control's mean is 0, so there is no relative lift.")
    size = abs(contrast.baseline)
    if size < 1e-140:
        raise Unestimable("The control's mean is too close to 0 to square, so there is no relative lift.")
    ratio, scale = contrast.effect / size, (critical / size) ** 2
    a = 1 - scale * contrast.baseline_variance
    b = ratio - scale * contrast.covariance * (1 if contrast.baseline > 0 else -1)
    c = ratio**2 - scale * contrast.variance
    if a <= 0:
        return ratio, None
    half = sqrt(max(b * b - a * c, 0.0))
    return ratio, ((b - half) / a, (b + half) / a)


def adjust_p_values(p_values: Sequence[float], alpha: float, method: str) -> tuple[list[float], float]:
    """Adjusted p-values, and the alpha at which an interval leaves out zero exactly where they reject."""
    p, m = np.asarray(p_values, dtype=float), len(p_values)
    if method == "none" or m < 2:
        return list(p_values), alpha
    if method == "bonferroni":
        return np.minimum(p * m, 1).tolist(), alpha / m
    order, adjusted = np.argsort(p), np.empty(m)
    if method == "holm":
        adjusted[order] = np.maximum.accumulate(p[order] * np.arange(m, 0, -1))
    else:
        adjusted[order] = np.minimum.accumulate((p[order] * m / np.arange(1, m + 1))[::-1])[::-1]
    rejected = int((adjusted < alpha).sum())
    level = alpha / max(m - rejected, 1) if method == "holm" else alpha * max(rejected, 1) / m
    return np.minimum(adjusted, 1).tolist(), level


def plain_p_value(contrast: Contrast) -> float:
    """Of a one-off check, with the safer of the two variances."""
    variance = max(contrast.variance, contrast.null_variance)
    if variance == 0:
        return float(abs(contrast.effect) < 1e-12)
    return Look().p_value(contrast.effect / sqrt(variance), contrast.df)


def heterogeneity(contrasts: Sequence[Contrast]) -> float | None:
    """The p-value of Cochran's Q: whether separate groups share one effect."""
    if len(contrasts) < 2:
        return None
    effects = np.array([each.effect for each in contrasts])
    precision = np.array([1 / each.variance for each in contrasts])
    t = (effects - np.average(effects, weights=precision)) * np.sqrt(precision)
    z = ndtri(stdtr([each.df for each in contrasts], -np.abs(t)))
    return float(chdtrc(len(contrasts) - 1, (z**2).sum()))
