"""An A/B test: arms were drawn at random, so a difference in means is the effect."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from liftwise.definitions.models import Experiment
from liftwise.definitions.plan import Outcome, Plan
from liftwise.designs.design import Design, Estimator
from liftwise.designs.instrument import instrument_strength

if TYPE_CHECKING:
    from liftwise.modelling.fitter import Fitter
    from liftwise.results.evidence import Fit, ModelEvidence


class Randomized(Design):
    name = "randomized"
    estimators = (
        Estimator(
            "cuped",
            "CUPED",
            "CUPED: a difference in means after regression on what was known before entry, with one slope for "
            "all arms.",
            uses_cuped=True,
        ),
        Estimator(
            "difference", "Naive, unadjusted", "A difference in means, with each arm's own variance.", shown_beside=()
        ),
    )
    from_moments = True
    checks = (instrument_strength,)
    refused_keys = {"estimand": "this applies to the arms of an observational cohort."}
    method_advice = "Weighting needs 'design: observational'."

    def is_asked_for(self, experiment: Experiment) -> bool:
        """It comes last, and takes what no other design does."""
        return True

    def needs_rows(self, plan: Plan) -> bool:
        return plan.experiment.treatment is not None

    def fit(self, fitter: Fitter, outcomes: list[Outcome], models: ModelEvidence) -> ModelEvidence:
        """With `treatment`, adds the effect on compliers: the units that took it only because it was offered."""
        if fitter.plan.experiment.treatment is None:
            return models
        fits = [
            _effect_on_compliers(fitter, outcome, variant_code)
            for outcome in outcomes
            if len(outcome.parts) == 1
            for variant_code, _ in fitter.comparison.variants
        ]
        return replace(models, fits=(*models.fits, *fits))


def _effect_on_compliers(fitter: Fitter, outcome: Outcome, variant_code: int) -> Fit:
    """Uses the variant with this code as the instrument for the treatment taken."""
    import numpy as np

    from liftwise.modelling.fits import Subgroup, fit_variant
    from liftwise.stats import causal

    experiment, treatment = fitter.plan.experiment, str(fitter.plan.experiment.treatment)
    values, _denominator = fitter.rows.outcome(outcome)
    if experiment.ramps:
        could_get_either_arm = (fitter.shares[:, [0, variant_code]] > 0).all(axis=1)
        values = np.where(could_get_either_arm, values, np.nan)

    def estimate() -> causal.Instrumented:
        propensity, variant, comparable = fitter.for_effect_on(outcome).pair(variant_code)
        # The effect of the offer weights each phase of a ramp by n·p(1 - p). Overlap weights do the same.
        estimand: causal.Estimand = "overlap" if experiment.ramps else "ate"
        comparable_values = np.where(comparable, values, np.nan)
        return causal.compliers(propensity, comparable_values, fitter.numbers(treatment), variant, estimand)

    overall = Subgroup(None, None, ~np.isnan(values))  # No segment, and so no level.
    fit = fit_variant(fitter, outcome, "iv", variant_code, overall, estimate)
    if len(fitter.comparison.variants) == 1:
        return replace(fit, variant=treatment)
    return replace(fit, variant=f"{treatment} ({fit.variant})")
