"""Every way in which engines differ. Time is whole microseconds since 1970, so no interval type is needed."""

import re
from collections.abc import Sequence
from datetime import date, datetime
from typing import Any, Literal

import sqlalchemy as sa

from liftwise.warehouse.errors import DataError

Column = sa.ColumnElement[Any]
Kind = Literal["boolean", "integer", "number", "date", "timestamp", "text"]

_KINDS: dict[Kind, str] = {
    "boolean": r"bool(ean)?",
    "integer": r"u?(tiny|small|big|huge)?int(eger|\d+)?|long",
    "number": r"(double|float\d*|real|decimal|numeric|number|bignumeric)\b.*",
    "date": r"date",
    "timestamp": r"(timestamp|datetime).*",
}


class Dialect:
    """Standard SQL. A subclass holds only what its engine spells otherwise."""

    session: Sequence[str] = ()
    """Run once on connecting."""
    embedded = False
    """Whether it runs in this process: it reads files, hands over Arrow, and may keep temporary tables."""

    def type_name(self, described: Any) -> str:
        """From one entry of a cursor's description."""
        return str(described[1])

    def kind(self, described: Any) -> Kind:
        name = self.type_name(described).lower()
        return next((kind for kind, pattern in _KINDS.items() if re.fullmatch(pattern, name)), "text")

    def micros(self, timestamp: Column) -> Column:
        """Of a time stamp or a date, in UTC."""
        raise NotImplementedError

    def parse_time(self, text: Column, time_format: str | None) -> Column:
        if time_format:
            raise DataError("'time_format' needs DuckDB. Parse the time in the source's 'columns' instead.")
        return sa.cast(text, sa.TIMESTAMP(timezone=True))

    def moment(self, moment: date | datetime) -> Column:
        """A plain literal, so that partitions are pruned."""
        if isinstance(moment, datetime):
            return sa.literal_column(f"TIMESTAMP '{moment:%Y-%m-%d %H:%M:%S.%f}'")
        return sa.literal_column(f"DATE '{moment}'")

    def double(self, value: Any) -> Column:
        return sa.cast(value, sa.Double)

    def text(self, value: Column) -> Column:
        return sa.cast(value, sa.String)

    def without_nan(self, number: Column) -> Column:
        return sa.func.nullif(number, self.double(sa.literal("NaN")))

    def hash(self, text: Column) -> Column:
        """The first 32 bits of its MD5, the same on every engine."""
        raise NotImplementedError


class DuckDB(Dialect):
    session = ("SET TimeZone = 'UTC'", "SET enable_progress_bar = false")
    embedded = True

    def micros(self, timestamp: Column) -> Column:
        return sa.func.epoch_us(timestamp)

    def parse_time(self, text: Column, time_format: str | None) -> Column:
        return sa.func.strptime(text, time_format) if time_format else super().parse_time(text, None)

    def hash(self, text: Column) -> Column:
        return sa.cast(sa.func.concat("0x", sa.func.substr(sa.func.md5(text), 1, 8)), sa.BigInteger)


class PostgreSQL(Dialect):
    session = ("SET TIME ZONE 'UTC'", "SET jit = off")

    def type_name(self, described: Any) -> str:
        return str(described.type_display)

    def micros(self, timestamp: Column) -> Column:
        return sa.cast(sa.func.date_part("epoch", timestamp) * 1_000_000, sa.BigInteger)

    def hash(self, text: Column) -> Column:
        from sqlalchemy.dialects.postgresql import BIT

        digits = sa.func.concat("x", sa.func.substr(sa.func.md5(text), 1, 8))
        return sa.cast(sa.cast(digits, BIT(32)), sa.BigInteger)


DIALECTS: dict[str, Dialect] = {"duckdb": DuckDB(), "postgresql": PostgreSQL()}
