"""One turn of the scheduler for one report: build its slot (a time that `cron` names) if due, and send what is owed."""

from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

from liftwise.api.project import Project, session_of
from liftwise.api.publishing import publish_experiments, publish_index
from liftwise.api.session import Session
from liftwise.definitions.dates import When, resolve_as_of
from liftwise.definitions.reports import Report, read_report
from liftwise.errors import DefinitionError, Outage
from liftwise.reports.site import Links
from liftwise.results import figures
from liftwise.results.digest import Digest, Edition
from liftwise.schedule.building import ReportBuild
from liftwise.schedule.delivery import Courier, targets_of
from liftwise.schedule.outbox import Outbox
from liftwise.store.digests import Digests

_SLOTS_RETRIED = 2
"""A failed delivery is tried again while its digest is among this many latest ones."""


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
    postponed: list[tuple[str, str]] = field(default_factory=list)
    """Each target not tried because it refused the digest for good or asked for a wait, with that message."""
    outage: str | None = None
    """Why the slot is due and could not be built. The next turn tries again."""


@dataclass(frozen=True)
class _LatestEditions:
    """What the scheduler has stored for a report."""

    built: list[Edition]
    """The latest real digests, the latest first."""
    notice: Edition | None
    """During an outage, its notice. There is one for each outage, stored under the first slot that it held up."""

    @property
    def editions(self) -> list[Edition]:
        """The digests and the notice."""
        return [self.notice, *self.built] if self.notice else self.built

    def is_late(self, report: Report, now: datetime) -> bool:
        """Whether an outage has held the report up for longer than its `grace`."""
        return self.notice is not None and now >= self.notice.as_of + report.grace


def take_turn(project: Project | Session, name: str, now: When = None) -> Turn:
    """Builds a report's latest slot unless it is built, and delivers what has not been delivered.

    Example: `take_turn(project, "weekly").digest` is None when nothing was due, or the warehouse is down.
    """
    session = session_of(project)
    report, database = read_report(session.catalog, name), session.database
    turn_time = resolve_as_of(now, ZoneInfo(report.timezone))
    if (slot := report.slot(turn_time)) is None:
        return Turn()
    with database.lock(f"report {name}") as held:
        if not held:
            return Turn(slot, busy=True)
        digests, turn = Digests(database), Turn(slot)
        outbox = Outbox(digests, targets_of(report.deliver), Courier(Links(report.site_url, session.pages)), turn_time)
        recent = _latest_editions(digests, name, turn_time)
        outbox.recall_waits(recent.editions)
        # Not only the slot itself counts, so that editing `cron` sends no digest older than the last.
        if recent.notice or not recent.built or recent.built[0].as_of < slot:
            turn = _build(session, name, report, slot, recent, turn_time)
            recent = _latest_editions(digests, name, turn_time)
        publish_experiments(session.pages, database, set())
        publish_index(session.pages, database)
        for edition in reversed(recent.built):
            outbox.send(edition, to_new_targets=edition is recent.built[0])
        if recent.notice and recent.is_late(report, turn_time):
            outbox.send(recent.notice, to_new_targets=True)
        return replace(turn, deliveries=outbox.tried, postponed=outbox.postponed)


def _latest_editions(digests: Digests, name: str, now: datetime) -> _LatestEditions:
    """Reads a report's latest scheduled editions. The notice of an outage that has ended is passed over."""
    digests_built: list[Edition] = []
    notice = None
    for edition in digests.editions(name):
        if not edition.scheduled or edition.as_of > now:
            continue
        if not digests.load(edition).outage:
            digests_built.append(edition)
        elif not digests_built:
            notice = edition
        if len(digests_built) == _SLOTS_RETRIED:
            break
    return _LatestEditions(digests_built, notice)


def _build(session: Session, name: str, report: Report, slot: datetime, recent: _LatestEditions, now: datetime) -> Turn:
    """Builds the slot's digest. If the warehouse is down, it stores a notice, which the digest later replaces."""
    if recent.notice:
        slot = max(slot, recent.notice.as_of)
    build = ReportBuild(session, name, report, slot, scheduled=True, reuse=True, is_late=recent.is_late(report, now))
    try:
        digest, page = build.finish(owed=list(targets_of(report.deliver)))
    except Outage as outage:
        if not recent.notice:
            notice = Digest(
                name, report.title or name, slot, report.timezone, scheduled=True, entries=(), outage=str(outage)
            )
            session.pages.write_digest(notice)
            Digests(session.database).save(notice, targets=[])
        message = f"{outage} The slot of {figures.instant(slot)} is tried again at the next call."
        deadline = (recent.notice.as_of if recent.notice else slot) + report.grace
        if now < deadline:
            message += f" If it is not built by {figures.instant(deadline)}, its recipients are told."
        return Turn(slot, outage=message)
    return Turn(slot, digest=digest, page=page)


def send_now(project: Project | Session, digest: Digest) -> list[tuple[str, str | None]]:
    """Sends a digest once to every target of its report, and records nothing. It returns (target, error) pairs.

    Example: `failed = [target for target, error in send_now(session, digest) if error]`
    """
    session = session_of(project)
    report = read_report(session.catalog, digest.report)
    if not (targets := targets_of(report.deliver)):
        raise DefinitionError(f"The report '{digest.report}' has nowhere to go. Add 'deliver' to it.")
    courier = Courier(Links(report.site_url, session.pages))
    errors = {name: courier.send(target, digest) for name, target in targets.items()}
    return [(name, str(error) if error else None) for name, error in errors.items()]
