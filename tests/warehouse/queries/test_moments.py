"""The three ways in which the unit table's sums are taken, against plain NumPy on each cell."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import sqlalchemy as sa

from liftwise.stats.cuped import adjust_each
from liftwise.stats.moments import Moments
from liftwise.warehouse.engines.connection import connect
from liftwise.warehouse.queries import moments, sums_in_memory, sums_in_sql
from liftwise.warehouse.queries.sums import Block, Grid, Variable

LEVELS = {"few": 3, "many": 90}


def units(rows=3000):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.lognormal(size=(rows, 4)), columns=["y", "d", "x", "gappy"])
    frame["gappy"] = frame.gappy.where(random.random(rows) < 0.7) - 50
    frame["arm"] = pd.Series(random.integers(0, 3, rows), dtype="Int64").where(random.random(rows) < 0.9)
    sizes = LEVELS | {"phase": 2, "store": 200}
    return frame.assign(**{name: random.integers(0, size, rows) for name, size in sizes.items()})


@pytest.mark.parametrize("way", ["in memory", "in SQL", "in column sets", "by cluster", "by cluster in column sets"])
def test_sums_equal_those_of_each_cell_alone(way, monkeypatch):
    frame, clustered = units(), "cluster" in way
    monkeypatch.setattr(sums_in_memory, "_BATCH_VALUES", 0)
    monkeypatch.setattr(sums_in_memory, "_ROWS_A_CELL", 1)
    if way != "in memory":
        monkeypatch.setattr(moments, "sum_in_memory", sums_in_sql.sum_in_sql)
    if "column sets" in way:
        monkeypatch.setattr(sums_in_sql, "_MOST_SUMS", 0)
    table = sa.table("units", *map(sa.column, frame))
    c, variables = table.c, {name: Variable(table.c[name], 1.5 * (name == "x")) for name in ("y", "d", "x", "gappy")}
    cases = [
        (["y", "d", "x"], None, frame.y > 0, True),
        (["gappy", "x"], c.gappy.is_not(None), frame.gappy.notna(), False),
        (["y", "gappy", "d", "x"], c.gappy > -49, frame.gappy > -49, False),
        (["d"], c.y < 0, frame.y < 0, False),
    ]
    blocks = [Block([variables[name] for name in names], mask, ratio) for names, mask, _, ratio in cases]
    segments = {name: (c[name], size) for name, size in LEVELS.items()}
    grid = Grid(table, c.arm, 3, c.phase, 2, segments, c.store if clustered else None)
    with connect(None, Path.cwd(), {"units": pa.table(frame)}) as warehouse:
        extras = {"total": ("sum", c.gappy), "top": ("max", c.gappy)}
        reduced, totals = moments.read_moments(warehouse, grid, blocks, "Moments", extras)
    assert totals == pytest.approx({"total": frame.gappy.sum(), "top": frame.gappy.max()})
    for (names, _, counted, ratio), found in zip(cases, reduced, strict=True):
        rows = frame[counted & frame.arm.notna()]
        cell, cluster = (rows.phase * 3 + rows.arm).to_numpy(int), rows.store.to_numpy() if clustered else None
        for segment, got in {"": found.overall[None], **found.segments}.items():
            level, shape = rows[segment].to_numpy() if segment else 0, (LEVELS.get(segment, 1), 2, 3)
            expected = Moments.of(rows[names].to_numpy(), level * 6 + cell, shape, ratio=ratio, cluster=cluster)
            ours, theirs = (each.linearized(list(range(each.covariates))) for each in (got, expected))
            np.testing.assert_array_equal([got.rows, got.size_fourth], [expected.rows, expected.size_fourth])
            for part in ("value", "scatter", "third"):
                np.testing.assert_allclose(getattr(ours, part), getattr(theirs, part), rtol=1e-8, atol=1e-6)
        deviations = rows[names[0]] - rows[names[0]].mean()
        if clustered:
            deviations = deviations.groupby([rows.store, rows.phase, rows.arm]).sum()
        assert found.largest_deviation == pytest.approx(np.abs(deviations.to_numpy()).max(initial=0))
        if not clustered:
            sizes = np.abs(rows[names[0]].to_numpy() - found.overall.centre[0])
            assert found.peak == pytest.approx(sizes.max(initial=0))


def test_levels_adjusted_together_each_keep_their_own_covariates():
    random = np.random.default_rng(1)
    level, arm, x = np.repeat(range(4), [200, 200, 200, 24]), np.arange(624) % 2, random.normal(size=(624, 3))
    x[level == 1, 1] = 2 * x[level == 1, 0]
    y = x.sum(axis=1) + arm + random.normal(size=624)
    whole = Moments.of(np.column_stack([y, x]), level * 2 + arm, (4, 1, 2))
    whole.squares[2, 0, 0, 2, :] = whole.squares[2, 0, 0, :, 2] = np.inf
    for index, (cells, kept) in enumerate(
        zip(adjust_each(whole, range(3)), [(0, 1, 2), (0, 2), (1, 2), (0, 1)], strict=True)
    ):
        own = level == index
        design = np.column_stack([arm[own], np.ones(own.sum()), x[own][:, kept]])
        assert cells.covariates == kept
        assert cells.contrast(0, 1).effect == pytest.approx(np.linalg.lstsq(design, y[own])[0][0])
