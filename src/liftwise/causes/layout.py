"""A table or a set of time series as the rows, columns and folds that the tests run on."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from liftwise.stats.contrast import Floats, Ints
from liftwise.warehouse.errors import DataError

FEWEST_ROWS = 50
MOST_ROWS, MOST_CELLS = 200_000, 10_000_000
SHORTEST_SERIES = 5
EXTRA_LAGS = 2
"""Of the outcome alone. A series that echoes the outcome's older past would otherwise look like a driver."""
_DAY = pd.Timedelta(days=1)


@dataclass(frozen=True, eq=False)
class Layout:
    """Rows are in the order of their folds."""

    outcome: Floats
    columns: list["pd.Series[Any]"]
    features: dict[str, list[int]]
    """Each candidate's columns: one, or one a lag. The remaining columns are only adjusted for."""
    folds: Ints
    blocks: Ints
    """Rows whose errors may be correlated share one."""
    notes: list[str]
    kept: list[int] = field(default_factory=list)
    """The columns that every model holds."""
    clock: Floats | None = None
    series: Ints | None = None

    @property
    def own_trends(self) -> bool:
        return self.series is not None and len(self.series) >= 30 * (self.series.max() + 1)

    @property
    def absorbed(self) -> int:
        return 0 if self.series is None else int(self.series.max() + 1) * (1 + self.own_trends)

    def within(self, matrix: Floats) -> Floats:
        """Less each series' own level and, where series are long, its own straight trend."""
        if self.series is None or self.clock is None:
            return matrix
        series = self.series

        def means(values: Floats) -> Floats:
            return pd.DataFrame(values).groupby(series).transform("mean").to_numpy()

        matrix, clock = matrix - means(matrix), self.clock[:, None] - means(self.clock[:, None])
        return matrix - clock * means(matrix * clock) / (means(clock**2) + 1e-12) if self.own_trends else matrix


def _folds(rows: int) -> int:
    return 5 if rows < 20_000 else 3


def _limited(count: int, width: int, notes: list[str], which: str) -> int:
    if count < FEWEST_ROWS:
        raise DataError(" ".join([f"Only {count} rows can be used, and the tests need {FEWEST_ROWS}.", *notes]))
    if count > (most := min(MOST_ROWS, MOST_CELLS // width)):
        notes.append(f"To bound memory, {which} {most:,} of the {count:,} rows were used.")
    return min(count, most)


def of_table(outcome: "pd.Series[float]", features: pd.DataFrame, seed: int) -> Layout:
    """Rows are sorted by content and then shuffled, so that their given order cannot matter."""
    known, notes = outcome.notna().to_numpy(), []
    if not known.all():
        notes.append(f"{(~known).sum():,} rows with no outcome were left out.")
    outcome, features = outcome[known], features[known]
    count = _limited(len(outcome), features.shape[1], notes, "a random")
    keys = [outcome] if outcome.is_unique else [outcome, *(values for _, values in features.items())]
    order = np.lexsort([pd.factorize(key, sort=True)[0] for key in keys])
    order = np.random.default_rng(seed).permutation(order)[:count]
    rows, columns = np.arange(count), [values.iloc[order] for _, values in features.items()]
    owners = {str(name): [index] for index, name in enumerate(features)}
    return Layout(np.asarray(outcome, float)[order], columns, owners, rows * _folds(count) // count, rows, notes)


def of_series(
    outcome: "pd.Series[float]", features: pd.DataFrame, time: "pd.Series[Any]", series: Ints, lags: int
) -> Layout:
    """A row's lags are found by time, never by position, so that none reaches across a gap or into another series."""
    steps, step = _steps(time, series)
    index = pd.MultiIndex.from_arrays([series, steps])
    if index.has_duplicates:
        raise DataError(
            f"The time {time[index.duplicated()].iloc[0]} comes twice in one series, in steps of {step}. Add up its "
            "rows, or name the column that tells the series apart with 'series'."
        )
    back = [index.get_indexer(pd.MultiIndex.from_arrays([series, steps - lag])) for lag in range(lags + EXTRA_LAGS + 1)]
    own = [np.where(rows >= 0, outcome.to_numpy()[rows], np.nan) for rows in back]
    rows = np.flatnonzero(~np.isnan(own[: lags + 1]).any(axis=0))
    notes = [
        f"One lag is {step}. {len(steps) - len(rows):,} of {len(steps):,} rows were left out, for lack of the outcome "
        "then or at an earlier step: at the start of a series, or after a gap."
    ]
    count = _limited(len(rows), features.shape[1] * lags, notes, "the latest")
    rows = rows[np.lexsort([series[rows], steps[rows]])][-count:]
    codes = np.unique(series[rows], return_inverse=True)[1]
    folds, blocks = _dealt(steps[rows], codes)
    order = np.argsort(folds, kind="stable")
    rows, codes, width = rows[order], codes[order], features.shape[1] * lags
    columns = [values.iloc[back[lag][rows]] for _, values in features.items() for lag in range(1, lags + 1)]
    owners = {str(name): list(range(at * lags, (at + 1) * lags)) for at, name in enumerate(features)}
    if len(rows) < SHORTEST_SERIES * (codes.max() + 1):
        notes.append(
            "The series are too short to have levels of their own, so lasting differences may look like drivers."
        )
        codes = np.zeros_like(codes)
    level = pd.Series(own[1][rows]).groupby(codes).transform("mean")
    kept = [*(pd.Series(values[rows]) for values in own[1 : lags + 1]), level, pd.Series(steps[rows])]
    optional = [*(pd.Series(values[rows]) for values in own[lags + 1 :]), *_calendar(time.iloc[rows], steps[rows])]
    if _wanders(outcome, back[1], steps, series):
        # Toda and Yamamoto's remedy: beside one lag more, tests among random walks have their usual distribution.
        wandering = (values for _, values in features.items() if _wanders(values, back[1], steps, series))
        optional += [
            values.iloc[np.where(back[lags + 1] < 0, back[lags], back[lags + 1])[rows]] for values in wandering
        ]
    return Layout(
        *(own[0][rows], [*columns, *kept, *optional], owners, folds[order], blocks[order], notes),
        kept=list(range(width, width + len(kept))),
        clock=steps[rows].astype(float),
        series=codes if codes.any() else None,
    )


def _wanders(values: "pd.Series[Any]", before: Ints, steps: Ints, series: Ints) -> bool:
    """Whether, about its trend, it is too persistent to be told from a random walk."""
    if not pd.api.types.is_float_dtype(values):
        return False
    known = pd.DataFrame({"value": values.to_numpy(), "step": steps}).replace([np.inf, -np.inf], np.nan)
    known -= known.groupby(series).transform("mean")
    left = (known.value - known.step * known.value.cov(known.step) / known.step.var()).to_numpy()
    moves = pd.Series(left - left[before])[before >= 0]
    return bool(moves.var() / 2 < min(0.1, 25 * (series.max() + 1) / len(series)) * pd.Series(left).var())


def _dealt(steps: Ints, series: Ints) -> tuple[Ints, Ints]:
    """Folds are whole series where there are many, and else stretches of time. Blocks span the series where
    there is time enough, which allows for shocks that they share."""
    moments, count, folds = np.unique(steps, return_inverse=True)[1], int(series.max()) + 1, _folds(len(steps))
    length = int(moments.max()) + 1
    stretch = moments // round(length ** (1 / 3))
    blocks = stretch if length >= 100 or length > 4 * count else series
    dealt = series * folds // count if count >= 10 else moments * folds // length
    return np.unique(dealt, return_inverse=True)[1], blocks


def _calendar(time: "pd.Series[Any]", steps: Ints) -> list["pd.Series[Any]"]:
    """The rhythms that a time can have. Where it is a plain count, every seventh step may be a weekday."""
    if pd.api.types.is_numeric_dtype(time):
        return [pd.Series(steps % 7, dtype="category")]
    parts = [time.dt.day_of_week, time.dt.hour, *([time.dt.month] if time.max() - time.min() > 700 * _DAY else [])]
    return [part.astype("category") for part in parts]


def _steps(time: "pd.Series[Any]", series: Ints) -> tuple[Ints, str]:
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
