"""Columns in pandas' own types are read as they are meant."""

import pandas as pd
import polars as pl
import pytest

from tests.conclude.experiments import run, users
from tests.warehouses import effect


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas])
@pytest.mark.parametrize("unit", ["ms", "ns"])
def test_a_duration_is_in_seconds(library, unit):
    table = users(200, y=0.1).round({"y": 2})
    durations = table[["arm"]].assign(y=pd.to_timedelta(table.y, unit="s").dt.round("ms").dt.as_unit(unit))
    assert effect(run(library(durations))).control_mean == pytest.approx(table.y[table.arm == "a"].mean())


def test_the_intervals_of_a_cut_are_a_segment_s_levels():
    table = users(400).assign(band=lambda t: pd.cut(t.id, [-1, 99, 299]))
    assert set(run(table, segments=["band"]).effects.level.dropna()) == {"(-1, 99]", "(99, 299]", "(missing)"}


def test_a_period_is_the_time_at_which_it_starts():
    table = users(400).assign(day=lambda t: t["at"].dt.to_period("D"))
    readout = run(table, unit="id", time="day", start="2026-03-02", end="2026-03-08")
    assert sum(readout.result.units.values()) == (table["at"] < "2026-03-09").sum()
