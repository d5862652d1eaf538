"""Tables of units as files."""

from pathlib import Path

import pandas as pd

from liftwise.reports.pages import write_whole


def check_format(path: Path) -> str | None:
    """Returns a message if the file's suffix is not one that `export` can write, and otherwise None."""
    return None if path.suffix.lower() in (".parquet", ".csv") else f"{path} must end in .parquet or .csv."


def export(table: pd.DataFrame, path: Path) -> None:
    """Writes a table as Parquet or CSV, by the file's suffix."""
    if path.suffix.lower() == ".parquet":
        write_whole(path, table.to_parquet(index=False))
        return

    def escape_formula(cell: object) -> object:
        """Puts a quote before text that a spreadsheet would run as a formula."""
        return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell

    texts = {
        name: column.map(escape_formula) for name, column in table.items() if not pd.api.types.is_numeric_dtype(column)
    }
    safe = pd.DataFrame(dict(table.items()) | texts).rename(columns=escape_formula)
    write_whole(path, safe.to_csv(index=False, lineterminator="\n"))
