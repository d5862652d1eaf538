"""Files as tables, through DuckDB's readers."""

from collections.abc import Collection
from glob import glob
from pathlib import Path

import sqlalchemy as sa

from liftwise.definitions.models import Source
from liftwise.warehouse.connection import Warehouse
from liftwise.warehouse.errors import DataError
from liftwise.warehouse.names import find_column, raw_table

_MISSING = ["", "NA", "N/A", "#N/A", "NaN", "nan", "NULL", "null"]


def read_file(warehouse: Warehouse, source: Source, as_text: Collection[str]) -> sa.FromClause:
    """`as_text` names the columns that are labels, whatever they look like."""
    if not warehouse.dialect.embedded:
        raise DataError("files mix with tables only where the warehouse is DuckDB. Load it into the warehouse.")
    pattern = warehouse.root / Path(str(source.file)).expanduser()
    paths = [str(pattern)] if pattern.is_file() else sorted(glob(str(pattern), recursive=True))  # noqa: PTH207
    if not paths:
        raise DataError(f"there is no file {source.file} in {warehouse.root}. Paths start at the project's root.")

    def listed(items: Collection[str]) -> str:
        return f"[{', '.join(warehouse.sql(sa.literal(item)) for item in items)}]"

    if pattern.suffix.lower() in (".parquet", ".pq"):
        return raw_table(f"read_parquet({listed(paths)}, union_by_name = true)").alias("file")

    reader = f"read_csv({listed(paths)}, header = true, union_by_name = true, nullstr = {listed(_MISSING)}"
    kinds = warehouse.kinds(sa.select(sa.text("*")).select_from(raw_table(f"{reader}, sample_size = -1)")))
    # Times are parsed as the source says, never by the reader's guess at the order of day and month.
    typed = [find_column(name, kinds) for name in (*as_text, source.time) if name]
    forced = [name for name in typed if name]
    words = [name for name, kind in kinds.items() if kind == "text" or name in forced]
    if forced:
        reader += f", types = {{{', '.join(f'{warehouse.sql(sa.literal(name))}: VARCHAR' for name in forced)}}}"
    ids = [source.unit] if isinstance(source.unit, str) else list((source.unit or {}).values())
    keys = [find_column(name, kinds) for name in (*ids, source.time) if name]
    # In a column of words, NA is a word: North America, or Namibia.
    words = [name for name in words if name not in keys]
    if words:
        reader += f", force_not_null = {listed(words)}"
    columns: list[sa.ColumnClause[str]] = [sa.column(sa.quoted_name(name, True)) for name in kinds]
    cleaned = [sa.func.nullif(each, "").label(each.name) if each.name in words else each for each in columns]
    query = sa.select(*cleaned).select_from(raw_table(f"{reader}, sample_size = -1)"))
    return warehouse.keep(query, "file", f"Read {source.file}")
