"""What the models know of a unit, from the unit table or from a user's frame of new units."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from liftwise.definitions.design import match_label
from liftwise.definitions.values import as_label
from liftwise.errors import DataError
from liftwise.stats.contrast import Floats
from liftwise.warehouse.names import find_column
from liftwise.warehouse.queries.rows import Rows
from liftwise.warehouse.units.segments import MAX_LEVELS

ENTRY = "entry"


@dataclass(frozen=True)
class Features:
    frame: pd.DataFrame
    modifiers: list[str] | None
    """Those that the effect may vary by; None for all."""
    before_entry: list[str]
    """Those that CUPED may use: the histories and the declared covariates."""

    @classmethod
    def of(cls, rows: Rows) -> "Features":
        """Declared columns and every metric's history. A cohort's entry time is a confounder too, since it
        sets how long a unit is followed."""
        plan, e = rows.units.survey.plan, rows.units.survey.plan.experiment
        # By name, so that the metrics' roles and order change no model.
        histories = rows.histories(tuple(sorted(rows.units.survey.totals, key=lambda total: total.name)))
        columns: dict[str, Any] = {name: rows.attribute(name) for name in plan.features if name not in plan.histories}
        columns |= {name: values for name, values in histories.items() if not np.isinf(values).any()}
        if not plan.randomized and np.ptp(rows.entry_days) > 0:
            columns.setdefault(ENTRY, rows.entry_days)
        frame = pd.DataFrame(columns, index=pd.RangeIndex(len(rows.table)), copy=False)
        modifiers = None
        if isinstance(e.cate, tuple):
            modifiers = [
                each
                for name in e.cate
                for each in (rows.histories(plan.histories[name]) if name in plan.histories else [name])
            ]
        return cls(frame, modifiers, [name for name in columns if name in histories or name in e.covariates])

    @cached_property
    def adjusters(self) -> Floats:
        """Those as numbers: common levels as indicators, and an empty cell as zero with an indicator."""
        columns: list[Any] = [np.zeros((len(self.frame), 0))]
        for _, values in self.frame[self.before_entry].items():
            if isinstance(values.dtype, pd.CategoricalDtype):
                columns += [(values == level).to_numpy(float) for level in values.value_counts().index[:MAX_LEVELS]]
            else:
                columns += [(values - values.mean()).fillna(0).to_numpy(float), values.isna().to_numpy(float)]
        return np.column_stack(columns)

    def read(self, units: pd.DataFrame, needed: tuple[str, ...]) -> pd.DataFrame:
        """New units in the models' terms. `users.age` may be given as `age`."""
        names = {str(name): name for name in units.columns}
        read = {}
        for name in needed:
            found = find_column(name, names) or find_column(name.partition(".")[2], names)
            if found is None and name != ENTRY:
                raise DataError(f"The units have no column '{name}'. The model needs: {', '.join(needed)}.")
            given = pd.Series(np.nan, index=units.index) if found is None else units[names[found]]
            read[name] = self._like(name, given.reset_index(drop=True))
        return pd.DataFrame(read, index=pd.RangeIndex(len(units)), copy=False)

    def _like(self, name: str, values: "pd.Series[Any]") -> "pd.Series[Any]":
        if isinstance(self.frame[name].dtype, pd.CategoricalDtype):
            levels = tuple(self.frame[name].cat.categories)
            labels = {value: match_label(as_label(value), levels) for value in values.dropna().unique()}
            return values.astype(object).map(labels).astype("category")
        if pd.api.types.infer_dtype(values) in ("datetime64", "datetime", "date"):
            return (pd.to_datetime(values, utc=True) - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)
        try:
            return pd.to_numeric(values).astype(float)
        except (ValueError, TypeError) as error:
            raise DataError(f"'{name}' was a number when the model was fitted, but here: {error}.") from None
