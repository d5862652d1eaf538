"""What was measured of each source of events."""

from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True)
class SourceActivity:
    """How much a source of events held in the dates that were read."""

    rows: int
    unjoined: int
    """The rows that belong to no unit of the experiment."""
    newest: datetime | None
    daily: bool
