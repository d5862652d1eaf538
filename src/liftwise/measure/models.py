"""The analyses that need rows: cohorts, doses, instruments, who responds, and clusters that span arms."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from liftwise.definitions.plan import Outcome, Plan
from liftwise.designs import design_of
from liftwise.errors import Unestimable
from liftwise.modelling.comparison import Comparison
from liftwise.modelling.features import Features
from liftwise.modelling.fits import fit_variant, subgroups
from liftwise.modelling.fitter import Fitter
from liftwise.results.evidence import CateEvidence, Enrolment, Evidence, Fit, ModelEvidence
from liftwise.stats import causal
from liftwise.stats.contrast import Contrast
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
    """Whether the units have to be read into memory: for the design, or for a question that is asked beside it."""
    experiment = plan.experiment
    asked = experiment.cate or experiment.population or experiment.policies or experiment.predictions
    return design_of(plan).needs_rows(plan) or bool(asked) or enrolment.clusters_span_arms


def fit_models(units: UnitTable, evidence: Evidence, comparison: Comparison) -> tuple[ModelEvidence, Models]:
    plan = units.survey.plan
    share = plan.experiment.model_units / evidence.enrolment.entered.units.sum()
    rows = Rows.read(units, share)
    outcomes = [each for each in plan.outcomes if each.name in evidence.metrics and not each.is_quantile]
    fitter = Fitter(plan, rows, Features.of(rows), comparison, evidence.enrolment)
    modelled = ModelEvidence(len(rows.table), bool(share < 1), tuple(fitter.features.frame.columns))
    if design_of(plan).from_moments and evidence.enrolment.clusters_span_arms:
        modelled = replace(modelled, fits=tuple(_crossed_fits(fitter, outcomes)))
    modelled = design_of(plan).fit(fitter, outcomes, modelled)
    primaries = [outcome for outcome in outcomes if outcome.role == "primary"]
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


def _crossed_fits(fitter: Fitter, outcomes: list[Outcome]) -> Iterator[Fit]:
    for outcome, (code, _), method in product(outcomes, fitter.comparison.variants, ("cuped", "difference")):
        for subgroup in subgroups(fitter, outcome):
            estimate = partial(_contrast, fitter, outcome, method, code, subgroup.units)
            yield fit_variant(fitter, outcome, method, code, subgroup, estimate)


def _contrast(fitter: Fitter, outcome: Outcome, method: str, code: int, where: Any) -> Contrast:
    parts = [each for each in fitter.rows.outcome(outcome) if each is not None]
    columns = np.column_stack([*parts, *([fitter.features.adjusters] if method == "cuped" else [])])
    grid = len(fitter.plan.splits), len(fitter.comparison.names)
    cell, clusters = fitter.rows.codes("phase") * grid[1] + fitter.arms, fitter.sample.groups
    return crossed_contrast(columns[where], cell[where], grid, clusters[where], code, ratio=len(parts) == 2)


def _responders(fitter: Fitter, outcome: Outcome, code: int) -> tuple[causal.Heterogeneity, causal.EffectModel]:
    cost = fitter.plan.experiment.cost if outcome is fitter.plan.outcomes[0] else 0.0
    scores, variant = fitter.versus_control(outcome, "aipw", code)
    lower = outcome.metric.direction == "decrease"
    return causal.cate(scores, variant, fitter.features.modifiers, cost=cost, lower_is_better=lower)
