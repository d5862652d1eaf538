"""Runs over time: each one in brief, where a reanalysis came from, and how two runs differ."""

import json
from dataclasses import dataclass
from datetime import datetime
from typing import Any


@dataclass(frozen=True)
class Run:
    """One line of an experiment's history."""

    run: str
    experiment: str
    official: bool
    parent: str | None
    created_at: datetime
    as_of: datetime
    planned_end: datetime | None
    end_moved: bool
    version: str
    title: str
    owner: str | None
    units: int
    verdict: str
    headline: str
    changes: str | None


@dataclass(frozen=True)
class Change:
    """Of one dotted key. None is the key's default."""

    key: str
    before: Any
    after: Any

    def __str__(self) -> str:
        return f"{self.key}: {_shown(self.before)} → {_shown(self.after)}"


def _shown(value: Any) -> str:
    return "(not set)" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def changes_between(before: dict[str, Any], after: dict[str, Any], prefix: str = "") -> tuple[Change, ...]:
    found: list[Change] = []
    for key in before | after:
        old, new = before.get(key), after.get(key)
        if isinstance(old, dict | None) and isinstance(new, dict | None) and (not prefix or (old and new)):
            found += changes_between(old or {}, new or {}, f"{prefix}{key}.")
        elif old != new:
            found.append(Change(prefix + key, old, new))
    return tuple(found)


@dataclass(frozen=True)
class Reanalysis:
    parent: str
    changes: tuple[Change, ...]
    queried: bool
    """Whether the warehouse was read again."""
    note: str
    """Where the numbers came from, and why."""


@dataclass(frozen=True)
class Move:
    """Of one headline effect."""

    metric: str
    variant: str
    before: float | None
    after: float | None
    before_text: str
    after_text: str


@dataclass(frozen=True)
class RunDiff:
    before: Run
    after: Run
    definition: tuple[Change, ...]
    data: tuple[Change, ...]
    late: tuple[str, ...]
    """Where the two runs disagree about days that both had read."""
    estimates: tuple[Move, ...]
    reasons: tuple[str, ...]
    """Why the numbers differ."""
