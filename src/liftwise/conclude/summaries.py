"""The parts of a result beside the effects: progress, impact, the effect over time, and who responds."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

from liftwise.conclude.peeking import Looks
from liftwise.definitions.plan import Plan
from liftwise.errors import Unestimable
from liftwise.modelling.comparison import Comparison
from liftwise.results.evidence import CateEvidence, Evidence
from liftwise.results.result import CateSummary, Effect, EffectOverTime, Estimate, Impact, MetricInfo, Progress
from liftwise.stats.causal import joint_critical_value
from liftwise.stats.contrast import Contrast
from liftwise.stats.cuped import Cells, adjust_each
from liftwise.stats.inference import TOO_SKEWED, Look, adjust_p_values, with_safe_variance
from liftwise.stats.power import detectable


def progress_of(looks: Looks, first: Effect) -> Progress | None:
    plan, dates = looks.plan, looks.plan.dates
    if not plan.timed:
        return None
    read, finish = dates.cutoff(dates.horizon()), looks.finish
    lift = None
    if finish and not looks.finished and first.se and first.control_mean:
        measured = looks.evidence.metrics[first.metric]
        se = first.se * float((measured.presence or measured.overall).units.sum() / looks.projected_units) ** 0.5
        lift = detectable(se, Look.last().critical(plan.experiment.alpha, float("inf"))) / abs(first.control_mean)
    return Progress(
        first_day=dates.day(looks.start),
        last_day=dates.last_day(read),
        planned_last_day=dates.end and dates.last_day(dates.end),
        finish=finish and dates.day(finish),
        finished=looks.finished,
        share_done=min((dates.horizon() - looks.start) / (finish - looks.start), 1.0) if finish else None,
        projected_units=round(looks.projected_units),
        detectable_lift=lift,
    )


def impacts_of(
    plan: Plan, evidence: Evidence, headlines: list[Effect], metrics: dict[str, MetricInfo]
) -> Iterator[Impact]:
    """Only of metrics that add up over units."""
    enrolment, e = evidence.enrolment, plan.experiment
    adding = {
        outcome.name
        for outcome in plan.outcomes
        if len(outcome.parts) == 1 and outcome.role == "primary" and plan.has_arms and e.estimand != "overlap"
        if outcome.parts[0].agg in ("sum", "count", "count_distinct", "any")
        or (
            outcome.parts[0].agg == "mean" and not outcome.parts[0].horizon and metrics[outcome.name].format != "number"
        )
    }
    entered = enrolment.entered.units.sum()
    for effect in headlines:
        if (
            effect.metric in adding
            and effect.estimate is not None
            and effect.ci_low is not None
            and effect.ci_high is not None
        ):
            units = (effect.variant_units or 0) if e.estimand == "att" else int(entered)
            ends = effect.estimate, effect.ci_low, effect.ci_high
            share = float(entered / enrolment.assigned.units.sum())
            diluted = Estimate(*(end * share for end in ends)) if e.trigger else None
            yield Impact(effect.metric, effect.variant, units, Estimate(*(end * units for end in ends)), diluted)


def courses_of(looks: Looks, comparison: Comparison, headlines: list[Effect]) -> Iterator[EffectOverTime]:
    """The cumulative band holds over all days at once; the band by age is for each day alone. Neither is
    drawn for clustered designs, whose daily errors are not measured."""
    plan = looks.plan
    covariates = [0] if plan.method == "cuped" else []
    with_interval = {(effect.metric, effect.variant) for effect in headlines if effect.ci_low is not None}

    def point(cells: Cells, code: int, look: Look) -> Iterator[Estimate]:
        with suppress(Unestimable):
            # Skewness is not measured by day, so the safer variance is always used.
            contrast = with_safe_variance(replace(cells.contrast(0, code), skew=TOO_SKEWED), look)
            bare = plan.experiment.cluster is not None
            yield Estimate(contrast.effect) if bare else _estimate(contrast, plan.experiment.alpha, look)

    for outcome in plan.outcomes:
        measured = looks.evidence.metrics.get(outcome.name)
        if outcome.role != "primary" or measured is None or (timeline := measured.timeline) is None:
            continue
        pooled = [each.merged(comparison.membership, axis=2) for each in (timeline.cumulative, timeline.by_age)]
        days, ages = (adjust_each(each, covariates) for each in pooled)
        own = [*(looks.interim(float(cells.units.sum())) for cells in days[:-1]), looks.of(outcome)]
        for code, variant in comparison.variants:
            if (outcome.name, variant) not in with_interval:
                continue
            cumulative = tuple(
                (timeline.first_day + timedelta(days=day), estimate)
                for day, cells in enumerate(days)
                for estimate in point(cells, code, own[day])
            )
            by_age = tuple((age, estimate) for age, cells in enumerate(ages) for estimate in point(cells, code, Look()))
            yield EffectOverTime(outcome.name, variant, cumulative, by_age)


def _estimate(contrast: Contrast, alpha: float, look: Look | None = None) -> Estimate:
    return _within(contrast, (look or Look()).critical(alpha, contrast.df))


def _within(contrast: Contrast, critical: float) -> Estimate:
    return Estimate(contrast.effect, contrast.effect - critical * contrast.se, contrast.effect + critical * contrast.se)


def responses_of(plan: Plan, responders: tuple[CateEvidence, ...], looks: dict[str, Look]) -> Iterator[CateSummary]:
    e = plan.experiment
    raw = [looks[each.metric].spent(each.found.p_value) if each.found else 1.0 for each in responders]
    for each, p in zip(responders, adjust_p_values(raw, e.alpha, e.correction)[0], strict=True):
        if (found := each.found) is None:
            yield CateSummary(each.metric, each.variant, each.reason)
            continue
        groups = [group.contrast for group in found.groups]
        curve = zip(found.targeting.shares, found.targeting.gains, strict=True)
        yield CateSummary(
            each.metric,
            each.variant,
            p_value=p,
            differs=p < e.alpha,
            groups=tuple(_within(group, joint_critical_value(e.alpha, len(groups), group.df)) for group in groups),
            curve=tuple((share, _estimate(gain, e.alpha)) for share, gain in curve),
            rate=_estimate(found.targeting.rate, e.alpha),
            qini=_estimate(found.targeting.qini, e.alpha),
            projection=tuple((slope.term, _estimate(slope.contrast, e.alpha)) for slope in found.projection),
            importance=found.importance,
            rule=found.rule.text,
            rule_share=found.rule.share,
            rule_over_nobody=_estimate(found.rule.over_nobody, e.alpha),
            rule_over_everybody=_estimate(found.rule.over_everybody, e.alpha),
        )
