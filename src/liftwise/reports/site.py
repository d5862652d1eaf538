"""The static site: where each page lies, and what it is made from."""

import re
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from html import unescape
from pathlib import Path
from urllib.parse import quote

from liftwise.reports.pages import render, write_whole
from liftwise.results.digest import Digest, Edition
from liftwise.results.drivers import Drivers
from liftwise.results.history import Run
from liftwise.results.result import Result

_ABANDONED_AFTER = 3600
"""Seconds after which a half-written file is taken to be a dead process's."""


def experiment_page(name: str) -> str:
    """An experiment named `index` gets an underscore, and so does each name that it could then be taken for."""
    return f"{name}_.html" if re.fullmatch("index_*", name, re.IGNORECASE) else f"{name}.html"


def run_page(run: str) -> str:
    return f"runs/{run}.html"


def digest_page(of: Digest | Edition) -> str:
    return f"digests/{of.report}/{of.as_of:%Y-%m-%dT%H%M%SZ}{'' if of.scheduled else '-manual'}.html"


@dataclass(frozen=True)
class Site:
    """Links are relative, so the folder can be opened from disk or served from anywhere."""

    folder: Path
    templates: Path

    def has(self, page: str) -> bool:
        return (self.folder / page).exists()

    def write_run(self, result: Result) -> Path:
        """The page that never changes."""
        return self._write(run_page(result.run), "readout.html", result=result, history=())

    def write_experiment(self, result: Result, history: Sequence[Run]) -> Path:
        return self._write(experiment_page(result.experiment), "readout.html", result=result, history=history)

    def write_digest(self, digest: Digest) -> Path:
        return self._write(digest_page(digest), "digest.html", digest=digest)

    def write_drivers(self, source: str, found: Drivers) -> Path:
        stem = re.sub(r"\W+", "_", f"{Path(source).name.partition('.')[0]} {found.outcome}")
        return self._write(f"drivers/{stem}.html", "drivers.html", found=found, source=Path(source).name)

    def write_index(self, runs: Sequence[Run], digests: Sequence[tuple[Digest, Sequence[Edition]]]) -> Path:
        """`digests` holds each report's latest, with its earlier editions."""
        return self._write("index.html", "index.html", runs=runs, digests=digests, drivers=self._driver_pages())

    def _driver_pages(self) -> list[tuple[str, str]]:
        """(page, title). Driver analyses are not stored, so the pages themselves are the record."""
        pages = []
        for path in sorted(self.folder.glob("drivers/*.html")):
            title = re.search("<title>(.*?)</title>", path.read_text("utf-8", errors="replace"), re.DOTALL)
            pages.append((f"drivers/{path.name}", unescape(title[1]) if title else path.stem))
        return pages

    def remove_abandoned_files(self) -> None:
        for path in self.folder.rglob(".*.partial"):
            with suppress(FileNotFoundError):
                if time.time() - path.stat().st_mtime > _ABANDONED_AFTER:
                    path.unlink()

    def _write(self, page: str, template: str, **context: object) -> Path:
        links = Links("../" * page.count("/"), self)
        write_whole(self.folder / page, render(template, self.templates, links=links, **context))
        return self.folder / page


@dataclass(frozen=True)
class Links:
    """From one page or message to the others. Each is None where it would lead nowhere."""

    root: str | None
    site: Site

    def to(self, page: str) -> str | None:
        return None if self.root is None or not self.site.has(page) else self.root + quote(page)

    def experiment(self, name: str) -> str | None:
        return self.to(experiment_page(name))

    def run(self, run: str | None) -> str | None:
        return self.to(run_page(run)) if run else None

    def digest(self, digest: Edition | Digest) -> str | None:
        return self.to(digest_page(digest))
