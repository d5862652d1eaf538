"""One turn of the scheduler for one report: build its slot if that is due, and send what is owed."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

from liftwise.api.project import Project
from liftwise.api.publishing import publish_experiments, publish_index
from liftwise.definitions.dates import When, resolve_as_of
from liftwise.definitions.reports import Report, read_report
from liftwise.errors import DefinitionError, Undelivered
from liftwise.reports.site import Links
from liftwise.results.digest import Digest, Edition
from liftwise.schedule.building import Build
from liftwise.schedule.delivery import Target, targets_of
from liftwise.store.digests import Digests


@dataclass(frozen=True)
class Turn:
    slot: datetime | None = None
    """The latest scheduled time; None for a report with no `cron`."""
    busy: bool = False
    """Whether another scheduler holds the report."""
    digest: Digest | None = None
    """If this turn built it."""
    page: Path | None = None
    deliveries: list[tuple[str, str | None]] = field(default_factory=list)
    """Each target tried, with why it failed."""


def take_turn(project: Project, name: str, now: When = None) -> Turn:
    report, database = read_report(project.catalog, name), project.database
    moment = resolve_as_of(now, ZoneInfo(report.timezone))
    if (slot := report.slot(moment)) is None:
        return Turn()
    with database.lock(f"report {name}") as held:
        if not held:
            return Turn(slot, busy=True)
        digests, targets = Digests(database), targets_of(report.deliver)
        built = [each for each in digests.editions(name) if each.scheduled and each.as_of <= moment]
        digest = page = None
        # Not only the slot itself counts, so that editing `cron` sends no digest older than the last.
        if not built or built[0].as_of < slot:
            digest, page = Build(project, name, report, slot, scheduled=True, reuse=True).finish(list(targets))
            built.insert(0, Edition(name, slot, scheduled=True))
        publish_experiments(project.pages, database, set())
        publish_index(project.pages, database)
        return Turn(slot, False, digest, page, list(_send_owed(project, report, built[:2], targets)))


def _send_owed(
    project: Project, report: Report, editions: list[Edition], targets: dict[str, Target]
) -> Iterator[tuple[str, str | None]]:
    """The latest slot goes to every target. The one before goes first, where it failed; older ones are let go."""
    digests = Digests(project.database)
    for edition in reversed(editions):
        delivered = digests.delivered(edition)
        for name in (name for name in targets if not delivered.get(name, edition is not editions[0])):
            digest = digests.load(edition)
            # If the store cannot record the outcome, stop here rather than send the same digest at every call.
            digests.note(edition, name, "interrupted")
            error = _attempt(project, report, targets[name], digest)
            digests.note(edition, name, error)
            yield name, error


def send_now(project: Project, digest: Digest) -> list[tuple[str, str | None]]:
    """To every target of its report, unrecorded: each target, with why it failed."""
    report = read_report(project.catalog, digest.report)
    if not (targets := targets_of(report.deliver)):
        raise DefinitionError(f"The report '{digest.report}' has nowhere to go. Add 'deliver' to it.")
    return [(name, _attempt(project, report, target, digest)) for name, target in targets.items()]


def _attempt(project: Project, report: Report, target: Target, digest: Digest) -> str | None:
    try:
        target(digest, Links(report.site_url, project.pages))
    except (Undelivered, DefinitionError) as error:
        return str(error)
    return None
