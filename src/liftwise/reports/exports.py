"""Tables of units as files."""

from contextlib import suppress
from dataclasses import dataclass
from hashlib import file_digest, sha256
from pathlib import Path

import pandas as pd

from liftwise.errors import DefinitionError, NotOurFile
from liftwise.reports.files import is_vacant, replace_file


@dataclass(frozen=True)
class TableFile:
    """A Parquet or CSV file to write a table to.

    CSV has no room for a mark that says who made it. So the hash of each file written is kept in the folder `receipts`,
    and a file is replaced only while it still has that hash.
    """

    path: Path
    receipts: Path

    def check(self) -> None:
        """Raises DefinitionError if the suffix is not a table's, or a file of the user's is there."""
        if self.path.suffix.lower() not in (".parquet", ".csv"):
            raise DefinitionError(f"{self.path} must end in .parquet or .csv.")
        if not is_vacant(self.path) and not self._is_as_written():
            raise NotOurFile(self.path)

    def write(self, table: pd.DataFrame) -> None:
        """Writes the table, in the format that the suffix names."""
        self.check()
        content = export(table, self.path)
        with suppress(OSError):  # From a read-only project the file is still written, but cannot be replaced later.
            replace_file(self._receipt, sha256(content).digest())

    @property
    def _receipt(self) -> Path:
        return self.receipts / sha256(bytes(self.path.resolve())).hexdigest()[:32]

    def _is_as_written(self) -> bool:
        if not (self.path.is_file() and self._receipt.is_file()):
            return False
        with self.path.open("rb") as file:
            return file_digest(file, "sha256").digest() == self._receipt.read_bytes()


def export(table: pd.DataFrame, path: Path) -> bytes:
    """Writes a table as Parquet or CSV, by the suffix, and returns the bytes. `TableFile` checks the path first."""
    content = table.to_parquet(index=False) if path.suffix.lower() == ".parquet" else _as_csv(table).encode()
    replace_file(path, content)
    return content


def _as_csv(table: pd.DataFrame) -> str:
    """Writes a table as CSV that is safe to open in a spreadsheet."""

    def escape_formula(cell: object) -> object:
        """Puts a quote before text that a spreadsheet would run as a formula."""
        return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell

    texts = {
        name: column.map(escape_formula) for name, column in table.items() if not pd.api.types.is_numeric_dtype(column)
    }
    safe = pd.DataFrame(dict(table.items()) | texts).rename(columns=escape_formula)
    return safe.to_csv(index=False, lineterminator="\n")
