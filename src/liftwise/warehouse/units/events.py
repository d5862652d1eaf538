"""The one place where events meet units: windows, pre-periods and funnels. Each source is read once."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa

from liftwise.definitions.ids import link_of
from liftwise.definitions.models import Agg
from liftwise.definitions.plan import MetricPart
from liftwise.warehouse.clock import micros
from liftwise.warehouse.engines.connection import Query
from liftwise.warehouse.engines.dialects import Column
from liftwise.warehouse.names import alias
from liftwise.warehouse.units.assignment import Assignment, row_value
from liftwise.warehouse.units.counts import Census
from liftwise.warehouse.units.enrolment import reach
from liftwise.warehouse.units.sources import Sources, same_id

DURING, BEFORE, OUTSIDE = 1, 0, -1
"""An event's `period`, for its unit. It is null for an event of no unit."""


@dataclass(frozen=True)
class Stream:
    """One row an event: unit, source (its index), instant, period, the carried columns, and what the event gives
    to each total in that period. Totals that take the same from every event share a column."""

    table: sa.FromClause
    sources: list[str]
    values: Mapping[MetricPart, Column]
    has_history: bool

    def within(self, period: int, total: MetricPart) -> Column:
        return sa.case((self.table.c.period == period, self.values[total]))


def by_stream(totals: list[MetricPart]) -> list[list[MetricPart]]:
    """Totals that share a source, or whose sources a funnel links, are read together."""
    groups: list[list[MetricPart]] = []
    for total in totals:
        own = {step.source for step in total.chain}
        linked = [group for group in groups if any(step.source in own for each in group for step in each.chain)]
        groups = [group for group in groups if group not in linked]
        groups.append([*(each for group in linked for each in group), total])
    return groups


def _of_one_event(total: MetricPart) -> MetricPart:
    """Without what matters only once a unit's events are put together."""
    alike: dict[Agg, Agg] = {"any": "count", "count": "count", "count_distinct": "count_distinct"}
    agg = alike.get(total.agg, "sum")
    return replace(total, name="", agg=agg, cap=None, after=total.after and _of_one_event(total.after))


@dataclass(frozen=True)
class Events:
    sources: Sources
    assignment: Assignment
    census: Census

    def closed(self, total: MetricPart, units: sa.FromClause) -> Column | None:
        """Whether a unit's window has closed; None if the total has no window."""
        if total.window is None or total.horizon is None:
            return None
        daily = self.is_daily(total)
        closes = self.sources.clock.reading(units.c.entry, daily) + micros(total.window[1])
        return closes <= self._until(total.horizon, units, daily)  # type: ignore[no-any-return]

    def is_daily(self, total: MetricPart) -> bool:
        return self.sources.time(str(total.source)).daily

    def stream(
        self, totals: list[MetricPart], *, history: bool, every_event: bool = False, carry: tuple[str, ...] = ()
    ) -> Stream:
        """With `every_event`, those that count for no total stay in, and those of no unit under a null unit."""
        history = history and bool(self.sources.plan.experiment.pre_period)
        steps: dict[MetricPart, MetricPart] = {}
        for step in (step for total in totals for step in total.chain):
            steps.setdefault(_of_one_event(step), step)
        names = {step: alias("value", index, first.name) for index, (step, first) in enumerate(steps.items())}
        read = list(dict.fromkeys(str(step.source) for step in steps))
        parts = [self._joined(source, names, history, every_event, carry) for source in read]
        table: sa.FromClause = (sa.union_all(*parts) if len(parts) > 1 else parts[0]).subquery("events")
        if not every_event:
            table = sa.select(table).where(table.c.period != OUTSIDE).subquery("counted")
        for depth in range(2, max(len(step.chain) for step in steps) + 1):
            changed = {
                name: self._after(table, step, name, names[step.after])
                for step, name in names.items()
                if step.after and len(step.chain) == depth
            }
            table = sa.select(*(changed.get(each.name, each) for each in table.c)).subquery("funnel")
        return Stream(table, read, {total: table.c[names[_of_one_event(total)]] for total in totals}, history)

    def _scan(self, source: str, own: dict[MetricPart, str], history: bool, every_event: bool) -> sa.FromClause:
        """The source's rows in the dates that can count: unit, happened, and each step's value."""
        relation, time = self.sources[source], self.sources.time(source)
        key = relation.column(link_of(self.sources.plan.experiment, source).column)
        values = [row_value(relation, step, step.expr, step.where).label(name) for step, name in own.items()]
        since = self._since(time.daily) if history else self._first_entry()
        rows = sa.select(key.column.label("unit"), time.at.label("happened"), *values).select_from(relation.table)
        rows = rows.where(self.sources.between(source, since, max(map(self._last_read, own))))
        if not every_event:
            rows = rows.where(sa.or_(*map(relation.matching, dict.fromkeys(step.where for step in own))))
        return self.sources.warehouse.dialect.computed_once(rows).subquery("scan")

    def _joined(
        self, source: str, names: dict[MetricPart, str], history: bool, every_event: bool, carry: tuple[str, ...]
    ) -> Query:
        sources, clock, daily = self.sources, self.sources.clock, self.sources.time(source).daily
        read = list(dict.fromkeys(step.source for step in names))
        own = {step: name for step, name in names.items() if step.source == source}
        rows = self._scan(source, own, history, every_event)
        key = replace(sources[source].column(link_of(sources.plan.experiment, source).column), column=rows.c.unit)
        reached = reach(sources, self.census.enrolled, self.assignment.id_kind or "text", source)
        units, happened = reached.table, rows.c.happened
        entry, before = clock.reading(units.c.entry, daily), self._in_pre_period(happened, units, daily)
        # Where all steps count over the same span, the period says all, and no value needs a test of its own.
        alike = len({(step.window, step.horizon) for step in own}) == 1
        during = self._in_span(next(iter(own)), happened, units, daily) if alike else happened >= entry
        period = sa.case(
            (units.c.unit.is_(None), sa.null()), (during, DURING), *[(before, BEFORE)] * history, else_=OUTSIDE
        )
        columns = []
        for step, name in names.items():
            distinct = step.agg == "count_distinct"
            kind = sa.String if distinct else sa.Integer if step.agg == "count" else sa.Double
            value: Column = sa.cast(sa.null(), kind)
            if step in own:
                value = sources.warehouse.dialect.text(rows.c[name]) if distinct and len(read) > 1 else rows.c[name]
                if distinct or not alike:
                    value = sa.case((self._in_span(step, happened, units, daily) | (happened < entry), value))
            columns.append(value.label(name))
        instant = clock.midnight(happened) if daily else happened
        head = [units.c.unit, sa.literal(read.index(source)).label("source"), instant.label("instant")]
        query = sa.select(*head, period.label("period"), *(units.c[name] for name in carry), *columns)
        return query.select_from(rows.join(units, same_id(key, reached.key), isouter=every_event))

    def _in_pre_period(self, happened: Column, units: sa.FromClause, daily: bool) -> Column:
        plan = self.sources.plan
        at_start = plan.experiment.pre_period_end == "start"
        end = self.sources.clock.reading(plan.dates.start if at_start else units.c.first_seen, daily)
        return (happened >= end - micros(plan.experiment.pre_period)) & (happened < end)  # type: ignore[no-any-return]

    def _in_span(self, total: MetricPart, happened: Column, units: sa.FromClause, daily: bool) -> Column:
        entry = self.sources.clock.reading(units.c.entry, daily)
        if total.window:
            since, until = (entry + micros(end) for end in total.window)
        else:
            since, until = entry, self._until(self._last_read(total), units, daily)
        return (happened >= since) & (happened < until)  # type: ignore[no-any-return]

    def _until(self, limit: datetime, units: sa.FromClause, daily: bool) -> Any:
        reading = self.sources.clock.reading
        stops = {phase: reading(stop, daily) for phase, stop in self.census.stops.items() if stop < limit}
        return sa.case(stops, value=units.c.phase, else_=reading(limit, daily)) if stops else reading(limit, daily)

    def _last_read(self, total: MetricPart) -> datetime:
        dates = self.sources.plan.dates
        horizon = total.horizon or dates.horizon()
        # Another hour allows for a change of daylight saving inside a daily source's window.
        slack = total.window[1] + timedelta(hours=1) if total.window else timedelta(0)
        return min(horizon, dates.cutoff(horizon) + slack)

    def _first_entry(self) -> datetime:
        return self.sources.plan.dates.start or self.census.first_seen

    def _since(self, daily: bool) -> datetime:
        e = self.sources.plan.experiment
        end = self._first_entry() if e.pre_period_end == "start" else self.census.first_seen
        return end - e.pre_period - timedelta(days=daily)

    def _after(self, events: sa.FromClause, step: MetricPart, name: str, previous: str) -> Column:
        """Where only dates are known, the first step's day counts, though not the first step's own rows."""
        by_day = any(self.is_daily(each) for each in step.chain[-2:])
        when = self.sources.clock.day(events.c.instant) if by_day else events.c.instant
        is_step = events.c[previous].is_not(None)
        # Events of no unit may be most of a source, and must not all be sent to one machine.
        spread = [sa.case((events.c.unit.is_(None), events.c.instant))] * self.sources.warehouse.dialect.distributed
        first = sa.func.min(sa.case((is_step, when))).over(partition_by=[events.c.unit, events.c.period, *spread])
        later = when + sa.case((is_step, 0), else_=1) > first if by_day else when > first
        return sa.case((later, events.c[name])).label(name)
