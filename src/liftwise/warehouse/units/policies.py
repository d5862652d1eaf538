"""Policies that read pre-period values, and so can be computed only from the finished unit table."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import sqlalchemy as sa

from liftwise.definitions.columns import Content, UnitColumn
from liftwise.definitions.ids import names_in
from liftwise.definitions.names import find_column
from liftwise.definitions.plan import Plan
from liftwise.errors import DataError
from liftwise.warehouse.engines.connection import Query
from liftwise.warehouse.engines.dialects import Column
from liftwise.warehouse.names import alias
from liftwise.warehouse.units.sources import Relation


@dataclass(frozen=True)
class PrePeriodPolicy:
    """A rule such as `revenue_pre > 0 and platform <> 'web'`, which gives each unit an arm."""

    column: str
    """The name of its result in SQL."""
    arm: Column
    """The rule itself, as text. It reads the names in `inputs` and in `pre_period`."""
    inputs: dict[str, str]
    """For each column of the assignment that the rule names, the column of the unit table that carries it."""
    pre_period: list[UnitColumn]

    @classmethod
    def of(cls, plan: Plan, relation: Relation, sql: str, column: str) -> Self | None:
        """Checks the rule's SQL. Returns None if it names no pre-period value.

        As everywhere, a column of the data that is called `METRIC_pre` comes before the computed one.
        """
        words = {name.removeprefix(f"{relation.name.casefold()}.") for name in names_in(sql)}
        not_in_data = {word for word in words if not find_column(word, relation.kinds)}
        known = [each for each in plan.columns.pre_period(plan.parts) if each.content is Content.PRE_PERIOD]
        used = [each for each in known if each.name.casefold() in not_in_data]
        if not used and not any(word.endswith("_pre") for word in not_in_data):
            return None
        # The values do not exist yet, so the rule is tried on empty columns of their names.
        names = [each.name for each in used]
        empty = [relation.warehouse.dialect.double(sa.null()).label(name) for name in names]
        table = sa.select(relation.table, *empty).subquery(relation.name)
        trial = replace(relation, table=table, kinds=relation.kinds | dict.fromkeys(names, "number"))
        try:
            arm = trial.value(sql).text()
        except DataError as error:
            seen = ", ".join(sorted(each.name for each in known)) or "none"
            message = f"{error}. Of pre-period values it sees {seen}. Add other metrics to 'covariates'."
            raise DataError(message) from None
        inputs = {name: alias("input", at, name) for at, name in enumerate(relation.kinds) if name.casefold() in words}
        return cls(column, arm, inputs, used)


def with_policies(query: Query, table_name: str, inputs: Mapping[str, Column], arms: Mapping[str, Column]) -> Query:
    """Adds the policies' `arms` to a query's columns.

    Their SQL sees a table called `table_name` with only the `inputs` under their names, so that it cannot read the
    query's other columns by accident.
    """
    hidden = [column.label(f"lw_kept{index}") for index, column in enumerate(query.selected_columns)]
    visible = [column.label(name) for name, column in inputs.items()]
    table = query.with_only_columns(*hidden, *visible).subquery(table_name)
    restored = [table.c[index].label(column.name) for index, column in enumerate(query.selected_columns)]
    return sa.select(*restored, *(arm.label(name) for name, arm in arms.items()))
