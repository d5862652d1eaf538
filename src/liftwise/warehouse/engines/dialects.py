"""What SQL engines do differently: the base class, and the engines that CI runs.

Times are handled as whole microseconds since 1970, so no engine's interval type is needed.
"""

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
"""Any SQL expression."""
Query = sa.Select[*tuple[Any, ...]]
Kind = Literal["boolean", "integer", "number", "date", "timestamp", "text"]
"""The types of column that liftwise tells apart. Any other type counts as text."""

_TYPE_NAME_PATTERNS: dict[Kind, str] = {
    "boolean": r"bool(ean)?",
    "integer": r"u?(tiny|small|big|huge)?int(eger|\d+)?|long",
    "number": r"(double|float\d*|real|decimal|numeric|number|bignumeric)( precision|\(.*\))?",
    "date": r"date",
    "timestamp": r"(timestamp|datetime)[^\[]*",
}


ORACLE_TIME_CODES = {
    "%Y": "YYYY",
    "%y": "YY",
    "%m": "MM",
    "%d": "DD",
    "%H": "HH24",
    "%I": "HH12",
    "%M": "MI",
    "%S": "SS",
    "%p": "AM",
    "%z": "TZHTZM",
}
"""The format codes that PostgreSQL and Snowflake both took from Oracle, by strptime directive."""
JAVA_TIME_CODES = {
    "%Y": "yyyy",
    "%y": "yy",
    "%m": "MM",
    "%d": "dd",
    "%H": "HH",
    "%I": "hh",
    "%M": "mm",
    "%S": "ss",
    "%f": "SSSSSS",
    "%p": "a",
    "%b": "MMM",
    "%B": "MMMM",
}
"""The format codes that Trino and Databricks both took from Java, by strptime directive."""


class Dialect:
    """The behaviour of standard SQL, which each engine overrides where it differs. Instances hold no state.

    A new engine must give `pip_extra`, `prepare` and `time_codes`, and be listed in `DIALECTS` in urls.py. Until it is
    `proven`, the self-test runs on each connection and names the first construct that needs an override.
    """

    pip_extra = ""
    """The pip extra that installs its driver."""
    proven = False
    """Whether CI runs the conformance suite on it. If not, each connection starts with the self-test."""
    embedded = False
    """Whether it runs in this process: it reads files, and may keep temporary tables."""
    distributed = True
    """Whether a window over one large partition would leave all but one of its machines idle."""
    has_snapshot = False
    """Whether a connection's statements all see one state of the data, which a new connection would not see."""
    time_parser = "to_timestamp"
    """The SQL function that parses text by a format."""
    time_codes: ClassVar[Mapping[str, str]] = {}
    """The engine's code for each strptime directive."""
    time_quote = '"'
    """The character that quotes literal text inside a time format."""

    def connect_args(self, url: sa.URL) -> dict[str, Any]:
        """Returns the extra arguments for the driver's `connect`."""
        return {}

    def prepare(self, connection: sa.Connection, timeout_seconds: int) -> None:
        """Sets the session to UTC and gives it a time limit. It is called on each new connection."""
        raise NotImplementedError

    def recover(self, connection: sa.Connection, timeout_seconds: int) -> None:
        """Makes a server's session usable again after a statement has failed."""
        connection.rollback()
        self.prepare(connection, timeout_seconds)

    @contextmanager
    def limited(self, connection: sa.Connection, timeout_seconds: int) -> Iterator[None]:
        """Enforces the time limit around one statement, on an engine that has no limit of its own."""
        yield

    def cancel(self, dbapi_connection: Any, cursor: Any) -> None:
        """Stops the running statement."""
        cursor.cancel()

    def dropped(self, error: BaseException) -> bool:
        """Whether the driver's error is a lost connection that SQLAlchemy does not know as one."""
        return False

    def arrow(self, connection: sa.Connection, sql: str) -> pa.Table:
        """Runs a query and returns its result as an Arrow table."""
        result = connection.exec_driver_sql(sql)
        names = list(result.keys())
        batches = [
            pa.table([pa.array(column) for column in zip(*rows, strict=True)], names)
            for rows in result.partitions(50_000)
        ]
        return pa.concat_tables(batches or [pa.table({name: [] for name in names})], promote_options="permissive")

    def type_name(self, column_description: Any) -> str:
        """Returns the engine's name for a column's type, from that column's entry in `cursor.description`."""
        _, type_code, *_ = column_description
        return str(type_code)

    def kind(self, column_description: Any) -> Kind:
        """Classifies a column's type, from that column's entry in `cursor.description`."""
        name = self.type_name(column_description).lower()
        return next((kind for kind, pattern in _TYPE_NAME_PATTERNS.items() if re.fullmatch(pattern, name)), "text")

    def micros(self, timestamp: Column) -> Column:
        """Converts a time stamp or a date to microseconds since 1970 in UTC."""
        return sa.func.unix_micros(sa.cast(timestamp, sa.TIMESTAMP))

    def parse_iso(self, text: Column) -> Column:
        """Parses ISO 8601 text as a time stamp."""
        return sa.cast(text, sa.TIMESTAMP(timezone=True))

    def parse_time(self, text: Column, time_format: str) -> Column:
        """Parses text as a time stamp by a strptime format, which is translated to the engine's own codes."""

        def translate(match: re.Match[str]) -> str:
            if match["letter"] is None:
                return f"{self.time_quote}{match[0]}{self.time_quote}"
            directive = f"%{match['letter']}"
            if directive not in self.time_codes:
                raise DataError(f"this warehouse has no {match[0]}. Parse the time in the source's 'columns'.")
            return self.time_codes[directive]

        engine_format = re.sub(r"%-?(?P<letter>.)|[A-Za-z]+", translate, time_format)  # A directive, or literal text.
        parsed: Column = getattr(sa.func, self.time_parser)(text, engine_format)
        return parsed

    def moment(self, when: date | datetime) -> Column:
        """Writes a date or a time stamp as a plain literal, which lets the engine skip partitions."""
        if isinstance(when, datetime):
            return sa.literal_column(f"TIMESTAMP '{when:%Y-%m-%d %H:%M:%S.%f}'")
        return sa.literal_column(f"DATE '{when}'")

    def double(self, value: Any) -> Column:
        """Casts to a double.

        A Python float is sent as text, since a numeral would be read as a decimal and rounded twice.
        """
        if isinstance(value, float):
            value = sa.literal(repr(float(value)).replace("inf", "Infinity").replace("nan", "NaN"))
        return sa.cast(value, sa.Double)

    def text(self, value: Column) -> Column:
        """Casts to text that sorts by code point."""
        return sa.cast(value, sa.String)

    def decimal(self, number: Column) -> Column:
        """Casts to a decimal with nine places."""
        return sa.cast(number, sa.Numeric(38, 9))

    def without_nan(self, number: Column) -> Column:
        """Replaces NaN with null."""
        return sa.func.nullif(number, self.double(float("nan")))

    def hash(self, *parts: Column | str) -> Column:
        """Hashes texts to an integer that is the same on every engine.

        The integer is the first eight hexadecimal digits of the MD5 of the texts joined by colons.
        """
        texts: list[Column | str] = [part if isinstance(part, str) else sa.func.coalesce(part, "") for part in parts]
        pieces = [texts[0]]
        for text in texts[1:]:
            pieces += [":", text]
        joined = sa.func.concat(*pieces, "")  # Some engines' concat needs two arguments.
        return self.from_hex(sa.func.substr(self.md5(joined), 1, 8))

    def md5(self, text: Column) -> Column:
        """Returns the MD5 of a text, in hexadecimal digits."""
        return sa.func.md5(text)

    def from_hex(self, digits: Column) -> Column:
        """Converts eight hexadecimal digits to an integer."""
        return sa.cast(sa.func.concat("0x", digits), sa.BigInteger)

    def computed_once(self, query: Query) -> Query:
        """Stops the planner from inlining a subquery, and so from recomputing a column wherever it is used.

        It changes no result, only the time taken.
        """
        return query

    def multipliable(self, number: Column) -> Column:
        """Guards a double so that summing its squares and cubes cannot raise an overflow or underflow error.

        Without it, one value such as 1e-200 would fail the statement, and every metric in it, on PostgreSQL.
        """
        return number

    def bundled(self, doubles: list[str]) -> list[str]:
        """Returns a select list for these doubles, packed into an array if the engine cannot return so many columns."""
        return doubles


class DuckDB(Dialect):
    """DuckDB, which runs in this process and also reads files and DataFrames."""

    proven = True
    embedded = True
    distributed = False

    def prepare(self, connection: sa.Connection, timeout_seconds: int) -> None:
        """Applies settings that affect only this connection.

        The streaming buffer lets DuckDB work ahead while NumPy reads a batch.
        """
        settings = ["TimeZone = 'UTC'", "enable_progress_bar = false", "streaming_buffer_size = '32MB'"]
        connection.exec_driver_sql("; ".join(f"SET {setting}" for setting in settings))

    @contextmanager
    def limited(self, connection: sa.Connection, timeout_seconds: int) -> Iterator[None]:
        timer = Timer(timeout_seconds, connection.connection.interrupt)
        timer.daemon = True
        timer.start()
        try:
            yield
        finally:
            timer.cancel()

    def cancel(self, dbapi_connection: Any, cursor: Any) -> None:
        dbapi_connection.interrupt()

    def arrow(self, connection: sa.Connection, sql: str) -> pa.Table:
        return connection.exec_driver_sql(sql, execution_options={"duckdb_arrow": True}).arrow  # type: ignore[attr-defined]

    def micros(self, timestamp: Column) -> Column:
        return sa.func.epoch_us(timestamp)

    def parse_time(self, text: Column, time_format: str) -> Column:
        return sa.func.strptime(text, time_format)

    def multipliable(self, number: Column) -> Column:
        return sa.case((sa.func.abs(number) < self.double(TINY), self.double(0)), else_=number)


class PostgreSQL(Dialect):
    """PostgreSQL, through psycopg 3."""

    pip_extra = "postgres"
    proven = True
    distributed = False
    time_codes = ORACLE_TIME_CODES | {"%f": "US", "%b": "Mon", "%B": "Month"}
    has_snapshot = True
    planning = ("jit = off", "enable_nestloop = off")
    _LARGEST_TO_CUBE = 1e90
    """The cubes of larger values could add up to more than a double holds."""
    _MOST_COLUMNS = 1500
    """A statement may have 1,664 columns, and some are needed for the keys of groups."""
    _LOST_CONNECTION = ("OperationalError", "AdminShutdown", "CrashShutdown", "IdleInTransactionSessionTimeout")
    _LOST_SNAPSHOT = ("SerializationFailure", "DeadlockDetected", "SnapshotTooOld")
    """A replica cancels a long snapshot with one of the first two, as a "conflict with recovery"."""

    def connect_args(self, url: sa.URL) -> dict[str, Any]:
        defaults = {"connect_timeout": 15, "application_name": "liftwise", "client_encoding": "utf8"}
        return {key: value for key, value in defaults.items() if key not in url.query} | {"prepare_threshold": None}

    def prepare(self, connection: sa.Connection, timeout_seconds: int) -> None:
        """Starts one read-only snapshot for all statements, with settings that end with it, as a pooler needs.

        Nested loops are off because the planner expects a filter on a window function to leave a row or two, and
        would then scan the events once for each unit.
        """
        settings = ["TIME ZONE 'UTC'", f"statement_timeout = '{timeout_seconds}s'", "extra_float_digits = 3"]
        settings += self.planning
        connection.exec_driver_sql(
            "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY"
            + "".join(f"; SET LOCAL {setting}" for setting in settings)
            + "; SAVEPOINT liftwise"
        )

    def recover(self, connection: sa.Connection, timeout_seconds: int) -> None:
        """Undoes the failed statement alone, so that the next ones still see the same snapshot."""
        connection.exec_driver_sql("ROLLBACK TO SAVEPOINT liftwise")

    def cancel(self, dbapi_connection: Any, cursor: Any) -> None:
        dbapi_connection.cancel_safe()

    def dropped(self, error: BaseException) -> bool:
        """Recognises a lost connection by the error's class, because SQLAlchemy does not see the errors of COPY."""
        return type(error).__name__ in (*self._LOST_CONNECTION, *self._LOST_SNAPSHOT)

    def arrow(self, connection: sa.Connection, sql: str) -> pa.Table:
        """Fetches with COPY where the column types allow it, which is several times faster than fetching rows."""
        from pyarrow import csv

        types = {"float8": pa.float64(), "text": pa.string(), "varchar": pa.string()}
        types |= dict.fromkeys(["int2", "int4", "int8"], pa.int64())
        description = connection.exec_driver_sql(f"SELECT * FROM ({sql}) AS typed LIMIT 0").cursor.description
        columns = {}
        for column_description in description:
            name, *_ = column_description
            columns[str(name)] = types.get(self.type_name(column_description))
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

    def type_name(self, column_description: Any) -> str:
        return str(column_description.type_display)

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
        """Replaces huge values with infinity and tiny ones with zero, since overflow and underflow are errors here."""
        size, double = sa.func.abs(number), self.double
        return sa.case(
            (size > double(self._LARGEST_TO_CUBE), double(float("inf"))), (size < double(TINY), 0), else_=number
        )

    def bundled(self, doubles: list[str]) -> list[str]:
        """Packs a long select list into one array, because a statement's columns are limited."""
        return doubles if len(doubles) < self._MOST_COLUMNS else [f"ARRAY[{', '.join(doubles)}]"]


class Trino(Dialect):
    """Trino, through its own Python client."""

    pip_extra = "trino"
    proven = True
    time_parser = "parse_datetime"
    time_quote = "'"
    time_codes = JAVA_TIME_CODES | {"%z": "Z"}
    _TRANSIENT_ERRORS = (
        r"REMOTE_(TASK_ERROR|TASK_MISMATCH|HOST_GONE)|PAGE_TRANSPORT_.*|TOO_MANY_REQUESTS_FAILED|SERVER_S.*"
    )

    def connect_args(self, url: sa.URL) -> dict[str, Any]:
        """Asks for HTTPS when the URL has credentials.

        On any port but 443 the driver would otherwise use HTTP, and not send them.
        """
        has_credentials = url.password or {"access_token", "cert", "externalAuthentication"} & set(url.query)
        scheme = "https" if has_credentials and "allow_insecure_auth" not in url.query else None
        return {"timezone": "UTC", "http_scheme": url.query.get("http_scheme", scheme)}

    def prepare(self, connection: sa.Connection, timeout_seconds: int) -> None:
        connection.exec_driver_sql(f"SET SESSION query_max_run_time = '{timeout_seconds}s'")

    def dropped(self, error: BaseException) -> bool:
        lost = type(error).__name__ == "TrinoConnectionError" or re.match(r"error 50[234]", str(error))
        return bool(lost or re.fullmatch(self._TRANSIENT_ERRORS, getattr(error, "error_name", None) or ""))

    def micros(self, timestamp: Column) -> Column:
        return sa.cast(sa.func.to_unixtime(self._timestamp(timestamp)) * 1_000_000, sa.BigInteger)

    def parse_iso(self, text: Column) -> Column:
        return self._timestamp(sa.func.regexp_replace(text, r"(?<=\d)T", " "))

    def _timestamp(self, value: Column) -> Column:
        """Casts to a time stamp with a zone and microseconds. Trino's default keeps only milliseconds."""
        from trino.sqlalchemy.datatype import TIMESTAMP

        return sa.cast(value, TIMESTAMP(6, timezone=True))

    def without_nan(self, number: Column) -> Column:
        return sa.case((sa.not_(sa.func.is_nan(number, type_=sa.Boolean)), number))

    def md5(self, text: Column) -> Column:
        return sa.func.to_hex(sa.func.md5(sa.func.to_utf8(text)))

    def from_hex(self, digits: Column) -> Column:
        return sa.func.from_base(digits, 16)
