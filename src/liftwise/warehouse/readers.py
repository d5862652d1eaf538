"""A CSV file, a JSON Lines file or a workbook as cells of text under a header. Nothing is typed here."""

from dataclasses import dataclass, replace
from glob import escape
from pathlib import Path
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from liftwise.definitions.errors import suggest
from liftwise.definitions.models import Source
from liftwise.warehouse.connection import Warehouse
from liftwise.warehouse.dialects import Column, Query
from liftwise.warehouse.errors import DataError, QueryError
from liftwise.warehouse.names import raw_table

_SNIFFING: list[dict[str, bool]] = [{}, {"null_padding": True}, {"ignore_errors": True}]
_EMPTY = "it is empty. Check how it was saved."
_HEAD = 30
"""The header is among this many rows."""


@dataclass(frozen=True)
class Cells:
    """`table` has `place`, which counts the rows under the header from 1, then a column for each name."""

    names: list[str]
    table: sa.FromClause
    european: bool = False
    """Whether semicolons part the cells, as where the decimal mark is a comma."""


def call(warehouse: Warehouse, reader: str, paths: list[Path], *more: str, **options: Any) -> sa.FromClause:
    """One of DuckDB's readers. A bracket or star in a file's own name is no pattern."""
    files = ", ".join(warehouse.sql(sa.literal(escape(str(path)))) for path in paths)
    given = [f"{key} = {warehouse.sql(sa.literal(value))}" for key, value in options.items() if value is not None]
    files = f"[{files}]" if len(paths) > 1 else files
    return raw_table(f"{reader}({', '.join([files, *given, *more])})")


def read_csv(warehouse: Warehouse, path: Path, source: Source) -> Cells:
    """No row is dropped: an empty cell is '', and one that a short row lacks is null."""
    options: dict[str, Any] = {"header": False, "quote": '"', "escape": '"', "comment": "", "parallel": False}
    options |= {"strict_mode": False, "encoding": source.encoding, "skip": source.skip}
    options["delim"] = "\t" if source.delimiter in ("\\t", "tab") else source.delimiter
    try:
        # A title misleads the sniffer in some of its modes, and a broken row in others: it then finds fewer columns.
        width, options["delim"] = max(_sniff(warehouse, path, options | mode) for mode in _SNIFFING)
        names = [f"c{index}" for index in range(width + 1)]
        columns = f"columns = {{{', '.join(f'{name}: VARCHAR' for name in names)}}}"
        options |= {"auto_detect": False, "null_padding": True, "nullstr": "\x01"}

        def read(*, strict: bool) -> Cells:
            grid = call(warehouse, "read_csv", [path], columns, **options | {"strict_mode": strict})
            return replace(_under_header(warehouse, grid, names, source, path.name), european=options["delim"] == ";")

        try:
            return read(strict=True)
        except QueryError as error:
            # Only mixed line ends are forgiven: read leniently, an open quote would swallow the rows after it.
            if "reached an invalid state" not in str(error):
                raise
            return read(strict=False)
    except QueryError as error:
        said = "it is not UTF-8 text" if "unicode" in str(error).lower() else str(error)[:200]
        raise DataError(f"{said}. Save it as CSV UTF-8, or set 'encoding', 'delimiter' or 'format'.") from None


def _sniff(warehouse: Warehouse, path: Path, options: dict[str, Any]) -> tuple[int, str]:
    sniffer = call(warehouse, "sniff_csv", [path], all_varchar=True, **options)
    found: Query = sa.select(sa.func.len(sa.column("Columns")), sa.column("Delimiter")).select_from(sniffer)
    ((width, delimiter),) = warehouse.execute(warehouse.sql(found))
    return width, delimiter


def read_jsonl(warehouse: Warehouse, path: Path, source: Source) -> Cells:
    """A nested value stays JSON text, which `->>` reaches into."""
    options = {"maximum_depth": 1, "sample_size": -1, "map_inference_threshold": -1, "field_appearance_threshold": 0}
    if not path.stat().st_size:
        raise DataError(_EMPTY)
    records = call(warehouse, "read_json", [path], records="true", **options)
    names = list(warehouse.kinds(sa.select(sa.text("*")).select_from(records)))
    cells = [sa.func.json_extract_string(sa.column(sa.quoted_name(name, True)), "$") for name in names]
    return Cells(names, warehouse.keep(_numbered(cells).select_from(records), "cells", f"Read {path.name}"))


def read_excel(warehouse: Warehouse, path: Path, source: Source) -> Cells:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        with CalamineWorkbook.from_path(path) as book:
            shown = [each.name for each in book.sheets_metadata if each.visible == SheetVisibleEnum.Visible]
            if source.sheet and source.sheet not in book.sheet_names:
                raise DataError(f"there is no sheet '{source.sheet}'. {suggest(source.sheet, book.sheet_names)}")
            sheets = [
                book.get_sheet_by_name(name, load_merged_cells=False)
                for name in ([source.sheet] if source.sheet else shown)
            ]
            filled = [sheet for sheet in sheets if sheet.width > 1] or [sheet for sheet in sheets if sheet.width]
            if len(filled) > 1:
                raise DataError(
                    f"several sheets hold data. Pick one with 'sheet': {', '.join(s.name for s in filled)}."
                )
            rows = filled[0].to_python(skip_empty_area=False, preserve_errors=True) if filled else []
    except CalamineError as error:
        raise DataError(f"it is not a workbook that can be read ({error}). Save it again, or set 'format'.") from None
    columns = list(zip(*rows[source.skip or 0 :], strict=True)) or [()]
    grid = pa.table({f"c{i}": pa.array(map(_as_text, cells), pa.string()) for i, cells in enumerate(columns)})
    name = warehouse.name("sheet")
    warehouse.connection.connection.register(name, grid)
    return _under_header(warehouse, raw_table(name), grid.column_names, source, path.name)


def _as_text(cell: Any) -> str:
    """A workbook keeps 15 digits, so a longer whole number stays in the form that says so."""
    if isinstance(cell, float) and cell.is_integer():
        return f"{cell:.0f}" if abs(cell) < 1e15 else f"{cell:.16e}"
    return str(getattr(cell, "value", cell))


def _numbered(cells: list[Any]) -> sa.Select[Any]:
    texts = [sa.func.coalesce(_trimmed(cell), "").label(f"c{index}") for index, cell in enumerate(cells)]
    return sa.select(sa.func.row_number().over().label("place"), *texts)


def _trimmed(cell: Column) -> Column:
    """Trimming is slow, and few cells need it."""
    edges = sa.func.ascii(cell).between(33, 126) & sa.func.ascii(sa.func.right(cell, 1)).between(33, 126)
    return sa.case((edges, cell), else_=sa.func.trim(cell, " \t\r\n\xa0\ufeff"))


def _under_header(warehouse: Warehouse, grid: sa.FromClause, columns: list[str], source: Source, file: str) -> Cells:
    """A title fills fewer cells than the header does. The header may leave one, an index's, unnamed."""
    cells: list[Column] = [sa.column(name) for name in columns]
    filled = sa.select(*cells).select_from(grid).where(sa.or_(*(_trimmed(cell) != "" for cell in cells)))
    head = warehouse.execute(warehouse.sql(filled.limit(_HEAD)))
    if not head:
        raise DataError(_EMPTY)
    counts = [sum(bool(cell and cell.strip()) for cell in row) for row in head]
    usual = sorted(counts)[len(counts) * 3 // 4]
    least = 0 if source.skip is not None else max(usual - 1, min(usual, 2))
    top = next(index for index, count in enumerate(counts) if count >= least)
    names = [cell.strip(" \t\xa0\ufeff") for cell in head[top] if cell is not None]
    last = max(index for index, name in enumerate(names) if name)
    body = filled.offset(top + 1).subquery("body")
    spilt = [cell != "" for cell in list(body.c)[len(names) :]]
    ragged = sa.or_(body.c[last].is_(None), *spilt).label("ragged")
    table = warehouse.keep(_numbered(list(body.c)[: len(names)]).add_columns(ragged), "cells", f"Read {file}")
    for place, first in warehouse.execute(
        warehouse.sql(sa.select(table.c.place, table.c.c0).where(table.c.ragged).limit(1))
    ):
        raise DataError(
            f"data row {place}, which starts '{first[:40]}', does not have the header's {len(names)} cells "
            f"({', '.join(names)[:100]}). Correct the row or its quotes, or set 'delimiter' or 'skip'."
        )
    return Cells(names, table)
