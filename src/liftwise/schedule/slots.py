"""One turn of the scheduler for one report: build its slot (a time that `cron` names) if due, and send what is owed."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

from liftwise.api.project import Project, session_of
from liftwise.api.publishing import publish_experiments, publish_index
from liftwise.api.session import Session
from liftwise.definitions.dates import When, resolve_as_of
from liftwise.definitions.reports import Report, read_report
from liftwise.errors import DefinitionError, Undelivered
from liftwise.reports.site import Links
from liftwise.results.digest import Digest, Edition
from liftwise.schedule.building import ReportBuild
from liftwise.schedule.delivery import Sender, targets_of
from liftwise.store.digests import Digests


@dataclass(frozen=True)
class Turn:
    """What one call of the scheduler found and did for one report."""

    slot: datetime | None = None
    """The latest scheduled time; None for a report with no `cron`."""
    busy: bool = False
    """Whether another scheduler holds the report."""
    digest: Digest | None = None
    """The digest, if this turn built it."""
    page: Path | None = None
    deliveries: list[tuple[str, str | None]] = field(default_factory=list)
    """Each target tried, with why it failed."""


def take_turn(project: Project | Session, name: str, now: When = None) -> Turn:
    """Builds a report's latest slot unless it is built, and delivers what has not been delivered.

    Example: `take_turn(project, "weekly").digest` is None when nothing was due.
    """
    session = session_of(project)
    report, database = read_report(session.catalog, name), session.database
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
            digest, page = ReportBuild(session, name, report, slot, scheduled=True, reuse=True).finish(list(targets))
            built.insert(0, Edition(name, slot, scheduled=True))
        publish_experiments(session.pages, database, set())
        publish_index(session.pages, database)
        return Turn(slot, False, digest, page, list(_send_owed(session, report, built[:2], targets)))


def _send_owed(
    session: Session, report: Report, editions: list[Edition], targets: dict[str, Sender]
) -> Iterator[tuple[str, str | None]]:
    """Sends the two latest `editions` where they are still owed, the older first, and yields (target, error) pairs.

    The latest is owed to every target. The one before is owed only to the targets at which it failed.
    """
    digests = Digests(session.database)
    for edition in reversed(editions):
        delivered = digests.delivered(edition)
        is_latest = edition is editions[0]
        for name in targets:
            was_owed = is_latest or name in delivered
            if not was_owed or delivered.get(name):
                continue
            digest = digests.load(edition)
            # If the store cannot record the outcome, stop here rather than send the same digest at every call.
            digests.note(edition, name, "interrupted")
            error = _try_to_send(session, report, targets[name], digest)
            digests.note(edition, name, error)
            yield name, error


def send_now(project: Project | Session, digest: Digest) -> list[tuple[str, str | None]]:
    """Sends a digest once to every target of its report, and records nothing. It returns (target, error) pairs.

    Example: `failed = [target for target, error in send_now(session, digest) if error]`
    """
    session = session_of(project)
    report = read_report(session.catalog, digest.report)
    if not (targets := targets_of(report.deliver)):
        raise DefinitionError(f"The report '{digest.report}' has nowhere to go. Add 'deliver' to it.")
    return [(name, _try_to_send(session, report, target, digest)) for name, target in targets.items()]


def _try_to_send(session: Session, report: Report, target: Sender, digest: Digest) -> str | None:
    """Sends a digest to one target, and returns the error's message, or None if it was delivered."""
    try:
        target(digest, Links(report.site_url, session.pages))
    except (Undelivered, DefinitionError) as error:
        return str(error)
    return None
