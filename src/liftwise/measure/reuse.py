"""Which changes stored evidence can answer as a fresh query would. Whatever is not listed here needs the query."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from liftwise.definitions.plan import Outcome, Plan
from liftwise.designs import design_of
from liftwise.errors import NeedsQuery
from liftwise.modelling.comparison import Comparison
from liftwise.results.evidence import Evidence, MetricEvidence, ModelEvidence
from liftwise.results.history import changes_between
from liftwise.stats.cuped import Cells
from liftwise.warehouse.queries.covariates import MOST_DECLARED, shared_totals

WORDING = {"title", "owner", "hypothesis", "tags", "notes", "currency", "label", "description", "format"}
"""Keys of an experiment or a metric that change no number."""
JUDGING = {"alpha", "peeking", "correction", "mde", "waive", "direction", "primary", "guardrails", "secondary"}
"""Keys that say how to read the estimates."""
FROM_MOMENTS = {"method", "control", "pool", "covariates", "segments", "cate"}
"""Keys that a randomised test can change, or narrow, within its moments."""


def changed_keys(before: dict[str, Any], after: dict[str, Any]) -> dict[str, str]:
    """By dotted key: the key of the experiment, or of a metric, that it belongs to."""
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
    """`evidence` was measured for `old`."""

    old: Plan
    new: Plan
    evidence: Evidence

    def narrowed(self) -> Evidence:
        """The evidence that measuring `new` would give, or NeedsQuery."""
        self._check()
        evidence, outcomes = self.evidence, self.new.outcomes
        read = {step.source for total in self.new.parts for step in total.chain}
        segments = {name: evidence.enrolment.segments[name] for name in self.new.experiment.segments}
        return replace(
            evidence,
            enrolment=replace(evidence.enrolment, segments=segments),
            metrics={each.name: self._measured(each) for each in outcomes if each.name in evidence.metrics},
            errors={each.name: evidence.errors[each.name] for each in outcomes if each.name in evidence.errors},
            feeds={name: feed for name, feed in evidence.feeds.items() if name in read},
            models=self._models(),
        )

    @property
    def _is_modelled(self) -> bool:
        """Whether the effects themselves came from models of the rows, or what-if answers did."""
        models = self.evidence.models
        return bool(models and models.fits) or not design_of(self.old).from_moments or self._supposes

    @property
    def _supposes(self) -> bool:
        e = self.old.experiment
        return bool(e.population or e.policies or e.predictions)

    def _check(self) -> None:
        old, new = self.old.experiment, self.new.experiment
        for kind, before, after in (
            ("metric", [each.name for each in self.old.outcomes], [each.name for each in self.new.outcomes]),
            ("segment", old.segments, new.segments),
            ("covariate", old.covariates, new.covariates),
        ):
            for name in (name for name in after if name not in before):
                raise NeedsQuery(f"the {kind} '{name}' was not measured")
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
        if self._supposes and _primaries(self.old) != _primaries(self.new):
            raise NeedsQuery("the what-if answers are for other primary metrics")
        self._check_covariates()

    def _check_covariates(self) -> None:
        """Metrics adjust one another, a few at a time, so one that leaves may let another in."""
        was, now = ({total for each in plan.outcomes for total in each.parts} for plan in (self.old, self.new))
        if was != now and (
            self.evidence.errors
            or not {*shared_totals(now)} <= {*shared_totals(was)}
            or {total.name for total in was - now} & {total.name for total in now}
        ):
            raise NeedsQuery("the metric that was dropped adjusted the others (it could stay under 'secondary')")
        crowded = any(len(each.covariates) >= MOST_DECLARED for each in self.evidence.metrics.values())
        if crowded and self.new.experiment.covariates != self.old.experiment.covariates:
            raise NeedsQuery("there were more covariates than are stored")
        if any(self.old.histories.get(name) != self.new.histories.get(name) for name in self.new.experiment.covariates):
            raise NeedsQuery("a covariate changed its meaning")

    @property
    def _same_features(self) -> bool:
        return self.new.features == self.old.features and {*self.new.parts} == {*self.old.parts}

    def _measured(self, outcome: Outcome) -> MetricEvidence:
        measured, plan = self.evidence.metrics[outcome.name], self.new
        named = {*plan.experiment.covariates}
        named |= {total.name for name in named for total in plan.histories.get(name, ())}
        totals = {total for each in plan.outcomes if each.name not in self.evidence.errors for total in each.parts}
        usual = {total.name for total in (*outcome.parts, *shared_totals(totals))}
        kept = [
            index
            for index, (origin, declared) in enumerate(measured.covariates)
            if origin in named or (not declared and (origin in usual or bool(self.evidence.errors)))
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
        before, after = self._arms(self.old), self._arms(self.new)
        if {*before} != {*after}:
            raise NeedsQuery("a quantile cannot be pooled after it was measured")
        order = [before.index(arm) for arm in after]
        return Cells(*(np.take(getattr(cells, field.name), order, axis=1) for field in fields(Cells)))

    def _models(self) -> ModelEvidence | None:
        """The model of who responds is dropped where it answers another question."""
        models = self.evidence.models
        questions = [
            (
                _primaries(plan),
                Comparison.of(plan, self.evidence.enrolment).names,
                self._arms(plan),
                plan.experiment.cate,
            )
            for plan in (self.old, self.new)
        ]
        if models is None or (questions[0] == questions[1] and self._same_features):
            return models
        return replace(models, responders=()) if self._is_modelled else None


def _primaries(plan: Plan) -> list[tuple[str, str]]:
    return [(each.name, each.metric.direction) for each in plan.outcomes if each.role == "primary"]


def left_out(plan: Plan, evidence: Evidence, first: Evidence) -> list[str]:
    """The parts of a page that a fresh query would add to what was narrowed from `first`."""
    has_models = bool(evidence.models and evidence.models.responders)
    primaries = [evidence.metrics.get(each.name) for each in plan.outcomes if each.role == "primary"]
    had_timeline = any(each.timeline for each in first.metrics.values())
    return [
        *["the model of who responds"] * bool(plan.experiment.cate and not has_models),
        *["a new primary metric's effect by day"] * (had_timeline and any(m and not m.timeline for m in primaries)),
    ]
