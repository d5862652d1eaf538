"""Takes a SumPlan's sums with NumPy. Where the engine is in this process, BLAS multiplies far faster than SQL."""

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from liftwise.stats.products import Products
from liftwise.warehouse.queries.sums import CellSums, SumPlan

_BATCH_VALUES = 2**21
"""About how many numbers are handed over at a time."""
_ROWS_A_CELL = 64
"""A batch has at least this many rows for each cell, since every cell costs a matrix product."""


def sum_in_memory(plan: SumPlan, purpose: str) -> CellSums:
    """Streams the units in batches and adds each batch to the sums. It cannot sum by cluster."""
    grid, sums, inputs = plan.grid, plan.empty_sums(), plan.inputs()
    inputs["phase_and_arm"] = sa.func.coalesce(grid.phase * grid.arms + grid.arm, -1)
    products_by_mask = {mask: Products.among(plan.sums, columns) for mask, columns in plan.columns_by_mask().items()}
    outcomes = [columns[1] for columns in plan.block_columns]

    def add(batch: pa.RecordBatch) -> None:
        read = {name: batch[name].to_numpy(zero_copy_only=False) for name in inputs}
        plan.add_table_totals(sums, [read[f"total{index}"] for index in range(len(plan.table_totals))])
        in_an_arm = read["phase_and_arm"] >= 0
        lowest, highest = np.zeros((2, len(plan.columns)))
        for mask, products in products_by_mask.items():
            rows = np.flatnonzero(in_an_arm & (read[plan.names[mask]] == 1) if mask else in_an_arm)
            variables = [variable for column in products.columns if (variable := plan.columns[column][1])]
            values = [(read[plan.names[variable]], plan.centres[variable]) for variable in variables]
            for grouping, cells in enumerate(sums.by_grouping):
                cell = read[f"cell{grouping}"][rows] * (grid.phases * grid.arms) + read["phase_and_arm"][rows]
                extremes = products.add(values, rows, cell, cells.reshape(-1, len(plan.sums)))
                lowest[products.columns], highest[products.columns] = extremes
        np.minimum(sums.lowest, lowest[outcomes], out=sums.lowest)
        np.maximum(sums.highest, highest[outcomes], out=sums.highest)

    query = sa.select(*(column.label(name) for name, column in inputs.items())).select_from(grid.table)
    most_cells = max(cells[..., 0].size for cells in sums.by_grouping)
    plan.warehouse.each_batch(query, purpose, max(_BATCH_VALUES // len(inputs), _ROWS_A_CELL * most_cells), add)
    sums.peaks[:] = np.max([sums.highest, -sums.lowest], axis=0, initial=0)
    return sums
