"""From a URL to an engine and its dialect, and from a driver's error to one line that holds no secret."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote, quote_plus

import sqlalchemy as sa

from liftwise.errors import DataError
from liftwise.warehouse.engines.dialects import Dialect, DuckDB, PostgreSQL, Trino
from liftwise.warehouse.engines.hosted import BigQuery, Databricks, Snowflake

DIALECTS: dict[str, Dialect] = {
    "duckdb": DuckDB(),
    "postgresql": PostgreSQL(),
    "trino": Trino(),
    "snowflake": Snowflake(),
    "bigquery": BigQuery(),
    "databricks": Databricks(),
}
_SECRET_KEY = re.compile(r"pass|pwd|token|secret|key|credential|header", re.I)


def read_url(address: str, root: Path) -> sa.URL:
    try:
        url = sa.make_url(address.strip())
    except (sa.exc.ArgumentError, ValueError):
        raise DataError("'warehouse' is not a SQLAlchemy URL. Write it as postgresql://user@host/db.") from None
    if url.get_backend_name() in ("postgres", "postgresql"):
        url = url.set(drivername="postgresql+psycopg")
    engine = url.get_backend_name()
    if engine not in DIALECTS:
        raise DataError(f"There is no support for '{engine}' warehouses. Use one of {', '.join(DIALECTS)}.")
    if engine != "duckdb":
        # What follows an '@' in a password would be taken for the host, and shown in errors.
        if (
            url.password
            and "@" in re.sub(r"=[^&]*", "", address.partition("://")[2].partition(":")[2]).partition("@")[2]
        ):
            raise DataError("The password in 'warehouse' holds an '@'. Write it as %40.")
        return url
    if url.database in (None, "", ":memory:"):
        return url.set(database=":memory:")
    path = root / Path(str(url.database)).expanduser()
    if not path.is_file():
        raise DataError(f"The warehouse {path} does not exist. Correct 'warehouse' in liftwise.yaml.")
    return url.set(database=str(path))


def open_connection(url: sa.URL) -> sa.Connection:
    dialect = DIALECTS[url.get_backend_name()]

    def cancel(context: sa.engine.ExceptionContext) -> None:
        if isinstance(context.original_exception, KeyboardInterrupt) and context.connection is not None:
            dialect.cancel(context.connection.connection, getattr(context.execution_context, "cursor", None))

    def attempt(**options: Any) -> sa.Connection:
        engine = sa.create_engine(url, poolclass=sa.NullPool, **options)
        sa.event.listen(engine, "handle_error", cancel)
        return engine.connect().execution_options(no_parameters=True)

    try:
        return _open_duckdb(url, attempt) if dialect.embedded else attempt(connect_args=dialect.connect_args(url))
    except (ImportError, sa.exc.NoSuchModuleError):
        raise DataError(
            f"The driver for {url.get_backend_name()} is not installed. Install liftwise with its "
            f"'{dialect.extra}' extra, as in: pip install 'liftwise[{dialect.extra}]'"
        ) from None


def _open_duckdb(url: sa.URL, attempt: Callable[..., sa.Connection]) -> sa.Connection:
    """For reading only. If this process already holds the file, as a notebook does, it can only be opened in the same
    way again: through SQLAlchemy or by DuckDB itself, for writing or not."""
    import duckdb
    from duckdb_sqlalchemy import ConnectionWrapper

    def directly(read_only: bool) -> ConnectionWrapper:
        return ConnectionWrapper(duckdb.connect(str(url.database), read_only))

    ways: list[dict[str, Any]] = [{"connect_args": {"read_only": url.database != ":memory:"}}, {}]
    ways += [{"creator": partial(directly, read_only)} for read_only in (False, True)]
    while True:
        try:
            # In a transaction, one statement that fails would take DuckDB's temporary tables with it.
            return attempt(isolation_level="AUTOCOMMIT", **ways.pop(0))
        except sa.exc.DBAPIError as error:
            if not ways or "different configuration" not in str(error):
                raise


def one_line(error: BaseException, url: sa.URL) -> str:
    """The engine's own words, without its echo of the statement or of the URL's secrets."""
    text = str(getattr(error, "message", None) or error)
    secrets = [value for key, values in url.normalized_query.items() if _SECRET_KEY.search(key) for value in values]
    secrets += [
        inner for secret in secrets for inner in re.findall(r'"(?:Bearer |Basic )?([^"]{6,})"\s*[\]},]', secret)
    ]
    for secret in sorted(filter(None, [url.password, *secrets]), key=len, reverse=True):
        spellings = "|".join(map(re.escape, (secret, quote(secret, safe=""), quote_plus(secret), repr(secret)[1:-1])))
        text = re.sub(spellings if len(secret) > 5 else rf"(?<!\w)({spellings})(?!\w)", "***", text)
    text = re.split(r"\n\s*LINE \d+:|\n+Possible|\nMultiple connection attempts", text)[0]
    return " ".join(re.sub(r"^line \d+:\d+: ", "", text).split())[:500] or type(error).__name__
