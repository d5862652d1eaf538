"""Times as whole steps, and the rhythms of the calendar."""

from typing import Any

import numpy as np
import pandas as pd

from liftwise.errors import DataError
from liftwise.stats.contrast import Floats, Ints

_DAY = pd.Timedelta(days=1)


def rhythms(time: "pd.Series[Any]", steps: Ints) -> list["pd.Series[Any]"]:
    """The rhythms that a time can have. Where it is a plain count, every seventh step may be a weekday."""
    if pd.api.types.is_numeric_dtype(time):
        return [pd.Series(steps % 7, dtype="category")]
    parts = [time.dt.day_of_week, time.dt.hour, *([time.dt.month] if time.max() - time.min() > 700 * _DAY else [])]
    return [part.astype("category") for part in parts]


def as_steps(time: "pd.Series[Any]", series: Ints) -> tuple[Ints, str]:
    """Times as whole numbers of the commonest interval, and that interval in words."""

    def usual(values: Floats) -> float:
        order = np.lexsort([values, series])
        gaps = np.diff(values[order])[np.diff(series[order]) == 0]
        if not (gaps > 0).any():
            raise DataError(f"No series has two different values of '{time.name}'. Check 'time' and 'series'.")
        commonest = pd.Series(gaps[gaps > 0]).round(9).mode().iloc[0]
        return float(gaps[np.abs(gaps - commonest) < 1e-8].mean())

    if pd.api.types.is_numeric_dtype(time):
        values, unit = time.to_numpy(float), "step"
    else:
        values, unit = ((time - time.min()) / _DAY).to_numpy(float), "day"
        weekdays = np.isin(np.arange(7), time.dt.day_of_week)
        if usual(values) >= 28 and (time.dt.day.nunique() == 1 or time.dt.is_month_end.all()):
            values, unit = (12 * time.dt.year + time.dt.month).to_numpy(float), "month"
        elif usual(values) == 1 and not weekdays.all() and values.max() >= 21:
            days = time.to_numpy().astype("datetime64[D]")
            values, unit = np.busday_count(days.min(), days, weekdays.tolist()).astype(float), "working day"
        elif usual(values) < 1:
            values, unit = values * 24, "hour"
    step = usual(values)
    interval = f"{step:g} of '{time.name}'" if unit == "step" else f"{step:g} {unit}{'s' * (step != 1)}"
    starts = pd.Series(values).groupby(series).transform("min").to_numpy()
    steps = (values - starts) / step
    if (uneven := np.abs(steps - steps.round()) > 0.25).mean() > 0.05:
        raise DataError(
            f"{uneven.mean():.0%} of the times in '{time.name}' fall between its usual steps of {interval}. "
            "Add the rows up to regular steps, such as days."
        )
    return (steps.round() + ((starts - values.min()) / step).round()).astype(np.int64), interval
