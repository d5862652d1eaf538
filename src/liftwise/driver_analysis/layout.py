"""A table or a set of time series as the rows, columns and folds that the tests run on."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from liftwise.driver_analysis.clock import as_steps, rhythms
from liftwise.driver_analysis.panel import LONG_SERIES, Panel
from liftwise.errors import DataError
from liftwise.stats.contrast import Floats, Ints

FEWEST_ROWS = 50
MOST_ROWS, MOST_CELLS = 200_000, 10_000_000
SHORTEST_SERIES = 5
EXTRA_LAGS = 2
"""Of the outcome alone. A series that echoes the outcome's older past would otherwise look like a driver."""
_TOO_SHORT = "The series are too short to have levels of their own, so lasting differences may look like drivers."


@dataclass(frozen=True, eq=False)
class Layout:
    """Rows are in the order of their folds."""

    outcome: Floats
    columns: list["pd.Series[Any]"]
    features: dict[str, list[int]]
    """Each candidate's columns: one, or one a lag. The remaining columns are only adjusted for."""
    folds: Ints
    blocks: list[Ints]
    """Ways to group rows whose errors may be correlated, the likeliest first. A table has none."""
    notes: list[str]
    kept: list[int] = field(default_factory=list)
    """The columns that every model holds."""
    additive: list[int] = field(default_factory=list)
    """The columns that enter no product."""
    anchors: list[int] = field(default_factory=list)
    """Columns whose every shape a test must allow for, if they predict the candidate."""
    panel: Panel | None = None
    moments: Ints | None = None
    """Each row's step, where blocks do not span the series."""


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
    return Layout(np.asarray(outcome, float)[order], columns, owners, rows * _folds(count) // count, [], notes)


def of_series(
    outcome: "pd.Series[float]", features: pd.DataFrame, time: "pd.Series[Any]", series: Ints, lags: int
) -> Layout:
    """A row's lags are found by time, never by position, so that none reaches across a gap or into another series."""
    steps, step = as_steps(time, series)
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
    order = np.argsort(folds := _dealt(steps[rows], codes), kind="stable")
    rows, codes, length = rows[order], codes[order], count / (codes.max() + 1)
    candidates = [values.iloc[back[lag][rows]] for _, values in features.items() for lag in range(1, lags + 1)]
    # Where the older past is unknown, the oldest value known stands in: unlike an average, it has the series' level.
    past = [values for _, values in pd.DataFrame(np.column_stack(own[1:])[rows]).ffill(axis=1).items()]
    calendar = [pd.Series(steps[rows]), *rhythms(time.iloc[rows], steps[rows])]
    columns, width = [*candidates, *past, *calendar], len(candidates)
    if _wanders(outcome, back[1], steps, series):
        # Toda and Yamamoto's remedy: beside one lag more, tests among random walks have their usual distribution.
        oldest = np.where(back[lags + 1] < 0, back[lags], back[lags + 1])[rows]
        columns += [values.iloc[oldest] for _, values in features.items() if _wanders(values, back[1], steps, series)]
    owners = {str(name): list(range(at * lags, (at + 1) * lags)) for at, name in enumerate(features)}
    trend, (blocks, moments) = width + len(past), _blocks(steps[rows], codes)
    return Layout(
        *(own[0][rows], columns, owners, folds[order], blocks, notes + [_TOO_SHORT] * bool(length < SHORTEST_SERIES)),
        kept=[*range(width, width + lags), trend],
        # In short series, products with the time would fit the bias that `Panel.echo` describes.
        additive=list(range(trend, trend + len(calendar))) if length < LONG_SERIES else [],
        anchors=list(range(trend + len(calendar), len(columns))),
        panel=None if length < SHORTEST_SERIES else Panel(codes, steps[rows]),
        moments=moments,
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


def _dealt(steps: Ints, series: Ints) -> Ints:
    """Folds are whole series where there are many, and else stretches of time."""
    dealt = series if series.max() >= 9 else np.unique(steps, return_inverse=True)[1]
    return np.unique(dealt * _folds(len(steps)) // (dealt.max() + 1), return_inverse=True)[1]


def _blocks(steps: Ints, series: Ints) -> tuple[list[Ints], Ints | None]:
    """Where there is time enough, blocks span the series for a few steps, which allows for shocks that they share."""
    moments, count = np.unique(steps, return_inverse=True)[1], int(series.max()) + 1
    length = int(moments.max()) + 1
    if length >= 100 or length > 4 * count:
        return [moments // round(length ** (1 / 3)), *[series] * (count >= 10)], None
    return [series], moments
