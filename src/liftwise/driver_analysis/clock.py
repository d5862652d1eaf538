"""Turns times into whole steps, and into the calendar's seasons."""

from typing import Any

import numpy as np
import pandas as pd

from liftwise.errors import DataError
from liftwise.stats.contrast import Floats, Ints

_DAY = pd.Timedelta(days=1)
DAYS_FOR_MONTH_SEASON = 700
"""A month's season can be told from a one-off only if nearly every month is seen twice."""
SHORTEST_MONTH = 28
DAYS_TO_SEE_WORKING_WEEK = 21
"""A weekday that never occurs in three weeks of daily data is taken for a day off, not a gap."""
MOST_STEP_OFFSET, MOST_UNEVEN_SHARE = 0.25, 0.05
"""A time is uneven if it lies more than a quarter of a step from a whole one. Up to 5% of times may be."""


def seasons(time: "pd.Series[Any]", steps: Ints) -> list["pd.Series[Any]"]:
    """Returns the weekday and the hour as categories, and the month too if the data spans about two years.

    Where the time is a plain count, every seventh step is taken to be the same weekday.
    """
    if pd.api.types.is_numeric_dtype(time):
        return [pd.Series(steps % 7, dtype="category")]
    parts = [time.dt.day_of_week, time.dt.hour]
    if time.max() - time.min() > DAYS_FOR_MONTH_SEASON * _DAY:
        parts.append(time.dt.month)
    return [part.astype("category") for part in parts]


def as_steps(time: "pd.Series[Any]", series: Ints) -> tuple[Ints, str]:
    """Counts times in their commonest interval, and names that interval, such as "1 day" or "1 working day"."""
    values, unit = _in_natural_unit(time, series)
    step = _usual_gap(values, series, time.name)
    if unit == "step":
        interval = f"{step:g} of '{time.name}'"
    elif step == 1:
        interval = f"1 {unit}"
    else:
        interval = f"{step:g} {unit}s"
    starts = pd.Series(values).groupby(series).transform("min").to_numpy()
    steps = (values - starts) / step
    uneven = np.abs(steps - steps.round()) > MOST_STEP_OFFSET
    if uneven.mean() > MOST_UNEVEN_SHARE:
        raise DataError(
            f"{uneven.mean():.0%} of the times in '{time.name}' fall between its usual steps of {interval}. "
            "Add the rows up to regular steps, such as days."
        )
    return (steps.round() + ((starts - values.min()) / step).round()).astype(np.int64), interval


def _in_natural_unit(time: "pd.Series[Any]", series: Ints) -> tuple[Floats, str]:
    """Returns the times as numbers in the unit that spaces them evenly, and that unit's name."""
    if pd.api.types.is_numeric_dtype(time):
        return time.to_numpy(float), "step"
    days = ((time - time.min()) / _DAY).to_numpy(float)
    gap_in_days, weekday_occurs = _usual_gap(days, series, time.name), np.isin(np.arange(7), time.dt.day_of_week)
    if gap_in_days >= SHORTEST_MONTH and (time.dt.day.nunique() == 1 or time.dt.is_month_end.all()):
        return (12 * time.dt.year + time.dt.month).to_numpy(float), "month"
    if gap_in_days == 1 and not weekday_occurs.all() and days.max() >= DAYS_TO_SEE_WORKING_WEEK:
        dates = time.to_numpy().astype("datetime64[D]")
        return np.busday_count(dates.min(), dates, weekday_occurs.tolist()).astype(float), "working day"
    if gap_in_days < 1:
        return days * 24, "hour"
    return days, "day"


def _usual_gap(values: Floats, series: Ints, time_name: Any) -> float:
    """Returns the commonest gap between one value and the next in the same series, allowing for rounding error."""
    order = np.lexsort([values, series])
    gaps = np.diff(values[order])[np.diff(series[order]) == 0]
    if not (gaps > 0).any():
        raise DataError(f"No series has two different values of '{time_name}'. Check 'time' and 'series'.")
    commonest = pd.Series(gaps[gaps > 0]).round(9).mode().iloc[0]
    return float(gaps[np.abs(gaps - commonest) < 1e-8].mean())
