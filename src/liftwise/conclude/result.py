"""From evidence to a result. It is pure: it never touches the warehouse."""

from dataclasses import replace
from datetime import date, timedelta
from importlib.metadata import version
from secrets import token_hex

from liftwise.conclude.answers import answers_of
from liftwise.conclude.candidates import candidates_of
from liftwise.conclude.checks import run_checks
from liftwise.conclude.effects import judge, segment_tests
from liftwise.conclude.methods import describe_methods, describe_study
from liftwise.conclude.peeking import Looks
from liftwise.conclude.presence import uneven_presence
from liftwise.conclude.summaries import courses_of, impacts_of, progress_of, responses_of
from liftwise.conclude.verdict import Judge
from liftwise.definitions.plan import Outcome, Plan
from liftwise.designs.check import CheckedRun
from liftwise.modelling.comparison import Comparison
from liftwise.results.evidence import Enrolment, Evidence, MetricEvidence
from liftwise.results.result import Effect, MetricInfo, Result, Verdict
from liftwise.stats.contrast import Floats
from liftwise.stats.inference import Look

VERSION = version("liftwise")


def new_run_id() -> str:
    return token_hex(6)


def conclude(plan: Plan, evidence: Evidence, run: str = "") -> Result:
    e, enrolment, models = plan.experiment, evidence.enrolment, evidence.models
    comparison, timing = Comparison.of(plan, enrolment), Looks(plan, evidence)
    looks = {outcome.name: timing.of(outcome) for outcome in plan.outcomes}
    candidates = list(candidates_of(plan, evidence, comparison))
    uneven = uneven_presence(evidence, comparison)
    effects = judge(e, candidates, looks, uneven)
    headlines = [effect for effect in effects if effect.headline and effect.segment is None]
    checks = run_checks(CheckedRun(plan, evidence, comparison))
    metrics = {o.name: _info(plan, o, evidence.metrics.get(o.name), effects, looks[o.name]) for o in plan.outcomes}
    progress = progress_of(timing, headlines[0])
    failed_fits = [fit for fit in (models.fits if models else ()) if fit.reason and fit.segment is None]
    errors = {fit.metric: str(fit.reason) for fit in failed_fits if fit.method in (plan.method, "iv")} | evidence.errors
    return replace(
        unanswered(plan, run, Judge(plan, headlines, checks, metrics, progress, uneven, models).verdict()),
        control=comparison.names[0] if plan.has_arms else None,
        units=_by_arm(comparison, enrolment.entered.units.sum(axis=(0, 1))),
        checks=tuple(checks),
        effects=tuple(effects),
        metrics=metrics,
        errors=(*(f"{name}: {errors[name]}" for name in metrics if name in errors), *evidence.supposed.errors),
        progress=progress,
        impacts=tuple(impacts_of(plan, evidence, headlines, metrics)),
        courses=tuple(courses_of(timing, comparison, headlines)),
        segment_tests=tuple(segment_tests(e, candidates, looks)),
        responses=tuple(responses_of(plan, models.responders, looks)) if models and e.cate else (),
        population=tuple(answers_of(evidence.supposed.population, e.alpha, looks)),
        policies=tuple(answers_of(evidence.supposed.policies, e.alpha, looks)),
        accuracy=evidence.supposed.accuracy,
        study=describe_study(plan, models, comparison.names),
        entered=_entered(comparison, enrolment) if plan.assignment.time else {},
        left_out={why: _by_arm(comparison, gone.units.sum(axis=0)) for why, gone in enrolment.left_out.items()},
        methods=tuple(describe_methods(plan, evidence)),
        sql=evidence.sql,
    )


def unanswered(plan: Plan, run: str, verdict: Verdict) -> Result:
    """A result with no numbers yet."""
    dates, e = plan.dates, plan.experiment
    return Result(
        plan.name, run, dates.as_of, VERSION, plan.definition(), verdict, plan.randomized, plan.method, e.alpha
    )


def _by_arm(comparison: Comparison, counts: Floats) -> dict[str, int]:
    return dict(zip(comparison.names, map(int, comparison.pooled(counts)), strict=True))


def _entered(comparison: Comparison, enrolment: Enrolment) -> dict[str, tuple[tuple[date, int], ...]]:
    daily = comparison.pooled(enrolment.entered.units.sum(axis=1))
    days = [enrolment.first_day + timedelta(days=day) for day in range(len(daily))]
    return {name: tuple(zip(days, map(int, daily[:, code]), strict=True)) for code, name in enumerate(comparison.names)}


def _info(
    plan: Plan, outcome: Outcome, measured: MetricEvidence | None, effects: list[Effect], look: Look
) -> MetricInfo:
    metric = outcome.metric
    own = [effect for effect in effects if effect.metric == outcome.name and effect.segment is None]
    adjusted, plain = (sum((e.se or 0) ** 2 for e in own if e.method == method) for method in ("cuped", "difference"))
    return MetricInfo(
        label=metric.label or outcome.name,
        role=outcome.role,
        direction=metric.direction,
        format=metric.format or ("percent" if _is_yes_or_no(outcome, measured) else "number"),
        currency=plan.experiment.currency,
        description=metric.description,
        margin=outcome.margin,
        cap=measured.cap if measured else None,
        variance_removed=1 - adjusted / plain if adjusted and plain else None,
        final=look.information is None,
    )


def _is_yes_or_no(outcome: Outcome, measured: MetricEvidence | None) -> bool:
    if all(total.agg == "any" for total in outcome.parts):
        return True
    return measured is not None and outcome.parts[0].horizon is None and measured.overall.is_yes_or_no
