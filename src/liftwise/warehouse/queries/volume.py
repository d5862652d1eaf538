"""Counts a source's rows by day: all of them without a join, and by arm for a bounded sample of the units."""

import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import count
from math import ceil, isqrt

import sqlalchemy as sa

from liftwise.definitions.aggregations import RowInput
from liftwise.definitions.ids import ids_of
from liftwise.definitions.names import find_column
from liftwise.definitions.parts import MetricPart
from liftwise.errors import QueryError
from liftwise.stats.contrast import Floats
from liftwise.stats.moments import Moments
from liftwise.warehouse.engines.connection import Query
from liftwise.warehouse.engines.dialects import Column
from liftwise.warehouse.queries.blocks import experiment_grid
from liftwise.warehouse.queries.moments import read_moments
from liftwise.warehouse.queries.sums import Block, Variable, as_floats
from liftwise.warehouse.units.aggregates import row_value
from liftwise.warehouse.units.placeholders import is_placeholder_word
from liftwise.warehouse.units.sources import is_empty, same_id
from liftwise.warehouse.units.table import UnitTable
from liftwise.warehouse.values import Value

SAMPLE_ROWS = 100_000
"""About the most events since entry that are looked at one by one."""
FEWEST_SAMPLED_UNITS = 1000
"""A sample has about this many units at least, however many events each has."""
MANY_ROWS = 1_000_000
"""In a larger source, following each secondary metric by day would be a large part of a run's cost."""
_SMALLEST_STEP = 7
_MOST_ID_COLUMNS = 3
_ID_NAME = re.compile(r"(?i:(^|[_ ])(id|uuid|guid|key|no|number|ref))$|[a-z](Id|ID|No)$")

Figures = dict[str, Floats]
"""A statement's columns by name. Null is NaN."""


class VolumeReader:
    """Reads the figures of one source. Metrics that take the same from each row share a number in `series`."""

    def __init__(self, units: UnitTable, source: str) -> None:
        self._units, self._source, self._events = units, source, units.enrolled.events
        self._sources, self._dialect = units.enrolled.sources, units.warehouse.dialect
        self._relation, self._time = self._sources[source], self._sources.time(source)
        self._parts = [part for part in units.enrolled.parts if any(step.source == source for step in part.chain)]
        steps = [step for part in self._parts for step in part.chain if step.source == source]
        distinct = {_what_is_read(step): step for step in steps}
        self._steps = list(distinct.values())
        self.series = {step.name: list(distinct).index(_what_is_read(step)) for step in steps}
        """By metric: the number in the names of its figures, such as the 0 of `counted0`."""
        self.id_columns = self._id_columns()
        """The columns that may identify an event, to judge by their names."""

    def all_rows(self, joined_rows: int) -> Figures:
        """One row for each `day`, with `events`, `newest`, `without_id`, and `counted0`, `total0` and `squares0`.

        If the units have more than `MANY_ROWS` of the source's rows, only the deciding metrics have the last three.
        """
        followed = set(self.series.values()) if joined_rows <= MANY_ROWS else self._deciding_series()
        steps = {index: step for index, step in enumerate(self._steps) if index in followed}
        double = self._dialect.double
        owner = self._events.id_column(self._source)
        has_no_id = is_empty(owner) | is_placeholder_word(owner)
        scan = self._scan({"without_id": sa.case((has_no_id, 1))}, history=True)
        sizes = {
            index: self._dialect.multipliable(sa.func.abs(scan.c[f"value{index}"])).label(f"size{index}")
            for index, step in steps.items()
            if _reads_number(step)
        }
        row = sa.select(scan, *sizes.values()).subquery("sized").c
        day = self._day(row.happened).label("day")
        figures: dict[str, Column] = {"events": sa.func.count(), "newest": sa.func.max(row.happened)}
        figures["without_id"] = sa.func.count(row.without_id)
        figures |= {f"counted{index}": sa.func.count(row[f"value{index}"]) for index in steps}
        for index, size in sizes.items():
            figures[f"total{index}"] = sa.func.sum(row[size.name])
            figures[f"squares{index}"] = sa.func.sum(row[size.name] * row[size.name])
        query = sa.select(day, *(double(column).label(name) for name, column in figures.items()))
        return self._read(query.group_by(sa.literal_column("1")), f"Volume of {self._source} by day")

    def untimed(self) -> int:
        """The number of rows with no time. It has a statement of its own, so that no scan's bounds gain an OR."""
        query = sa.select(sa.func.count()).select_from(self._relation.table)
        query = query.where(self._sources.without_time(self._source))
        return int(self._units.warehouse.rows(query, f"Rows of {self._source} with no time")[0][0])

    def untimed_by_arm(self) -> Moments:
        """The moments of each unit's number of rows with no time."""
        units, key, linked = self._units, self._events.id_column(self._source), self._events.linked_units(self._source)
        rows = sa.select(key.column.label("id")).where(self._sources.without_time(self._source)).subquery("untimed")
        joined = rows.join(linked.table, same_id(replace(key, column=rows.c.id), linked.key))
        by_unit = sa.select(linked.table.c.unit, sa.func.count().label("events")).select_from(joined)
        counts = by_unit.group_by(linked.table.c.unit).subquery("untimed_by_unit")
        table = units.table.outerjoin(counts, counts.c.unit == units.table.c.unit)
        grid = replace(experiment_grid(units), table=table, segments={})
        block = Block([Variable(self._dialect.double(sa.func.coalesce(counts.c.events, 0)))])
        (moments,), _ = read_moments(units.warehouse, grid, [block], f"Rows of {self._source} with no time, by arm")
        return moments.overall

    def sample(self, one_in: int) -> Figures:
        """One row for each `day`, `phase`, `arm` and value of `entered`, over the events of one in so many units.

        It has `events`, `events_squares` and `counted0`, and the flaws `blank0`, `repeats` and `repeated_id0`, each
        also with the endings `_squares` and `_products`. Before entry, only `events` means anything.
        """
        purpose = f"Volume of {self._source} by arm"
        content = {} if self._has_key else self._relation.kinds
        try:
            return self._read(self._sample_query(one_in, list(content)), purpose)
        except QueryError:
            # Some engines cannot compare nested values as text, so rows are then told apart by their other columns.
            plain = [name for name, kind in content.items() if kind != "text"]
            if len(plain) == len(content):
                raise
            return self._read(self._sample_query(one_in, plain), purpose)

    @property
    def _has_key(self) -> bool:
        return bool(self._units.plan.experiment.sources[self._source].key)

    def _deciding_series(self) -> set[int]:
        """The numbers of the series that a primary metric or a guardrail reads."""
        deciding = [outcome for outcome in self._units.plan.outcomes if outcome.role != "secondary"]
        names = [step.name for outcome in deciding for part in outcome.parts for step in part.chain]
        return {self.series[name] for name in names if name in self.series}

    def _id_columns(self) -> list[str]:
        """The likeliest names come first: `order_id` in `orders`, `event_id` or `id`, before `product_id`."""
        if self._has_key:
            return []
        kinds, experiment = self._relation.kinds, self._units.plan.experiment
        of_units = {find_column(name, kinds) for name in ids_of(experiment, self._source).values()}
        named = [name for name in kinds if _ID_NAME.search(name) and name not in of_units]
        likely = (self._source.lower()[:4], "event", "message", "id", "uuid")
        return sorted(named, key=lambda name: not name.lower().startswith(likely))[:_MOST_ID_COLUMNS]

    def _day(self, happened: Column) -> Column:
        return happened if self._time.daily else self._sources.clock.day(happened)

    def _scan(self, columns: Mapping[str, Column], *, history: bool, where: Column | None = None) -> sa.FromClause:
        """The source's rows in the dates that are read, as `happened`, `value0` and so on, and these columns."""
        relation = self._relation
        values = {
            f"value{index}": row_value(relation, step.aggregation, step.expr, step.where)
            for index, step in enumerate(self._steps)
        }
        named = {"happened": self._time.at, **values, **columns}
        query = sa.select(*(column.label(name) for name, column in named.items())).select_from(relation.table)
        since, until = self._events.span(self._source, self._parts, pre_period=history)
        query = query.where(self._sources.between(self._source, since, until), sa.true() if where is None else where)
        return self._dialect.computed_once(query).subquery("scan")

    def _sampled_events(self, one_in: int, content: list[str]) -> sa.FromClause:
        """One row for each event of a sampled unit, with flags for each metric and the columns in `content`."""
        key, linked = self._events.id_column(self._source), self._events.linked_units(self._source)
        relation, units = self._relation, linked.table

        def comparable(name: str) -> Column:
            return Value(relation.table.c[name], relation.kinds[name], self._dialect).id()

        columns = {f"content{index}": comparable(name) for index, name in enumerate(content)}
        for index, name in enumerate(self.id_columns):
            is_given = ~is_empty(Value(relation.table.c[name], relation.kinds[name], self._dialect))
            columns[f"id{index}"] = sa.case((is_given, comparable(name)))
        matches = {
            f"matches{index}": sa.case((relation.matching(step.where), 1), else_=0)
            for index, step in enumerate(self._steps)
            if _reads_number(step)
        }
        # Whole numbers are sampled before the join as well, which spares the engine most of the rows.
        early = self._is_sampled(key, one_in) if key.kind == linked.key.kind == "integer" else None
        scan = self._scan({"owner": key.column, **columns, **matches}, history=False, where=early)
        entry = self._sources.clock.reading(units.c.entry, self._time.daily)
        has_entered = scan.c.happened >= entry
        named = {"day": self._day(scan.c.happened), "phase": units.c.phase, "arm": self._units.enrolled.arm(units)}
        named["entered"] = sa.case((has_entered, 1), else_=0)
        for index, step in enumerate(self._steps):
            value = scan.c[f"value{index}"]
            named[f"counted{index}"] = sa.case((value != 0 if _reads_number(step) else value.is_not(None), 1), else_=0)
            if _reads_number(step):
                named[f"blank{index}"] = sa.case((value.is_(None), scan.c[f"matches{index}"]), else_=0)
        # Rows before entry are only counted, so they lose what tells them apart and fall into a few groups.
        identifying = {"unit": units.c.unit} | {name: scan.c[name] for name in columns}
        named |= {name: sa.case((has_entered, column)) for name, column in identifying.items()}
        joined = scan.join(units, same_id(replace(key, column=scan.c.owner), linked.key))
        query = sa.select(*(column.label(name) for name, column in named.items())).select_from(joined)
        return query.where(self._is_sampled(linked.key, one_in)).subquery("sampled")

    def _is_sampled(self, key: Value, one_in: int) -> Column:
        if one_in == 1:
            return sa.true()
        number = key.column if key.kind == "integer" else self._dialect.hash("volume", key.text())
        return number % one_in == 0

    def _sample_query(self, one_in: int, content: list[str]) -> Query:
        """Counts the copies of each row, adds them up by unit and day, and then over the units."""
        events, double = self._sampled_events(one_in, content), self._dialect.double
        rows = (
            sa.select(events, double(sa.func.count()).label("copies")).group_by(*events.c).subquery("distinct_rows").c
        )
        cell = ("day", "phase", "arm", "entered")
        counted = {"events": sa.func.sum(rows.copies)}
        flaws: dict[str, Column] = {}
        for index, step in enumerate(self._steps):
            counted[f"counted{index}"] = sa.func.sum(rows.copies * rows[f"counted{index}"])
            if _reads_number(step):
                flaws[f"blank{index}"] = sa.func.sum(rows.copies * rows[f"blank{index}"])
        if content:
            flaws["repeats"] = sa.func.sum(rows.copies - 1)
        for index in range(len(self.id_columns)):
            value = rows[f"id{index}"]
            with_id = sa.func.sum(sa.case((value.is_not(None), rows.copies), else_=0))
            flaws[f"repeated_id{index}"] = with_id - sa.func.count(value.distinct())
        keys = [rows[name] for name in cell]
        by_unit = sa.select(*keys, *(double(column).label(name) for name, column in (counted | flaws).items()))
        days = by_unit.group_by(rows.unit, *keys).subquery("unit_days").c

        sums: dict[str, Column] = {name: days[name] for name in (*counted, *flaws)}
        sums |= {f"{name}_squares": days[name] * days[name] for name in ("events", *flaws)}
        sums |= {f"{name}_products": days[name] * days.events for name in flaws}
        keys = [days[name] for name in cell]
        query = sa.select(*keys, *(sa.func.sum(column).label(name) for name, column in sums.items()))
        return query.where(days.arm.is_not(None)).group_by(*keys)

    def _read(self, query: Query, purpose: str) -> Figures:
        names = [column.name for column in query.selected_columns]
        table = as_floats(self._units.warehouse.rows(query, purpose), len(names))
        return dict(zip(names, table.T, strict=True))


def sampling_step(rows: int, units: int) -> int:
    """One in how many of the `units` with events to sample.

    It is 1 or a prime above 5, so that it does not follow a pattern in the ids.
    """
    most = units // FEWEST_SAMPLED_UNITS
    if rows <= SAMPLE_ROWS or most < _SMALLEST_STEP:
        return 1
    candidates = count(max(min(ceil(rows / SAMPLE_ROWS), most), _SMALLEST_STEP))
    return next(step for step in candidates if all(step % factor for factor in range(2, isqrt(step) + 1)))


def _reads_number(step: MetricPart) -> bool:
    return step.aggregation.reads is RowInput.NUMBER


def _what_is_read(step: MetricPart) -> tuple[RowInput, str | None, str | None]:
    return step.aggregation.reads, step.expr, step.where
