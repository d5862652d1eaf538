"""All of an experiment's date arithmetic."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from liftwise.definitions.models import Experiment
from liftwise.definitions.values import as_moment
from liftwise.errors import DefinitionError, WrongKey

When = str | date | datetime | None


def instant(moment: date | datetime, zone: ZoneInfo) -> datetime:
    """In UTC. A date means the start of that day in `zone`; a time stamp with no zone is UTC."""
    if not isinstance(moment, datetime):
        return datetime.combine(moment, time(), zone).astimezone(UTC)
    return moment.replace(tzinfo=UTC) if moment.tzinfo is None else moment.astimezone(UTC)


def resolve_as_of(as_of: When, zone: ZoneInfo) -> datetime:
    try:
        return datetime.now(UTC).replace(microsecond=0) if as_of is None else instant(as_moment(as_of), zone)
    except ValueError as error:
        raise DefinitionError(f"as_of: {error}") from None


@dataclass(frozen=True)
class Dates:
    """Instants in UTC. Every span is closed on the left and open on the right."""

    zone: ZoneInfo
    as_of: datetime
    start: datetime | None
    end: datetime | None
    decided: datetime | None
    """When the team decided, if that is no later than `as_of`."""
    ramps: tuple[datetime, ...]

    @classmethod
    def of(cls, experiment: Experiment, as_of: When) -> "Dates":
        zone = ZoneInfo(experiment.timezone)
        now = resolve_as_of(as_of, zone)
        start = instant(experiment.start, zone) if experiment.start else None
        last = experiment.end
        end = None if last is None else instant(last + timedelta(days=not isinstance(last, datetime)), zone)
        decided = instant(experiment.decision.date, zone) if experiment.decision else None
        if start and end and end <= start:
            raise WrongKey(f"{last} is before the start, {experiment.start}. Correct one of them.", "end")
        if start and decided and decided <= start:
            raise WrongKey(f"this leaves no data: the start is {experiment.start}.", "decision", "date")
        ramps = tuple(sorted(instant(moment, zone) for moment in experiment.ramps))
        return cls(zone, now, start, end, decided if decided and decided <= now else None, ramps)

    def horizon(self, lag: timedelta = timedelta(0)) -> datetime:
        """The first instant that is not read from a source with this lag."""
        return min(self.as_of - lag, self.decided or self.as_of)

    def cutoff(self, horizon: datetime) -> datetime:
        """Where entries and outcomes without a window stop."""
        return min(horizon, self.end or horizon)

    def day(self, moment: datetime) -> date:
        return moment.astimezone(self.zone).date()

    def last_day(self, until: datetime) -> date:
        return self.day(until - timedelta(microseconds=1))

    def offsets(self) -> list[tuple[datetime, timedelta]]:
        """The zone's offset from UTC, as (from when, offset), over the years that the data can touch."""

        def offset(moment: datetime) -> timedelta:
            return moment.astimezone(self.zone).utcoffset() or timedelta(0)

        week, step = timedelta(days=7), timedelta(minutes=15)
        moment = datetime(self.start.year - 2 if self.start else 1990, 1, 1, tzinfo=UTC)
        changes = [(moment, offset(moment))]
        while moment <= self.as_of and self.zone.key != "UTC":
            moment += week if offset(moment + week) == changes[-1][1] else step
            if offset(moment) != changes[-1][1]:
                changes.append((moment, offset(moment)))
        return changes
