"""Intervals for what-if scenarios. They allow for peeking and skew as the metric's own do, but not for their number."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from liftwise.errors import Unestimable
from liftwise.results.result import WhatIfEffect
from liftwise.results.whatif import Scenario
from liftwise.stats.inference import Look, lift, with_safe_variance


def answers_of(scenarios: tuple[Scenario, ...], alpha: float, looks: dict[str, Look]) -> Iterator[WhatIfEffect]:
    for each in scenarios:
        answer = WhatIfEffect(each.name, each.metric, each.method, each.against, reason=each.reason)
        try:
            yield _with_figures(answer, each, alpha, looks[each.metric])
        except Unestimable as reason:
            yield replace(answer, reason=str(reason))


def _with_figures(answer: WhatIfEffect, scenario: Scenario, alpha: float, look: Look) -> WhatIfEffect:
    if value := scenario.value:
        half = look.critical(alpha, value.df) * value.se
        answer = replace(answer, value=value.effect, value_low=value.effect - half, value_high=value.effect + half)
    if gain := scenario.contrast:
        # A rule that gives everyone the arm that it is set against gains exactly nothing.
        answer, gain = (
            replace(answer, estimate=gain.effect, se=gain.se),
            with_safe_variance(gain, look) if gain.se else gain,
        )
        critical = look.critical(alpha, gain.df)
        p_value = look.p_value(gain.effect / gain.se, gain.df) if gain.se else None
        low, high = gain.effect - critical * gain.se, gain.effect + critical * gain.se
        answer = replace(answer, ci_low=low, ci_high=high, p_value=p_value)
        with suppress(Unestimable):
            ratio, ends = lift(gain, critical)
            answer = replace(answer, lift=ratio, lift_low=ends and ends[0], lift_high=ends and ends[1])
    return answer
