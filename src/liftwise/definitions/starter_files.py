"""Adds files to a project's folder without replacing or shadowing any that is there. `init` and `demo` share it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from liftwise.definitions.catalog import SUFFIXES, yaml_files

IGNORED = (
    *("*.env", ".env.*", "schedule.log"),
    *(".liftwise/", "reports/site/", "/data/"),
    *("*.duckdb", "*.duckdb.*", "*.db", "*.sqlite", "*.sqlite3", ".tmp.*/"),
)
"""What git must not take: secrets and logs; the store, the site and data files; databases and DuckDB's spill."""
_IGNORED_HEADING = "# liftwise: secrets, stored runs, pages and data"


@dataclass
class Starter:
    """Writes into the folder `root`, and lists what it wrote and what it left alone."""

    root: Path
    written: list[Path] = field(default_factory=list)
    kept: list[Path] = field(default_factory=list)
    """Files of a name that liftwise would refresh, but which are not as it left them."""

    def add(self, files: Mapping[str, str]) -> None:
        """Writes each text to its path from the root, unless that name is taken."""
        for name, text in files.items():
            if not self.is_taken(name):
                self.write(name, text)

    def write(self, name: str, text: str) -> None:
        """Writes one file, whether or not it exists."""
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        self.written.append(path)

    def is_taken(self, name: str) -> bool:
        """Whether the path exists, or YAML of that name does: `reports/old/a.yml` takes `reports/a.yaml`."""
        path = self.root / name
        if path.exists() or path.is_symlink():
            return True
        if path.suffix not in SUFFIXES:
            return False
        if path.parent == self.root:
            return any(path.with_suffix(suffix).exists() for suffix in SUFFIXES)
        # Letter case is ignored because it is in the names of pages on Windows and macOS.
        others = yaml_files(self.root / Path(name).parts[0])
        return any(other.stem.casefold() == path.stem.casefold() for other in others)

    def ignore_in_git(self) -> None:
        """Adds the missing patterns to .gitignore. Its lines stay, and its exceptions (`!name`) still hold."""
        path = self.root / ".gitignore"
        lines = path.read_bytes().splitlines(keepends=True) if path.exists() else []
        present = {line.strip() for line in lines}
        missing = [pattern for pattern in IGNORED if pattern.encode() not in present]
        if not missing:
            return
        line_end = b"\r\n" if lines and lines[0].endswith(b"\r\n") else b"\n"
        # The last matching line wins, so ours go before the first exception.
        place = next((index for index, line in enumerate(lines) if line.startswith(b"!")), len(lines))
        before = b"".join(lines[:place])
        if before and not before.endswith(b"\n"):
            before += line_end
        added = b"".join(line.encode() + line_end for line in (_IGNORED_HEADING, *missing))
        self.root.mkdir(parents=True, exist_ok=True)
        path.write_bytes(before + added + b"".join(lines[place:]))
        self.written.append(path)
