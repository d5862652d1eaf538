"""A source as a relation whose columns and their types are known."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from datetime import date, datetime
from typing import Any

import sqlalchemy as sa

from liftwise.definitions.catalog import words_in
from liftwise.definitions.ids import ids_of, link_of, names_in, split_reference
from liftwise.definitions.models import Source
from liftwise.definitions.plan import Plan
from liftwise.definitions.suggestions import nearest, suggest
from liftwise.errors import DataError, WrongKey, blamed
from liftwise.warehouse.clock import DAY, Clock
from liftwise.warehouse.engines.connection import Query, Warehouse
from liftwise.warehouse.engines.dialects import Column, Kind
from liftwise.warehouse.files.inference import Fault, Role, is_daily
from liftwise.warehouse.files.loading import Table, read_file
from liftwise.warehouse.names import find_column, raw_table
from liftwise.warehouse.values import Value, enclosed, verbatim

_SORTABLE = {"%Y-%m-%d": 10, "%Y/%m/%d": 10, "%Y%m%d": 8}
"""Spellings of a date that sort as dates do, with their lengths."""
_ENOUGH_MIDNIGHTS = 100
_HEADER = " If that is not the file's header, set 'skip' or 'delimiter'."


@dataclass
class Relation:
    """The scope in which users' SQL is read."""

    name: str
    table: sa.FromClause
    kinds: dict[str, Kind]
    warehouse: Warehouse
    faults: dict[str, Fault] = field(default_factory=dict)
    hint: str = ""
    """Said of a column that is not there."""
    without_nan: Collection[str] = ()
    _probed: dict[str, Value] = field(default_factory=dict, init=False)

    def column(self, name: str) -> Value:
        found = find_column(name, self.kinds)
        if found is None:
            known = [column for column in self.kinds if not column.startswith("lw_")]
            raise DataError(
                f"'{self.name}' has no column '{name}'. {suggest(name, known)}{self.hint * (not nearest(name, known))}"
            )
        fault = self.faults.get(found)
        if fault and fault.fatal:
            raise DataError(fault.message)
        message, may_be_nan = fault.message if fault else None, found not in self.without_nan
        return Value(self.table.c[found], self.kinds[found], self.warehouse.dialect, message, may_be_nan)

    def value(self, sql: str, *, repairing: bool = False) -> Value:
        """A column's name, or any expression. Only one that is `repairing` may read a file's faulty column."""
        plain = re.fullmatch(r"[^\W\d]\w*", sql) and sql.lower() not in ("true", "false", "null")
        if plain or find_column(sql, self.kinds):
            return self.column(sql)
        if sql not in self._probed:
            faulty = [name for name in self.faults if name.casefold() in names_in(sql)]
            for name in () if repairing else faulty:
                self.column(name)
            why = "".join(f"{self.faults[name].message} As it is, " for name in faulty[:1])
            probe = sa.select(verbatim(sql).label("value")).select_from(self.table)
            with blamed(f"{why}in '{self.name}', `{sql}` fails"):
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
    partition: tuple[Column, Callable[[date], Any]] | None = None
    """Where dates are stored as time stamps, or as text or integers that sort: that column, and how it spells a day."""


class Sources:
    """Opens each of a plan's sources once."""

    def __init__(self, plan: Plan, warehouse: Warehouse) -> None:
        self.plan, self.warehouse, self.clock = plan, warehouse, Clock(plan.dates)
        self._relations: dict[str, Relation] = {}
        self._joinable = {plan.experiment.assignment}
        self._times: dict[str, Time] = {}

    def __getitem__(self, name: str) -> Relation:
        if name not in self._relations:
            with blamed(f"Source '{name}'"):
                self._relations[name] = self._open(name, self.plan.experiment.sources[name])
        if name not in self._joinable:
            self._refuse_ambiguous_ids(name)
            self._joinable.add(name)
        return self._relations[name]

    def time(self, name: str) -> Time:
        if name not in self._times:
            self._times[name] = self._time(self[name], self.plan.experiment.sources[name])
        return self._times[name]

    def between(self, name: str, since: datetime | None, until: datetime) -> Column:
        """Bounds on the stored column. Of a daily source, only whole days are read."""
        time, dialect = self.time(name), self.warehouse.dialect

        column, spelt = time.partition or (time.stored, dialect.moment)

        def bound(instant: datetime) -> Any:
            return spelt(self.plan.dates.day(instant) if time.daily else instant)

        return sa.and_(*([column >= bound(since)] if since else []), column < bound(until))

    def _open(self, name: str, source: Source) -> Relation:
        faults: dict[str, Fault] = {}
        if source.file:
            origin, faults = self._read_file(name, source)
        elif source.sql:
            origin = raw_table(enclosed(source.sql)).alias("query")
        else:
            origin = raw_table(self._table_name(str(source.table)))
        kinds = self.warehouse.kinds(sa.select(sa.text("*")).select_from(origin))
        label, without_nan = sa.quoted_name(name, None), self.warehouse.frames.get(source.table or "", set())

        def stored(kinds: dict[str, Kind]) -> list[Column]:
            return [sa.column(sa.quoted_name(column, True)) for column in kinds]

        def over(query: Query, kinds: dict[str, Kind]) -> Relation:
            hint = _HEADER * bool(source.file)
            return Relation(name, query.subquery(label), kinds, self.warehouse, faults, hint, without_nan)

        relation = over(sa.select(*stored(kinds)).select_from(origin), kinds)
        for derived, sql in source.columns.items():
            value, replaced = relation.value(sql, repairing=True), find_column(derived, relation.kinds)
            if (engine := self.warehouse.connection.dialect).requires_name_normalize:
                derived = str(engine.denormalize_name(derived))
            others = {column: kind for column, kind in relation.kinds.items() if column != replaced}
            query = sa.select(*stored(others), value.column.label(derived)).select_from(relation.table)
            faults = {column: fault for column, fault in faults.items() if column != replaced}
            without_nan = without_nan - {replaced}
            relation = over(query, others | {derived: value.kind})
        if source.where:
            relation = over(sa.select(relation.table).where(relation.matching(source.where)), relation.kinds)
        for column in source.categorical:
            relation.column(column)
        return relation

    def _read_file(self, name: str, source: Source) -> Table:
        """An analysis types only the columns that it mentions. A plan with no outcomes explores all of them."""
        e = self.plan.experiment
        roles: dict[str, Role] = dict.fromkeys(source.categorical, "label")
        named: list[tuple[str | None, Role]] = [(e.cluster, "id"), (e.variant, "arm")]
        for reference, role in named:
            owner, column = split_reference(e, reference or "")
            roles |= {column: role} if reference and owner == name else {}
        roles |= dict.fromkeys(ids_of(e, name).values(), "id")
        roles |= {source.time: "time"} if source.time else {}
        whole = not self.plan.outcomes or name == e.population
        texts = set(words_in(e.model_dump(exclude_defaults=True, exclude={"learner"})))
        return read_file(self.warehouse, source, roles, None if whole else texts)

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
        if value.kind == "timestamp" and self._only_midnights(relation, value):
            midnight = value.column, lambda day: dialect.moment(datetime(day.year, day.month, day.day))
            return Time(value.column, dialect.micros(value.column), True, midnight)
        if value.is_time:
            return Time(value.column, dialect.micros(value.column), value.kind == "date")
        if not source.time_format and value.kind != "text":
            raise DataError(
                f"Source '{relation.name}': its time, '{source.time}', is a number. Say how to read it with "
                "'time_format' (as \"%Y%m%d\"), or convert it in 'columns'."
            )
        text, spelling = sa.func.nullif(sa.func.trim(value.text()), ""), source.time_format or "%Y-%m-%d"
        fix = "Say how it is spelt with 'time_format', as in \"%d/%m/%Y\""
        with blamed(f"Source '{relation.name}': '{source.time}' holds text that is not a time. {fix}"):
            stamp = dialect.parse_time(text, source.time_format) if source.time_format else dialect.parse_iso(text)
            length = sa.func.length(value.text())
            # Engines read 03/04/2026 each in their own way, or as the year 3.
            stray = sa.case((sa.func.substr(text, 5, 1).not_in(["-", "/"]), text), (sa.func.length(text) < 8, text))
            figures = [sa.func.min(stray), sa.func.min(length), sa.func.max(length), sa.func.max(sa.func.length(text))]
            slashed = sa.func.count(sa.case((sa.func.substr(text, 5, 1) == "/", 1)))
            survey = sa.select(*figures, slashed, sa.func.max(stamp).is_(None)).select_from(relation.table)
            ((odd, shortest, longest, trimmed, slashes, _),) = self.warehouse.rows(
                survey, f"Check the times of {relation.name}"
            )
            if odd and not source.time_format:
                raise DataError(f"found '{odd[:60]}'.")
        daily = is_daily(source.time_format) if source.time_format else (trimmed or 0) <= 10
        sortable = _SORTABLE.get(spelling) == shortest == longest == trimmed and (source.time_format or not slashes)
        if sortable and value.kind != "number":
            kind = int if value.kind == "integer" else str
            return Time(stamp, dialect.micros(stamp), daily, (value.column, lambda day: kind(f"{day:{spelling}}")))
        return Time(stamp, dialect.micros(stamp), daily)

    def _only_midnights(self, relation: Relation, time: Value) -> bool:
        """Dates are often stored as time stamps. Read as instants, the day of entry would fall into the
        pre-period and bias CUPED. For real time stamps this stops at the first row."""
        dates, dialect = self.plan.dates, self.warehouse.dialect
        bounds = [time.column < dialect.moment(dates.horizon())]
        bounds += [time.column >= dialect.moment(dates.start - self.plan.experiment.pre_period)] if dates.start else []
        rows = sa.select(sa.literal(1)).select_from(relation.table).where(*bounds)

        def found(query: Query) -> int:
            return len(self.warehouse.execute(self.warehouse.sql(query)))

        off_midnight = rows.where(dialect.micros(time.column) % DAY != 0)
        return not found(off_midnight.limit(1)) and found(rows.limit(_ENOUGH_MIDNIGHTS)) == _ENOUGH_MIDNIGHTS

    def _refuse_ambiguous_ids(self, name: str) -> None:
        """Against numbers, the text ids 007 and 7 are one. Where they are two units, neither may be joined."""
        e = self.plan.experiment
        try:
            link = link_of(e, name)
            pair = {e.assignment: ids_of(e, e.assignment)[link.kind], name: link.column}
        except (WrongKey, KeyError):  # It is not joined to the assignment's own ids.
            return
        keys = {source: (self._relations.get(source) or self[source]).column(column) for source, column in pair.items()}
        if not _text_and_number(*keys.values()):
            return
        (source, key), (other, _) = sorted(keys.items(), key=lambda item: item[1].kind != "text")
        if source == e.assignment or not e.sources[source].time:
            spelt = sa.select(key.text().label("spelt"), key.digits().label("digits"))
            c = spelt.select_from(self._relations[source].table).subquery("ids").c
            low, high = sa.func.min(c.spelt), sa.func.max(c.spelt)
            twins = sa.select(low, high).where(c.digits.is_not(None)).group_by(c.digits).having(low != high)
            for one, another in self.warehouse.rows(twins.order_by(low).limit(1), f"Check the ids of {source}"):
                raise DataError(
                    f"'{pair[other]}' in '{other}' is a number, so it cannot tell apart the ids '{one}' and "
                    f"'{another}' of '{pair[source]}' in '{source}'. Store both columns as text."
                )


def _text_and_number(left: Value, right: Value) -> bool:
    return {left.kind, right.kind} in ({"text", "integer"}, {"text", "number"})


def same_id(left: Value, right: Value) -> Column:
    """Text is compared with a number by its digits, so that no engine casts one of them in its own way."""
    if _text_and_number(left, right):
        return left.digits() == right.digits()
    return left.column == right.column if left.kind == right.kind != "text" else left.text() == right.text()
