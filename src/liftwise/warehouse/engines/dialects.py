"""How the engines that CI runs differ. Time is whole microseconds since 1970, so no interval type is needed."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import date, datetime
from io import BytesIO
from threading import Timer
from typing import Any, ClassVar, Literal

import pyarrow as pa
import sqlalchemy as sa

from liftwise.errors import DataError
from liftwise.stats.products import TINY

Column = sa.ColumnElement[Any]
Query = sa.Select[*tuple[Any, ...]]
Kind = Literal["boolean", "integer", "number", "date", "timestamp", "text"]

_KINDS: dict[Kind, str] = {
    "boolean": r"bool(ean)?",
    "integer": r"u?(tiny|small|big|huge)?int(eger|\d+)?|long",
    "number": r"(double|float\d*|real|decimal|numeric|number|bignumeric)( precision|\(.*\))?",
    "date": r"date",
    "timestamp": r"(timestamp|datetime)[^\[]*",
}


def time_codes(spellings: str) -> dict[str, str]:
    """An engine's spellings of %Y %y %m %d %H %I %M %S %f %p %b %B %z, in that order."""
    return dict(zip("YymdHIMSfpbBz", spellings.split(), strict=True))


class Dialect:
    """Standard SQL. A subclass holds only what its engine spells, or does, otherwise."""

    extra = ""
    """The pip extra that installs its driver."""
    proven = False
    """Whether CI runs the conformance suite on it. If not, each connection starts with a known answer."""
    embedded = False
    """Whether it runs in this process: it reads files, and may keep temporary tables."""
    distributed = True
    """Whether a window over one large partition would leave all but one of its machines idle."""
    time_parser = "to_timestamp"
    time_codes: ClassVar[Mapping[str, str]] = {}
    time_quote = '"'

    def connect_args(self, url: sa.URL) -> dict[str, Any]:
        return {}

    def prepare(self, connection: sa.Connection, seconds: int) -> None:
        """Pins UTC and sets the time limit. Called on connecting, and after each rollback."""
        raise NotImplementedError

    @contextmanager
    def limited(self, connection: sa.Connection, seconds: int) -> Iterator[None]:
        """Surrounds each statement, for an engine with no time limit of its own."""
        yield

    def cancel(self, driver: Any, cursor: Any) -> None:
        """Stops the running statement."""
        cursor.cancel()

    def dropped(self, error: BaseException) -> bool:
        """Whether the driver's error is a lost connection that SQLAlchemy does not know as one."""
        return False

    def arrow(self, connection: sa.Connection, sql: str) -> pa.Table:
        result = connection.exec_driver_sql(sql)
        names = list(result.keys())
        batches = [
            pa.table([pa.array(column) for column in zip(*rows, strict=True)], names)
            for rows in result.partitions(50_000)
        ]
        return pa.concat_tables(batches or [pa.table({name: [] for name in names})], promote_options="permissive")

    def type_name(self, described: Any) -> str:
        """From one entry of a cursor's description."""
        return str(described[1])

    def kind(self, described: Any) -> Kind:
        name = self.type_name(described).lower()
        return next((kind for kind, pattern in _KINDS.items() if re.fullmatch(pattern, name)), "text")

    def micros(self, timestamp: Column) -> Column:
        """Of a time stamp or a date, in UTC."""
        return sa.func.unix_micros(sa.cast(timestamp, sa.TIMESTAMP))

    def parse_iso(self, text: Column) -> Column:
        return sa.cast(text, sa.TIMESTAMP(timezone=True))

    def parse_time(self, text: Column, time_format: str) -> Column:
        def spelt(match: re.Match[str]) -> str:
            if match[1] is None:
                return f"{self.time_quote}{match[0]}{self.time_quote}"
            if match[1] not in self.time_codes:
                raise DataError(f"this warehouse has no {match[0]}. Parse the time in the source's 'columns'.")
            return self.time_codes[match[1]]

        parsed: Column = getattr(sa.func, self.time_parser)(text, re.sub(r"%-?(.)|[A-Za-z]+", spelt, time_format))
        return parsed

    def moment(self, moment: date | datetime) -> Column:
        """A plain literal, so that partitions are pruned."""
        if isinstance(moment, datetime):
            return sa.literal_column(f"TIMESTAMP '{moment:%Y-%m-%d %H:%M:%S.%f}'")
        return sa.literal_column(f"DATE '{moment}'")

    def double(self, value: Any) -> Column:
        """A fraction is written as text: as a numeral it would be read as a decimal, and rounded twice."""
        if isinstance(value, float):
            value = sa.literal(repr(float(value)).replace("inf", "Infinity").replace("nan", "NaN"))
        return sa.cast(value, sa.Double)

    def text(self, value: Column) -> Column:
        """It sorts by code point."""
        return sa.cast(value, sa.String)

    def decimal(self, number: Column) -> Column:
        """With nine places."""
        return sa.cast(number, sa.Numeric(38, 9))

    def without_nan(self, number: Column) -> Column:
        return sa.func.nullif(number, self.double(float("nan")))

    def hash(self, *parts: Column | str) -> Column:
        """The first 32 bits of the MD5 of texts joined by colons, the same on every engine."""
        texts = [part if isinstance(part, str) else sa.func.coalesce(part, "") for part in parts]
        joined = sa.func.concat(*[each for text in texts for each in (":", text)][1:], "")
        return self.from_hex(sa.func.substr(self.md5(joined), 1, 8))

    def md5(self, text: Column) -> Column:
        return sa.func.md5(text)

    def from_hex(self, digits: Column) -> Column:
        return sa.cast(sa.func.concat("0x", digits), sa.BigInteger)

    def computed_once(self, query: Query) -> Query:
        """For a subquery whose columns are each used many times."""
        return query

    def multipliable(self, number: Column) -> Column:
        """A double whose cube can be summed without an error."""
        return number

    def bundled(self, doubles: list[str]) -> list[str]:
        """A select list, with arrays of these in it if the engine could not hold so many columns."""
        return doubles


class DuckDB(Dialect):
    proven = embedded = True
    distributed = False

    def prepare(self, connection: sa.Connection, seconds: int) -> None:
        """The buffer lets it make the next batch of rows while NumPy works on the last."""
        settings = ["TimeZone = 'UTC'", "enable_progress_bar = false", "streaming_buffer_size = '32MB'"]
        connection.exec_driver_sql("; ".join(f"SET {setting}" for setting in settings))

    @contextmanager
    def limited(self, connection: sa.Connection, seconds: int) -> Iterator[None]:
        timer = Timer(seconds, connection.connection.interrupt)
        timer.daemon = True
        timer.start()
        try:
            yield
        finally:
            timer.cancel()

    def cancel(self, driver: Any, cursor: Any) -> None:
        driver.interrupt()

    def arrow(self, connection: sa.Connection, sql: str) -> pa.Table:
        return connection.exec_driver_sql(sql, execution_options={"duckdb_arrow": True}).arrow  # type: ignore[attr-defined]

    def micros(self, timestamp: Column) -> Column:
        return sa.func.epoch_us(timestamp)

    def parse_time(self, text: Column, time_format: str) -> Column:
        return sa.func.strptime(text, time_format)

    def multipliable(self, number: Column) -> Column:
        return sa.case((sa.func.abs(number) < self.double(TINY), self.double(0)), else_=number)


class PostgreSQL(Dialect):
    extra, proven, distributed = "postgres", True, False
    time_codes = time_codes("YYYY YY MM DD HH24 HH12 MI SS US AM Mon Month TZHTZM")
    planning = ("jit = off", "enable_nestloop = off")

    def connect_args(self, url: sa.URL) -> dict[str, Any]:
        usual = {"connect_timeout": 15, "application_name": "liftwise", "client_encoding": "utf8"}
        return {key: value for key, value in usual.items() if key not in url.query} | {"prepare_threshold": None}

    def prepare(self, connection: sa.Connection, seconds: int) -> None:
        """One read-only snapshot serves all statements, and nothing outlives it on a pooled connection.

        The planner takes a filter on a window's result to leave a row or two, and would then loop over events.
        """
        settings = ["TIME ZONE 'UTC'", f"statement_timeout = '{seconds}s'", "extra_float_digits = 3"]
        settings += self.planning
        connection.exec_driver_sql(
            "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY"
            + "".join(f"; SET LOCAL {setting}" for setting in settings)
        )

    def cancel(self, driver: Any, cursor: Any) -> None:
        driver.cancel_safe()

    def dropped(self, error: BaseException) -> bool:
        """Also in COPY, which SQLAlchemy does not see."""
        return type(error).__name__ in ("OperationalError", "AdminShutdown", "IdleInTransactionSessionTimeout")

    def arrow(self, connection: sa.Connection, sql: str) -> pa.Table:
        """COPY is several times faster than fetching rows, and makes no Python object for a value."""
        from pyarrow import csv

        types = {"float8": pa.float64(), "text": pa.string(), "varchar": pa.string()}
        types |= dict.fromkeys(["int2", "int4", "int8"], pa.int64())
        described = connection.exec_driver_sql(f"SELECT * FROM ({sql}) AS typed LIMIT 0").cursor.description
        columns = {str(each[0]): types.get(self.type_name(each)) for each in described}
        if None in columns.values():
            return super().arrow(connection, sql)
        content = BytesIO()
        with connection.connection.cursor().copy(f"COPY ({sql}) TO STDOUT (FORMAT csv, HEADER)") as copy:
            content.writelines(copy)
        return csv.read_csv(
            pa.py_buffer(content.getbuffer()),
            parse_options=csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
            convert_options=csv.ConvertOptions(
                column_types=columns, null_values=[""], strings_can_be_null=True, quoted_strings_can_be_null=False
            ),
        )

    def type_name(self, described: Any) -> str:
        return str(described.type_display)

    def micros(self, timestamp: Column) -> Column:
        return sa.cast(sa.func.date_part("epoch", timestamp) * 1_000_000, sa.BigInteger)

    def text(self, value: Column) -> Column:
        return super().text(value).collate("C")

    def from_hex(self, digits: Column) -> Column:
        from sqlalchemy.dialects.postgresql import BIT

        return sa.cast(sa.cast(sa.func.concat("x", digits), BIT(32)), sa.BigInteger)

    def computed_once(self, query: Query) -> Query:
        return query.offset(0)

    def multipliable(self, number: Column) -> Column:
        """Overflow and underflow are errors here, but infinity and zero multiply freely."""
        size, double = sa.func.abs(number), self.double
        return sa.case((size > double(1e90), double(float("inf"))), (size < double(TINY), 0), else_=number)

    def bundled(self, doubles: list[str]) -> list[str]:
        """A statement may have 1,664 columns."""
        return doubles if len(doubles) < 1500 else [f"ARRAY[{', '.join(doubles)}]"]


class Trino(Dialect):
    extra, proven = "trino", True
    time_parser, time_quote = "parse_datetime", "'"
    time_codes = time_codes("yyyy yy MM dd HH hh mm ss SSSSSS a MMM MMMM Z")
    _PASSING = r"REMOTE_(TASK_ERROR|TASK_MISMATCH|HOST_GONE)|PAGE_TRANSPORT_.*|TOO_MANY_REQUESTS_FAILED|SERVER_S.*"

    def connect_args(self, url: sa.URL) -> dict[str, Any]:
        """The driver takes any port but 443 for plain HTTP, over which it sends no credentials."""
        signed = url.password or {"access_token", "cert", "externalAuthentication"} & set(url.query)
        secure = "https" if signed and "allow_insecure_auth" not in url.query else None
        return {"timezone": "UTC", "http_scheme": url.query.get("http_scheme", secure)}

    def prepare(self, connection: sa.Connection, seconds: int) -> None:
        connection.exec_driver_sql(f"SET SESSION query_max_run_time = '{seconds}s'")

    def dropped(self, error: BaseException) -> bool:
        lost = type(error).__name__ == "TrinoConnectionError" or re.match(r"error 50[234]", str(error))
        return bool(lost or re.fullmatch(self._PASSING, getattr(error, "error_name", None) or ""))

    def micros(self, timestamp: Column) -> Column:
        return sa.cast(sa.func.to_unixtime(self._stamp(timestamp)) * 1_000_000, sa.BigInteger)

    def parse_iso(self, text: Column) -> Column:
        return self._stamp(sa.func.regexp_replace(text, r"(?<=\d)T", " "))

    def _stamp(self, value: Column) -> Column:
        from trino.sqlalchemy.datatype import TIMESTAMP

        return sa.cast(value, TIMESTAMP(6, timezone=True))

    def without_nan(self, number: Column) -> Column:
        return sa.case((sa.not_(sa.func.is_nan(number, type_=sa.Boolean)), number))

    def md5(self, text: Column) -> Column:
        return sa.func.to_hex(sa.func.md5(sa.func.to_utf8(text)))

    def from_hex(self, digits: Column) -> Column:
        return sa.func.from_base(digits, 16)
