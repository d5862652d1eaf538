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
from liftwise.reports.view import ReadoutView
from liftwise.results.digest import Digest, Edition
from liftwise.results.drivers import Drivers
from liftwise.results.history import Run
from liftwise.results.result import Result

_ABANDONED_AFTER = 3600
"""Seconds after which a half-written file is taken to be a dead process's."""


def experiment_page(name: str) -> str:
    """The path of an experiment's page within the site.

    An experiment named `index` gets index_.html, to spare the site's own index; so `index_` gets index__.html, and so
    on.
    """
    return f"{name}_.html" if re.fullmatch("index_*", name, re.IGNORECASE) else f"{name}.html"


def run_page(run: str) -> str:
    """The path of one run's page within the site."""
    return f"runs/{run}.html"


def digest_page(digest: Digest | Edition) -> str:
    """The path of a digest's page within the site, such as digests/weekly/2026-01-19T090000Z.html."""
    suffix = "" if digest.scheduled else "-manual"
    return f"digests/{digest.report}/{digest.as_of:%Y-%m-%dT%H%M%SZ}{suffix}.html"


@dataclass(frozen=True)
class Site:
    """Writes pages into the site's folder. Links are relative, so it can be opened from disk or served anywhere."""

    folder: Path
    templates: Path

    def has(self, page: str) -> bool:
        """Whether a page, such as "index.html", has been written."""
        return (self.folder / page).exists()

    def write_run(self, result: Result) -> Path:
        """Writes the permanent page of one run."""
        return self._write_readout(run_page(result.run), result, history=())

    def write_experiment(self, result: Result, history: Sequence[Run]) -> Path:
        """Writes an experiment's page: its latest result, with the history of its runs."""
        return self._write_readout(experiment_page(result.experiment), result, history)

    def _write_readout(self, page: str, result: Result, history: Sequence[Run]) -> Path:
        """Renders a result into `page`, with the values that are prepared for its templates."""
        return self._write(page, "readout.html", result=result, view=ReadoutView(result), history=history)

    def write_digest(self, digest: Digest) -> Path:
        """Writes the page of one digest."""
        return self._write(digest_page(digest), "digest.html", digest=digest)

    def write_drivers(self, source: str, found: Drivers) -> Path:
        """Writes a driver analysis's page, named after its source and outcome."""
        stem = re.sub(r"\W+", "_", f"{Path(source).name.partition('.')[0]} {found.outcome}")
        return self._write(f"drivers/{stem}.html", "drivers.html", found=found, source=Path(source).name)

    def write_index(self, runs: Sequence[Run], digests: Sequence[tuple[Digest, Sequence[Edition]]]) -> Path:
        """Writes the index. `digests` pairs each report's latest digest with its earlier editions."""
        return self._write("index.html", "index.html", runs=runs, digests=digests, drivers=self._driver_pages())

    def _driver_pages(self) -> list[tuple[str, str]]:
        """Lists (page, title) for each driver analysis. They are not stored, so the pages themselves are read."""
        pages = []
        for path in sorted(self.folder.glob("drivers/*.html")):
            title = re.search("<title>(.*?)</title>", path.read_text("utf-8", errors="replace"), re.DOTALL)
            pages.append((f"drivers/{path.name}", unescape(title[1]) if title else path.stem))
        return pages

    def remove_abandoned_files(self) -> None:
        """Deletes the half-written files that a killed process left behind."""
        for path in self.folder.rglob(".*.partial"):
            with suppress(FileNotFoundError):
                if time.time() - path.stat().st_mtime > _ABANDONED_AFTER:
                    path.unlink()

    def _write(self, page: str, template: str, **context: object) -> Path:
        """Renders a template into `page`, with links that are relative to that page's folder."""
        links = Links("../" * page.count("/"), self)
        write_whole(self.folder / page, render(template, self.templates, links=links, **context))
        return self.folder / page


@dataclass(frozen=True)
class Links:
    """Makes the links of one page or message. `root` is the site's URL as seen from there.

    A link is None if the page does not exist, or if there is no `root`.
    """

    root: str | None
    site: Site

    def to(self, page: str) -> str | None:
        """The link to a page, given by its path within the site: `links.to("index.html")`."""
        return None if self.root is None or not self.site.has(page) else self.root + quote(page)

    def experiment(self, name: str) -> str | None:
        """The link to an experiment's page: `links.experiment("checkout")`."""
        return self.to(experiment_page(name))

    def run(self, run: str | None) -> str | None:
        """The link to a run's page: `links.run(result.run)`."""
        return self.to(run_page(run)) if run else None

    def digest(self, digest: Edition | Digest) -> str | None:
        """The link to a digest's page: `links.digest(digest)`."""
        return self.to(digest_page(digest))
