"""The SQL for the CUPED covariates that `choose_covariates` picks."""

from dataclasses import dataclass

import sqlalchemy as sa

from liftwise.definitions.columns import Content, UnitColumn
from liftwise.definitions.covariates import MOST_DECLARED, Covariate, Transform, choose_covariates
from liftwise.definitions.plan import Outcome
from liftwise.warehouse.engines.dialects import Column
from liftwise.warehouse.queries.sums import Variable
from liftwise.warehouse.units.table import UnitTable


@dataclass(frozen=True)
class CovariateVariable:
    """One numeric column of a regression. A categorical covariate, or one with gaps, has several."""

    covariate: Covariate
    variable: Variable


class CovariateVariables:
    """Turns covariates into variables. Metrics get the very same variable for one covariate, and so share its sums."""

    def __init__(self, units: UnitTable) -> None:
        self._units, self._double = units, units.warehouse.dialect.double
        self._made: dict[tuple[UnitColumn, Transform], list[Variable]] = {}

    def of(self, outcome: Outcome) -> list[CovariateVariable]:
        """A metric's covariates, best first. The indicators of levels follow the other declared covariates."""
        numbers: list[CovariateVariable] = []
        indicators: list[CovariateVariable] = []
        chosen = choose_covariates(self._units.plan, outcome, self._units.enrolled.parts)
        end_of_declared = 0
        for covariate in chosen:
            variables = [CovariateVariable(covariate, variable) for variable in self._variables(covariate)]
            if self._is_categorical(covariate.column):
                indicators += variables
            else:
                numbers += variables
            if covariate.is_declared:
                end_of_declared = len(numbers)
        room = max(MOST_DECLARED - sum(each.covariate.is_declared for each in numbers), 0)
        return [*numbers[:end_of_declared], *indicators[:room], *numbers[end_of_declared:]]

    def _is_categorical(self, column: UnitColumn) -> bool:
        attributes = self._units.enrolled.assignment.attributes
        return column.content is Content.ATTRIBUTE and attributes[column.origin].is_label

    def _variables(self, covariate: Covariate) -> list[Variable]:
        key = covariate.column, covariate.transform
        if key not in self._made:
            if covariate.column.content is Content.ATTRIBUTE:
                self._made[key] = self._attribute(covariate.column)
            else:
                self._made[key] = [Variable(self._transformed(*key))]
        return self._made[key]

    def _transformed(self, column: UnitColumn, transform: Transform) -> Column:
        value, zero = self._units.value(column), self._double(0)
        match transform:
            case Transform.NONE:
                return value
            case Transform.SQUARE_ROOT:
                return sa.case((value > 0, sa.func.sqrt(value)), else_=zero)
            case Transform.ZERO_IF_EMPTY:
                return sa.func.coalesce(value, zero)
            case Transform.IS_EMPTY:
                return self._indicator(value.is_(None))

    def _attribute(self, column: UnitColumn) -> list[Variable]:
        """An indicator for each level but the first; or the number, with its gaps filled by the mean and flagged."""
        units, name, headcount = self._units, column.origin, self._units.enrolled.headcount
        if self._is_categorical(column):
            codes = range(1, len(units.enrolled.levels[name].labels))
            return [Variable(self._indicator(units.level(name) == code)) for code in codes]
        if name not in headcount.means:  # It is empty for every unit.
            return []
        value, mean = units.value(column), headcount.means[name]
        if name not in headcount.incomplete:
            return [Variable(value, mean)]
        return [Variable(sa.func.coalesce(value, self._double(mean)), mean), Variable(self._indicator(value.is_(None)))]

    def _indicator(self, condition: Column) -> Column:
        return self._double(sa.case((condition, 1), else_=0))
