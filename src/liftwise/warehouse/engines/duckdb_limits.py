"""Gives DuckDB a memory limit and a spill folder of its own while liftwise uses it.

Left alone, DuckDB takes 80% of the machine's memory, and then spills to a folder that other databases share.
Both settings belong to the database and not to a connection. All connections of this process to one file share
them, whether they are our threads' or a notebook's. So the first of ours to arrive changes them, and the last
to leave puts them back.
"""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from secrets import token_hex
from threading import Lock
from typing import Any

import sqlalchemy as sa

from liftwise.errors import QueryError
from liftwise.warehouse.engines.signals import remove_if_stopped

BYTES_PER_THREAD = 3_500_000_000

RunSql = Callable[[str], list[Any]]
"""Runs a statement on one connection and returns its rows."""


@dataclass
class _SharedDatabase:
    """A database file that our connections have open, and the settings to put back when they have all left."""

    original_settings: dict[str, str]
    connections: int = 0


_open_files: dict[Path, _SharedDatabase] = {}
_open_files_lock = Lock()


@contextmanager
def limited_memory(url: sa.URL, run: RunSql) -> Iterator[None]:
    """Applies the limits for the length of the block, to the database that `run` is connected to."""
    if url.database == ":memory:":  # No other connection sees this database, so nothing needs putting back.
        _apply_limits(url, run)
        yield
        return
    path = Path(str(url.database)).resolve()
    with _open_files_lock:
        if path not in _open_files:
            _open_files[path] = _SharedDatabase(_apply_limits(url, run))
        database = _open_files[path]
        database.connections += 1
    try:
        yield
    finally:
        with _open_files_lock:
            database.connections -= 1
            if database.connections == 0:
                del _open_files[path]
                _change_settings(run, database.original_settings)


def _apply_limits(url: sa.URL, run: RunSql) -> dict[str, str]:
    """Changes the settings that the URL leaves open, and returns the values that they had."""
    ((allowed_bytes, threads, folder),) = run(
        "SELECT parse_formatted_bytes(current_setting('memory_limit')), current_setting('threads'), "
        "current_setting('temp_directory')"
    )
    if not folder or not os.access(Path(folder).parent, os.W_OK):
        return {}  # With nowhere to spill, a lower limit would only make queries fail.
    changes, original = {}, {}
    if "temp_directory" not in url.query:
        changes["temp_directory"] = f"{folder}.{token_hex(4)}"
        # DuckDB deletes it on closing, but an interrupted statement or a notebook may keep the database open.
        remove_if_stopped(Path(changes["temp_directory"]).absolute())
    user_set_limit = "memory_limit" in url.query or "max_memory" in url.query
    if not user_set_limit and allowed_bytes > BYTES_PER_THREAD * threads:
        changes["memory_limit"] = f"{BYTES_PER_THREAD * threads}B"
        original["memory_limit"] = f"{allowed_bytes}B"
    # The folder is put back last, because DuckDB refuses to move one that it has spilled to.
    original["temp_directory"] = folder
    _change_settings(run, changes)
    return original


def _change_settings(run: RunSql, settings: Mapping[str, str]) -> None:
    """Sets each value in turn, and stops at the first that DuckDB refuses, as when a notebook has locked them."""
    with suppress(QueryError):
        for name, value in settings.items():
            escaped = value.replace("'", "''")
            run(f"SET {name} = '{escaped}'")
