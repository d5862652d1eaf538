"""Turns a contrast into its interval, p-value and relative lift. Every interval of a result is made here."""

from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from liftwise.errors import Unestimable
from liftwise.results.result import EffectSize, Estimate
from liftwise.stats.contrast import Contrast
from liftwise.stats.inference import Look, lift

Sized = TypeVar("Sized", bound=EffectSize)

ONE_LOOK = Look()
"""A fixed test that spends all of alpha."""


def within(contrast: Contrast, critical: float) -> Estimate:
    """The estimate, with an interval that reaches `critical` standard errors to either side."""
    half_width = critical * contrast.se
    return Estimate(contrast.effect, contrast.effect - half_width, contrast.effect + half_width)


def interval(contrast: Contrast, alpha: float, look: Look = ONE_LOOK) -> Estimate:
    """The estimate with its interval at level `alpha`, widened for peeking as `look` requires."""
    return within(contrast, look.critical(alpha, contrast.df))


def p_value(contrast: Contrast, look: Look = ONE_LOOK) -> float:
    """The smallest alpha at which `interval` leaves out zero."""
    return look.p_value(contrast.effect / contrast.se, contrast.df)


def with_point_estimate(record: Sized, contrast: Contrast) -> Sized:
    """The record with the estimate, its plain standard error and, where there is a baseline, the relative lift."""
    record = replace(record, estimate=contrast.effect, se=contrast.se)
    with suppress(Unestimable):
        record = replace(record, lift=lift(contrast, 0)[0])
    return record


def with_intervals(record: Sized, contrast: Contrast, alpha: float, look: Look) -> Sized:
    """The record with the intervals of the difference and of the lift, or the reason why the lift has none."""
    absolute = interval(contrast, alpha, look)
    record = replace(record, ci_low=absolute.low, ci_high=absolute.high)
    try:
        _, ends = lift(contrast, look.critical(alpha, contrast.df))
    except Unestimable as reason:
        return replace(record, reason=str(reason))
    if ends is None:
        return replace(record, reason="The control's mean could be 0, so the lift's interval is unbounded.")
    return replace(record, lift_low=ends[0], lift_high=ends[1])
