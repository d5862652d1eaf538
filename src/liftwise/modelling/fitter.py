"""Fits the nuisance models of one run, each once, and hands out the scores that estimators are built from."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from liftwise.definitions.plan import Outcome, Plan
from liftwise.definitions.values import label_value
from liftwise.errors import DataError, Unestimable
from liftwise.modelling.comparison import Comparison
from liftwise.modelling.features import Features, declared_features
from liftwise.modelling.rows import Rows
from liftwise.results.enrolment import Enrolment
from liftwise.stats import causal
from liftwise.stats.contrast import Floats


@dataclass
class Fitter:
    """The rows, and the models that have been fitted to them so far."""

    plan: Plan
    rows: Rows
    features: Features
    comparison: Comparison
    enrolment: Enrolment
    population: pd.DataFrame | None = None
    """The features of the units that the key `population` names, if they could be read."""
    population_error: str | None = None
    """Why they could not be."""
    _pairs: dict[int, tuple[causal.PropensityModel, int, Any]] = field(default_factory=dict)
    _scores: dict[Hashable, causal.Scores] = field(default_factory=dict)

    @classmethod
    def of(cls, rows: Rows, enrolment: Enrolment) -> Self:
        """A fitter that has fitted nothing yet."""
        return cls(rows.plan, rows, Features.of(rows), Comparison.of(rows.plan, enrolment), enrolment)

    def for_effect_on(self, outcome: Outcome) -> "Fitter":
        """The fitter that estimates a metric's effect.

        In a randomised test, exploring must not move the decision. So the models of a primary metric or a guardrail
        see only the declared covariates and those metrics' own histories.
        """
        return self._deciding if self.plan.randomized and outcome in self.plan.deciding else self

    @cached_property
    def _deciding(self) -> "Fitter":
        plan = self.plan
        parts = [part for outcome in plan.deciding for part in outcome.parts]
        parts += [part for name in plan.experiment.covariates for part in plan.histories.get(name, ())]
        allowed = {name for name, declared in declared_features(plan).items() if declared in plan.experiment.covariates}
        allowed |= {column.name for column in plan.columns.pre_period(parts)}
        kept = [name for name in self.features.frame if name in allowed]
        if len(kept) == self.features.frame.shape[1]:
            return self
        return Fitter(plan, self.rows, Features(self.features.frame[kept], None), self.comparison, self.enrolment)

    @cached_property
    def sample(self) -> causal.Sample:
        """The features and clusters, with the learner and seed that every model uses."""
        experiment = self.plan.experiment
        clusters = (
            np.asarray(self.rows.attributes[experiment.cluster].cat.codes, np.int64) if experiment.cluster else None
        )
        return causal.Sample(self.features.frame, clusters, experiment.learner, experiment.seed)

    @cached_property
    def arms(self) -> Any:
        """Each unit's arm after pooling, as an index into `comparison.names`."""
        return np.array(self.comparison.codes)[self.rows.arms]

    @cached_property
    def shares(self) -> Floats:
        """Units × arms: each arm's share of the unit's phase."""
        counts = self.comparison.pooled(self.enrolment.entered.units.sum(axis=0))
        return np.asarray(counts / np.maximum(counts.sum(axis=1, keepdims=True), 1))[self.rows.phases]

    @cached_property
    def propensity(self) -> causal.PropensityModel:
        """The probability of each arm for each unit: as logged, as randomised, or else modelled."""
        experiment = self.plan.experiment
        if experiment.propensity and experiment.pool:
            raise Unestimable("A pool's probability is not in the log. Remove 'pool' or 'propensity'.")
        known = None
        if experiment.propensity:
            known = self.numbers(experiment.propensity)
        elif self.plan.randomized:
            known = self.shares
        phases = self.rows.phases if experiment.ramps else None
        return causal.PropensityModel(self.sample, self.arms, self.comparison.names, known, phases)

    def weights(self) -> "pd.Series[float]":
        """Each unit's inverse-probability weight, indexed by its id."""
        return pd.Series(self.propensity.weights(self.plan.experiment.estimand), index=self.rows.ids, name="weight")

    def numbers(self, name: str) -> Floats:
        """An attribute as floats, where labels such as yes and no become 1 and 0."""
        values = self.rows.attributes[name]
        if not isinstance(values.dtype, pd.CategoricalDtype):
            return values.to_numpy(float)
        meanings = {label: label_value(label) for label in values.cat.categories}
        if words := [label for label, meaning in meanings.items() if meaning is None]:
            raise DataError(f"'{name}' must be a number or yes/no, but holds '{words[0]}'. Recode it in 'columns'.")
        return values.astype(object).map(meanings).to_numpy(float, na_value=np.nan)

    def scores(
        self, outcome: Outcome, method: str, units: Any = True, model: causal.PropensityModel | None = None
    ) -> causal.Scores:
        """A metric's AIPW or IPW scores among the `units` marked, by the run's propensity model unless one is given."""
        model = model or self.propensity
        key = outcome.name, method, tuple(model.labels), np.packbits(units).tobytes()
        if key not in self._scores:
            values, denominator = self.rows.outcome(outcome)
            estimator = model.ipw if method == "ipw" else model.aipw
            values = values if np.all(units) else np.where(units, values, np.nan)
            self._scores[key] = estimator(values, self.plan.experiment.estimand, denominator=denominator)
        return self._scores[key]

    def versus_control(self, outcome: Outcome, method: str, code: int) -> tuple[causal.Scores, int]:
        """The scores that compare a variant with the control, and the variant's code among them."""
        model, variant, units = self.pair(code)
        return self.scores(outcome, method, units, model), variant

    def pair(self, code: int) -> tuple[causal.PropensityModel, int, Any]:
        """For one variant against the control: a propensity model, the variant's code in it, and the units that count.

        After a ramp, only the two arms' units count, in the phases that had both. Otherwise it is True, for all.
        """
        if code not in self._pairs:
            self._pairs[code] = self._make_pair(code)
        return self._pairs[code]

    def _make_pair(self, code: int) -> tuple[causal.PropensityModel, int, Any]:
        experiment = self.plan.experiment
        if not (self.plan.randomized and experiment.ramps):
            return self.propensity, code, True
        shares = self.shares[:, [0, code]]
        if experiment.propensity:
            return self.propensity, code, (shares > 0).all(axis=1)
        units = (shares > 0).all(axis=1) & np.isin(self.arms, (0, code))
        shares[~units] = 0.5
        names, arms = [self.comparison.names[arm] for arm in (0, code)], (self.arms == code).astype(np.int64)
        known = shares / shares.sum(axis=1, keepdims=True)
        return replace(self.propensity, arms=arms, labels=names, known=known), 1, units
