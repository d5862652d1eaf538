"""Effects in cohorts, doses, instruments and who responds: arrays in, frozen records out.

Arms are codes from 0, the control. An outcome is NaN for a unit that is left out of that metric and its
models. What the data cannot answer raises `Unestimable`. The default learner deals rows into folds by
position, so give them in a canonical order.

    sample = Sample(features, clusters=None, learner="auto", seed=0)
    design = Design(sample, arms, labels, known=None)   # known: units × arms, or that of the arm received

    scores = design.aipw(outcome, "ate", denominator=None, predictions=None)   # or design.ipw(...)
    scores.contrast(variant, where=None)                # Contrast; `where` masks the units first given
    scores.propensity                                       # the design of this metric's units, `scores.kept`
    scores.by_arm()                                     # units × arms: m + 1[arm](y - m) / e
    design.weights("ate", variant)                      # one a unit, averaging 1 in each arm

    overlap(design, "ate", variant)                     # Overlap: status, message, histogram, WeightSummary
    balance(design, "ate", variant)                     # a Balance for each covariate and level
    revealing_covariate(design)                                    # Giveaway or None
    design.placebo(earlier_outcome, without, "ate")     # a Contrast for each variant
    sensitivity(scores, variant)                        # Sensitivity: .robustness_value(alpha), .benchmark

    dose(sample, outcome, treatment)                    # Dose: .contrast, .sensitivity
    instrumented(sample, outcome, treatment, instruments)   # Instrumented: .confidence_set(alpha), .p_value()
    compliers(design, outcome, treatment, variant)      # Instrumented, with the arm as the instrument

    summary, model = cate(scores, variant, modifiers=None, cost=0, lower_is_better=False)
    joint_critical_value(alpha, len(summary.groups), df)    # standard errors of the groups' joint band
    model.predict(new_features)

    regress(sample, values, arms=None).held_out         # plain cross-fitting, units × arms
    classify(sample, arms)[0]                           # calibrated probabilities, units × arms
    normalise(weights, arms); WeightSummary.of(weights); mean_of(unit_scores, sample.groups)

`Sample`, `PropensityModel`, `Scores`, `Regression` and `EffectModel` hold unit-level data or models. Every other
record holds only plain values, and can be stored.
"""

from liftwise.stats.causal.cate import EffectModel, Group, Heterogeneity, Slope, cate
from liftwise.stats.causal.diagnostics import (
    Balance,
    Overlap,
    RevealingCovariate,
    balance,
    overlap,
    revealing_covariate,
)
from liftwise.stats.causal.instruments import Dose, Instrumented, compliers, dose, instrumented
from liftwise.stats.causal.learners import Regression, Sample, classify, regress
from liftwise.stats.causal.propensity import PropensityModel
from liftwise.stats.causal.rule import Rule
from liftwise.stats.causal.scores import Scores, mean_of
from liftwise.stats.causal.sensitivity import Benchmark, Sensitivity, sensitivity
from liftwise.stats.causal.targeting import Targeting, joint_critical_value, targeting
from liftwise.stats.causal.weights import Estimand, WeightSummary, normalise

__all__ = [
    "Balance",
    "Benchmark",
    "Dose",
    "EffectModel",
    "Estimand",
    "Group",
    "Heterogeneity",
    "Instrumented",
    "Overlap",
    "PropensityModel",
    "Regression",
    "RevealingCovariate",
    "Rule",
    "Sample",
    "Scores",
    "Sensitivity",
    "Slope",
    "Targeting",
    "WeightSummary",
    "balance",
    "cate",
    "classify",
    "compliers",
    "dose",
    "instrumented",
    "joint_critical_value",
    "mean_of",
    "normalise",
    "overlap",
    "regress",
    "revealing_covariate",
    "sensitivity",
    "targeting",
]
