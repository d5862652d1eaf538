"""Tables of units as files."""

from pathlib import Path

import pandas as pd

from liftwise.reports.pages import write_whole


def check_format(path: Path) -> str | None:
    """What is wrong with the file's name, if anything."""
    return None if path.suffix.lower() in (".parquet", ".csv") else f"{path} must end in .parquet or .csv."


def export(table: pd.DataFrame, path: Path) -> None:
    if path.suffix.lower() == ".parquet":
        write_whole(path, table.to_parquet(index=False))
        return

    def inert(cell: object) -> object:
        """A spreadsheet would run text that starts like a formula."""
        return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell

    texts = {name: column.map(inert) for name, column in table.items() if not pd.api.types.is_numeric_dtype(column)}
    safe = pd.DataFrame(dict(table.items()) | texts).rename(columns=inert)
    write_whole(path, safe.to_csv(index=False, lineterminator="\n"))
