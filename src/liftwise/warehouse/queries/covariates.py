"""Which columns of the unit table adjust each metric."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest

import sqlalchemy as sa

from liftwise.definitions.plan import MetricPart, Outcome
from liftwise.warehouse.engines.dialects import Column
from liftwise.warehouse.queries.layout import Variable
from liftwise.warehouse.units.table import ADDITIVE, UnitTable

SHARED_METRICS = 4
MOST_DECLARED = 64


@dataclass(frozen=True)
class Covariate:
    origin: str
    """The metric whose history it is, or the attribute."""
    variable: Variable
    declared: bool = False
    """Whether it is here only because `covariates` names it."""


def shared_totals(totals: Iterable[MetricPart]) -> list[MetricPart]:
    """Those whose history adjusts every metric: a few, from as many sources as can be, whatever their roles."""
    useful = [total for total in totals if total.horizon and total.agg in (*ADDITIVE, "any")]
    useful.sort(key=lambda total: (total.agg == "any", total.after is not None, total.name))
    sources = sorted({str(total.source) for total in useful})
    turns = zip_longest(*([total for total in useful if total.source == source] for source in sources))
    return [total for turn in turns for total in turn if total][:SHARED_METRICS]


class Covariates:
    def __init__(self, units: UnitTable) -> None:
        self.units, self.double = units, units.survey.warehouse.dialect.double
        self._histories = {total: self._history(total) for total in units.survey.totals}

    def of(self, outcome: Outcome) -> list[Covariate]:
        """Best first: its own history, what was declared, then roots and other metrics' history."""
        own = [self._histories[total] for total in outcome.parts]
        default = [*(each for history in own for each in history[1:]), *self._shared]
        ranked = [*(history[0] for history in own if history), *self._declared, *default]
        by_default = {each.variable for history in [*own, self._shared] for each in history}
        unique = {each.variable: each.origin for each in ranked}
        return [Covariate(origin, variable, variable not in by_default) for variable, origin in unique.items()]

    def _history(self, total: MetricPart) -> list[Covariate]:
        """A total and its root, which tames the tail; of other aggregates, the events behind them too."""
        if not self.units.has(total, "h") or total.agg == "quantile":
            return []
        history = self.units.column(total, "h")
        if total.agg in ADDITIVE:
            columns = [history, self._root(history)]
        elif total.agg == "any":
            columns = [self._root(self.units.column(total, "n")), history, self.units.column(total, "n")]
        else:
            columns = [sa.func.coalesce(history, self.double(0)), self._flag(history.is_(None))]
        return [Covariate(total.name, Variable(column)) for column in columns]

    @cached_property
    def _shared(self) -> list[Covariate]:
        outcomes = {total for outcome in self.units.survey.plan.outcomes for total in outcome.parts}
        chosen = shared_totals(total for total, history in self._histories.items() if history and total in outcomes)
        return [each for total in chosen for each in self._histories[total][:2]]

    @cached_property
    def _declared(self) -> list[Covariate]:
        survey = self.units.survey
        numbers, levels = [], []
        for name in survey.plan.experiment.covariates:
            if name in survey.plan.histories:
                numbers += [
                    each for total in survey.plan.histories[name] for each in self._histories.get(total, [])[:2]
                ]
            elif survey.assignment.attributes[name].is_label:
                codes = range(1, len(survey.levels[name].labels))
                levels += [Covariate(name, Variable(self._flag(self.units.level(name) == code))) for code in codes]
            elif name in survey.census.means:
                column, mean = self.units.attribute(name), survey.census.means[name]
                incomplete = name in survey.census.incomplete
                filled = sa.func.coalesce(column, self.double(mean)) if incomplete else column
                numbers.append(Covariate(name, Variable(filled, mean)))
                if incomplete:
                    numbers.append(Covariate(name, Variable(self._flag(column.is_(None)))))
        return numbers + levels[: max(MOST_DECLARED - len(numbers), 0)]

    def _flag(self, condition: Column) -> Column:
        return self.double(sa.case((condition, 1), else_=0))

    def _root(self, column: Column) -> Column:
        return sa.case((column > 0, sa.func.sqrt(column)), else_=self.double(0))
