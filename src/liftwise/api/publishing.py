"""Writes the site's pages from the store. It needs no warehouse."""

from contextlib import suppress
from itertools import groupby
from pathlib import Path
from threading import RLock

from liftwise.errors import StoreError
from liftwise.reports.site import Site, digest_page, experiment_page, run_page
from liftwise.results.drivers import Drivers
from liftwise.results.result import Result
from liftwise.store.database import Database
from liftwise.store.digests import Digests
from liftwise.store.runs import Runs

_SITE_LOCK = RLock()
"""Held from reading the store until the page is written, so that a slow thread cannot write an outdated list last."""


def publish_run(site: Site, result: Result, database: Database | None) -> Path:
    """Writes a run's pages, and returns the one to read. A reanalysis never replaces its experiment's page."""
    page = site.write_run(result)
    if result.reanalysis is not None:
        return page
    with _SITE_LOCK:
        history = []
        if database:
            with suppress(StoreError):  # The page matters more than its history.
                history = Runs(database).history(result.experiment)
        page = site.write_experiment(result, history)
        _publish_index_if_possible(site, database)
    return page


def publish_drivers(site: Site, source: str, found: Drivers, database: Database | None) -> Path:
    """Writes a driver analysis's page and the index that links to it, and returns the page."""
    page = site.write_drivers(source, found)
    _publish_index_if_possible(site, database)
    return page


def _publish_index_if_possible(site: Site, database: Database | None) -> None:
    """Rewrites the index if the store can be read. If it cannot, the page that was asked for is still delivered."""
    if database:
        with suppress(StoreError):
            publish_index(site, database)


def publish_experiments(site: Site, database: Database, names: set[str]) -> None:
    """Rewrites the pages of the named experiments, and restores those of any experiment that the site lacks."""
    runs = Runs(database)
    with _SITE_LOCK:
        for latest in runs.latest():
            if latest.experiment not in names and site.has(experiment_page(latest.experiment)):
                continue
            history = runs.history(latest.experiment)
            for run in history:
                if not site.has(run_page(run.run)):
                    with suppress(StoreError):  # One damaged run of long ago must not stop every report.
                        site.write_run(runs.result(run.run))
            site.write_experiment(runs.result(latest.run), history)
    site.remove_abandoned_files()


def publish_index(site: Site, database: Database) -> Path:
    """Rewrites the index, and restores the page of any stored digest that the site lacks."""
    digests, reports = Digests(database), []
    with _SITE_LOCK:
        by_report = sorted(digests.editions(), key=lambda edition: edition.report)
        for _, group in groupby(by_report, lambda edition: edition.report):
            editions = list(group)
            for edition in editions:
                if not site.has(digest_page(edition)):
                    site.write_digest(digests.load(edition))
            latest, *earlier = editions
            reports.append((digests.load(latest), earlier))
        return site.write_index(Runs(database).latest(), reports)
