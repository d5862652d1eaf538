"""A result in an analyst's hands: as a table, a page, JSON, predictions and weights."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from html import escape
from pathlib import Path
from typing import Any, Self

import pandas as pd
import pyarrow as pa

from liftwise.conclude.result import conclude, new_run_id
from liftwise.definitions.plan import Plan
from liftwise.definitions.suggestions import suggest
from liftwise.definitions.values import as_label
from liftwise.errors import DataError, DefinitionError, Unestimable
from liftwise.measure.evidence import measure, read_fitter
from liftwise.measure.models import Models
from liftwise.measure.whatif.accuracy import accuracy, aligned
from liftwise.measure.whatif.questions import answer_what_if
from liftwise.modelling.fitter import Fitter
from liftwise.reports.pages import readout_page, write_whole
from liftwise.results.evidence import Evidence
from liftwise.results.result import CheckResult, Effect, Result, Verdict, WhatIfEffect
from liftwise.warehouse.engines.connection import Warehouse

Connect = Callable[[], AbstractContextManager[Warehouse]]


@dataclass(frozen=True, repr=False)
class Readout:
    result: Result
    plan: Plan
    evidence: Evidence
    connect: Connect
    templates: Path | None = None
    models: Models = field(default_factory=Models)
    index: "pd.Index[Any] | None" = None
    """Of the DataFrame that was analysed, if its rows were the units."""
    store_error: str | None = None
    """Why a project's run is not in its store."""

    @classmethod
    def of(cls, plan: Plan, connect: Connect, templates: Path | None = None) -> Self:
        with connect() as warehouse:
            evidence, models = measure(plan, warehouse)
            evidence = answer_what_if(evidence, models.fitter) if models.fitter else evidence
        return cls(conclude(plan, evidence, new_run_id()), plan, evidence, connect, templates, models)

    @property
    def run(self) -> str:
        """Its id, for `Project.reanalyze`, `load` and `diff`."""
        return self.result.run

    @property
    def verdict(self) -> Verdict:
        return self.result.verdict

    @property
    def checks(self) -> tuple[CheckResult, ...]:
        return self.result.checks

    @property
    def effects(self) -> pd.DataFrame:
        """One row for each metric, method, variant and segment level."""
        return _frame(Effect, self.result.effects)

    @property
    def population(self) -> pd.DataFrame:
        """The effect carried over: one row for each variant, metric and method."""
        return _frame(WhatIfEffect, self.result.population).rename(columns={"name": "variant"})

    @property
    def policies(self) -> pd.DataFrame:
        """One row for each rule, metric, method, and arm for all that the rule is set against."""
        return _frame(WhatIfEffect, self.result.policies).rename(columns={"name": "policy"})

    @cached_property
    def fitter(self) -> Fitter:
        if self.models.fitter:
            return self.models.fitter
        with self.connect() as warehouse:
            return read_fitter(self.plan, warehouse, self.evidence)

    @property
    def weights(self) -> "pd.Series[float]":
        """Each unit's weight, averaging 1 in each arm, that makes the arms alike. Indexed by unit id, or like
        the DataFrame analysed, where a row that was left out has NaN."""
        weights = self.fitter.weights()
        if self.index is not None:
            return weights.reindex(range(len(self.index))).set_axis(self.index)
        return weights if self.plan.assignment.unit else weights.reset_index(drop=True)

    def evaluate(self, predictions: Any, metric: str | None = None) -> pd.DataFrame:
        """How well `predictions` match a metric, by default the first primary, as if arms had been randomised.

        Give one for each unit in the arm that it received, indexed or ordered like `weights`; NaN leaves a unit out.
        """
        outcomes = {each.name: each for each in self.plan.outcomes}
        name = metric or self.plan.outcomes[0].name
        if name not in outcomes:
            raise DefinitionError(f"There is no metric '{name}'. {suggest(name, outcomes)}")
        try:
            if name in self.evidence.errors:
                raise Unestimable(self.evidence.errors[name])
            predicted = aligned(predictions, self.weights.index)
            predicted = predicted if self.index is None else predicted[self.fitter.rows.ids]
            return pd.DataFrame(map(asdict, accuracy(self.fitter, outcomes[name], "", predicted))).drop(columns="model")
        except Unestimable as reason:
            raise DataError(str(reason)) from None

    def cate(self, units: Any, metric: str | None = None, variant: Any = None) -> "pd.Series[float]":
        """Each row's predicted effect. `units` has the features, named as in `Project.units`."""
        responses = self.result.responses
        if not responses:
            raise DefinitionError("No model of who responds was fitted. Run it with cate=True, or 'cate: true'.")
        if self.models.features is None:
            raise DefinitionError("Fitted models are not stored. Fit them again: reanalyze(run, fresh=True).")
        key = metric or responses[0].metric, responses[0].variant if variant is None else as_label(variant)
        metrics, variants = [each.metric for each in responses], [each.variant for each in responses]
        for given, known in ((key[0], metrics), (key[1], variants)):
            if given not in known:
                raise DefinitionError(f"There is no model for '{given}'. {suggest(given, dict.fromkeys(known))}")
        if key not in self.models.effects:
            raise DataError(next(str(each.reason) for each in responses if (each.metric, each.variant) == key))
        frame = units if isinstance(units, pd.DataFrame) else pa.table(units).to_pandas()
        model = self.models.effects[key]
        return pd.Series(model.predict(self.models.features.read(frame, model.features)), frame.index, name="effect")

    def to_json(self) -> str:
        return self.result.to_json()

    def to_html(self, path: str | Path | None = None) -> str:
        """The page; with a path, it is also written there."""
        page = readout_page(self.result, self.templates)
        if path is not None:
            write_whole(Path(path), page)
        return page

    def __repr__(self) -> str:
        from liftwise.reports.terminal import as_text, readout_view

        return as_text(readout_view(self.result))

    def _repr_html_(self) -> str:
        page = escape(self.to_html())
        return f'<iframe sandbox title="Readout" srcdoc="{page}" style="width:100%;height:720px;border:0"></iframe>'


def _frame(kind: type, records: tuple[Any, ...]) -> pd.DataFrame:
    """A figure that is null in every row is still a column of floats."""
    figures = {each.name: float for each in fields(kind) if each.type == float | None}
    return pd.DataFrame(map(vars, records), columns=[each.name for each in fields(kind)]).astype(figures)
