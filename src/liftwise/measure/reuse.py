"""Answers a changed definition from stored evidence, where that gives just what a fresh query would.

Any change that is not listed here needs the query.
"""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from liftwise.definitions.covariates import MOST_DECLARED, Covariate, choose_covariates
from liftwise.definitions.plan import Outcome, Plan
from liftwise.designs import design_of
from liftwise.errors import NeedsQuery
from liftwise.modelling.comparison import Comparison
from liftwise.results.evidence import Evidence, MetricEvidence, ModelEvidence
from liftwise.results.history import changes_between
from liftwise.stats.cuped import Cells

WORDING = {"title", "owner", "hypothesis", "tags", "notes", "currency", "label", "description", "format"}
"""Keys of an experiment or a metric that change no number."""
JUDGING = {"alpha", "peeking", "correction", "mde", "waive", "direction", "primary", "guardrails", "secondary"}
"""Keys that say how to read the estimates."""
FROM_MOMENTS = {"method", "control", "pool", "covariates", "segments", "cate"}
"""Keys that a randomised test can change, or narrow, within its moments."""


def changed_keys(before: dict[str, Any], after: dict[str, Any]) -> dict[str, str]:
    """The keys that differ between two definitions, each with the key of the experiment or metric that it sets.

    For example, {"metrics.revenue.label": "label", "guardrails.latency": "guardrails"}.
    """
    kinds = {}
    # Sources and metrics come last: most often they only follow from another change.
    for change in sorted(
        changes_between(before, after), key=lambda each: each.key.startswith(("sources.", "metrics."))
    ):
        within_metric = change.key.startswith("metrics.") and not isinstance(change.before or change.after, dict)
        kinds[change.key] = change.key.split(".")[-1 if within_metric else 0]
    return kinds


@dataclass(frozen=True)
class Reuse:
    """Evidence that was measured for the plan `old`, and is wanted for the plan `new`."""

    old: Plan
    new: Plan
    evidence: Evidence

    def narrowed(self) -> Evidence:
        """The evidence that measuring `new` would give. Raises NeedsQuery if the stored evidence does not hold it."""
        self._check_changes()
        evidence, outcomes = self.evidence, self.new.outcomes
        read = {step.source for part in self.new.parts for step in part.chain}
        segments = {name: evidence.enrolment.segments[name] for name in self.new.experiment.segments}
        return replace(
            evidence,
            enrolment=replace(evidence.enrolment, segments=segments),
            metrics={each.name: self._narrowed_metric(each) for each in outcomes if each.name in evidence.metrics},
            errors={each.name: evidence.errors[each.name] for each in outcomes if each.name in evidence.errors},
            feeds={name: feed for name, feed in evidence.feeds.items() if name in read},
            models=self._models(),
        )

    @property
    def _is_modelled(self) -> bool:
        """Whether the effects themselves came from models of the rows, or what-if answers did."""
        models = self.evidence.models
        return bool(models and models.fits) or not design_of(self.old).from_moments or self._asks_what_if

    @property
    def _asks_what_if(self) -> bool:
        experiment = self.old.experiment
        return bool(experiment.population or experiment.policies or experiment.predictions)

    def _check_changes(self) -> None:
        """Raises NeedsQuery for a change that the stored evidence cannot follow."""
        old, new = self.old.experiment, self.new.experiment
        for kind, before, after in (
            ("metric", [each.name for each in self.old.outcomes], [each.name for each in self.new.outcomes]),
            ("segment", old.segments, new.segments),
            ("covariate", old.covariates, new.covariates),
        ):
            if added := [name for name in after if name not in before]:
                raise NeedsQuery(f"the {kind} '{added[0]}' was not measured")
        allowed = WORDING | JUDGING | (set() if self._is_modelled else FROM_MOMENTS)
        for key, kind in changed_keys(self.old.definition(), self.new.definition()).items():
            if kind not in allowed and not (kind == "method" and self.new.method == self.old.method):
                raise NeedsQuery(f"'{key}' changed")
        if new.cate and new.cate != old.cate:
            raise NeedsQuery("'cate' needs a new model")
        if old.control and not new.control:
            raise NeedsQuery("the control has to be found in the data")
        if self._is_modelled and not (self._same_features and self.new.outcomes[0].name == self.old.outcomes[0].name):
            raise NeedsQuery("the models were fitted for other metrics")
        if self._asks_what_if and _primaries(self.old) != _primaries(self.new):
            raise NeedsQuery("the what-if answers are for other primary metrics")
        self._check_covariates()

    def _check_covariates(self) -> None:
        """Raises NeedsQuery if CUPED would use a covariate that is not stored.

        Metrics adjust one another, a few at a time, so one that is dropped may let another in.
        """
        was, now = ({part for each in plan.outcomes for part in each.parts} for plan in (self.old, self.new))
        # Stored covariates are known only by their metric's name, so two parts of one name cannot be told apart.
        is_ambiguous = {part.name for part in was - now} & {part.name for part in now}
        if was != now and (self.evidence.errors or is_ambiguous or self._lets_in_a_covariate()):
            raise NeedsQuery("the metric that was dropped adjusted the others (it could stay under 'secondary')")
        crowded = any(len(each.covariates) >= MOST_DECLARED for each in self.evidence.metrics.values())
        if crowded and self.new.experiment.covariates != self.old.experiment.covariates:
            raise NeedsQuery("there were more covariates than are stored")
        if any(self.old.histories.get(name) != self.new.histories.get(name) for name in self.new.experiment.covariates):
            raise NeedsQuery("a covariate changed its meaning")

    def _lets_in_a_covariate(self) -> bool:
        """Whether a metric would get a covariate by default that it did not get when it was measured."""

        def defaults(plan: Plan, outcome: Outcome) -> set[Covariate]:
            chosen = choose_covariates(plan, outcome, plan.parts)
            return {replace(covariate, is_declared=False) for covariate in chosen if covariate.is_default}

        measured = {outcome.name: defaults(self.old, outcome) for outcome in self.old.outcomes}
        return any(not defaults(self.new, outcome) <= measured[outcome.name] for outcome in self.new.outcomes)

    @property
    def _same_features(self) -> bool:
        return self.new.features == self.old.features and {*self.new.parts} == {*self.old.parts}

    def _narrowed_metric(self, outcome: Outcome) -> MetricEvidence:
        """A metric's evidence with only the segments and covariates that the new plan has."""
        measured, plan = self.evidence.metrics[outcome.name], self.new
        chosen = choose_covariates(plan, outcome, plan.parts)
        declared = {covariate.column.origin for covariate in chosen if covariate.is_declared}
        by_default = {covariate.column.origin for covariate in chosen if covariate.is_default}
        if self.evidence.errors:  # Other metrics stood in for the failed ones, and the metrics have not changed since.
            by_default = {origin for origin, _ in measured.covariates}
        kept = [
            index
            for index, (origin, only_declared) in enumerate(measured.covariates)
            if origin in declared or (origin in by_default and not only_declared)
        ]
        return replace(
            measured,
            overall=measured.overall.keeping(kept),
            segments={name: measured.segments[name].keeping(kept) for name in plan.experiment.segments},
            covariates=tuple(measured.covariates[index] for index in kept),
            quantiles={
                name: tuple(map(self._reordered, levels))
                for name, levels in measured.quantiles.items()
                if name in ("", *plan.experiment.segments)
            },
        )

    def _arms(self, plan: Plan) -> list[tuple[float, ...]]:
        """The control and each variant, as the arms that it pools."""
        return [tuple(row) for row in Comparison.of(plan, self.evidence.enrolment).membership]

    def _reordered(self, cells: Cells) -> Cells:
        """A quantile's cells with the arms in the new plan's order, since the control may have changed."""
        before, after = self._arms(self.old), self._arms(self.new)
        if {*before} != {*after}:
            raise NeedsQuery("a quantile cannot be pooled after it was measured")
        order = [before.index(arm) for arm in after]
        return Cells(*(np.take(getattr(cells, field.name), order, axis=1) for field in fields(Cells)))

    def _models(self) -> ModelEvidence | None:
        """The stored models' evidence, less the model of who responds if that answers another question."""
        models = self.evidence.models
        if models is None or (self._cate_question(self.old) == self._cate_question(self.new) and self._same_features):
            return models
        return replace(models, responders=()) if self._is_modelled else None

    def _cate_question(self, plan: Plan) -> tuple[Any, ...]:
        """All that a model of who responds depends on, apart from its features."""
        names = Comparison.of(plan, self.evidence.enrolment).names
        return _primaries(plan), names, self._arms(plan), plan.experiment.cate


def _primaries(plan: Plan) -> list[tuple[str, str]]:
    """The name and the good direction of each primary metric."""
    return [(each.name, each.metric.direction) for each in plan.outcomes if each.role == "primary"]


def left_out(plan: Plan, evidence: Evidence, first: Evidence) -> list[str]:
    """In words, the parts of a page that a fresh query would add to `evidence`, which was narrowed from `first`."""
    has_models = bool(evidence.models and evidence.models.responders)
    primaries = [evidence.metrics.get(each.name) for each in plan.outcomes if each.role == "primary"]
    had_timeline = any(each.timeline for each in first.metrics.values())
    missing = []
    if plan.experiment.cate and not has_models:
        missing.append("the model of who responds")
    if had_timeline and any(metric and not metric.timeline for metric in primaries):
        missing.append("a new primary metric's effect by day")
    return missing
