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
from liftwise.measure.whatif.support import PARTLY_UNCOVERED, UNCOVERED, as_skewed, parts_of, require_mean, weights_text
from liftwise.modelling.fitter import Fitter
from liftwise.results.whatif import Scenario, Support
from liftwise.stats.causal import Scores, WeightSummary
from liftwise.stats.causal.scores import Mean
from liftwise.stats.contrast import Floats, Ints

METHODS = ("aipw", "snipw", "ipw")
RARE = 0.01
"""A unit less likely than this to get an arm, and ten times less likely than most, says nothing about it."""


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
            scores = fitter.scores(outcome, "aipw", (fitter.shares > 0).all(axis=1) if experiment.ramps else True)
            rule = _Policy(scores, chosen[scores.kept], -cost if outcome.metric.direction == "decrease" else cost)
            supports.setdefault(name, rule.support(name))
            scenarios += list(_scenarios(rule, name, outcome.name))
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
    answers = {"false": arms[0], "true": arms[1]} if len(arms) == 2 else {}
    named = {label: match_label(label, arms) or answers.get(label) for label in labels.cat.categories}
    if unknown := [label for label, arm in named.items() if arm is None]:
        raise Unestimable(f"The rule gives '{unknown[0]}', which is not an arm. {suggest(unknown[0], arms)}")
    return np.asarray(np.array([arms.index(str(arm)) for arm in named.values()])[labels.cat.codes])


def _scenarios(rule: "_Policy", name: str, metric: str) -> Iterator[Scenario]:
    """The policy's value by each method, and its gain over giving each arm to everyone."""
    values = {method: rule.value(method) for method in METHODS}
    effects = [rule.scores.contrast(variant) for variant in range(1, len(rule.scores.propensity.labels))]
    for code, arm in enumerate(rule.scores.propensity.labels):
        everyone = replace(rule, chosen=np.full(len(rule.chosen), code))
        for method, value in values.items():
            try:
                everyone.support(arm)
                gain = as_skewed(value.against(everyone.value(method)), effects)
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
        """The mean outcome, net of cost, if every unit got the policy's arm."""
        groups, weights, costs = (
            self.scores.propensity.sample.cluster_ids,
            self.weights,
            np.where(self.chosen > 0, self.cost, 0.0),
        )
        parts = []
        for part in parts_of(self.scores):
            net, predicted = part.outcome - costs, part.predictions[np.arange(len(costs)), self.chosen] - costs
            if method == "ipw":
                parts.append(Mean.of(weights * net, np.ones(len(net)), groups))
            else:
                parts.append(Mean.of(net, weights, groups, predicted if method == "aipw" else None))
        return reduce(Mean.over, parts)

    def support(self, name: str) -> Support:
        """Describes the policy's weights. Raises Unestimable if it too often picks an arm that such units never got."""
        propensity, weights = self.scores.propensity, self.weights
        if not weights.any():
            raise Unestimable("No unit got the arm that the rule gives it. Collect logs that explore.")
        if propensity.knows_only_received_arm:
            # Weights average 1 where every choice had a chance; the shortfall is the share that had none.
            mean = Mean.of(weights, np.ones(len(weights)), propensity.sample.cluster_ids).alone
            if mean.effect - 4 * mean.se > 1 + UNCOVERED:
                raise Unestimable(
                    f"The weights average {mean.effect:.2f}, not 1, so the propensities are wrong. Give each unit the "
                    "probability of the arm that it received."
                )
            unseen = 1 - mean.effect if 1 - mean.effect > 4 * mean.se else 0.0
        else:
            rare = np.minimum(RARE, np.bincount(propensity.arms) / len(weights) / 10)[self.chosen]
            unseen = float(np.mean(propensity.probabilities[np.arange(len(weights)), self.chosen] < rare))
        gap = f"About {unseen:.0%} of units would get an arm that units like them almost never got"
        if unseen > UNCOVERED:
            raise Unestimable(f"{gap}, so the logs cannot value it. Stay nearer to what was done, or run a test.")
        summary = WeightSummary.of(weights)
        text, is_weak = weights_text(summary)
        if unseen > PARTLY_UNCOVERED:
            text, is_weak = f"{gap}; there the value rests on the model alone. {text}", True
        shares = np.bincount(self.chosen, minlength=len(propensity.labels)) / len(weights)
        given = ", ".join(
            f"{arm} to {share:.0%}" for arm, share in zip(propensity.labels, shares, strict=True) if share
        )
        return Support(name, "warn" if is_weak else "pass", f"It gives {given}. {text}", summary)
