"""One connection to a warehouse, and the record of what was run on it."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from math import isfinite
from pathlib import Path
from secrets import token_hex
from time import monotonic, sleep
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from liftwise.definitions.models import TIMEOUT
from liftwise.definitions.values import duration_text
from liftwise.errors import DataError, QueryError, Unavailable
from liftwise.warehouse.engines.dialects import Kind
from liftwise.warehouse.engines.dialects import Query as Query
from liftwise.warehouse.engines.self_test import check_answers, questions
from liftwise.warehouse.engines.urls import DIALECTS, one_line, open_connection, read_url

T = TypeVar("T")
RETRY_WAITS = (0.5, 2.0, 8.0)
"""Seconds before each further try, once a connection has dropped."""
BYTES_A_THREAD = 3_500_000_000


@dataclass(frozen=True)
class Statement:
    purpose: str
    sql: str


class Warehouse:
    """Statements are sent with their values written in, so the SQL on the page is the SQL that ran.

    On a server no statement depends on an earlier one, so any of them can be sent again on a new connection.
    """

    def __init__(self, url: sa.URL, root: Path, timeout: timedelta) -> None:
        self.root, self._url, self._seconds = root, url, round(timeout.total_seconds())
        self.dialect = DIALECTS[url.get_backend_name()]
        self.keeps_tables = self.dialect.embedded
        self.statements: list[Statement] = []
        self.scratch = ExitStack()
        """Holds temporary files and settings until the warehouse is left."""
        self.frames: dict[str, set[str]] = {}
        """The caller's own tables in memory, each with its columns that are known to hold no NaN."""
        self._names = 0
        try:
            self.connection = open_connection(url)
            self.dialect.prepare(self.connection, self._seconds)
        except DataError:
            raise
        except Exception as error:  # Each driver has errors of its own, and some pass on their HTTP library's.
            self.close()
            said = one_line(_cause(error), url).rstrip(".")
            raise Unavailable(f"Cannot connect to the warehouse: {said}. Check 'warehouse' in liftwise.yaml.") from None
        self._prepared = True
        # The named style leaves '%' and ':' in users' SQL alone. Only doubles are ever divided.
        self._compiler = type(self.connection.dialect)(paramstyle="named")  # type: ignore[call-arg]
        self._compiler._backslash_escapes = getattr(self.connection.dialect, "_backslash_escapes", False)  # type: ignore[attr-defined]
        self._compiler.div_is_floordiv = False

    def close(self) -> None:
        with suppress(Exception):  # It may be gone already, and nothing was written.
            self.connection.close()

    def sql(self, query: sa.ClauseElement) -> str:
        return str(query.compile(dialect=self._compiler, compile_kwargs={"literal_binds": True}))

    def execute(self, sql: str, purpose: str | None = None) -> list[Any]:
        """Statements with a purpose are those that read data, and are recorded."""

        def fetch() -> list[Any]:
            result = self.connection.exec_driver_sql(sql)
            return list(result.all()) if result.returns_rows else []

        return self._run(sql, purpose, fetch)

    def rows(self, query: Query, purpose: str) -> list[Any]:
        return self.execute(self.sql(query), purpose)

    def arrow(self, query: Query, purpose: str) -> pa.Table:
        sql = self.sql(query)
        return self._run(sql, purpose, lambda: self.dialect.arrow(self.connection, sql))

    def each_batch(self, query: Query, purpose: str, rows: int, use: Callable[[pa.RecordBatch], None]) -> None:
        """On the embedded engine: hands over a result of any size, so many rows at a time."""
        sql = self.sql(query)

        def stream() -> None:
            for batch in self.connection.connection.execute(sql).to_arrow_reader(rows):
                use(batch)

        self._run(sql, purpose, stream)

    def kinds(self, query: Query) -> dict[str, Kind]:
        """The type of each column, without reading a row."""
        sql = self.sql(query.limit(0))

        def describe() -> dict[str, Kind]:
            with self.connection.exec_driver_sql(sql) as result:
                return {str(described[0]): self.dialect.kind(described) for described in result.cursor.description}

        return self._run(sql, None, describe)

    def register(self, name: str, table: pa.Table) -> None:
        self.connection.connection.register(name, table)
        floats = [field.name for field in table.schema if pa.types.is_floating(field.type)]
        self.frames[name] = {column for column in floats if isfinite(pc.sum(table[column], min_count=0).as_py())}

    def name(self, stem: str) -> str:
        self._names += 1
        return f"lw_{stem}_{self._names}"

    def keep(self, query: Query, stem: str, purpose: str) -> sa.FromClause:
        """A result that several statements read: a temporary table where allowed, else a CTE."""
        name = self.name(stem)
        if not self.keeps_tables:
            return query.cte(name)
        self.execute(f"CREATE TEMPORARY TABLE {name} AS\n{self.sql(query)}", purpose)
        return sa.table(name, *(sa.column(column.name, column.type) for column in query.selected_columns))

    def _run(self, sql: str, purpose: str | None, read: Callable[[], T]) -> T:
        if purpose:
            self.statements.append(Statement(purpose, sql))
        waits = list(RETRY_WAITS)
        while True:
            began = monotonic()
            try:
                self._restore()
                with self.dialect.limited(self.connection, self._seconds):
                    return read()
            except Exception as error:
                self._raise_unless_dropped(error, monotonic() - began, purpose)
                if not waits:
                    raise Unavailable(
                        f"The connection to the warehouse was lost, and {len(RETRY_WAITS)} more tries failed: "
                        f"{one_line(_cause(error), self._url)}"
                    ) from None
                self.close()
                sleep(waits.pop(0))

    def _restore(self) -> None:
        """After a failure, which in PostgreSQL also ends the transaction and its settings."""
        if not self._prepared:
            if self.connection.closed:
                self.connection = open_connection(self._url)
            self.connection.rollback()
            self.dialect.prepare(self.connection, self._seconds)
            self._prepared = True

    def _raise_unless_dropped(self, error: Exception, seconds: float, purpose: str | None) -> None:
        cause = _cause(error)
        if isinstance(cause.__cause__ or cause.__context__, KeyboardInterrupt):
            self.dialect.cancel(self.connection.connection, None)  # DuckDB stops waiting, but its threads go on.
            raise KeyboardInterrupt from None
        self._prepared = self.dialect.embedded
        if seconds >= self._seconds:
            raise Unavailable(
                f"A statement{f' ({purpose})' if purpose else ''} ran past the limit of "
                f"{duration_text(timedelta(seconds=self._seconds))} and was stopped. Raise 'timeout' in "
                "liftwise.yaml, or read less with a shorter 'pre_period'."
            ) from None
        gone = self.connection.closed or self.connection.invalidated or self.dialect.dropped(cause)
        if self.dialect.embedded or not gone:
            raise QueryError(one_line(cause, self._url)) from None


def _cause(error: Exception) -> BaseException:
    return getattr(error, "orig", None) or error


def _bound_memory(warehouse: Warehouse) -> None:
    """DuckDB would take 80% of the machine before it used the disk, and then a folder that other processes share.

    A notebook may share the settings, so they are put back; where its own use forbids a change, none is made.
    """

    def change(**settings: str) -> None:
        with suppress(QueryError):
            for name, value in settings.items():
                warehouse.execute(f"SET {name} = {warehouse.sql(sa.literal(value))}")

    settings = "parse_formatted_bytes(current_setting('memory_limit')), current_setting('threads')"
    ((allowed, threads, folder),) = warehouse.execute(f"SELECT {settings}, current_setting('temp_directory')")
    if allowed > BYTES_A_THREAD * threads and folder and os.access(Path(folder).parent, os.W_OK):
        change(temp_directory=f"{folder}.{token_hex(4)}", memory_limit=f"{BYTES_A_THREAD * threads}B")
        warehouse.scratch.callback(change, memory_limit=f"{allowed}B", temp_directory=folder)


@contextmanager
def connect(
    url: str | None, root: Path, tables: Mapping[str, pa.Table] | None = None, timeout: timedelta = TIMEOUT
) -> Iterator[Warehouse]:
    """Without a URL, an in-memory DuckDB that holds `tables`."""
    address = read_url(url or "duckdb:///:memory:", root)
    with closing(Warehouse(address, root, timeout)) as warehouse, warehouse.scratch:
        if not warehouse.dialect.proven:
            query, expected = questions(warehouse.dialect)
            check_answers(address.get_backend_name(), lambda: warehouse.rows(query, "Check a known answer"), expected)
        if warehouse.dialect.embedded:
            warehouse.execute(f"SET file_search_path = {warehouse.sql(sa.literal(str(root)))}")
            if not {"memory_limit", "max_memory"} & set(address.query):
                _bound_memory(warehouse)
        for name, table in (tables or {}).items():
            warehouse.register(name, table)
        yield warehouse
