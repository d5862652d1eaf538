"""Reads the moments of many metrics from a table of units, in one statement."""

from collections.abc import Iterator, Sequence

import numpy as np

from liftwise.warehouse.engines.connection import Warehouse
from liftwise.warehouse.queries.sums import Block, BlockMoments, Grid, SumPlan, TableTotals, Variable
from liftwise.warehouse.queries.sums_in_memory import sum_in_memory
from liftwise.warehouse.queries.sums_in_sql import sum_in_sql

_WELL_CENTRED = 1e4
"""The largest mean² / variance at which sums of squares keep twelve digits of the variance."""


def read_moments(
    warehouse: Warehouse, grid: Grid, blocks: Sequence[Block], purpose: str, table_totals: TableTotals | None = None
) -> tuple[list[BlockMoments], dict[str, float | None]]:
    """Returns each block's moments, and the values of the `table_totals`.

    Sums are taken about each variable's centre. Where that turns out too far off, as with a mean of 1e9 and
    a spread of 1, they are taken once more about the mean just seen.
    """
    centres = {variable: variable.centre for block in blocks for variable in block.variables}
    add_up = sum_in_memory if warehouse.dialect.embedded and grid.cluster is None else sum_in_sql
    for _ in range(2):
        plan = SumPlan(warehouse, grid, blocks, centres, table_totals or {})
        sums = add_up(plan, purpose)
        moments = plan.moments(sums)
        better = dict(_better_centres(blocks, moments))
        if not better:
            break
        centres |= better
    return moments, sums.table_totals


def _better_centres(blocks: Sequence[Block], measured: list[BlockMoments]) -> Iterator[tuple[Variable, float]]:
    """Yields each variable whose centre is too far from its mean, with that mean."""
    for block, moments in zip(blocks, measured, strict=True):
        sizes_squared = moments.overall.squares[..., 0, 0].sum()
        for index, variable in enumerate(block.variables):
            mean, scatter = moments.overall.pooled_spread(index)
            # A mean of exactly 1 is that of an indicator which is always true, whose sums are exact.
            if np.isfinite(scatter) and abs(mean) != 1 and mean**2 * sizes_squared > _WELL_CENTRED * max(scatter, 0):
                yield variable, float(moments.overall.centre[index] + mean)
