"""How a result's numbers were made, in words for its page."""

from collections.abc import Iterator

from liftwise.definitions.plan import Plan
from liftwise.definitions.values import duration_text
from liftwise.designs import ESTIMATORS, design_of
from liftwise.results.evidence import Evidence, ModelEvidence
from liftwise.results.result import Study
from liftwise.results.wording import listing
from liftwise.stats.inference import SEQUENCE_SHARE

_NO_INTERFERENCE = "One unit's treatment does not change another's outcome."


def describe_study(plan: Plan, models: ModelEvidence | None, arms: tuple[str, ...]) -> Study | None:
    """What an analysis that rests on assumptions estimates and assumes; None for a randomised test."""
    if models is None or (claim := design_of(plan).claim(plan, models, arms)) is None:
        return None
    return Study(claim.question, (*claim.assumptions, _NO_INTERFERENCE), models.features, models.comparability)


def describe_methods(plan: Plan, evidence: Evidence) -> Iterator[str]:
    e = plan.experiment
    yield ESTIMATORS[plan.method].description
    origins = dict.fromkeys(origin for each in evidence.metrics.values() for origin, _ in each.covariates)
    if ESTIMATORS[plan.method].uses_cuped:
        history = f" A metric's name means its value in the {duration_text(e.pre_period)} before." * bool(
            evidence.feeds
        )
        yield (f"Adjusted for {listing(list(origins))}.{history}" if origins else "There was nothing to adjust for.")
    if e.ramps:
        yield "Arms are compared within the phase in which units entered, and the phases weighted by their information."
    if e.cluster:
        yield f"Errors allow for {evidence.enrolment.clusters:,} clusters of {e.cluster}."
    if not plan.timed or e.peeking == "none":
        yield f"Intervals are {1 - e.alpha:.4g} confidence intervals for a single look."
    elif plan.end_moved:
        yield "The end was changed after results had been seen, so only the confidence sequence is used."
    elif e.end is None:
        yield f"With no planned end, intervals are a confidence sequence at alpha {e.alpha:g}: they hold at every look."
    else:
        yield (
            "Intervals hold however often they are read: a confidence sequence spends alpha "
            f"{e.alpha * SEQUENCE_SHARE:.3g} "
            f"while the test runs, and one fixed test spends {e.alpha * (1 - SEQUENCE_SHARE):.3g} when a metric "
            "is complete."
        )
    if e.correction != "none":
        yield (
            f"Primary metrics and arms are corrected together ({e.correction}); secondary metrics and segments are "
            "under false discovery control."
        )
    yield "Lift is the effect over the control's absolute mean, with Fieller's interval."
    if models := evidence.models:
        sample = "a deterministic sample of " * models.sampled
        yield f"Models (learner: {e.learner}, seed {e.seed}) were fitted on {sample}{models.units:,} units."
