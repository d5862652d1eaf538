"""The statement that makes the unit table: events are aggregated by unit and period, then joined to the units."""

from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from liftwise.definitions.columns import Content
from liftwise.definitions.parts import MetricPart
from liftwise.warehouse.engines.connection import Query
from liftwise.warehouse.engines.dialects import Column
from liftwise.warehouse.names import alias
from liftwise.warehouse.units.aggregates import final_value, needs_row_count, partial_result, sql_name
from liftwise.warehouse.units.enrolled import EnrolledUnits
from liftwise.warehouse.units.events import BEFORE, DURING, OUTSIDE, EventRows, read_together


@dataclass(frozen=True)
class ActivityColumns:
    """The names of the unit table's columns that describe one source of events, when totalled over the table."""

    rows: str
    """Its sum is the number of events read."""
    unjoined: str
    """Its sum is the number of those that belong to no unit."""
    newest: str
    """Its maximum is the time of the latest event."""


def activity_columns(enrolled: EnrolledUnits) -> dict[str, ActivityColumns]:
    """The activity columns of each source of events that the metrics read."""
    sources = dict.fromkeys(str(step.source) for part in enrolled.parts if part.from_events for step in part.chain)
    stems = {source: alias("source", index, source) for index, source in enumerate(sources)}
    return {name: ActivityColumns(f"{stem}_rows", f"{stem}_unjoined", f"{stem}_newest") for name, stem in stems.items()}


def unit_query(enrolled: EnrolledUnits) -> Query:
    """One row for each unit, before caps.

    For each group of sources there is also one row with no unit, whose activity columns count the other events.
    """
    everyone = enrolled.headcount.table
    names = ["unit", "label", "entry", "phase", "counts_as_draw", *enrolled.assignment.carried]
    units = sa.select(*(everyone.c[name] for name in names)).where(everyone.c.left_out.is_(None)).subquery("units")
    joined: sa.FromClause = units
    columns: list[Any] = list(units.c)
    for parts in read_together([part for part in enrolled.parts if part.from_events]):
        totals = _EventTotals(enrolled, enrolled.events.rows(parts, pre_period=True, every_event=True))
        joined = joined.outerjoin(totals.table, totals.table.c.unit == units.c.unit, full=True)
        for part in parts:
            columns += totals.columns_of(part, units)
        columns += totals.activity()
    return sa.select(*columns).select_from(joined)


class _EventTotals:
    """A `table` of the partial results of one group of events, with one row for each unit."""

    def __init__(self, enrolled: EnrolledUnits, events: EventRows) -> None:
        self._enrolled, self._events = enrolled, events
        self._activity = [activity_columns(enrolled)[source] for source in events.sources]
        self._periods = {DURING: "during"}
        if enrolled.plan.experiment.pre_period:
            self._periods[BEFORE] = "before"
        self._aggregates: dict[str, Column] = {}
        self._names: dict[tuple[str, str], str] = {}
        self._result_of: dict[MetricPart, str] = {}
        self._row_count_of: dict[MetricPart, str] = {}
        for part, value in events.values.items():
            aggregation = part.aggregation
            self._result_of[part] = self._name(aggregation.sql, value, partial_result(aggregation, value))
            if needs_row_count(aggregation) or enrolled.plan.columns.find(part, Content.PRE_PERIOD_EVENTS):
                self._row_count_of[part] = self._name("count({value})", value, sa.func.count(value))
        self.table = self._by_unit(self._by_unit_and_period()).subquery(enrolled.warehouse.name("totals"))

    def _name(self, sql: str, value: Column, aggregate: Column) -> str:
        """Registers an aggregate and returns its name. Parts that need the same SQL over one value share it."""
        name = self._names.setdefault((sql, value.name), f"result{len(self._names)}_{value.name}")
        self._aggregates[name] = aggregate
        return name

    def _by_unit_and_period(self) -> sa.FromClause:
        """Aggregates the events. Those outside both periods are all counted under a null unit."""
        events, columns = self._events.table.c, dict(self._aggregates)
        for index, names in enumerate(self._activity):
            instant = events.instant if len(self._activity) == 1 else sa.case((events.source == index, events.instant))
            columns[names.rows] = sa.func.count(instant)
            columns[names.newest] = sa.func.max(instant)
        owner = sa.case((events.period != OUTSIDE, events.unit)).label("owner")
        query = sa.select(owner, events.period, *(column.label(name) for name, column in columns.items()))
        return query.group_by(sa.literal_column("1"), events.period).subquery("periods")

    def _by_unit(self, periods: sa.FromClause) -> Query:
        """Puts a unit's periods side by side. Done in this second step, that costs a test a unit, not one an event."""
        row, double = periods.c, self._enrolled.warehouse.dialect.double
        columns: dict[str, Column] = {}
        for period, word in self._periods.items():
            for name in self._aggregates:
                columns[f"{word}_{name}"] = sa.func.max(sa.case((row.period == period, row[name])))
        for names in self._activity:
            columns[names.rows] = double(sa.func.sum(row[names.rows]))
            columns[names.unjoined] = double(sa.func.sum(sa.case((row.period.is_(None), row[names.rows]))))
            columns[names.newest] = double(sa.func.max(row[names.newest]))
        query = sa.select(row.owner.label("unit"), *(column.label(name) for name, column in columns.items()))
        return query.group_by(row.owner)

    def columns_of(self, part: MetricPart, units: sa.FromClause) -> list[Column]:
        """The part's columns of the unit table, under their names."""
        plan, dialect = self._enrolled.plan, self._enrolled.warehouse.dialect
        columns: list[Column] = []
        for column in plan.columns.of_part(part):
            word = self._periods[DURING if column.content is Content.METRIC else BEFORE]
            rows = self.table.c[f"{word}_{self._row_count_of[part]}"] if part in self._row_count_of else None
            if column.content is Content.PRE_PERIOD_EVENTS:
                value = dialect.double(sa.func.coalesce(rows, 0))
            else:
                value = final_value(dialect, part.aggregation, self.table.c[f"{word}_{self._result_of[part]}"], rows)
            if column.content is Content.METRIC:
                value = self._enrolled.events.once_closed(part, units, value)
            columns.append(value.label(sql_name(plan, column)))
        return columns

    def activity(self) -> list[Column]:
        """The activity columns of this group's sources."""
        return [self.table.c[name] for names in self._activity for name in (names.rows, names.unjoined, names.newest)]
