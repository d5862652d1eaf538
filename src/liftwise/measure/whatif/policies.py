"""The value of rules that pick each unit's arm, from logs in which something else picked it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product

import numpy as np

from liftwise.definitions.arms import match_label
from liftwise.definitions.plan import Outcome
from liftwise.definitions.suggestions import suggest
from liftwise.errors import DataError, Unestimable
from liftwise.measure.whatif.support import (
    MOST_UNCOVERED,
    NOTABLE_UNCOVERED,
    numerator_and_denominator,
    require_mean,
    weights_text,
    with_worst_skew,
)
from liftwise.modelling.fitter import Fitter
from liftwise.results.whatif import Scenario, Support
from liftwise.stats.causal import Scores, WeightSummary
from liftwise.stats.causal.scores import Mean
from liftwise.stats.contrast import Floats, Ints

METHODS = ("aipw", "snipw", "ipw")
RARE_PROBABILITY, RARE_SHARE_DIVISOR = 0.01, 10
"""A unit with under a 1% chance of an arm, and under a tenth of the arm's share, says nothing about it."""
CLEAR_STANDARD_ERRORS = 4
"""A mean weight counts as different from 1 only beyond this many standard errors."""


def value_policies(fitter: Fitter, outcomes: list[Outcome]) -> tuple[list[Scenario], list[Support]]:
    """Values each policy against giving one arm to everyone, and says how well the logs support it.

    After ramps, only the phases that had every arm are used.
    """
    experiment, arms = fitter.plan.experiment, fitter.comparison.names
    scenarios: list[Scenario] = []
    supports: dict[str, Support] = {}
    for outcome, name in product(outcomes, experiment.policies):
        cost = experiment.cost if outcome is fitter.plan.outcomes[0] and len(outcome.parts) == 1 else 0.0
        try:
            require_mean(outcome)
            chosen = _chosen_arms(fitter, name)
            could_get_every_arm = (fitter.shares > 0).all(axis=1) if experiment.ramps else True
            scores = fitter.scores(outcome, "aipw", could_get_every_arm)
            policy = _Policy(scores, chosen[scores.kept], -cost if outcome.metric.direction == "decrease" else cost)
            supports.setdefault(name, policy.support(name))
            scenarios += list(_scenarios(policy, name, outcome.name))
        except (Unestimable, DataError) as reason:
            supports.setdefault(name, Support(name, "warn", str(reason)))
            scenarios += [
                Scenario(name, outcome.name, method, arm, reason=str(reason)) for method in METHODS for arm in arms
            ]
    return scenarios, list(supports.values())


def _chosen_arms(fitter: Fitter, name: str) -> Ints:
    """The arm that the rule gives each unit. Between two arms, true is the variant and false the control."""
    labels, arms = fitter.rows.policy(name), fitter.comparison.names
    if labels.isna().any():
        raise Unestimable(f"The rule gives no arm to {labels.isna().sum():,} units. End it with: else '{arms[0]}' end.")
    arm_of_boolean = {"false": arms[0], "true": arms[1]} if len(arms) == 2 else {}
    arm_of_label = {label: match_label(label, arms) or arm_of_boolean.get(label) for label in labels.cat.categories}
    if unknown := [label for label, arm in arm_of_label.items() if arm is None]:
        raise Unestimable(f"The rule gives '{unknown[0]}', which is not an arm. {suggest(unknown[0], arms)}")
    return np.asarray(np.array([arms.index(str(arm)) for arm in arm_of_label.values()])[labels.cat.codes])


def _scenarios(policy: "_Policy", name: str, metric: str) -> Iterator[Scenario]:
    """The policy's value by each method, and its gain over giving each arm to everyone."""
    values = {method: policy.value(method) for method in METHODS}
    effects = [policy.scores.contrast(variant) for variant in range(1, len(policy.scores.propensity.labels))]
    for code, arm in enumerate(policy.scores.propensity.labels):
        same_arm_for_all = replace(policy, chosen=np.full(len(policy.chosen), code))
        for method, value in values.items():
            try:
                same_arm_for_all.support(arm)
                gain = with_worst_skew(value.against(same_arm_for_all.value(method)), effects)
                yield Scenario(name, metric, method, arm, value.alone, gain)
            except Unestimable as reason:
                yield Scenario(name, metric, method, arm, value.alone, reason=f"With {arm} for all: {reason}")


@dataclass(frozen=True, eq=False)
class _Policy:
    """A policy's choices, beside the scores of the logged data that it is valued on."""

    scores: Scores
    chosen: Ints
    """The arm that the policy gives each unit."""
    cost: float
    """Taken from the outcome of each unit that gets any arm but the control."""

    @property
    def weights(self) -> Floats:
        """One over the propensity for a unit that got the arm which the policy gives it, and otherwise 0."""
        propensity = self.scores.propensity
        return np.asarray((propensity.arms == self.chosen) / propensity.received_probability)

    def value(self, method: str) -> Mean:
        """The mean outcome, net of cost, if every unit got the policy's arm.

        `ipw` is mean(w · y), `snipw` (self-normalised) is Σ w y / Σ w, and `aipw` is the mean prediction plus the
        `snipw` of the residuals.
        """
        cluster_ids, weights = self.scores.propensity.sample.cluster_ids, self.weights
        costs = np.where(self.chosen > 0, self.cost, 0.0)
        parts = []
        for part in numerator_and_denominator(self.scores):
            net_outcome, predicted = part.outcome - costs, part.predictions[np.arange(len(costs)), self.chosen] - costs
            if method == "ipw":
                parts.append(Mean.of(weights * net_outcome, np.ones(len(net_outcome)), cluster_ids))
            else:
                parts.append(Mean.of(net_outcome, weights, cluster_ids, predicted if method == "aipw" else None))
        return reduce(Mean.over, parts)

    def _uncovered_share(self) -> float:
        """Estimates the share of units that had almost no chance of the arm which the policy gives them."""
        propensity, weights = self.scores.propensity, self.weights
        if not propensity.knows_only_received_arm:
            arm_shares = np.bincount(propensity.arms) / len(weights)
            limits = np.minimum(RARE_PROBABILITY, arm_shares / RARE_SHARE_DIVISOR)[self.chosen]
            return float(np.mean(propensity.probabilities[np.arange(len(weights)), self.chosen] < limits))
        # Weights average 1 where every choice had a chance; the shortfall is the share that had none.
        mean_weight = Mean.of(weights, np.ones(len(weights)), propensity.sample.cluster_ids).alone
        margin = CLEAR_STANDARD_ERRORS * mean_weight.se
        if mean_weight.effect - margin > 1 + MOST_UNCOVERED:
            raise Unestimable(
                f"The weights average {mean_weight.effect:.2f}, not 1, so the propensities are wrong. Give each unit "
                "the probability of the arm that it received."
            )
        shortfall = 1 - mean_weight.effect
        return shortfall if shortfall > margin else 0.0

    def support(self, name: str) -> Support:
        """Describes the policy's weights. Raises Unestimable if it too often picks an arm that such units never got."""
        propensity, weights = self.scores.propensity, self.weights
        if not weights.any():
            raise Unestimable("No unit got the arm that the rule gives it. Collect logs that explore.")
        uncovered = self._uncovered_share()
        coverage_text = f"About {uncovered:.0%} of units would get an arm that units like them almost never got"
        if uncovered > MOST_UNCOVERED:
            raise Unestimable(
                f"{coverage_text}, so the logs cannot value it. Stay nearer to what was done, or run a test."
            )
        summary = WeightSummary.of(weights)
        text, is_weak = weights_text(summary)
        if uncovered > NOTABLE_UNCOVERED:
            text, is_weak = f"{coverage_text}; there the value rests on the model alone. {text}", True
        shares = np.bincount(self.chosen, minlength=len(propensity.labels)) / len(weights)
        allocation = ", ".join(
            f"{arm} to {share:.0%}" for arm, share in zip(propensity.labels, shares, strict=True) if share
        )
        return Support(name, "warn" if is_weak else "pass", f"It gives {allocation}. {text}", summary)
