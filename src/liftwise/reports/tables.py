"""Tables for the terminal, in which users' text stays text."""

from collections.abc import Container, Iterable, Sequence

from rich import box
from rich.table import Table
from rich.text import Text


def plain(text: object, style: str = "") -> Text:
    """Makes terminal text in which neither Rich's markup nor escape sequences have any effect."""
    return Text("".join(character if character.isprintable() else " " for character in str(text)), style)


def plain_table(
    columns: Sequence[str], rows: Iterable[Sequence[object]], numeric_columns: Container[int] = ()
) -> Table:
    """Makes a table of such text. `numeric_columns` are the positions of the numeric columns, which align right."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for position, column in enumerate(columns):
        table.add_column(plain(column), overflow="fold", justify="right" if position in numeric_columns else "left")
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else plain(cell) for cell in row))
    return table
