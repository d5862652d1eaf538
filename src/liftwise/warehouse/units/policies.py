"""Policies that read pre-period values, and so can be computed only from the finished unit table."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import sqlalchemy as sa

from liftwise.definitions.ids import names_in
from liftwise.definitions.plan import MetricPart, Plan
from liftwise.errors import DataError
from liftwise.warehouse.engines.connection import Query
from liftwise.warehouse.engines.dialects import Column
from liftwise.warehouse.names import alias, find_column
from liftwise.warehouse.units.sources import Relation


@dataclass(frozen=True)
class LateRule:
    column: str
    arm: Column
    """As text. It reads the names in `inputs` and `histories`."""
    inputs: dict[str, str]
    """By a column that the rule names: the unit table's column that carries it as it is."""
    histories: dict[str, MetricPart]

    @classmethod
    def of(cls, plan: Plan, relation: Relation, sql: str, column: str) -> Self | None:
        """None for a rule that names no `METRIC_pre`. A column of that name comes first."""
        words = {name.removeprefix(f"{relation.name.casefold()}.") for name in names_in(sql)}
        wanted = {word for word in words if word.endswith("_pre") and not find_column(word, relation.kinds)}
        if not wanted:
            return None
        totals = (total for total in reversed(plan.parts) if total.horizon and total.agg != "quantile")
        known = {f"{total.name}_pre": total for total in totals}
        histories = {name: total for name, total in known.items() if name.casefold() in wanted}
        unknown = (relation.warehouse.dialect.double(sa.null()).label(name) for name in histories)
        table = sa.select(relation.table, *unknown).subquery(relation.name)
        trial = replace(relation, table=table, kinds=relation.kinds | dict.fromkeys(histories, "number"))
        try:
            arm = trial.value(sql).text()
        except DataError as error:
            seen = ", ".join(sorted(known)) or "none"
            raise DataError(
                f"{error}. Of pre-period values it sees {seen}. Add other metrics to 'covariates'."
            ) from None
        inputs = {name: alias("input", at, name) for at, name in enumerate(relation.kinds) if name.casefold() in words}
        return cls(column, arm, inputs, histories)


def with_rules(query: Query, scope: str, names: Mapping[str, Column], arms: Mapping[str, Column]) -> Query:
    """The query with `arms` added. They are read where only `names` can be seen, which are over its own tables."""
    hidden = (column.label(f"lw_kept{at}") for at, column in enumerate(query.selected_columns))
    table = query.with_only_columns(*hidden, *(column.label(name) for name, column in names.items())).subquery(scope)
    kept = (table.c[at].label(column.name) for at, column in enumerate(query.selected_columns))
    return sa.select(*kept, *(arm.label(name) for name, arm in arms.items()))
