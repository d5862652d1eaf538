"""How far a test has come, and what it should be able to show at its finish."""

from math import inf, sqrt

from liftwise.conclude.peeking import Looks, final_look
from liftwise.definitions.plan import Plan
from liftwise.results.result import Effect, Progress
from liftwise.stats.power import detectable


def final_critical_value(plan: Plan, variants: int, df: float = inf) -> float:
    """The half-width, in standard errors, of a primary metric's interval at the planned end."""
    experiment = plan.experiment
    tests = 1 if experiment.correction == "none" else len(experiment.primary) * variants
    return final_look(plan, plan.deciding).critical(experiment.alpha / tests, df)


def progress_of(looks: Looks, headlines: list[Effect]) -> Progress | None:
    """The test's dates and its projected size; None where its data does not grow with time."""
    plan, dates, finish = looks.plan, looks.plan.dates, looks.finish
    if not plan.timed:
        return None
    return Progress(
        first_day=dates.day(looks.start),
        last_day=dates.last_day(dates.cutoff(dates.horizon())),
        planned_last_day=dates.end and dates.last_day(dates.end),
        finish=finish and dates.day(finish),
        finished=looks.finished,
        share_done=min((dates.horizon() - looks.start) / (finish - looks.start), 1.0) if finish else None,
        projected_units=round(looks.projected_units),
        detectable_lift=_detectable_lift(looks, headlines) if finish and not looks.finished else None,
    )


def _detectable_lift(looks: Looks, headlines: list[Effect]) -> float | None:
    """The lift in the first primary metric that the finished test will find with 80% power."""
    first = headlines[0] if headlines else None
    if not (first and first.se and first.control_mean):
        return None
    final_se = first.se * sqrt(looks.units_in(first.metric) / looks.projected_units)
    variants = sum(effect.metric == first.metric for effect in headlines)
    return detectable(final_se, final_critical_value(looks.plan, variants)) / abs(first.control_mean)
