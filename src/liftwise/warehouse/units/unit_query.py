"""The statement that makes the unit table: events are aggregated by unit and period, then joined to the units."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import sqlalchemy as sa

from liftwise.definitions.columns import Content
from liftwise.definitions.parts import MetricPart
from liftwise.warehouse.clock import micros
from liftwise.warehouse.engines.connection import Query
from liftwise.warehouse.engines.dialects import Column
from liftwise.warehouse.names import alias
from liftwise.warehouse.units.aggregates import final_value, needs_row_count, partial_result, sql_name
from liftwise.warehouse.units.enrolled import EnrolledUnits
from liftwise.warehouse.units.events import BEFORE, DURING, EventRows, read_together, sources_of


@dataclass(frozen=True)
class ActivityColumns:
    """The names of the unit table's columns on a unit's events in one source. They are null if it has none."""

    rows: str
    """The number of its events that were read."""
    rows_since_entry: str
    last: str
    """The microseconds from its entry to its last event."""
    last_before: dict[timedelta, str]
    """For each time, relative to entry, at which a metric starts to count: the microseconds from entry to the last
    event before that time. Windows that start after entry are left out."""


def activity_columns(enrolled: EnrolledUnits) -> dict[str, ActivityColumns]:
    """The activity columns of each source of events that the metrics read."""
    parts = [part for part in enrolled.parts if part.from_events]
    found = {}
    for index, source in enumerate(sources_of(parts)):
        stem = alias("source", index, source)
        openings = {enrolled.events.opens(step) for part in parts for step in part.chain if step.source == source}
        early = sorted(opening for opening in openings if opening <= timedelta(0))
        last_before = {opening: f"{stem}_before{place}" for place, opening in enumerate(early)}
        found[source] = ActivityColumns(f"{stem}_rows", f"{stem}_since_entry", f"{stem}_last", last_before)
    return found


def unit_query(enrolled: EnrolledUnits) -> Query:
    """One row for each unit, before caps."""
    everyone = enrolled.headcount.table
    names = ["unit", "label", "entry", "phase", "counts_as_draw", "treated_earlier", *enrolled.assignment.carried]
    units = sa.select(*(everyone.c[name] for name in names)).where(everyone.c.left_out.is_(None)).subquery("units")
    joined: sa.FromClause = units
    columns: list[Any] = list(units.c)
    undescribed = activity_columns(enrolled)
    for parts in _passes(enrolled):
        events = enrolled.events.rows(parts, pre_period=True, every_event=True)
        activity = {source: undescribed.pop(source) for source in events.sources if source in undescribed}
        totals = _EventTotals(enrolled, events, activity)
        joined = joined.outerjoin(totals.table, totals.table.c.unit == units.c.unit)
        for part in parts:
            columns += totals.columns_of(part, units)
        columns += totals.activity()
    return sa.select(*columns).select_from(joined)


def _passes(enrolled: EnrolledUnits) -> list[list[MetricPart]]:
    """The groups of parts that are each read in one pass. The pre-periods of a group end at the same time."""
    by_head_start: dict[timedelta, list[MetricPart]] = {}
    for part in enrolled.parts:
        if part.from_events:
            by_head_start.setdefault(enrolled.events.head_start(part), []).append(part)
    return [group for parts in by_head_start.values() for group in read_together(parts)]


class _EventTotals:
    """A `table` of the partial results of one group of events, with one row for each unit."""

    def __init__(self, enrolled: EnrolledUnits, events: EventRows, activity: dict[str, ActivityColumns]) -> None:
        self._enrolled, self._events = enrolled, events
        self._activity = activity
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
        """Aggregates the events."""
        events, columns = self._events.table.c, dict(self._aggregates)
        for source, names in self._activity.items():
            since_entry: Column = events.since_entry
            if len(self._events.sources) > 1:
                since_entry = sa.case((events.source == self._events.sources.index(source), since_entry))
            columns[names.rows] = sa.func.count(since_entry)
            columns[names.rows_since_entry] = sa.func.count(sa.case((since_entry >= 0, 1)))
            columns[names.last] = sa.func.max(since_entry)
            for opening, name in names.last_before.items():
                columns[name] = sa.func.max(sa.case((since_entry < micros(opening), since_entry)))
        query = sa.select(events.unit, events.period, *(column.label(name) for name, column in columns.items()))
        return query.group_by(events.unit, events.period).subquery("periods")

    def _by_unit(self, periods: sa.FromClause) -> Query:
        """Puts a unit's periods side by side. Done in this second step, that costs a test a unit, not one an event."""
        row, double = periods.c, self._enrolled.warehouse.dialect.double
        columns: dict[str, Column] = {}
        for period, word in self._periods.items():
            for name in self._aggregates:
                columns[f"{word}_{name}"] = sa.func.max(sa.case((row.period == period, row[name])))
        for names in self._activity.values():
            columns |= {name: double(sa.func.sum(row[name])) for name in (names.rows, names.rows_since_entry)}
            columns |= {name: sa.func.max(row[name]) for name in (names.last, *names.last_before.values())}
        query = sa.select(row.unit, *(column.label(name) for name, column in columns.items()))
        return query.group_by(row.unit)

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
        return [
            self.table.c[name]
            for names in self._activity.values()
            for name in (names.rows, names.rows_since_entry, names.last, *names.last_before.values())
        ]
