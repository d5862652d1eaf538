"""What was measured of who entered an experiment."""

from dataclasses import dataclass
from datetime import date, datetime

from liftwise.stats.contrast import Floats


@dataclass(frozen=True)
class UnitCounts:
    """Two arrays of counts with the same shape."""

    units: Floats
    draws: Floats
    """Independent assignments: units, or clusters where arms were assigned by cluster."""


@dataclass(frozen=True)
class Segment:
    """The levels of one segment, and how many units each has."""

    levels: tuple[str, ...]
    counts: UnitCounts
    """By (level, phase, arm)."""


@dataclass(frozen=True)
class Enrolment:
    """Who entered, when and in which arm, and who was left out. A phase is the time between two ramps."""

    arms: tuple[str, ...]
    control: str
    first_day: date
    assigned: UnitCounts
    """By (day of assignment, phase, arm); with a trigger, whether or not they reached it."""
    entered: UnitCounts
    """By (day of entry, phase, arm): the units that are analysed."""
    left_out: dict[str, UnitCounts]
    """By reason, then (phase, arm)."""
    unknown_arms: dict[str, int]
    """The number of units under each label that is no arm."""
    without_id_or_time: int
    in_several_arms: int
    treated_earlier: int
    """The units that had been exposed, or had adopted, before they entered."""
    last_entry: datetime
    clusters: int | None
    mixed_clusters: int
    """The clusters that hold units of several arms."""
    assigned_by_cluster: bool
    stops: dict[int, datetime]
    """For each phase whose units a ramp moved to other arms: the time of that ramp, where their outcomes end."""
    segments: dict[str, Segment]

    @property
    def clusters_span_arms(self) -> bool:
        """Whether clusters hold units of several arms, which makes the arms' errors correlated."""
        return self.clusters is not None and not self.assigned_by_cluster
