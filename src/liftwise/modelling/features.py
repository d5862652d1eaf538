"""What the models know of a unit, from the unit table or from a user's frame of new units."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from liftwise.definitions.arms import match_label
from liftwise.definitions.names import find_feature
from liftwise.definitions.plan import Plan
from liftwise.definitions.values import as_label
from liftwise.errors import DataError
from liftwise.frames import days_since_1970, holds_times
from liftwise.modelling.rows import Rows

ENTRY = "entry"
"""The feature that holds the time of entry, in days since 1970."""


@dataclass(frozen=True)
class Features:
    """The models' inputs, one row for each unit, under the names that `Project.units` shows."""

    frame: pd.DataFrame
    modifiers: list[str] | None
    """The features that the effect may vary by; None for all."""

    @classmethod
    def of(cls, rows: Rows) -> "Features":
        """The declared columns and every metric's pre-period values.

        A cohort gets the time of entry too, which is a confounder because it sets how long a unit is followed.
        """
        plan = rows.plan
        columns: dict[str, Any] = {
            name: rows.attributes[declared] for name, declared in declared_features(plan).items()
        }
        # Sorted by name, so that the metrics' roles and order change no model.
        histories = rows.histories(sorted(rows.parts, key=lambda part: part.name))
        columns |= {name: values for name, values in histories.items() if not np.isinf(values).any()}
        if not plan.randomized and np.ptp(rows.entry_days) > 0:
            columns[ENTRY] = rows.entry_days
        return cls(pd.DataFrame(columns, index=pd.RangeIndex(len(rows)), copy=False), _modifiers(rows))

    def read(self, units: pd.DataFrame, needed: tuple[str, ...]) -> pd.DataFrame:
        """The `needed` features of new units, typed as the models saw them. `users.age` may be given as `age`."""
        names = {str(name): name for name in units.columns}
        features = {}
        for name in needed:
            found = find_feature(name, names)
            if found is None and name != ENTRY:
                raise DataError(f"The units have no column '{name}'. The model needs: {', '.join(needed)}.")
            given = pd.Series(np.nan, index=units.index) if found is None else units[names[found]]
            features[name] = self._in_fitted_type(name, given.reset_index(drop=True))
        return pd.DataFrame(features, index=pd.RangeIndex(len(units)), copy=False)

    def _in_fitted_type(self, name: str, values: "pd.Series[Any]") -> "pd.Series[Any]":
        """New values of a feature as its known levels, or as floats. A level that was never seen becomes empty."""
        if isinstance(self.frame[name].dtype, pd.CategoricalDtype):
            levels = tuple(self.frame[name].cat.categories)
            labels = {value: match_label(as_label(value), levels) for value in values.dropna().unique()}
            return values.astype(object).map(labels).astype("category")
        if holds_times(values):
            return days_since_1970(values)
        try:
            return pd.to_numeric(values).astype(float)
        except (ValueError, TypeError) as error:
            raise DataError(f"'{name}' was a number when the model was fitted, but here: {error}.") from None


def declared_features(plan: Plan) -> dict[str, str]:
    """The attributes among the features: by each one's name as a feature, the name that the experiment gives it."""
    return {plan.columns.attribute(name).name: name for name in plan.features if name not in plan.histories}


def _modifiers(rows: Rows) -> list[str] | None:
    """The features that the key `cate` lists, where a metric stands for its pre-period columns."""
    plan = rows.plan
    if not isinstance(plan.experiment.cate, tuple):
        return None
    modifiers: list[str] = []
    for name in plan.experiment.cate:
        if name in plan.histories:
            modifiers += rows.histories(plan.histories[name])
        else:
            modifiers.append(plan.columns.attribute(name).name)
    return modifiers
