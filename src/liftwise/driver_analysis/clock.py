"""Turns times into whole steps, and into the calendar's seasons."""

from typing import Any

import numpy as np
import pandas as pd

from liftwise.errors import DataError
from liftwise.stats.contrast import Floats, Ints

_DAY = pd.Timedelta(days=1)


def seasons(time: "pd.Series[Any]", steps: Ints) -> list["pd.Series[Any]"]:
    """Returns the weekday and the hour as categories, and the month too if the data spans about two years.

    Where the time is a plain count, every seventh step is taken to be the same weekday.
    """
    if pd.api.types.is_numeric_dtype(time):
        return [pd.Series(steps % 7, dtype="category")]
    parts = [time.dt.day_of_week, time.dt.hour]
    if time.max() - time.min() > 700 * _DAY:
        parts.append(time.dt.month)
    return [part.astype("category") for part in parts]


def as_steps(time: "pd.Series[Any]", series: Ints) -> tuple[Ints, str]:
    """Counts times in their commonest interval, and names that interval, such as "1 day" or "1 working day"."""

    def usual_gap(values: Floats) -> float:
        """Returns the commonest gap between one value and the next in the same series."""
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
        if usual_gap(values) >= 28 and (time.dt.day.nunique() == 1 or time.dt.is_month_end.all()):
            values, unit = (12 * time.dt.year + time.dt.month).to_numpy(float), "month"
        elif usual_gap(values) == 1 and not weekdays.all() and values.max() >= 21:
            days = time.to_numpy().astype("datetime64[D]")
            values, unit = np.busday_count(days.min(), days, weekdays.tolist()).astype(float), "working day"
        elif usual_gap(values) < 1:
            values, unit = values * 24, "hour"
    step = usual_gap(values)
    if unit == "step":
        interval = f"{step:g} of '{time.name}'"
    elif step == 1:
        interval = f"1 {unit}"
    else:
        interval = f"{step:g} {unit}s"
    starts = pd.Series(values).groupby(series).transform("min").to_numpy()
    steps = (values - starts) / step
    uneven = np.abs(steps - steps.round()) > 0.25
    if uneven.mean() > 0.05:
        raise DataError(
            f"{uneven.mean():.0%} of the times in '{time.name}' fall between its usual steps of {interval}. "
            "Add the rows up to regular steps, such as days."
        )
    return (steps.round() + ((starts - values.min()) / step).round()).astype(np.int64), interval
