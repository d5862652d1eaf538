"""The second reader of the unit table: its rows, as Arrow."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import sqlalchemy as sa

from liftwise.definitions.plan import MetricPart, Outcome, rule_column
from liftwise.errors import DataError
from liftwise.stats.contrast import Floats, Ints
from liftwise.warehouse.clock import DAY
from liftwise.warehouse.engines.connection import Query
from liftwise.warehouse.engines.dialects import Column
from liftwise.warehouse.units.assignment import total_alias
from liftwise.warehouse.units.policies import with_rules
from liftwise.warehouse.units.table import UnitTable


@dataclass(frozen=True)
class Rows:
    """Sorted by id, or else by content, so that nothing depends on the order of the data."""

    units: UnitTable
    table: pa.Table

    @classmethod
    def read(cls, units: UnitTable, share: float = 1.0) -> "Rows":
        """A share below 1 is a deterministic sample of whole clusters."""
        survey, c = units.survey, units.table.c
        columns: dict[str, Column] = {"unit": c.unit, "arm": units.arm, "entry": c.entry, "phase": c.phase}
        columns |= {each.column: c[each.column] for each in survey.assignment.attributes.values()}
        columns |= {f"level{index}": units.level(name) for index, name in enumerate(survey.plan.experiment.segments)}
        for total, prefix in ((total, prefix) for total in survey.totals for prefix in "yhn"):
            if units.has(total, prefix):
                columns[total_alias(survey.sources, total, prefix)] = units.column(total, prefix)
        query = sa.select(*(column.label(name) for name, column in columns.items())).where(units.arm.is_not(None))
        query = _with_late_rules(
            query.add_columns(units.draw_hash("sample").label("lot")) if share < 1 else query, units
        )
        if share < 1:
            drawn = query.subquery("drawn")
            query = sa.select(*(each for each in drawn.c if each.name != "lot")).where(drawn.c.lot < int(share * 2**32))
        table = survey.warehouse.arrow(query, "Read the units")
        content = [name for name in list(columns)[1:] if table[name].null_count < len(table)]
        content.sort(key=lambda name: name.startswith("rule"))  # So that adding a policy moves no unit's fold.
        keys = ["unit"] if survey.assignment.id_kind else content
        table = table.sort_by([(name, "ascending") for name in keys])
        pa.default_memory_pool().release_unused()
        return cls(units, table)

    def _numbers(self, column: str) -> Floats:
        return np.asarray(self.table[column].cast(pa.float64(), safe=False).to_numpy(), dtype=float)

    def codes(self, column: str) -> Ints:
        """`arm` or `phase`."""
        return np.asarray(self.table[column].to_numpy(), dtype=np.int64)

    def level(self, segment: str) -> Ints:
        return self.codes(f"level{self.units.survey.plan.experiment.segments.index(segment)}")

    @property
    def ids(self) -> "pd.Index[Any]":
        ids: pd.Index[Any] = pd.Index(self.table["unit"].to_pandas(), name="unit")
        return ids

    @property
    def entry_days(self) -> Floats:
        return self._numbers("entry") / DAY

    def total(self, total: MetricPart, prefix: str = "y") -> Floats:
        return self._numbers(total_alias(self.units.survey.sources, total, prefix))

    def outcome(self, outcome: Outcome) -> tuple[Floats, Floats | None]:
        """Its values, and those of its denominator."""
        return self.total(outcome.parts[0]), self.total(outcome.parts[1]) if len(outcome.parts) > 1 else None

    def attribute(self, name: str) -> "pd.Series[Any]":
        """Floats, or a categorical."""
        attribute = self.units.survey.assignment.attributes[name]
        if attribute.is_label:
            return self._labels(attribute.column)
        return pd.Series(self._numbers(attribute.column), copy=False)

    def rule(self, policy: str) -> "pd.Series[Any]":
        """What the policy gives each unit, as a categorical."""
        late = self.units.survey.assignment.late_rules.get(rule_column(policy))
        if late and late.column not in self.table.column_names:
            raise DataError(f"The rule needs {', '.join(late.histories)}, which could not be computed.")
        return self._labels(late.column) if late else self.attribute(rule_column(policy))

    def _labels(self, column: str) -> "pd.Series[Any]":
        return pd.Series(self.table[column].cast(pa.string()).to_pandas(), dtype="category")

    def histories(self, totals: tuple[MetricPart, ...]) -> dict[str, Floats]:
        found = {}
        for total in (total for total in totals if total.agg != "quantile"):
            for prefix, suffix in (("h", "pre"), ("n", "pre_events")):
                if self.units.has(total, prefix):
                    found[f"{total.name}_{suffix}"] = self.total(total, prefix)
        return found

    def frame(self) -> pd.DataFrame:
        """The unit table as users see it."""
        survey = self.units.survey
        columns: dict[str, Any] = {"unit": self.ids} if survey.assignment.id_kind else {}
        if survey.plan.has_arms:
            columns["variant"] = np.array(survey.census.arms.names)[self.codes("arm")]
        if survey.plan.timed:
            columns["entry"] = pd.to_datetime(self.codes("entry"), unit="us", utc=True)
        if survey.plan.dates.ramps:
            columns["phase"] = self.codes("phase")
        for total in (total for total in survey.totals if total.agg != "quantile"):
            columns.setdefault(total.name, self.total(total))
        for name, attribute in survey.assignment.attributes.items():
            values = self.attribute(name)
            if attribute.kind == "boolean" and attribute.is_label:
                values = values.map({"true": True, "false": False}).astype("boolean")
            elif attribute.kind in ("date", "timestamp") and not attribute.is_label:
                values = pd.to_datetime(values, unit="D", utc=True).dt.round("ms")
            columns.setdefault(name, values)
        for name, rule in survey.assignment.late_rules.items():
            columns |= {name: self._labels(rule.column)} if rule.column in self.table.column_names else {}
        return pd.DataFrame(columns | self.histories(tuple(survey.totals)))


def _with_late_rules(query: Query, units: UnitTable) -> Query:
    """Those whose pre-period values could be computed."""
    names: dict[str, Column] = {}
    arms = {}
    for rule in units.survey.assignment.late_rules.values():
        if all(units.has(total, "h") for total in rule.histories.values()):
            names |= {name: units.table.c[carried] for name, carried in rule.inputs.items()}
            names |= {name: units.column(total, "h") for name, total in rule.histories.items()}
            arms[rule.column] = rule.arm
    return with_rules(query, units.survey.plan.experiment.assignment, names, arms) if arms else query
