"""An experiment with every name and date resolved: all that the later layers need to know."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any, Literal

from liftwise.definitions.dates import Dates, instant
from liftwise.definitions.design import is_randomized
from liftwise.definitions.models import Agg, Experiment, Method, Metric, Source

Role = Literal["primary", "guardrail", "secondary"]


@dataclass(frozen=True)
class MetricPart:
    """One number for each unit: a plain metric, or one part of a ratio."""

    name: str
    source: str | None
    agg: Agg
    expr: str | None
    where: str | None
    window: tuple[timedelta, timedelta] | None
    cap: float | None
    after: "MetricPart | None"
    horizon: datetime | None
    """The first instant not read; None for a value in a table of units."""

    @property
    def chain(self) -> tuple["MetricPart", ...]:
        """The steps of its funnel, itself last."""
        return (*self.after.chain, self) if self.after else (self,)


@dataclass(frozen=True)
class Outcome:
    name: str
    role: Role
    metric: Metric
    parts: tuple[MetricPart, ...]
    """One total, or a numerator and a denominator."""
    margin: float | None

    @property
    def is_quantile(self) -> bool:
        return self.parts[0].agg == "quantile"


@dataclass(frozen=True)
class Plan:
    name: str
    experiment: Experiment
    dates: Dates
    outcomes: tuple[Outcome, ...]
    histories: dict[str, tuple[MetricPart, ...]]
    """The metrics named as covariates or features, with their parts."""
    design: str = "randomized"
    """The name of its design, for `liftwise.designs.design_of`."""
    method: Method = "cuped"
    """The method whose estimates are the headline."""
    end_moved: bool = False
    """Whether an earlier look had another `end`, which leaves only the confidence sequence."""

    @property
    def assignment(self) -> Source:
        return self.experiment.sources[self.experiment.assignment]

    @property
    def entry_lag(self) -> timedelta:
        """How long it takes to know who has entered."""
        e = self.experiment
        return max([self.assignment.lag, *(e.sources[each.source].lag for each in (e.trigger, e.adoption) if each)])

    @property
    def randomized(self) -> bool:
        return is_randomized(self.experiment)

    @property
    def status(self) -> Literal["planned", "running", "ended", "decided"]:
        dates = self.dates
        if dates.decided:
            return "decided"
        if dates.start and dates.as_of <= dates.start:
            return "planned"
        return "running" if self.timed and (dates.end is None or dates.as_of < dates.end) else "ended"

    @property
    def has_arms(self) -> bool:
        return bool(self.experiment.variant or self.experiment.adoption)

    @property
    def timed(self) -> bool:
        """Whether the data grows with time, so that it can be looked at more than once."""
        return self.assignment.time is not None or any(total.horizon for total in self.parts)

    @property
    def splits(self) -> list[dict[str, float]]:
        """The declared split of each phase."""
        ramps = sorted(self.experiment.ramps.items(), key=lambda ramp: instant(ramp[0], self.dates.zone))
        return [self.experiment.split or {}, *(split for _, split in ramps)]

    @cached_property
    def parts(self) -> tuple[MetricPart, ...]:
        parts = [*(outcome.parts for outcome in self.outcomes), *self.histories.values()]
        return tuple(dict.fromkeys(total for each in parts for total in each))

    @property
    def features(self) -> tuple[str, ...]:
        """Every column or metric that a model may use."""
        return features_of(self.experiment)

    @property
    def attributes(self) -> tuple[str, ...]:
        """The columns to carry into the unit table."""
        e = self.experiment
        named = [*self.features, e.cluster, e.treatment, e.propensity, e.placebo, *e.instruments, *e.predictions]
        return tuple(dict.fromkeys(name for name in named if name and name not in self.histories))

    def definition(self) -> dict[str, Any]:
        """The keys that make this plan again, as JSON."""
        written = self.experiment.model_dump(mode="json", exclude_defaults=True, exclude={"learner"})
        learner = self.experiment.learner
        return written if learner == "auto" else written | {"learner": str(learner)}


def rule_column(policy: str) -> str:
    """The unit table's attribute that holds the arm which a policy gives."""
    return f"policies.{policy}"


def features_of(experiment: Experiment) -> tuple[str, ...]:
    modifiers = experiment.cate if isinstance(experiment.cate, tuple) else ()
    return tuple(dict.fromkeys([*experiment.covariates, *experiment.segments, *modifiers]))
