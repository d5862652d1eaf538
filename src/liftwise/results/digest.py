"""What a report tells a team at one moment, sorted by what needs doing."""

from dataclasses import dataclass, replace
from datetime import datetime
from zoneinfo import ZoneInfo

from liftwise.results import figures

GROUPS = {
    "broken": "Broken",
    "breached": "Guardrail breached",
    "worse": "Primary metric worse",
    "doubtful": "Data in doubt",
    "waiting": "Waiting for data",
    "ready": "Ready to decide",
    "overdue": "Overdue",
    "decided": "Newly decided",
    "running": "Running",
    "planned": "Planned",
    "closed": "Decided earlier",
}
_URGENT = ("broken", "breached", "worse", "doubtful", "waiting", "ready", "overdue")


@dataclass(frozen=True)
class Entry:
    """What a digest says about one experiment. `group` is a key of `GROUPS`."""

    experiment: str
    title: str
    group: str
    text: str
    details: tuple[str, ...] = ()
    owner: str | None = None
    run: str | None = None
    verdict: str | None = None
    errors: tuple[str, ...] = ()
    """What could not be computed."""
    heading: str | None = None
    """The heading of the verdict, as on the run's page."""
    side_harms: tuple[str, ...] = ()
    """The verdict's clear harms to secondary metrics and in segments."""

    def with_whole_verdict(self) -> "Entry":
        """Adds lines for the verdict's heading and for its side harms, where the entry does not give them yet."""
        details, whole_text = list(self.details), " ".join([self.text, *self.details])
        if self.heading and self.heading not in whole_text:
            details, whole_text = [self.heading, *details], f"{whole_text} {self.heading}"
        if unnamed_harms := [harm for harm in self.side_harms if harm not in whole_text]:
            details.append(f"Also: {'; '.join(unnamed_harms)}.")
        return replace(self, details=tuple(details))


@dataclass(frozen=True)
class Edition:
    """The key of one stored digest: its report, its moment, and whether the scheduler built it."""

    report: str
    as_of: datetime
    scheduled: bool


@dataclass(frozen=True)
class DeliveryFailure:
    """Why the latest attempt to deliver a digest to one target failed, and when another is worth making."""

    message: str
    retry_at: datetime | None = None
    """The server asked for no request before this time."""
    refused_settings: str | None = None
    """For a permanent refusal, the fingerprint of the target's settings. Only other settings are worth a retry."""


@dataclass(frozen=True)
class Digest:
    """One report at one moment, with an entry for each experiment that it covers."""

    report: str
    title: str
    as_of: datetime
    timezone: str
    scheduled: bool
    entries: tuple[Entry, ...]
    outage: str | None = None
    """Why the warehouse could not be reached. If set, this is only a notice that the real digest is late."""

    @property
    def groups(self) -> dict[str, list[Entry]]:
        """The entries by group, in the order of `GROUPS`. Empty groups are left out."""
        by_group = {group: [entry for entry in self.entries if entry.group == group] for group in GROUPS}
        return {group: entries for group, entries in by_group.items() if entries}

    @property
    def local_time(self) -> datetime:
        """`as_of` in the report's time zone."""
        return self.as_of.astimezone(ZoneInfo(self.timezone))

    @property
    def summary(self) -> str:
        """Counts the groups that need action, as in "1 broken, 2 ready to decide"; if none does, all groups."""
        if self.outage:
            return "delayed, because the warehouse cannot be reached"
        counts = {group: f"{len(entries)} {GROUPS[group].lower()}" for group, entries in self.groups.items()}
        urgent = [counts[group] for group in _URGENT if group in counts]
        return ", ".join(urgent or counts.values()) or "no experiments"

    @property
    def notice(self) -> str | None:
        """What readers are told in place of the entries during an outage."""
        if not self.outage:
            return None
        return f"This digest could not be built on time. A digest follows once the warehouse is back. {self.outage}"

    @property
    def subject(self) -> str:
        """The subject of the mail, and the title of the page."""
        return f"{self.title}, {figures.day(self.local_time)}: {self.summary}"
