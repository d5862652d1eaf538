"""A file, or a glob of them, as one table. A cell is never dropped or guessed at: see `Fault`."""

import re
from collections.abc import Collection, Mapping
from glob import escape, glob
from pathlib import Path

import pyarrow as pa
import sqlalchemy as sa

from liftwise.definitions.models import Source
from liftwise.definitions.suggestions import nearest
from liftwise.errors import DataError, blamed
from liftwise.warehouse.engines.connection import Warehouse
from liftwise.warehouse.engines.dialects import Column
from liftwise.warehouse.files.formats import Cells, call, quoted, read_csv, read_excel, read_jsonl
from liftwise.warehouse.files.inference import Fault, Reading, Role
from liftwise.warehouse.names import distinct_names, find_column, normalized_name

_FORMATS = {".parquet": "parquet", ".pq": "parquet"} | dict.fromkeys([".jsonl", ".ndjson", ".json"], "jsonl")
_FORMATS |= dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], "excel")
_READERS = {"csv": read_csv, "jsonl": read_jsonl, "excel": read_excel}

Table = tuple[sa.FromClause, dict[str, Fault]]
"""With the faults of its columns, by name. They stop only an analysis that uses the column."""


def read_file(
    warehouse: Warehouse, source: Source, roles: Mapping[str, Role] | None = None, texts: Collection[str] | None = None
) -> Table:
    """`texts` are the strings of the definition; with them, only the columns that they mention are typed."""
    if not warehouse.dialect.embedded:
        raise DataError("files mix with tables only where the warehouse is DuckDB. Load it into the warehouse.")
    paths = _paths(warehouse.root, str(source.file))
    formats = {_format(path, source) for path in paths.values()}
    if "parquet" in formats:
        if len(formats) > 1:
            raise DataError(f"{source.file} matches Parquet files and others. Narrow it to one kind.")
        return _parquet(warehouse, paths, texts or ())
    files = {}
    for shown, path in paths.items():
        with blamed(shown):
            files[shown] = _READERS[_format(path, source)](warehouse, path, source)
    names, table, faults = _stacked(files, texts or ())
    if not warehouse.execute(warehouse.sql(sa.select(table.c.place).limit(1))):
        raise DataError(f"{source.file} has a header and no rows. Check how it was saved.")
    mentioned, columns = normalized_name(" ".join(texts or ())), []
    known = {find_column(name, names): role for name, role in (roles or {}).items()}
    european = any(cells.european for cells in files.values())
    for index, name in enumerate(names):
        used = texts is None or normalized_name(name) in mentioned
        role = known.get(name, "value") if used else "words"
        column, fault = Reading(
            warehouse, source, list(files), table, table.c[f"c{index}"], name, role, european
        ).typed()
        columns.append(column.label(sa.quoted_name(name, True)))
        if fault:
            faults.setdefault(name, fault)
    return warehouse.keep(sa.select(*columns), "file", f"Type the columns of {source.file}"), faults


def _paths(root: Path, file: str) -> dict[str, Path]:
    """By how messages show them. A spreadsheet that is open has a lock file beside it."""
    given = Path(file).expanduser()
    pattern = str(Path(escape(str(root))) / given)
    found = [root / given] if (root / given).is_file() else map(Path, sorted(glob(pattern, recursive=True)))  # noqa: PTH207
    paths = [path for path in found if path.is_file() and not path.name.startswith("~$")]
    if not paths:
        beside = [each.name for each in (root / given).parent.glob("*")]
        close = nearest(given.name, beside, cutoff=0.8)
        fix = f"Did you mean '{given.parent / close}'?" if close else "Paths start at the project's root."
        fix = f"For a folder's files, write {given}/*." if (root / given).is_dir() else fix
        raise DataError(f"there is no file {file} in {root}. {fix}")
    return {str(path.relative_to(root) if path.is_relative_to(root) else path): path for path in paths}


def _format(path: Path, source: Source) -> str:
    plain = Path(re.sub(r"\.(gz|gzip|zst|snappy)$", "", path.name.lower()))
    if plain.suffix == ".zip" and not source.format:
        raise DataError(f"{path.name} is an archive. Unpack it, and name the file that it holds.")
    return source.format or _FORMATS.get(plain.suffix, "csv")


def _absent(headers: Mapping[str, Collection[str]]) -> dict[str, Fault]:
    """A column that one file of several lacks would be empty there, and a sum of it too low."""
    everywhere = {name: normalized_name(name) for header in headers.values() for name in header}
    faults: dict[str, Fault] = {}
    for file, header in headers.items():
        own = set(map(normalized_name, header))
        advice = "Add it there, or say what it is when empty in 'columns', as coalesce(amount, 0)."
        lacked = [name for name, key in everywhere.items() if key not in own]
        faults |= {name: Fault(f"{file} has no column '{name}', though other files do. {advice}") for name in lacked}
    return faults


def _stacked(files: Mapping[str, Cells], texts: Collection[str]) -> tuple[list[str], sa.FromClause, dict[str, Fault]]:
    """The cells of all files, each under the first file's spelling of its column's name."""
    names: list[str] = []
    own: dict[str, dict[str, Column]] = {}
    for file, cells in files.items():
        with blamed(file):
            kept = {cells.names[i]: cells.table.c[f"c{i}"] for i in distinct_names(cells.names, texts)}
        own[file] = {find_column(name, set(names) - set(kept)) or name: cell for name, cell in kept.items()}
        names += [name for name in own[file] if name not in names]
    parts = [
        sa.select(
            sa.literal(index).label("file"),
            cells.table.c.place,
            *(own[file].get(name, sa.literal("")).label(f"c{column}") for column, name in enumerate(names)),
        )
        for index, (file, cells) in enumerate(files.items())
    ]
    return names, sa.union_all(*parts).subquery("cells"), _absent(own)


def _parquet(warehouse: Warehouse, paths: Mapping[str, Path], texts: Collection[str]) -> Table:
    """Read in place, so that only the columns and row groups in use are."""
    from pyarrow.parquet import read_schema

    headers = {}
    for shown, path in paths.items():
        try:
            headers[shown] = read_schema(path).names
        except (pa.ArrowException, OSError):
            raise DataError(f"{shown} is not a whole Parquet file. Write it again, or set 'format'.") from None
    reader = call(warehouse, "read_parquet", f"[{quoted(warehouse, *paths.values())}]", union_by_name=True)
    renamed = list(warehouse.kinds(sa.select(sa.text("*")).select_from(reader)))
    first = next(iter(headers.values()))
    names = [*first, *renamed[len(first) :]]
    stored: list[Column] = [sa.column(sa.quoted_name(name, True)) for name in renamed]
    columns = [stored[index].label(names[index]) for index in distinct_names(names, texts)]
    return sa.select(*columns).select_from(reader).subquery("file"), _absent(headers)
