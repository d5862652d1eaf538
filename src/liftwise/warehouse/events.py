"""The one place where events meet units: windows, pre-periods and funnels. Each source is read once."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa

from liftwise.definitions.ids import link_of
from liftwise.definitions.plan import Total
from liftwise.warehouse.assignment import Assignment, row_value
from liftwise.warehouse.census import Census
from liftwise.warehouse.clock import micros
from liftwise.warehouse.connection import Query
from liftwise.warehouse.dialects import Column
from liftwise.warehouse.enrolment import reach
from liftwise.warehouse.names import alias
from liftwise.warehouse.sources import Sources, same_id


@dataclass(frozen=True)
class Stream:
    """One row an event: unit, source (its index), instant, the carried columns, and for each total what the
    event gives to it in the period and before it."""

    table: sa.FromClause
    sources: list[str]
    during: Mapping[Total, Column]
    before: Mapping[Total, Column]


def by_stream(totals: list[Total]) -> list[list[Total]]:
    """Totals that share a source, or whose sources a funnel links, are read together."""
    groups: list[list[Total]] = []
    for total in totals:
        own = {step.source for step in total.chain}
        linked = [group for group in groups if any(step.source in own for each in group for step in each.chain)]
        groups = [group for group in groups if group not in linked]
        groups.append([*(each for group in linked for each in group), total])
    return groups


@dataclass(frozen=True)
class Events:
    sources: Sources
    assignment: Assignment
    census: Census

    def closed(self, total: Total, units: sa.FromClause) -> Column | None:
        """Whether a unit's window has closed; None if the total has no window."""
        if total.window is None or total.horizon is None:
            return None
        daily = self.is_daily(total)
        closes = self.sources.clock.reading(units.c.entry, daily) + micros(total.window[1])
        return closes <= self._until(total.horizon, units, daily)  # type: ignore[no-any-return]

    def is_daily(self, total: Total) -> bool:
        return self.sources.time(str(total.source)).daily

    def stream(
        self, totals: list[Total], *, history: bool, unjoined: bool = False, carry: tuple[str, ...] = ()
    ) -> Stream:
        """With `unjoined`, events of no unit stay in, under a null unit."""
        history = history and bool(self.sources.plan.experiment.pre_period)
        steps = list(dict.fromkeys(step for total in totals for step in total.chain))
        periods = ["during", "before"][: 1 + history]
        names = {(step, p): alias(p, index, step.name) for index, step in enumerate(steps) for p in periods}
        read = list(dict.fromkeys(str(step.source) for step in steps))
        parts = [self._joined(source, read, names, unjoined, carry) for source in read]
        table: sa.FromClause = (sa.union_all(*parts) if len(parts) > 1 else parts[0]).subquery("events")
        for depth in range(2, max(len(step.chain) for step in steps) + 1):
            changed = {
                name: self._after(table, step, name, names[step.after, period])
                for (step, period), name in names.items()
                if step.after and len(step.chain) == depth
            }
            table = sa.select(*(changed.get(each.name, each) for each in table.c)).subquery("funnel")
        during, before = (
            {total: table.c[names[total, period]] for total in totals if period in periods}
            for period in ("during", "before")
        )
        return Stream(table, read, during, before)

    def _joined(
        self, source: str, read: list[str], names: dict[tuple[Total, str], str], unjoined: bool, carry: tuple[str, ...]
    ) -> Query:
        sources, e = self.sources, self.sources.plan.experiment
        relation, time, dialect = sources[source], sources.time(source), sources.warehouse.dialect
        own = {step: name for (step, period), name in names.items() if step.source == source and period == "during"}
        key = relation.column(link_of(e, source).column)
        values = [row_value(relation, step, step.expr, step.where).label(name) for step, name in own.items()]
        since = self._since(time.daily) if any(period == "before" for _, period in names) else self._first_entry()
        rows = (
            sa.select(key.column.label("unit"), time.at.label("happened"), *values)
            .select_from(relation.table)
            .where(sources.between(source, since, max(map(self._last_read, own))))
            .subquery("scan")
        )
        units = reach(sources, self.census.enrolled, self.assignment.id_kind or "text", source)
        joined = rows.join(units.table, same_id(replace(key, column=rows.c.unit), units.key), isouter=unjoined)
        columns = []
        for (step, period), name in names.items():
            distinct, counted = step.agg == "count_distinct", step.agg in ("count", "any")
            value: Column = sa.cast(sa.null(), sa.String if distinct else sa.Integer if counted else sa.Double)
            if step in own:
                value = rows.c[own[step]]
                value = dialect.text(value) if distinct and len(read) > 1 else value
                since_at, until_at = self._span(step, period, units.table, time.daily)
                value = sa.case(((rows.c.happened >= since_at) & (rows.c.happened < until_at), value))
            columns.append(value.label(name))
        instant = sources.clock.midnight(rows.c.happened) if time.daily else rows.c.happened
        head = [units.table.c.unit, sa.literal(read.index(source)).label("source"), instant.label("instant")]
        return sa.select(*head, *(units.table.c[name] for name in carry), *columns).select_from(joined)

    def _span(self, total: Total, period: str, units: sa.FromClause, daily: bool) -> tuple[Any, Any]:
        plan, clock = self.sources.plan, self.sources.clock
        if period == "before":
            at_start = plan.experiment.pre_period_end == "start"
            end = clock.reading(plan.dates.start if at_start else units.c.first_seen, daily)
            return end - micros(plan.experiment.pre_period), end
        entry = clock.reading(units.c.entry, daily)
        if total.window:
            return entry + micros(total.window[0]), entry + micros(total.window[1])
        return entry, self._until(self._last_read(total), units, daily)

    def _until(self, limit: datetime, units: sa.FromClause, daily: bool) -> Any:
        reading = self.sources.clock.reading
        stops = {phase: reading(stop, daily) for phase, stop in self.census.stops.items() if stop < limit}
        return sa.case(stops, value=units.c.phase, else_=reading(limit, daily)) if stops else reading(limit, daily)

    def _last_read(self, total: Total) -> datetime:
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

    def _after(self, events: sa.FromClause, step: Total, name: str, previous: str) -> Column:
        """Where only dates are known, the first step's day counts, though not the first step's own rows."""
        by_day = any(self.is_daily(each) for each in step.chain[-2:])
        when = self.sources.clock.day(events.c.instant) if by_day else events.c.instant
        is_step = events.c[previous].is_not(None)
        # Events of no unit may be most of a source, and must not all be sent to one machine.
        spread = [sa.case((events.c.unit.is_(None), events.c.instant))] * self.sources.warehouse.dialect.distributed
        first = sa.func.min(sa.case((is_step, when))).over(partition_by=[events.c.unit, *spread])
        later = when + sa.case((is_step, 0), else_=1) > first if by_day else when > first
        return sa.case((later, events.c[name])).label(name)
