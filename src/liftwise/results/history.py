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
    """One key whose value differs between two runs, such as `metrics.revenue.cap`. None means that it is not set."""

    key: str
    before: Any
    after: Any

    def __str__(self) -> str:
        return f"{self.key}: {_value_text(self.before)} → {_value_text(self.after)}"


def _value_text(value: Any) -> str:
    """Shows a key's value: text as it is, and anything else as JSON."""
    if value is None:
        return "(not set)"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def changes_between(before: dict[str, Any], after: dict[str, Any], prefix: str = "") -> tuple[Change, ...]:
    """Lists the keys at which two nested dictionaries differ. `prefix` is the dotted path that leads to them."""
    found: list[Change] = []
    for key in before | after:
        old, new = before.get(key), after.get(key)
        # Below the top level, a mapping that was added or removed whole counts as one change.
        compare_parts = not prefix or (old and new)
        if isinstance(old, dict | None) and isinstance(new, dict | None) and compare_parts:
            found += changes_between(old or {}, new or {}, f"{prefix}{key}.")
        elif old != new:
            found.append(Change(prefix + key, old, new))
    return tuple(found)


@dataclass(frozen=True)
class Reanalysis:
    """Where a reanalysis came from: its parent run's id, and what was changed."""

    parent: str
    changes: tuple[Change, ...]
    queried: bool
    """Whether the warehouse was read again."""
    note: str
    """Where the numbers came from, and why."""


@dataclass(frozen=True)
class Move:
    """One headline effect in two runs, as a number and in words. A run that lacks the estimate has None."""

    metric: str
    variant: str
    before: float | None
    after: float | None
    before_text: str
    after_text: str


@dataclass(frozen=True)
class RunDiff:
    """How two runs differ in their definition, their data and their estimates."""

    before: Run
    after: Run
    definition: tuple[Change, ...]
    data: tuple[Change, ...]
    late: tuple[str, ...]
    """Where the two runs disagree about days that both had read."""
    estimates: tuple[Move, ...]
    reasons: tuple[str, ...]
    """Why the numbers differ."""
