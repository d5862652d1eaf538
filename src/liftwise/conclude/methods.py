"""How a result's numbers were made, in words for its page."""

from collections.abc import Iterator

from liftwise.definitions.plan import Plan
from liftwise.definitions.values import duration_text
from liftwise.results.evidence import Evidence
from liftwise.results.wording import listing
from liftwise.stats.inference import SEQUENCE_SHARE

_ESTIMATORS = {
    "cuped": (
        "CUPED: a difference in means after regression on what was known before entry, with one slope for all arms."
    ),
    "difference": "A difference in means, with each arm's own variance.",
    "aipw": "Doubly robust (AIPW): an outcome model corrected by inverse propensity weights.",
    "ipw": "Inverse propensity weighting (IPW), with weights normalised within each arm.",
    "dml": "Double machine learning: the outcome's residual regressed on the treatment's.",
    "iv": "Instrumental variables, with Anderson–Rubin intervals, which hold for weak instruments too.",
}


def describe_methods(plan: Plan, evidence: Evidence) -> Iterator[str]:
    e = plan.experiment
    yield _ESTIMATORS[plan.method]
    origins = dict.fromkeys(origin for each in evidence.metrics.values() for origin, _ in each.covariates)
    if plan.method == "cuped":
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
