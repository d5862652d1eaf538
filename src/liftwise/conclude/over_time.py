"""Each primary metric's effect as it stood on every day, and on every day since a unit's entry."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta

from liftwise.conclude.intervals import ONE_LOOK, interval
from liftwise.conclude.peeking import Looks
from liftwise.definitions.plan import Plan
from liftwise.designs import ESTIMATORS
from liftwise.errors import Unestimable
from liftwise.modelling.comparison import Comparison
from liftwise.results.result import Effect, EffectOverTime, Estimate
from liftwise.stats.cuped import Cells, adjust_each
from liftwise.stats.inference import TOO_SKEWED, Look, with_safe_variance


def effects_over_time(looks: Looks, comparison: Comparison, headlines: list[Effect]) -> Iterator[EffectOverTime]:
    """The cumulative band holds over all days at once. The band by days since entry holds for each day alone."""
    plan = looks.plan
    own_history = [0] if ESTIMATORS[plan.method].uses_cuped else []
    with_interval = {(effect.metric, effect.variant) for effect in headlines if effect.ci_low is not None}
    for outcome in plan.outcomes:
        measured = looks.evidence.metrics.get(outcome.name)
        if outcome.role != "primary" or measured is None or (timeline := measured.timeline) is None:
            continue
        days = adjust_each(timeline.cumulative.merged(comparison.membership, axis=2), own_history)
        ages = adjust_each(timeline.by_age.merged(comparison.membership, axis=2), own_history)
        daily_looks = [*(looks.interim(float(cells.units.sum())) for cells in days[:-1]), looks.of(outcome)]
        for code, variant in comparison.variants:
            if (outcome.name, variant) not in with_interval:
                continue
            cumulative = tuple(
                (timeline.first_day + timedelta(days=day), point)
                for day, cells in enumerate(days)
                if (point := _point(plan, cells, code, daily_looks[day]))
            )
            by_age = tuple(
                (age, point) for age, cells in enumerate(ages) if (point := _point(plan, cells, code, ONE_LOOK))
            )
            yield EffectOverTime(outcome.name, variant, cumulative, by_age)


def _point(plan: Plan, cells: Cells, code: int, look: Look) -> Estimate | None:
    """One day's effect of the variant with this code. It has no band with clusters, whose daily errors are unknown."""
    try:
        # Skewness is not measured by day, so the worst that is allowed is assumed.
        contrast = with_safe_variance(replace(cells.contrast(0, code), skew=TOO_SKEWED), look)
    except Unestimable:
        return None
    return Estimate(contrast.effect) if plan.experiment.cluster else interval(contrast, plan.experiment.alpha, look)
