"""A metric as the warehouse computes it: one number for each unit, or two for a ratio."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from liftwise.definitions.aggregations import AGGREGATIONS, Aggregation


@dataclass(frozen=True)
class MetricPart:
    """One number for each unit: a plain metric, or the numerator or denominator of a ratio."""

    name: str
    source: str | None
    """None if it is read from the assignment's own row."""
    agg: str
    expr: str | None
    where: str | None
    window: tuple[timedelta, timedelta] | None
    cap: float | None
    after: "MetricPart | None"
    """The step before it in a funnel."""
    horizon: datetime | None
    """The first instant that is not read; None for a value in a table of units."""

    @property
    def aggregation(self) -> Aggregation:
        return AGGREGATIONS[self.agg]

    @property
    def from_events(self) -> bool:
        """Whether it is computed from a source of events rather than from a table of units."""
        return self.horizon is not None

    def opens(self, count_before_entry: timedelta) -> timedelta:
        """When its events start to count, relative to entry, under the experiment's `count_before_entry`."""
        if self.window and self.window[0] > timedelta(0):
            return self.window[0]
        return min(self.window[0] if self.window else timedelta(0), -count_before_entry)

    @property
    def chain(self) -> tuple["MetricPart", ...]:
        """The steps of its funnel in order, ending with itself."""
        return (*self.after.chain, self) if self.after else (self,)
