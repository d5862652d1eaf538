"""Intervals for what-if scenarios. They allow for peeking and skew as the metric's own do, but not for their number."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from liftwise.conclude.intervals import interval, p_value, with_intervals, with_point_estimate
from liftwise.errors import Unestimable
from liftwise.results.result import WhatIfEffect
from liftwise.results.whatif import Scenario
from liftwise.stats.inference import Look, with_safe_variance


def answers_of(scenarios: tuple[Scenario, ...], alpha: float, looks: Mapping[str, Look]) -> Iterator[WhatIfEffect]:
    """Each scenario with its figures, or with the reason why it has none. `looks` is by metric."""
    for scenario in scenarios:
        answer = WhatIfEffect(scenario.name, scenario.metric, scenario.method, scenario.against, reason=scenario.reason)
        try:
            yield _with_figures(answer, scenario, alpha, looks[scenario.metric])
        except Unestimable as reason:
            yield replace(answer, reason=str(reason))


def _with_figures(answer: WhatIfEffect, scenario: Scenario, alpha: float, look: Look) -> WhatIfEffect:
    """Fills in the metric's mean under the scenario, and its gain on the arm that it is set against."""
    if scenario.value:
        mean = interval(scenario.value, alpha, look)
        answer = replace(answer, value=mean.value, value_low=mean.low, value_high=mean.high)
    if (gain := scenario.contrast) is None:
        return answer
    answer = with_point_estimate(answer, gain)
    # The error is 0 for a rule that gives everyone the arm that it is set against: it gains exactly nothing.
    if gain.se:
        gain = with_safe_variance(gain, look)
        answer = replace(answer, p_value=p_value(gain, look))
    return with_intervals(answer, gain, alpha, look)
