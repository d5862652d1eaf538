"""A CSV file, a JSON Lines file or a workbook as cells of text under a header. Nothing is typed here."""

import re
from dataclasses import dataclass, replace
from glob import escape
from io import TextIOWrapper
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from liftwise.definitions.models import Source
from liftwise.definitions.suggestions import suggest
from liftwise.errors import DataError, QueryError
from liftwise.warehouse.engines.connection import Warehouse
from liftwise.warehouse.engines.dialects import Column, Query
from liftwise.warehouse.names import raw_table

_QUOTING = {"header": False, "quote": '"', "escape": '"', "comment": "", "parallel": False}
_SNIFFING: list[dict[str, bool]] = [{}, {"null_padding": True}, {"ignore_errors": True}]
_DECIMAL_COMMA = re.compile(r"-?\d[\d.]*,(\d\d?|\d{4,})")
_EMPTY = "it is empty, or starts with a quote that is never closed. Check how it was saved."
_END = "LiftwiseEndOfFile"
_HEAD = 30
"""The header is among this many rows."""


@dataclass(frozen=True)
class Cells:
    """`table` has `place`, which counts the rows under the header from 1, then a column for each name."""

    names: list[str]
    table: sa.FromClause
    european: bool = False
    """Whether 1.234 may be a thousand and more: semicolons part the cells, or some have a decimal comma."""


def quoted(warehouse: Warehouse, *paths: Path) -> str:
    """As SQL. A bracket or star in a file's own name is no pattern."""
    return ", ".join(warehouse.sql(sa.literal(escape(str(path)))) for path in paths)


def call(warehouse: Warehouse, reader: str, *arguments: str, **options: Any) -> sa.FromClause:
    """One of DuckDB's readers."""
    given = [f"{key} = {warehouse.sql(sa.literal(value))}" for key, value in options.items() if value is not None]
    return raw_table(f"{reader}({', '.join([*arguments, *given])})")


def read_csv(warehouse: Warehouse, path: Path, source: Source) -> Cells:
    """No row is dropped: an empty cell is '', and one that a short row lacks is null."""
    copy, variable = _plain_copy(warehouse, path, source.encoding), warehouse.name("copy")
    warehouse.execute(f"SET VARIABLE {variable} = {quoted(warehouse, copy)}")
    # Outside this session, as on the page and from `compile`, the same SQL reads the file itself.
    file = f"coalesce(getvariable('{variable}'), {quoted(warehouse, path)})"
    options: dict[str, Any] = _QUOTING | {"skip": source.skip}
    options["delim"] = "\t" if source.delimiter in ("\\t", "tab") else source.delimiter
    try:
        # A title misleads the sniffer in some of its modes, and a broken row in others: it then finds fewer columns.
        width, delimiter = max(_sniff(warehouse, file, options | mode) for mode in _SNIFFING)
        if width == 1:  # An open quote misleads it in all of them.
            width, delimiter = _sniff(warehouse, file, options | {"quote": "", "escape": "", "null_padding": True})
        # DuckDB drops, without a word, all that follows a quote which is never closed. This last row goes with it.
        with copy.open("a", encoding="utf-8", newline="\n") as text:
            text.write(f"\n{_END}\n")
        names = [f"c{index}" for index in range(width + 1)]
        options |= {"delim": delimiter, "auto_detect": False, "null_padding": True, "nullstr": "\x01"}
        columns = f"columns = {{{', '.join(f'{name}: VARCHAR' for name in names)}}}"
        grid = call(warehouse, "read_csv", file, columns, **options)
        cells = _under_header(warehouse, grid, names, source, path.name)
    except QueryError as error:
        raise DataError(f"{str(error)[:200].rstrip('.')}. Correct it, or set 'delimiter' or 'format'.") from None
    return replace(cells, table=_before_end(warehouse, cells.table), european=cells.european or delimiter == ";")


def _plain_copy(warehouse: Warehouse, path: Path, encoding: str) -> Path:
    """Unpacked, in UTF-8 and with one kind of line end, for as long as the warehouse is open."""
    copy = Path(warehouse.scratch.enter_context(TemporaryDirectory(prefix="liftwise-"))) / "copy.csv"
    try:
        with TextIOWrapper(pa.input_stream(path), encoding) as text, copy.open("w", -1, "utf-8", newline="\n") as plain:
            while chunk := text.read(2**20):
                if "\0" * 16 in chunk:
                    raise DataError("it holds a block of zero bytes, so rows may be lost. Copy or export it again.")
                plain.write(chunk.replace("\0", ""))
    except UnicodeError:
        raise DataError(
            f"it is not {encoding.upper()} text. Save it as CSV UTF-8, or set 'encoding' (Excel on Windows writes "
            "cp1252 or utf-16) or 'format'."
        ) from None
    except OSError as error:
        raise DataError(f"it cannot be read, or copied to {copy.parents[1]}: {error.strerror or error}.") from None
    return copy


def _sniff(warehouse: Warehouse, file: str, options: dict[str, Any]) -> tuple[int, str]:
    sniffer = call(warehouse, "sniff_csv", file, all_varchar=True, strict_mode=False, **options)
    found: Query = sa.select(sa.func.len(sa.column("Columns")), sa.column("Delimiter")).select_from(sniffer)
    try:
        ((width, delimiter),) = warehouse.execute(warehouse.sql(found))
    except QueryError:  # The reader will say what is wrong, and where.
        return 1, options["delim"] or ","
    return width, delimiter


def _before_end(warehouse: Warehouse, table: sa.FromClause) -> sa.FromClause:
    last = sa.select(table.c.place, table.c.c0).order_by(table.c.place.desc()).limit(1)
    place, first = next(iter(warehouse.execute(warehouse.sql(last))), (0, None))
    if first != _END:
        raise DataError(f"a quote is opened near data row {place + 1} and never closed. Close it, or remove it.")
    return sa.select(table).where(table.c.c0 != _END).subquery()


def read_jsonl(warehouse: Warehouse, path: Path, source: Source) -> Cells:
    """A nested value stays JSON text, which `->>` reaches into."""
    options = {"maximum_depth": 1, "sample_size": -1, "map_inference_threshold": -1, "field_appearance_threshold": 0}
    if not path.stat().st_size:
        raise DataError(_EMPTY)
    records = call(warehouse, "read_json", quoted(warehouse, path), records="true", **options)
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
    if not head or head[0][0] == _END:
        raise DataError(_EMPTY)
    counts = [sum(bool(cell and cell.strip()) for cell in row) for row in head if row[0] != _END]
    usual = sorted(counts)[len(counts) * 3 // 4]
    least = 0 if source.skip is not None else max(usual - 1, min(usual, 2))
    top = next(index for index, count in enumerate(counts) if count >= least)
    names = [cell.strip(" \t\xa0\ufeff") for cell in head[top] if cell is not None]
    last = max(index for index, name in enumerate(names) if name)
    body = filled.offset(top + 1).subquery("body")
    spilt = [cell != "" for cell in list(body.c)[len(names) :]]
    ragged = sa.and_(sa.or_(body.c[last].is_(None), *spilt), body.c[0] != _END).label("ragged")
    table = warehouse.keep(_numbered(list(body.c)[: len(names)]).add_columns(ragged), "cells", f"Read {file}")
    for place, first in warehouse.execute(
        warehouse.sql(sa.select(table.c.place, table.c.c0).where(table.c.ragged).limit(1))
    ):
        raise DataError(
            f"data row {place}, which starts '{first[:40]}', does not have the header's {len(names)} cells "
            f"({', '.join(names)[:100]}). Correct the row or its quotes, or set 'delimiter' or 'skip'."
        )
    return Cells(names, table, any(_DECIMAL_COMMA.fullmatch(cell or "") for row in head for cell in row))
