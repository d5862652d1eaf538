"""The unit table in memory: plain arrays, one entry for each unit."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from liftwise.definitions.parts import MetricPart
from liftwise.definitions.plan import Outcome, Plan
from liftwise.errors import DataError
from liftwise.stats.contrast import Floats, Ints

_MICROSECONDS_A_DAY = 86_400_000_000


@dataclass(frozen=True)
class Rows:
    """The units, sorted by id or else by content, so that nothing depends on the order of the data."""

    plan: Plan
    parts: tuple[MetricPart, ...]
    """The metric parts that could be computed."""
    ids: "pd.Index[Any]"
    arm_names: tuple[str, ...]
    arms: Ints
    """An index into `arm_names`, before arms are pooled."""
    entries: Ints
    """In microseconds since 1970."""
    phases: Ints
    levels: dict[str, Ints]
    """For each segment, the index of the unit's level."""
    metrics: dict[str, Floats]
    """Metrics and their pre-period values, capped, by their names in `Plan.columns`."""
    attributes: dict[str, "pd.Series[Any]"]
    """Floats or categoricals, by the names that the experiment gives them. A time is in days since 1970."""
    times: frozenset[str]
    """The attributes that are times in the data."""
    booleans: frozenset[str]
    """The attributes that are booleans in the data, and the labels "true" and "false" here."""
    policies: dict[str, "pd.Series[Any]"]
    """The arm that each policy gives, as a categorical."""
    policy_errors: dict[str, str]
    """Why a policy is missing from `policies`."""

    def __len__(self) -> int:
        return len(self.arms)

    @property
    def entry_days(self) -> Floats:
        """When each unit entered, in days since 1970."""
        return self.entries / _MICROSECONDS_A_DAY

    def outcome(self, outcome: Outcome) -> tuple[Floats, Floats | None]:
        """A metric's values and None, or a ratio's numerators and denominators."""
        values = [self.metrics[self.plan.columns.metric(part).name] for part in outcome.parts]
        return values[0], values[1] if len(values) > 1 else None

    def histories(self, parts: Iterable[MetricPart]) -> dict[str, Floats]:
        """The pre-period columns of these parts, by name, such as `revenue_pre`."""
        names = [column.name for column in self.plan.columns.pre_period(parts)]
        return {name: self.metrics[name] for name in names if name in self.metrics}

    def policy(self, name: str) -> "pd.Series[Any]":
        """The arm that a policy gives each unit. Raises DataError if it could not be computed."""
        if name in self.policy_errors:
            raise DataError(self.policy_errors[name])
        return self.policies[name]

    def frame(self) -> pd.DataFrame:
        """The unit table as users see it."""
        identifying = {
            "unit": self.ids,
            "variant": np.array(self.arm_names)[self.arms],
            "entry": pd.to_datetime(self.entries, unit="us", utc=True),
            "phase": self.phases,
        }
        columns: dict[str, Any] = {name: identifying[name] for name in self.plan.identifying_columns}
        for part in self.parts:
            if not part.aggregation.is_quantile:
                name = self.plan.columns.metric(part).name
                columns[name] = self.metrics[name]
        for name in self.attributes:
            columns[self.plan.columns.attribute(name).name] = self._in_own_type(name)
        columns |= {f"policies.{name}": arms for name, arms in self.policies.items()}
        return pd.DataFrame(columns | self.histories(self.parts))

    def _in_own_type(self, attribute: str) -> "pd.Series[Any]":
        """An attribute as the data had it, where that was as booleans or times."""
        values = self.attributes[attribute]
        if attribute in self.booleans:
            return values.map({"true": True, "false": False}).astype("boolean")
        if attribute in self.times:
            return pd.to_datetime(values, unit="D", utc=True).dt.round("ms")
        return values
