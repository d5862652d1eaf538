"""Instants and local dates in SQL, as whole microseconds."""

from datetime import UTC, date, datetime, timedelta
from typing import Any

import sqlalchemy as sa

from liftwise.definitions.dates import Dates
from liftwise.warehouse.engines.dialects import Column

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
DAY = 86_400_000_000


def micros(value: datetime | date | timedelta) -> int:
    """A date is its midnight on a clock that reads local time."""
    if isinstance(value, datetime):
        value = value - EPOCH
    elif isinstance(value, date):
        value = value - EPOCH.date()
    return value // timedelta(microseconds=1)


def from_micros(value: float) -> datetime:
    return EPOCH + timedelta(microseconds=int(value))


class Clock:
    """The zone's changes of offset are written into the SQL, so every engine agrees on where days begin."""

    def __init__(self, dates: Dates) -> None:
        self.dates = dates
        self._offsets = [(micros(since), micros(offset)) for since, offset in dates.offsets()]

    def day(self, instant: Column) -> Column:
        """The local date of an instant."""
        local = self._shifted(instant, [(since, offset) for since, offset in self._offsets])
        return local - (local % DAY + DAY) % DAY

    def midnight(self, day: Column) -> Column:
        """The instant at which a local date begins."""
        offsets = self._offsets
        later = zip(offsets[1:], offsets, strict=False)
        changes = [(since + max(offset, before), -offset) for (since, offset), (_, before) in later]
        return self._shifted(day, [(0, -offsets[0][1]), *changes])

    def phase(self, instant: Column) -> Column:
        """How many ramps have happened by then."""
        passed = [(instant >= micros(ramp), index + 1) for index, ramp in enumerate(self.dates.ramps)]
        return sa.case(*reversed(passed), else_=0) if passed else sa.literal(0)

    def reading(self, instant: Any, daily: bool) -> Any:
        """An instant (a datetime or a column) on a source's own scale: a daily source knows only dates."""
        if isinstance(instant, datetime):
            return micros(self.dates.day(instant) if daily else instant)
        return self.day(instant) if daily else instant

    @staticmethod
    def _shifted(value: Column, shifts: list[tuple[int, int]]) -> Column:
        (_, first), *later = shifts
        if not later:
            return value + first if first else value
        return value + sa.case(*((value >= since, shift) for since, shift in reversed(later)), else_=first)
