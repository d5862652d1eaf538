"""The unit table: one row a unit, with its arm, attributes, and in-period and pre-period values."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import sqlalchemy as sa

from liftwise.definitions.ids import link_of
from liftwise.definitions.plan import MetricPart, Outcome, Plan
from liftwise.errors import DataError, Unavailable
from liftwise.warehouse.engines.connection import Query, Warehouse
from liftwise.warehouse.engines.dialects import Column
from liftwise.warehouse.names import alias
from liftwise.warehouse.order_statistics import column_ladders
from liftwise.warehouse.units.assignment import Assignment, Scope, read_assignment, row_value, total_alias
from liftwise.warehouse.units.counts import Census, take_census
from liftwise.warehouse.units.events import BEFORE, DURING, OUTSIDE, Events, Stream, by_stream
from liftwise.warehouse.units.segments import Levels, find_levels
from liftwise.warehouse.units.sources import Sources
from liftwise.warehouse.values import Value

ADDITIVE = ("sum", "count", "count_distinct")
_ZERO_WHEN_NONE = (*ADDITIVE, "any")
AUDIT = {"rows": "sum", "unjoined": "sum", "newest": "max"}
"""The unit table's columns on each source of events, with how each is totalled over the table."""


def broken_totals(sources: Sources, *, by_reading: bool) -> dict[MetricPart, str]:
    """The totals whose SQL fails, with the reason: by their types alone, or by reading their rows."""
    broken = {}
    for total in sources.plan.parts:
        try:
            for step in total.chain:
                query = _trial(sources, step)
                if by_reading:
                    sources.warehouse.rows(query, f"Find what fails in {step.name}")
        except Unavailable:
            raise
        except DataError as error:
            broken[total] = str(error)
    return broken


def _trial(sources: Sources, total: MetricPart) -> Query:
    """A statement that computes the total's value on every row that it can use."""
    e, start = sources.plan.experiment, sources.plan.dates.start
    if total.source and total.horizon:
        relation = sources[total.source]
        relation.column(link_of(e, total.source).column)
        value = row_value(relation, total, total.expr, total.where)
        rows = sources.between(total.source, start and start - e.pre_period, total.horizon)
    else:
        scope = Scope(sources, [total], [], [e.where])
        relation, value = scope.relation, scope.total(total)
        rows = relation.matching(scope.rewritten(e.where))
    return sa.select(sa.func.max(sources.warehouse.dialect.text(value))).select_from(relation.table).where(rows)


@dataclass(frozen=True)
class Survey:
    """Who is in the experiment, before any metric's events are read."""

    sources: Sources
    assignment: Assignment
    census: Census
    totals: list[MetricPart]

    @classmethod
    def take(cls, sources: Sources, totals: list[MetricPart]) -> "Survey":
        assignment = read_assignment(sources, [total for total in totals if not total.horizon])
        return cls(sources, assignment, take_census(sources, assignment), totals)

    @property
    def plan(self) -> Plan:
        return self.sources.plan

    @property
    def warehouse(self) -> Warehouse:
        return self.sources.warehouse

    @property
    def events(self) -> Events:
        return Events(self.sources, self.assignment, self.census)

    @cached_property
    def levels(self) -> dict[str, Levels]:
        e, attributes = self.plan.experiment, self.assignment.attributes
        labels = [name for name in e.covariates if name in attributes and attributes[name].is_label]
        names = [*e.segments, *(labels if self.plan.randomized else [])]
        return find_levels(self.warehouse, self.assignment, self.census, list(dict.fromkeys(names)))

    @property
    def event_totals(self) -> list[MetricPart]:
        """Of a quantile, the unit table holds only how many events each unit has."""
        return [total for total in self.totals if total.horizon]

    @property
    def audited(self) -> dict[str, str]:
        """By source of events: the stem of its `AUDIT` columns."""
        names = dict.fromkeys(str(step.source) for total in self.event_totals for step in total.chain)
        return {name: alias("source", index, name) for index, name in enumerate(names)}

    def arm(self, units: sa.FromClause) -> Column:
        """Null for a label that is no arm."""
        return sa.case(self.census.arms.codes, value=units.c.label)

    def unit_query(self) -> Query:
        """Beside the units it has, for each stream, one row with no unit for the events that count for none."""
        enrolled, assignment = self.census.enrolled, self.assignment
        kept = ["unit", "label", "entry", "phase", "leads", *assignment.own_values.values()]
        kept += [attribute.column for attribute in assignment.attributes.values()]
        kept += dict.fromkeys(name for rule in assignment.late_rules.values() for name in rule.inputs.values())
        inside = sa.select(*(enrolled.c[name] for name in kept)).where(enrolled.c.left_out.is_(None))
        units = inside.subquery("units")
        joined: sa.FromClause = units
        columns: list[Any] = list(units.c)
        for totals in by_stream(self.event_totals):
            stream = self.events.stream(totals, history=True, every_event=True)
            per_unit = self._per_unit(stream).subquery(self.warehouse.name("totals"))
            joined = joined.outerjoin(per_unit, per_unit.c.unit == units.c.unit, full=True)
            for total in totals:
                columns += self._finished(total, units, per_unit, stream)
            columns += [per_unit.c[f"{self.audited[source]}_{part}"] for source in stream.sources for part in AUDIT]
        return sa.select(*columns).select_from(joined)

    def _per_period(self, stream: Stream) -> tuple[sa.FromClause, list[str]]:
        """One row for each unit and period, with the names of its totals' aggregates. All other events are
        counted under a null unit."""
        events, sums = stream.table.c, {}
        for total, value in stream.values.items():
            operand = sa.distinct(value) if total.agg == "count_distinct" else value
            sums[f"{_function(total)}_{value.name}"] = getattr(sa.func, _function(total))(operand)
            if total.agg not in _ZERO_WHEN_NONE:
                sums[f"count_{value.name}"] = sa.func.count(value)
        columns = dict(sums)
        for index, source in enumerate(stream.sources):
            own = events.instant if len(stream.sources) == 1 else sa.case((events.source == index, events.instant))
            stem = self.audited[source]
            columns |= {f"{stem}_rows": sa.func.count(own), f"{stem}_newest": sa.func.max(own)}
        keys = [sa.case((events.period != OUTSIDE, events.unit)).label("owner"), events.period]
        query = sa.select(*keys, *(column.label(name) for name, column in columns.items()))
        return query.group_by(sa.literal_column("1"), events.period).subquery("periods"), list(sums)

    def _per_unit(self, stream: Stream) -> Query:
        """A unit's periods side by side. Done here, that takes a test for each total and unit, not each event."""
        periods, sums = self._per_period(stream)
        c, columns = periods.c, dict[str, Column]()
        for prefix, period in [("y", DURING), ("h", BEFORE)][: 1 + stream.has_history]:
            columns |= {f"{prefix}_{name}": sa.func.max(sa.case((c.period == period, c[name]))) for name in sums}
        for stem in (self.audited[source] for source in stream.sources):
            rows, unjoined = c[f"{stem}_rows"], sa.case((c.period.is_(None), c[f"{stem}_rows"]))
            for (part, function), column in zip(AUDIT.items(), (rows, unjoined, c[f"{stem}_newest"]), strict=True):
                columns[f"{stem}_{part}"] = self.warehouse.dialect.double(getattr(sa.func, function)(column))
        query = sa.select(c.owner.label("unit"), *(column.label(name) for name, column in columns.items()))
        return query.group_by(c.owner)

    def _finished(self, total: MetricPart, units: sa.FromClause, per_unit: sa.FromClause, stream: Stream) -> list[Any]:
        """y is the total and h its history; n counts the history's events where h does not."""
        double, name = self.warehouse.dialect.double, stream.values[total].name

        def finished(prefix: str) -> Column:
            value = per_unit.c[f"{prefix}_{_function(total)}_{name}"]
            if total.agg == "any":
                return double(sa.case((value > 0, 1), else_=0))
            if total.agg == "quantile":
                return double(sa.func.nullif(value, 0))
            return double(sa.func.coalesce(value, 0) if total.agg in _ZERO_WHEN_NONE else value)

        closed = self.events.closed(total, units)
        columns = {"y": finished("y") if closed is None else sa.case((closed, finished("y")))}
        if stream.has_history:
            columns["h"] = finished("h")
        if stream.has_history and total.agg not in ADDITIVE:
            columns["n"] = double(sa.func.coalesce(per_unit.c[f"h_count_{name}"], 0))
        return [column.label(total_alias(self.sources, total, prefix)) for prefix, column in columns.items()]

    def build(self) -> "UnitTable":
        query, warehouse = self.unit_query(), self.warehouse
        table = warehouse.keep(query, "units", "The unit table") if self.event_totals else query.subquery("unit_table")
        return UnitTable(self, table, {}).with_caps()


def _function(total: MetricPart) -> str:
    return {"any": "count", "quantile": "count", "count_distinct": "count", "mean": "avg"}.get(total.agg, total.agg)


@dataclass(frozen=True)
class UnitTable:
    survey: Survey
    table: sa.FromClause
    caps: dict[tuple[MetricPart, str], float]

    def with_caps(self) -> "UnitTable":
        """History is capped at its own quantile, since it covers another length of time."""
        capped = [(total, p) for total in self.survey.totals if total.cap for p in "yh" if self.has(total, p)]
        if not capped:
            return self
        known = self.arm.is_not(None)
        columns = [(sa.case((known, sa.func.nullif(self.column(*each), 0))), each[0].cap or 1) for each in capped]
        found = column_ladders(self.survey.warehouse, self.table, columns, "Find the caps")
        return replace(self, caps={capped[i]: ladder.quantile(columns[i][1]) for i, ladder in found.items()})

    @property
    def arm(self) -> Column:
        return self.survey.arm(self.table)

    def has(self, total: MetricPart, prefix: str) -> bool:
        return total_alias(self.survey.sources, total, prefix) in self.table.c

    def column(self, total: MetricPart, prefix: str = "y") -> Column:
        value, cap = (self.table.c[total_alias(self.survey.sources, total, prefix)], self.caps.get((total, prefix)))
        if cap is None or not abs(cap) < float("inf"):
            return value
        limit = self.survey.warehouse.dialect.double(cap)
        return sa.case(((value > limit) & (value != 0), limit), else_=value)

    def attribute(self, name: str) -> Column:
        return self.table.c[self.survey.assignment.attributes[name].column]

    def level(self, name: str) -> Column:
        return self.survey.levels[name].code(self.table, self.survey.warehouse.dialect.double)

    def may_be_empty(self, total: MetricPart) -> bool:
        """Whether a unit whose window has closed can still lack a value."""
        return total.agg not in _ZERO_WHEN_NONE if total.horizon else total in self.survey.census.incomplete

    def closed(self, outcome: Outcome) -> Column | None:
        windows = [self.survey.events.closed(total, self.table) for total in outcome.parts if total.window]
        return sa.and_(*(each for each in windows if each is not None)) if windows else None

    def eligible(self, outcome: Outcome) -> Column | None:
        """The units that count in a metric; None if all do."""
        needed = [self.column(total).is_not(None) for total in outcome.parts if self.may_be_empty(total)]
        closed = self.closed(outcome)
        conditions = needed if closed is None else [closed, *needed]
        return sa.and_(*conditions) if conditions else None

    def draw_hash(self, salt: str) -> Column:
        """A 32-bit number for each cluster, or each unit, that depends on nothing that happened to it."""
        survey, dialect = self.survey, self.survey.warehouse.dialect
        if survey.plan.experiment.cluster:
            key = self.attribute(survey.plan.experiment.cluster)
        elif survey.assignment.id_kind:
            key = Value(self.table.c.unit, survey.assignment.id_kind, dialect).text()
        else:
            content = [column.nulls_last() for column in self.table.c if column.name != "unit"]
            key = dialect.text(sa.func.row_number().over(order_by=content))
        return dialect.hash(salt, key)
