"""The analyses that need the units in memory: cohorts, doses, instruments, CATE and what-if questions."""

from dataclasses import dataclass, field, replace

from liftwise.definitions.plan import Outcome, Plan
from liftwise.designs import design_of
from liftwise.errors import DataError, Unestimable
from liftwise.measure.clusters import fit_across_clusters
from liftwise.measure.rows import read_population, read_rows
from liftwise.modelling.comparison import Comparison
from liftwise.modelling.features import Features
from liftwise.modelling.fitter import Fitter
from liftwise.results.enrolment import Enrolment
from liftwise.results.evidence import CateEvidence, Fit, LevelCorrelations, ModelEvidence
from liftwise.stats import causal
from liftwise.warehouse.units.table import UnitTable


@dataclass(frozen=True)
class Models:
    """The fitted models and their rows, which stay in memory beside the evidence and are never stored."""

    features: Features | None = None
    effects: dict[tuple[str, str], causal.EffectModel] = field(default_factory=dict)
    """The CATE model of each (metric, variant)."""
    fitter: Fitter | None = None


def needs_rows(plan: Plan) -> bool:
    """Whether the units have to be read into memory: for the design, or for a question that is asked beside it."""
    experiment = plan.experiment
    asked = experiment.cate or experiment.population or experiment.policies or experiment.predictions
    return design_of(plan).needs_rows(plan) or bool(asked)


def fit_models(units: UnitTable, outcomes: list[Outcome], enrolment: Enrolment) -> tuple[ModelEvidence | None, Models]:
    """Estimates whatever the moments cannot give for these metrics. The evidence is None if that is nothing."""
    plan, entered = units.plan, enrolment.entered.units.sum()
    outcomes = [outcome for outcome in outcomes if not outcome.is_quantile]
    fits: tuple[Fit, ...] = ()
    correlations: tuple[LevelCorrelations, ...] = ()
    if design_of(plan).from_moments and plan.experiment.cluster:
        comparison, span_arms = Comparison.of(plan, enrolment), enrolment.clusters_span_arms
        fits, correlations = fit_across_clusters(units, outcomes, comparison, span_arms=span_arms)
    if not needs_rows(plan):
        of_clusters = ModelEvidence(int(entered), False, (), fits, correlations=correlations)
        return (of_clusters if fits or correlations else None), Models()

    share = plan.experiment.model_units / entered
    fitter = Fitter.of(read_rows(units, share), enrolment)
    if plan.experiment.population:
        try:
            fitter.population = read_population(units.enrolled.sources, fitter.features)
        except DataError as error:
            fitter.population_error = str(error)
    evidence = ModelEvidence(len(fitter.rows), bool(share < 1), tuple(fitter.features.frame.columns), fits)
    evidence = design_of(plan).fit(fitter, outcomes, evidence)
    responders, effects = _fit_cate(fitter, outcomes) if plan.experiment.cate else ((), {})
    evidence = replace(evidence, responders=responders, correlations=correlations)
    return evidence, Models(fitter.features, effects, fitter if plan.has_arms else None)


def _fit_cate(
    fitter: Fitter, outcomes: list[Outcome]
) -> tuple[tuple[CateEvidence, ...], dict[tuple[str, str], causal.EffectModel]]:
    """Models who responds, for each primary metric and variant. Returns the findings, and the models behind them."""
    plan, findings, models = fitter.plan, [], {}
    primaries = [outcome for outcome in outcomes if outcome.role == "primary"]
    for outcome in primaries:
        cost = plan.experiment.cost if outcome is plan.outcomes[0] else 0.0
        lower_is_better = outcome.metric.direction == "decrease"
        for code, variant in fitter.comparison.variants:
            try:
                scores, arm = fitter.versus_control(outcome, "aipw", code)
                found, models[outcome.name, variant] = causal.cate(
                    scores, arm, fitter.features.modifiers, cost=cost, lower_is_better=lower_is_better
                )
                findings.append(CateEvidence(outcome.name, variant, found))
            except Unestimable as reason:
                findings.append(CateEvidence(outcome.name, variant, None, str(reason)))
    return tuple(findings), models
