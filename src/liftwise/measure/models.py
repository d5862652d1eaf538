"""The analyses that need rows: cohorts, doses, instruments, who responds, and clusters that span arms."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from liftwise.definitions.plan import Outcome, Plan
from liftwise.errors import Unestimable
from liftwise.modelling.comparison import Comparison
from liftwise.modelling.features import Features
from liftwise.modelling.fitter import Fitter
from liftwise.results.evidence import CateEvidence, Comparability, Enrolment, Evidence, Fit, ModelEvidence
from liftwise.stats import causal
from liftwise.stats.contrast import Contrast, Floats
from liftwise.stats.crossed import crossed_contrast
from liftwise.warehouse.queries.rows import Rows
from liftwise.warehouse.units.table import UnitTable


@dataclass(frozen=True)
class Models:
    """What stays in memory beside the evidence, and is never stored."""

    features: Features | None = None
    effects: dict[tuple[str, str], causal.EffectModel] = field(default_factory=dict)
    """By (metric, variant)."""
    fitter: Fitter | None = None


def needs_rows(plan: Plan, enrolment: Enrolment) -> bool:
    e = plan.experiment
    asked = e.cate or e.treatment or e.population or e.policies or e.predictions
    return bool(plan.method not in ("cuped", "difference") or asked or enrolment.clusters_span_arms)


def fit_models(units: UnitTable, evidence: Evidence, comparison: Comparison) -> tuple[ModelEvidence, Models]:
    plan = units.survey.plan
    share = plan.experiment.model_units / evidence.enrolment.entered.units.sum()
    rows = Rows.read(units, share)
    outcomes = [each for each in plan.outcomes if each.name in evidence.metrics and not each.is_quantile]
    fitter = Fitter(plan, rows, Features.of(rows), comparison, evidence.enrolment)
    modelled = ModelEvidence(len(rows.table), bool(share < 1), tuple(fitter.features.frame.columns))
    sensitivity: dict[str, causal.Sensitivity] = {}
    fits = (_arm_fits(fitter, each) if plan.has_arms else _dose_fits(fitter, each, sensitivity) for each in outcomes)
    modelled = replace(modelled, fits=tuple(fit for own in fits for fit in own), sensitivity=sensitivity)
    primaries = [outcome for outcome in outcomes if outcome.role == "primary"]
    estimated = {fit.metric for fit in modelled.fits if fit.contrast and fit.method == plan.method}
    # The design is judged on the first metric that has an estimate, so that none is shown unchecked.
    if plan.method in ("aipw", "ipw") and (first := next((o for o in outcomes if o.name in estimated), None)):
        modelled = _diagnosed(fitter, modelled, first)
    effects = {}
    responders = []
    for outcome in primaries if plan.experiment.cate else ():
        for code, variant in comparison.variants:
            try:
                found, effects[outcome.name, variant] = _responders(fitter, outcome, code)
                responders.append(CateEvidence(outcome.name, variant, found))
            except Unestimable as reason:
                responders.append(CateEvidence(outcome.name, variant, None, str(reason)))
    modelled = replace(modelled, responders=tuple(responders))
    return modelled, Models(fitter.features, effects, fitter if plan.has_arms else None)


def _arm_fits(fitter: Fitter, outcome: Outcome) -> Iterator[Fit]:
    plan, e = fitter.plan, fitter.plan.experiment
    methods = {"aipw": ["aipw", "ipw"], "ipw": ["ipw"]}.get(
        plan.method, ["cuped", "difference"] * fitter.enrolment.clusters_span_arms
    )
    for code, variant in fitter.comparison.variants:
        for method in methods:
            for segment, level, where in _views(fitter, outcome):
                control, treated = (int((where & (fitter.arms == arm)).sum()) for arm in (0, code))
                blank = Fit(outcome.name, method, variant, segment, level, control, treated, None)
                yield _attempt(blank, _contrast, fitter, outcome, method, code, where)
        if e.treatment and len(outcome.parts) == 1:
            name = e.treatment if len(fitter.comparison.variants) == 1 else f"{e.treatment} ({variant})"
            values = np.where(fitter.pair(code)[2], fitter.rows.outcome(outcome)[0], np.nan)
            control, treated = (int((~np.isnan(values) & (fitter.arms == arm)).sum()) for arm in (0, code))
            blank = Fit(outcome.name, "iv", name, None, None, control, treated, None)
            yield _attempt(blank, _compliers, fitter, values, code)


def _contrast(fitter: Fitter, outcome: Outcome, method: str, code: int, where: Any) -> Contrast:
    if method in ("aipw", "ipw"):
        scores, variant = fitter.versus_control(outcome, method, code)
        return scores.contrast(variant, where)
    parts = [each for each in fitter.rows.outcome(outcome) if each is not None]
    columns = np.column_stack([*parts, *([fitter.features.adjusters] if method == "cuped" else [])])
    grid = len(fitter.plan.splits), len(fitter.comparison.names)
    cell, clusters = fitter.rows.codes("phase") * grid[1] + fitter.arms, fitter.sample.groups
    return crossed_contrast(columns[where], cell[where], grid, clusters[where], code, ratio=len(parts) == 2)


def _compliers(fitter: Fitter, values: Floats, code: int) -> causal.Instrumented:
    """Phases count by n·p(1 - p), as in the effect of the offer; those are the overlap weights."""
    (design, variant, _), e = fitter.pair(code), fitter.plan.experiment
    estimand: causal.Estimand = "overlap" if fitter.plan.randomized and e.ramps and not e.propensity else "ate"
    return causal.compliers(design, values, fitter.numbers(str(e.treatment)), variant, estimand)


def _views(fitter: Fitter, outcome: Outcome) -> Iterator[tuple[str | None, str | None, Any]]:
    present = ~np.any([np.isnan(each) for each in fitter.rows.outcome(outcome) if each is not None], axis=0)
    yield None, None, present
    for name, segment in fitter.enrolment.segments.items():
        codes = fitter.rows.level(name)
        yield from ((name, level, present & (codes == code)) for code, level in enumerate(segment.levels))


def _dose_fits(fitter: Fitter, outcome: Outcome, sensitivity: dict[str, causal.Sensitivity]) -> Iterator[Fit]:
    """Beside the method stands the plain slope. A segment's level is fitted on its own. Fills in `sensitivity`."""
    e, name = fitter.plan.experiment, str(fitter.plan.experiment.treatment)
    dose, instruments = fitter.numbers(name), [fitter.numbers(each) for each in e.instruments]
    plain = replace(fitter.sample, features=fitter.sample.features[[]], learner="linear")

    def estimate(method: str, values: Floats, is_whole: bool) -> Contrast | causal.Instrumented:
        if method == "iv":
            return causal.instrumented(fitter.sample, values, dose, np.column_stack(instruments))
        found = causal.dose(fitter.sample if method == "dml" else plain, values, dose)
        if method == "dml" and is_whole and outcome is fitter.plan.outcomes[0]:
            sensitivity[name] = found.sensitivity
        return found.contrast

    for segment, level, where in _views(fitter, outcome):
        where = where & ~np.isnan([dose, *instruments]).any(axis=0)
        values = np.where(where, fitter.rows.outcome(outcome)[0], np.nan)
        for method in (fitter.plan.method, "difference"):
            blank = Fit(outcome.name, method, name, segment, level, None, int(where.sum()), None)
            yield _attempt(blank, estimate, method, values, segment is None)


def _diagnosed(fitter: Fitter, modelled: ModelEvidence, outcome: Outcome) -> ModelEvidence:
    estimand, variants = fitter.plan.experiment.estimand, fitter.comparison.variants
    scores = fitter.scores(outcome, fitter.plan.method)
    name, placebos = _placebo(fitter, outcome)
    comparability = tuple(
        Comparability(
            variant,
            causal.overlap(scores.propensity, estimand, code),
            causal.balance(scores.propensity, estimand, code),
            placebos[code - 1] if placebos else None,
        )
        for code, variant in variants
    )
    if scores.denominator is None and not fitter.plan.experiment.propensity:
        with suppress(Unestimable):  # It rests on the outcome model, which IPW may have too few units for.
            robust = fitter.scores(outcome, "aipw")
            sensitivity = {variant: causal.sensitivity(robust, code) for code, variant in variants}
            modelled = replace(modelled, sensitivity=sensitivity)
    return replace(
        modelled, comparability=comparability, giveaway=causal.revealing_covariate(scores.propensity), placebo=name
    )


def _placebo(fitter: Fitter, outcome: Outcome) -> tuple[str | None, tuple[Contrast, ...]]:
    e, own = fitter.plan.experiment, fitter.rows.histories(outcome.parts[:1])
    held_out = {e.placebo: fitter.numbers(e.placebo)} if e.placebo else own
    for name, values in list(held_out.items())[:1]:
        with suppress(Unestimable):
            return name, fitter.propensity.placebo(values, list(held_out), e.estimand)
    return None, ()


def _responders(fitter: Fitter, outcome: Outcome, code: int) -> tuple[causal.Heterogeneity, causal.EffectModel]:
    cost = fitter.plan.experiment.cost if outcome is fitter.plan.outcomes[0] else 0.0
    scores, variant = fitter.versus_control(outcome, "aipw", code)
    lower = outcome.metric.direction == "decrease"
    return causal.cate(scores, variant, fitter.features.modifiers, cost=cost, lower_is_better=lower)


def _attempt(blank: Fit, estimate: Callable[..., Contrast | causal.Instrumented], *arguments: Any) -> Fit:
    try:
        found = estimate(*arguments)
    except Unestimable as reason:
        return replace(blank, reason=str(reason))
    if isinstance(found, Contrast):
        return replace(blank, contrast=found)
    return replace(blank, contrast=found.contrast, instrumented=found)
