"""Reads each cluster's totals by arm, for standard errors where clusters hold units of several arms."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from liftwise.stats.clustered import ClusterSums
from liftwise.stats.contrast import Floats, Ints
from liftwise.warehouse.engines.connection import Query, Warehouse
from liftwise.warehouse.queries.sums import Block, Grid, Variable


def read_cluster_sums(
    warehouse: Warehouse, grid: Grid, blocks: Sequence[Block], centres: Sequence[Floats]
) -> Iterator[tuple[int, ClusterSums]]:
    """Yields each block's index with its sums, taken about its `centres`.

    Blocks that count the same units share a statement, and only one statement's result is held at a time.
    """
    by_mask: dict[str, list[int]] = {}
    for index, block in enumerate(blocks):
        by_mask.setdefault("" if block.mask is None else warehouse.sql(block.mask), []).append(index)
    for indices in by_mask.values():
        centre_of = {
            variable: float(centre)
            for index in indices
            for variable, centre in zip(blocks[index].variables, centres[index], strict=True)
        }
        query = _query(warehouse, grid, blocks[indices[0]], centre_of)
        table = warehouse.arrow(query, "Totals by cluster and arm")
        position = {variable: f"sum{at}" for at, variable in enumerate(centre_of)}
        cluster = np.unique(table["cluster_id"].to_numpy(), return_inverse=True)[1]
        levels = {name: _integers(table[f"level{at}"]) for at, name in enumerate(grid.segments)}
        keys = cluster, _integers(table["phase"]), _integers(table["arm"]), levels
        for index in indices:
            sums = np.column_stack([_floats(table[position[variable]]) for variable in blocks[index].variables])
            yield index, ClusterSums(*keys, _floats(table["units"]), sums)


def _query(warehouse: Warehouse, grid: Grid, block: Block, centres: dict[Variable, float]) -> Query:
    """Sums the variables over the units that count in `block`, by cluster, phase, arm and every segment's level."""
    assert grid.cluster is not None
    keys = {"cluster_id": grid.cluster, "phase": grid.phase, "arm": grid.arm}
    keys |= {f"level{index}": code for index, (code, _) in enumerate(grid.segments.values())}
    values = {
        f"sum{index}": variable.column - warehouse.dialect.double(centre)
        for index, (variable, centre) in enumerate(centres.items())
    }
    counted = sa.select(*(column.label(name) for name, column in (keys | values).items())).select_from(grid.table)
    counted = counted.where(grid.arm.is_not(None), sa.true() if block.mask is None else block.mask)
    unit = counted.subquery("counted").c
    groups = [unit[name] for name in keys]
    sums = {name: sa.func.sum(unit[name]) for name in values}
    # The whole is added up in a fixed order, so that its last digits do not depend on what else the table holds.
    is_ordered = warehouse.dialect.embedded and not grid.segments
    columns = [
        (total.aggregate_order_by(unit[name]) if is_ordered else total).label(name) for name, total in sums.items()
    ]
    return sa.select(*groups, sa.func.count().label("units"), *columns).group_by(*groups).order_by(*groups)


def _floats(column: pa.ChunkedArray) -> Floats:
    return np.asarray(column.cast(pa.float64(), safe=False).to_numpy(), dtype=float)


def _integers(column: pa.ChunkedArray) -> Ints:
    return np.asarray(column.to_numpy(), dtype=np.int64)
