"""What a report tells a team at one moment, sorted by what needs doing."""

from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo

from liftwise.results import wording

GROUPS = {
    "broken": "Broken",
    "breached": "Guardrail breached",
    "ready": "Ready to decide",
    "overdue": "Overdue",
    "decided": "Newly decided",
    "running": "Running",
    "planned": "Planned",
    "closed": "Decided earlier",
}
_URGENT = ("broken", "breached", "ready", "overdue")


@dataclass(frozen=True)
class Entry:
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


@dataclass(frozen=True)
class Edition:
    """Names one digest."""

    report: str
    as_of: datetime
    scheduled: bool


@dataclass(frozen=True)
class Digest:
    report: str
    title: str
    as_of: datetime
    timezone: str
    scheduled: bool
    entries: tuple[Entry, ...]

    @property
    def groups(self) -> dict[str, list[Entry]]:
        """Those that are not empty, in order."""
        return {group: found for group in GROUPS if (found := [each for each in self.entries if each.group == group])}

    @property
    def local_time(self) -> datetime:
        return self.as_of.astimezone(ZoneInfo(self.timezone))

    @property
    def summary(self) -> str:
        counts = {group: f"{len(entries)} {GROUPS[group].lower()}" for group, entries in self.groups.items()}
        urgent = [counts[group] for group in _URGENT if group in counts]
        return ", ".join(urgent or counts.values()) or "no experiments"

    @property
    def subject(self) -> str:
        return f"{self.title}, {wording.day(self.local_time)}: {self.summary}"
