"""A source as a relation whose columns and their types are known."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime

import sqlalchemy as sa

from liftwise.definitions.errors import suggest
from liftwise.definitions.ids import split_reference
from liftwise.definitions.models import Source
from liftwise.definitions.plan import Plan
from liftwise.warehouse.clock import Clock
from liftwise.warehouse.connection import Warehouse
from liftwise.warehouse.dialects import Column, Kind
from liftwise.warehouse.errors import DataError
from liftwise.warehouse.files import read_file
from liftwise.warehouse.names import find_column, raw_table
from liftwise.warehouse.values import Value, enclosed, verbatim


@dataclass
class Relation:
    """The scope in which users' SQL is read."""

    name: str
    table: sa.FromClause
    kinds: dict[str, Kind]
    warehouse: Warehouse
    _probed: dict[str, Value] = field(default_factory=dict)

    def column(self, name: str) -> Value:
        found = find_column(name, self.kinds)
        if found is None:
            known = [column for column in self.kinds if not column.startswith("lw_")]
            raise DataError(f"'{self.name}' has no column '{name}'. {suggest(name, known)}")
        return Value(self.table.c[found], self.kinds[found], self.warehouse.dialect)

    def value(self, sql: str) -> Value:
        """A column's name, or any expression."""
        plain = re.fullmatch(r"[^\W\d]\w*", sql) and sql.lower() not in ("true", "false", "null")
        if plain or find_column(sql, self.kinds):
            return self.column(sql)
        if sql not in self._probed:
            probe = sa.select(verbatim(sql).label("value")).select_from(self.table)
            with blamed(f"in '{self.name}', `{sql}` fails"):
                (kind,) = self.warehouse.kinds(probe).values()
            self._probed[sql] = Value(verbatim(sql), kind, self.warehouse.dialect)
        return self._probed[sql]

    def matching(self, where: str | None) -> Column:
        return self.value(where).truth() if where else sa.true()


@dataclass(frozen=True)
class Time:
    """A source's time: as stored, for plain bounds; and in microseconds, for everything else."""

    stored: Column
    at: Column
    daily: bool


class Sources:
    """Opens each of a plan's sources once."""

    def __init__(self, plan: Plan, warehouse: Warehouse) -> None:
        self.plan, self.warehouse, self.clock = plan, warehouse, Clock(plan.dates)
        self._relations: dict[str, Relation] = {}
        self._times: dict[str, Time] = {}

    def __getitem__(self, name: str) -> Relation:
        if name not in self._relations:
            with blamed(f"Source '{name}'"):
                self._relations[name] = self._open(name, self.plan.experiment.sources[name])
        return self._relations[name]

    def time(self, name: str) -> Time:
        if name not in self._times:
            self._times[name] = self._time(self[name], self.plan.experiment.sources[name])
        return self._times[name]

    def between(self, name: str, since: datetime | None, until: datetime) -> Column:
        """Bounds on the stored column. Of a daily source, only whole days are read."""
        time, dialect = self.time(name), self.warehouse.dialect

        def bound(instant: datetime) -> Column:
            return dialect.moment(self.plan.dates.day(instant) if time.daily else instant)

        return sa.and_(*([time.stored >= bound(since)] if since else []), time.stored < bound(until))

    def _open(self, name: str, source: Source) -> Relation:
        if source.file:
            owner, variant = split_reference(self.plan.experiment, self.plan.experiment.variant or "")
            origin = read_file(self.warehouse, source, [variant] if owner == name else [])
        elif source.sql:
            origin = raw_table(enclosed(source.sql)).alias("query")
        else:
            origin = raw_table(self._table_name(str(source.table)))
        kinds = self.warehouse.kinds(sa.select(sa.text("*")).select_from(origin))
        label = sa.quoted_name(name, None)

        def stored(kinds: dict[str, Kind]) -> list[Column]:
            return [sa.column(sa.quoted_name(column, True)) for column in kinds]

        relation = Relation(name, sa.select(*stored(kinds)).select_from(origin).subquery(label), kinds, self.warehouse)
        for derived, sql in source.columns.items():
            value, replaced = relation.value(sql), find_column(derived, relation.kinds)
            others = {column: kind for column, kind in relation.kinds.items() if column != replaced}
            query = sa.select(*stored(others), value.column.label(derived)).select_from(relation.table)
            relation = Relation(name, query.subquery(label), others | {derived: value.kind}, self.warehouse)
        if source.where:
            query = sa.select(relation.table).where(relation.matching(source.where))
            relation = Relation(name, query.subquery(label), relation.kinds, self.warehouse)
        for column in source.categorical:
            relation.column(column)
        return relation

    def _table_name(self, table: str) -> str:
        """Plain names fold as the engine folds them; reserved words and odd ones are quoted."""
        preparer = self.warehouse.connection.dialect.identifier_preparer
        parts = re.findall(r'"(?:[^"]|"")*"|`[^`]*`|[^.]+', table)

        def spelt(part: str) -> str:
            bare = re.fullmatch(r"[^\W\d]\w*", part) and part.lower() not in preparer.reserved_words
            return part if bare or re.fullmatch(r'"(?:[^"]|"")*"|`[^`]*`', part) else preparer.quote_identifier(part)

        return ".".join(map(spelt, parts))

    def _time(self, relation: Relation, source: Source) -> Time:
        value, dialect = relation.column(str(source.time)), self.warehouse.dialect
        if value.is_time:
            return Time(value.column, dialect.micros(value.column), value.kind == "date")
        if not source.time_format and value.kind != "text":
            raise DataError(
                f"Source '{relation.name}': its time, '{source.time}', is a number. Say how to read it with "
                "'time_format' (as \"%Y%m%d\"), or convert it in 'columns'."
            )
        text = sa.func.nullif(sa.func.trim(value.text()), "")
        stamp = dialect.parse_time(text, source.time_format)
        survey = sa.select(sa.func.max(sa.func.length(text)), sa.func.count(stamp)).select_from(relation.table)
        fix = "Say how it is spelt with 'time_format', as in \"%d/%m/%Y\""
        with blamed(f"Source '{relation.name}': '{source.time}' holds text that is not a time. {fix}"):
            longest = self.warehouse.rows(survey, f"Check the times of {relation.name}")[0][0] or 0
        daily = not re.search(r"%-?[HITXcs]", source.time_format) if source.time_format else longest <= 10
        return Time(stamp, dialect.micros(stamp), daily)


@contextmanager
def blamed(context: str) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise type(error)(f"{context}: {error}") from None


def same_id(left: Value, right: Value) -> Column:
    """Ids of different types are compared as text, whole numbers being written without a fraction."""
    if left.kind == right.kind != "text" or {left.kind, right.kind} == {"integer", "number"}:
        return left.column == right.column
    return id_text(left) == id_text(right)


def id_text(value: Value) -> Column:
    whole = value.kind == "number"
    return value.dialect.text(sa.cast(value.column, sa.Numeric(38, 0)) if whole else value.column)
