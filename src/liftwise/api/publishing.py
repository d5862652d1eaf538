"""From the store to the site. It needs no warehouse."""

from contextlib import suppress
from itertools import groupby
from pathlib import Path

from liftwise.errors import StoreError
from liftwise.reports.site import Site, digest_page, experiment_page, run_page
from liftwise.results.drivers import Drivers
from liftwise.results.result import Result
from liftwise.store.database import Database
from liftwise.store.digests import Digests
from liftwise.store.runs import Runs


def publish_run(site: Site, result: Result, database: Database | None) -> Path:
    """Returns the page to read. A reanalysis gets only a page of its own, beside the official one."""
    page, history = site.write_run(result), []
    if database:
        with suppress(StoreError):  # The page matters more than its history.
            history = Runs(database).history(result.experiment)
    if result.reanalysis is None:
        page = site.write_experiment(result, history)
        _try_index(site, database)
    return page


def publish_drivers(site: Site, source: str, found: Drivers, database: Database | None) -> Path:
    page = site.write_drivers(source, found)
    _try_index(site, database)
    return page


def _try_index(site: Site, database: Database | None) -> None:
    """A page that was asked for is not lost to a store that cannot be read."""
    if database:
        with suppress(StoreError):
            publish_index(site, database)


def publish_experiments(site: Site, database: Database, names: set[str]) -> None:
    """The pages of these experiments, and any page of a stored run that the site lacks."""
    runs = Runs(database)
    for latest in runs.latest():
        if latest.experiment in names or not site.has(experiment_page(latest.experiment)):
            history = runs.history(latest.experiment)
            for run in history:
                if not site.has(run_page(run.run)):
                    with suppress(StoreError):  # One damaged run of long ago must not stop every report.
                        site.write_run(runs.result(run.run))
            site.write_experiment(runs.result(latest.run), history)
    site.sweep()


def publish_index(site: Site, database: Database) -> Path:
    digests, reports = Digests(database), []
    for _, group in groupby(sorted(digests.editions(), key=lambda each: each.report), lambda each: each.report):
        latest, *earlier = editions = list(group)
        for edition in editions:
            if not site.has(digest_page(edition)):
                site.write_digest(digests.load(edition))
        reports.append((digests.load(latest), earlier))
    return site.write_index(Runs(database).latest(), reports)
