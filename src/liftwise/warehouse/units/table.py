"""The unit table: one row for each unit, with its arm, its attributes, and its metrics before and after entry."""

from dataclasses import dataclass
from typing import Self

import sqlalchemy as sa

from liftwise.definitions.columns import Content, UnitColumn
from liftwise.definitions.parts import MetricPart
from liftwise.definitions.plan import Outcome, Plan
from liftwise.warehouse.engines.connection import Warehouse
from liftwise.warehouse.engines.dialects import Column
from liftwise.warehouse.order_statistics import column_order_statistics
from liftwise.warehouse.units.aggregates import sql_name, winsorised
from liftwise.warehouse.units.assignment import summing_order
from liftwise.warehouse.units.enrolled import EnrolledUnits
from liftwise.warehouse.units.unit_query import unit_query
from liftwise.warehouse.values import Value


@dataclass(frozen=True)
class UnitTable:
    """The table in the warehouse, and SQL expressions for reading it. Its columns are those of `Plan.columns`."""

    enrolled: EnrolledUnits
    table: sa.FromClause
    caps: dict[UnitColumn, float]
    """The value at which each capped column is winsorised. `table` holds the values before that."""

    @classmethod
    def build(cls, enrolled: EnrolledUnits) -> Self:
        """Computes the table and finds its caps."""
        query = unit_query(enrolled)
        if any(part.from_events for part in enrolled.parts):
            if enrolled.warehouse.keeps_tables:  # Sorting costs less here than in the wider scan of the moments.
                query = query.order_by(summing_order(query.selected_columns))
            table = enrolled.warehouse.keep(query, "units", "The unit table")
        else:
            table = query.subquery("unit_table")
        return cls(enrolled, table, _find_caps(enrolled, table))

    @property
    def plan(self) -> Plan:
        return self.enrolled.plan

    @property
    def warehouse(self) -> Warehouse:
        return self.enrolled.warehouse

    @property
    def arm(self) -> Column:
        """The index of the unit's arm. It is null in rows that belong to no arm, which readers must leave out."""
        return self.enrolled.arm(self.table)

    @property
    def cluster(self) -> Column | None:
        """The unit's cluster; None if the experiment has no `cluster`."""
        name = self.plan.experiment.cluster
        return self.value(self.plan.columns.attribute(name)) if name else None

    def has(self, column: UnitColumn) -> bool:
        """Whether the column was computed. Those of a metric whose SQL fails are not."""
        return sql_name(self.plan, column) in self.table.c

    def value(self, column: UnitColumn) -> Column:
        """A column, with its cap applied."""
        return winsorised(self.warehouse.dialect, self.table.c[sql_name(self.plan, column)], self.caps.get(column))

    def metric(self, part: MetricPart) -> Column:
        """A part's value after entry, with its cap applied."""
        return self.value(self.plan.columns.metric(part))

    def level(self, name: str) -> Column:
        """The index of the unit's level of a segment or a categorical covariate."""
        return self.enrolled.levels[name].code(self.table, self.warehouse.dialect.double)

    def may_be_empty(self, part: MetricPart) -> bool:
        """Whether a unit whose window has closed can still lack a value."""
        if part.from_events:
            return part.aggregation.when_empty is None
        return part in self.enrolled.headcount.incomplete

    def windows_closed(self, outcome: Outcome) -> Column | None:
        """Whether the unit's windows for a metric have all closed; None if the metric has none."""
        windows = [self.enrolled.events.window_closed(part, self.table) for part in outcome.parts]
        conditions = [closed for closed in windows if closed is not None]
        return sa.and_(*conditions) if conditions else None

    def counts_in(self, outcome: Outcome) -> Column | None:
        """Whether the unit counts in a metric: its windows have closed and it has a value. None if all units do."""
        closed = self.windows_closed(outcome)
        conditions = [] if closed is None else [closed]
        conditions += [self.metric(part).is_not(None) for part in outcome.parts if self.may_be_empty(part)]
        return sa.and_(*conditions) if conditions else None

    def random_number(self, salt: str) -> Column:
        """A repeatable 32-bit hash of the unit's cluster or id, for sampling units or splitting them at random."""
        dialect, id_kind, key = self.warehouse.dialect, self.enrolled.assignment.id_kind, self.cluster
        if key is None and id_kind:
            key = Value(self.table.c.unit, id_kind, dialect).text()
        if key is None:
            # Rows without ids are numbered by their content, so that their order in the data does not matter.
            content = [column.nulls_last() for column in self.table.c if column.name != "unit"]
            key = dialect.text(sa.func.row_number().over(order_by=content))
        return dialect.hash(salt, key)


def _find_caps(enrolled: EnrolledUnits, table: sa.FromClause) -> dict[UnitColumn, float]:
    """Each capped column's quantile among its non-zero values, over all arms.

    A pre-period value has a cap of its own, since it covers another length of time.
    """
    plan = enrolled.plan
    quantiles = {
        column: part.cap
        for part in enrolled.parts
        for column in plan.columns.of_part(part)
        if part.cap and column.content is not Content.PRE_PERIOD_EVENTS
    }
    if not quantiles:
        return {}
    in_an_arm = enrolled.arm(table).is_not(None)
    wanted = [
        (sa.case((in_an_arm, sa.func.nullif(table.c[sql_name(plan, column)], 0))), q) for column, q in quantiles.items()
    ]
    found = column_order_statistics(enrolled.warehouse, table, wanted, "Find the caps")
    return {column: found[index].quantile(q) for index, (column, q) in enumerate(quantiles.items()) if index in found}
