"""The rows of a run as the statistics see them: a sample, a design, and each metric's scores."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from liftwise.definitions.plan import Outcome, Plan
from liftwise.definitions.values import label_value
from liftwise.errors import DataError, Unestimable
from liftwise.modelling.comparison import Comparison
from liftwise.modelling.features import Features
from liftwise.results.evidence import Enrolment, Evidence
from liftwise.stats import causal
from liftwise.stats.contrast import Floats
from liftwise.warehouse.queries.rows import Rows
from liftwise.warehouse.units.table import UnitTable


def blank_fitter(units: UnitTable, evidence: Evidence) -> "Fitter":
    plan, rows = units.survey.plan, Rows.read(units)
    return Fitter(plan, rows, Features.of(rows), Comparison.of(plan, evidence.enrolment), evidence.enrolment)


@dataclass
class Fitter:
    """The rows, and the models that have been fitted to them so far."""

    plan: Plan
    rows: Rows
    features: Features
    comparison: Comparison
    enrolment: Enrolment
    _pairs: dict[int, tuple[causal.PropensityModel, int, Any]] = field(default_factory=dict)
    _scores: dict[Hashable, causal.Scores] = field(default_factory=dict)

    @cached_property
    def sample(self) -> causal.Sample:
        e = self.plan.experiment
        clusters = np.asarray(self.rows.attribute(e.cluster).cat.codes, np.int64) if e.cluster else None
        return causal.Sample(self.features.frame, clusters, e.learner, e.seed)

    @cached_property
    def arms(self) -> Any:
        return np.array(self.comparison.codes)[self.rows.codes("arm")]

    @cached_property
    def shares(self) -> Floats:
        """Units × arms: each arm's share of the unit's phase."""
        counts = self.comparison.pooled(self.enrolment.entered.units.sum(axis=0))
        return np.asarray(counts / np.maximum(counts.sum(axis=1, keepdims=True), 1))[self.rows.codes("phase")]

    @cached_property
    def propensity(self) -> causal.PropensityModel:
        e = self.plan.experiment
        if e.propensity and e.pool:
            raise Unestimable("A pool's probability is not in the log. Remove 'pool' or 'propensity'.")
        known = self.numbers(e.propensity) if e.propensity else self.shares if self.plan.randomized else None
        return causal.PropensityModel(
            self.sample, self.arms, self.comparison.names, known, self.rows.codes("phase") if e.ramps else None
        )

    def weights(self) -> "pd.Series[float]":
        return pd.Series(self.propensity.weights(self.plan.experiment.estimand), index=self.rows.ids, name="weight")

    def numbers(self, name: str) -> Floats:
        values = self.rows.attribute(name)
        if not isinstance(values.dtype, pd.CategoricalDtype):
            return values.to_numpy(float)
        meanings = {label: label_value(label) for label in values.cat.categories}
        for label in (label for label, meaning in meanings.items() if meaning is None):
            raise DataError(f"'{name}' must be a number or yes/no, but holds '{label}'. Recode it in 'columns'.")
        return values.astype(object).map(meanings).to_numpy(float, na_value=np.nan)

    def scores(
        self, outcome: Outcome, method: str, units: Any = True, design: causal.PropensityModel | None = None
    ) -> causal.Scores:
        """Over the `units` marked. Each is fitted once."""
        design = design or self.propensity
        key = outcome.name, method, tuple(design.labels), np.packbits(units).tobytes()
        if key not in self._scores:
            values, denominator = self.rows.outcome(outcome)
            estimator, estimand = design.ipw if method == "ipw" else design.aipw, self.plan.experiment.estimand
            values = values if np.all(units) else np.where(units, values, np.nan)
            self._scores[key] = estimator(values, estimand, denominator=denominator)
        return self._scores[key]

    def versus_control(self, outcome: Outcome, method: str, code: int) -> tuple[causal.Scores, int]:
        """The scores that compare a variant with the control, and the variant's code among them."""
        design, variant, units = self.pair(code)
        return self.scores(outcome, method, units, design), variant

    def pair(self, code: int) -> tuple[causal.PropensityModel, int, Any]:
        """After a ramp, only the two arms' units count, in the phases that had both."""
        if code not in self._pairs:
            self._pairs[code] = self._pair(code)
        return self._pairs[code]

    def _pair(self, code: int) -> tuple[causal.PropensityModel, int, Any]:
        e = self.plan.experiment
        if not (self.plan.randomized and e.ramps):
            return self.propensity, code, True
        shares = self.shares[:, [0, code]]
        if e.propensity:
            return self.propensity, code, (shares > 0).all(axis=1)
        units = (shares > 0).all(axis=1) & np.isin(self.arms, (0, code))
        shares[~units] = 0.5
        names, arms = [self.comparison.names[arm] for arm in (0, code)], (self.arms == code).astype(np.int64)
        return (
            replace(self.propensity, arms=arms, labels=names, known=shares / shares.sum(axis=1, keepdims=True)),
            1,
            units,
        )
