"""One connection to a warehouse, and the record of what was run on it."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from liftwise.warehouse.dialects import DIALECTS, Kind
from liftwise.warehouse.errors import DataError, QueryError

Query = sa.Select[*tuple[Any, ...]]


@dataclass(frozen=True)
class Statement:
    purpose: str
    sql: str


class Warehouse:
    """Statements are sent with their values written in, so the SQL on the page is the SQL that ran."""

    def __init__(self, connection: sa.Connection, root: Path) -> None:
        self.connection = connection.execution_options(no_parameters=True)
        self.root = root
        self.dialect = DIALECTS[connection.engine.url.get_backend_name()]
        self.keeps_tables = self.dialect.embedded
        self.statements: list[Statement] = []
        # The named style leaves '%' and ':' in users' SQL alone.
        self._compiler = type(connection.dialect)(paramstyle="named")  # type: ignore[call-arg]
        self._compiler._backslash_escapes = getattr(connection.dialect, "_backslash_escapes", False)  # type: ignore[attr-defined]
        self._names = 0

    def sql(self, query: sa.ClauseElement) -> str:
        return str(query.compile(dialect=self._compiler, compile_kwargs={"literal_binds": True}))

    def execute(self, sql: str, purpose: str | None = None, **options: Any) -> sa.CursorResult[Any]:
        """Statements with a purpose are those that read data, and are recorded."""
        if purpose:
            self.statements.append(Statement(purpose, sql))
        with _translated():
            return self.connection.exec_driver_sql(sql, execution_options=options)

    def rows(self, query: Query, purpose: str) -> list[Any]:
        with _translated():
            return list(self.execute(self.sql(query), purpose))

    def arrow(self, query: Query, purpose: str) -> pa.Table:
        with _translated():
            if self.dialect.embedded:
                return self.execute(self.sql(query), purpose, duckdb_arrow=True).arrow  # type: ignore[attr-defined]
            result = self.execute(self.sql(query), purpose)
            names = list(result.keys())
            batches = [
                pa.table([pa.array(column) for column in zip(*rows, strict=True)], names)
                for rows in result.partitions(50_000)
            ]
        empty = pa.table({name: [] for name in names})
        return pa.concat_tables(batches or [empty], promote_options="permissive")

    def kinds(self, query: Query) -> dict[str, Kind]:
        """The type of each column, without reading a row."""
        with self.execute(self.sql(query.limit(0))) as result:
            return {str(described[0]): self.dialect.kind(described) for described in result.cursor.description}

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


@contextmanager
def connect(url: str | None, root: Path, tables: Mapping[str, pa.Table] | None = None) -> Iterator[Warehouse]:
    """Without a URL, an in-memory DuckDB that holds `tables`."""
    with _open(url or "duckdb:///:memory:", root) as connection:
        warehouse = Warehouse(connection, root)
        for statement in warehouse.dialect.session:
            warehouse.execute(statement)
        if warehouse.dialect.embedded:
            warehouse.execute(f"SET file_search_path = {warehouse.sql(sa.literal(str(root)))}")
        for name, table in (tables or {}).items():
            connection.connection.register(name, table)
        yield warehouse


def _open(address: str, root: Path) -> sa.Connection:
    try:
        url = sa.make_url(address)
    except (sa.exc.ArgumentError, ValueError):
        raise DataError("'warehouse' is not a SQLAlchemy URL. Write it as postgresql://user@host/db.") from None
    engine = url.get_backend_name()
    if url.password and "@" in f"{url.host}{url.database}":  # The driver's error would quote the rest of it.
        raise DataError("The password in 'warehouse' holds an @. Write it as %40.")
    if engine not in DIALECTS:
        raise DataError(f"There is no support for '{engine}' warehouses. Use one of {', '.join(DIALECTS)}.")
    arguments = {}
    if engine == "duckdb" and url.database not in (None, "", ":memory:"):
        path = root / str(url.database)
        if not path.is_file():
            raise DataError(f"The warehouse {path} does not exist. Correct 'warehouse' in liftwise.yaml.")
        url, arguments = url.set(database=str(path)), {"read_only": True}

    def attempt(**arguments: Any) -> sa.Connection:
        # Without a transaction, a statement that fails does not spoil the next.
        return sa.create_engine(
            url, poolclass=sa.NullPool, connect_args=arguments, isolation_level="AUTOCOMMIT"
        ).connect()

    try:
        try:
            return attempt(**arguments)
        except sa.exc.DBAPIError as error:
            # This process already holds the file for writing, as a notebook does: share that.
            if "different configuration" not in str(error):
                raise
            return attempt()
    except sa.exc.DBAPIError as error:
        raise DataError(f"Cannot connect to the warehouse: {_first_lines(error)}") from None
    except (ImportError, sa.exc.NoSuchModuleError):
        raise DataError(f"The driver for {engine} is not installed. Install liftwise's extra for it.") from None


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except sa.exc.DBAPIError as error:
        raise QueryError(_first_lines(error)) from None


def _first_lines(error: sa.exc.DBAPIError) -> str:
    """The engine's own words, without its echo of the statement."""
    text = re.split(r"\n\s*LINE \d+:|\n\nPossible", str(error.orig))[0]
    return " ".join(text.split())[:500]
