"""A primary metric's effect added up over the units, such as the revenue that the test's users would bring in."""

from collections.abc import Iterator, Mapping

from liftwise.definitions.aggregations import DEFAULT_FOR_UNITS
from liftwise.definitions.plan import Outcome, Plan
from liftwise.modelling.comparison import Comparison
from liftwise.results.enrolment import Enrolment
from liftwise.results.result import Effect, Estimate, Impact, MetricInfo


def impacts_of(
    plan: Plan, enrolment: Enrolment, comparison: Comparison, headlines: list[Effect], metrics: Mapping[str, MetricInfo]
) -> Iterator[Impact]:
    """The impact of each variant on each primary metric that adds up over units."""
    experiment = plan.experiment
    if not plan.has_arms or experiment.estimand == "overlap":
        return
    adding = {each.name for each in plan.outcomes if each.role == "primary" and _adds_up(each, metrics[each.name])}
    entered = comparison.pooled(enrolment.entered.units.sum(axis=(0, 1)))
    triggered_share = float(entered.sum() / enrolment.assigned.units.sum())
    for effect in headlines:
        if effect.metric not in adding or effect.estimate is None or effect.ci_low is None or effect.ci_high is None:
            continue
        # The ATT is the effect on the variant's own units.
        units = int(entered[comparison.names.index(effect.variant)] if experiment.estimand == "att" else entered.sum())
        ends = effect.estimate, effect.ci_low, effect.ci_high
        diluted = Estimate(*(end * triggered_share for end in ends)) if experiment.trigger else None
        yield Impact(effect.metric, effect.variant, units, Estimate(*(end * units for end in ends)), diluted)


def _adds_up(outcome: Outcome, metric: MetricInfo) -> bool:
    """Whether a sum over units means something: it does for revenue or conversions, but not for a ratio or a rating."""
    if len(outcome.parts) != 1:
        return False
    (part,) = outcome.parts
    is_plain_column = part.aggregation is DEFAULT_FOR_UNITS and not part.from_events
    return part.aggregation.adds_up or (is_plain_column and metric.format != "number")
