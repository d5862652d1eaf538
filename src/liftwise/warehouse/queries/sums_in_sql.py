"""Takes a SumPlan's sums in one SQL statement.

Each unit is repeated once for each grouping of segments, so that one GROUP BY serves them all. Many masks times many
covariates can be more sums than a statement may hold. The columns are then split into column sets, one for each mask,
and each unit is repeated for each set as well. All sets call their columns z0, z1 and so on, and so share aggregates.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sqlalchemy as sa

from liftwise.warehouse.engines.connection import Query
from liftwise.warehouse.engines.dialects import Column
from liftwise.warehouse.order_statistics import index_table, pick
from liftwise.warehouse.queries.sums import CellSums, SumPlan, as_floats, sign_of

_MOST_SUMS = 10_000
_KEYS = ("column_set", "grouping_index", "cell", "phase", "arm")


@dataclass(frozen=True)
class _Positions:
    """Where one column set's results are among the statement's aggregates."""

    sums: dict[int, int]
    """By the index of the sum."""
    extremes: dict[int, list[int]]
    """By the index of the block: its peak, its highest value and its lowest."""


class _Aggregates:
    """The statement's aggregates, each once. They are most of it, and as text they compile many times faster."""

    def __init__(self, plan: SumPlan) -> None:
        self._plan = plan
        self.positions: dict[str, int] = {}
        self.deviations: dict[str, tuple[str, str]] = {}
        """For each column of clusters' deviations that is needed, the names of its size and its outcome."""

    def add(self, column_set: Sequence[int]) -> _Positions:
        """Adds the aggregates of one column set."""
        names = {column: f"z{index}" for index, column in enumerate(column_set)}
        names |= {sign_of(column): f"sign({name})" for column, name in names.items()}
        sums = {
            index: self._position(f"sum({' * '.join(names[factor] for factor in factors)})")
            for factors, index in self._plan.sums.items()
            if factors[0] in names
        }
        extremes = {}
        for block, (size, outcome, *_) in enumerate(self._plan.block_columns):
            if outcome not in names:
                continue
            value = names[outcome]
            if self._plan.grid.cluster is not None:
                value = f"deviation_{names[size]}_{names[outcome]}"
                self.deviations[value] = names[size], names[outcome]
            counted = f"CASE WHEN {names[size]} > 0 THEN {value} END"
            wanted = [f"max(abs({names[outcome]}))", f"max({counted})", f"min({counted})"]
            extremes[block] = [self._position(sql) for sql in wanted]
        return _Positions(sums, extremes)

    def _position(self, sql: str) -> int:
        return self.positions.setdefault(sql, len(self.positions))


def sum_in_sql(plan: SumPlan, purpose: str) -> CellSums:
    """Runs the statement, and sorts its rows into the arrays of sums."""
    column_sets: Sequence[Sequence[int]] = [range(len(plan.columns))]
    if len(plan.sums) > _MOST_SUMS:
        column_sets = list(plan.columns_by_mask().values())
    aggregates = _Aggregates(plan)
    positions = [aggregates.add(column_set) for column_set in column_sets]
    rows = plan.warehouse.rows(_query(plan, column_sets, aggregates), purpose)

    leading = len(_KEYS) + len(plan.table_totals)
    matrix = as_floats(rows, leading + len(aggregates.positions))
    keys, table_totals, figures = np.split(matrix, [len(_KEYS), leading], axis=1)
    column_set, grouping, _, _, arm = keys.T
    sums = plan.empty_sums()
    plan.add_table_totals(sums, table_totals[(column_set == 0) & (grouping == 0)].T)
    for set_index, found in enumerate(positions):
        in_set = (column_set == set_index) & ~np.isnan(arm)
        for grouping_index, cells in enumerate(sums.by_grouping):
            own = in_set & (grouping == grouping_index)
            cell, phase, own_arm = keys[own, 2:].astype(int).T[..., None]
            cells[cell, phase, own_arm, list(found.sums)] = figures[own][:, list(found.sums.values())]
        whole = figures[in_set & (grouping == 0)]
        for block, (peak, highest, lowest) in found.extremes.items():
            sums.peaks[block] = whole[:, peak].max(initial=0)
            sums.highest[block] = np.fmax.reduce(whole[:, highest], initial=-np.inf)
            sums.lowest[block] = np.fmin.reduce(whole[:, lowest], initial=np.inf)
    return sums


def _query(plan: SumPlan, column_sets: Sequence[Sequence[int]], aggregates: _Aggregates) -> Query:
    """The whole statement: the keys, the table's totals, then the aggregates."""

    def grouped(table: sa.FromClause, *columns: Any) -> Query:
        keys, totals = [table.c[key] for key in _KEYS], []
        for index, (function, _) in enumerate(plan.table_totals.values()):
            totals.append(getattr(sa.func, function)(table.c[f"total{index}"]).label(f"total{index}"))
        return sa.select(*keys, *totals, *columns).group_by(*keys)

    rows: sa.FromClause = _repeated_units(plan, column_sets).subquery("cells")
    if plan.grid.cluster is not None:
        names = [f"z{index}" for index in range(max(map(len, column_sets)))]
        by_cluster = grouped(rows, *(sa.func.sum(rows.c[name]).label(name) for name in names))
        rows = _with_deviations(by_cluster.group_by(rows.c.cluster_id).subquery("clusters"), aggregates.deviations)
    return grouped(rows, *map(sa.literal_column, plan.warehouse.dialect.bundled(list(aggregates.positions))))


def _with_deviations(clusters: sa.FromClause, wanted: dict[str, tuple[str, str]]) -> sa.FromClause:
    """Adds how far each cluster's total lies from its size times the mean of all units in the arms."""
    row = clusters.c
    everyone = [row.column_set, row.grouping_index, sa.case((row.arm.is_(None), 0), else_=1)]
    deviations = []
    for name, (size, outcome) in wanted.items():
        total, units = (sa.func.sum(row[each]).over(partition_by=everyone) for each in (outcome, size))
        mean = total.op("/")(sa.func.nullif(units, 0))
        deviations.append((row[outcome] - row[size] * mean).label(name))
    return sa.select(clusters, *deviations).subquery("deviations")


def _repeated_units(plan: SumPlan, column_sets: Sequence[Sequence[int]]) -> Query:
    """Each unit once for each column set and grouping, with the set's centred columns as z0, z1 and so on."""
    dialect, grid, double = plan.warehouse.dialect, plan.grid, plan.warehouse.dialect.double
    keys = {"phase": grid.phase, "arm": grid.arm}
    if grid.cluster is not None:
        keys["cluster_id"] = grid.cluster
    inputs = keys | plan.inputs()
    for variable, centre in plan.centres.items():
        if centre:
            inputs[plan.names[variable]] = variable.column - double(centre)
    centred = sa.select(*(column.label(name) for name, column in inputs.items())).select_from(grid.table)
    units = dialect.computed_once(centred).subquery("centred")
    sets, groupings = index_table(len(column_sets), "column_set"), index_table(len(plan.groupings), "grouping_index")

    def column_at(index: int) -> Column:
        """The column at this position of the row's set. A shorter set repeats its last column."""
        masks, variables = zip(*(plan.columns[each[min(index, len(each) - 1)]] for each in column_sets), strict=True)
        values = [double(1) if variable is None else units.c[plan.names[variable]] for variable in variables]
        value = dialect.multipliable(pick(sets.c.column_set, values) if len(set(variables)) > 1 else values[0])
        if not any(masks):
            return value
        counts = pick(sets.c.column_set, [units.c[plan.names[mask]] if mask else sa.literal(1) for mask in masks])
        return sa.case((counts == 1, value), else_=double(0))

    cells = [units.c[f"cell{index}"] for index in range(len(plan.groupings))]
    query = sa.select(
        sets.c.column_set,
        groupings.c.grouping_index,
        pick(groupings.c.grouping_index, cells).label("cell"),
        *(units.c[name] for name in keys),
        *(units.c[f"total{index}"] for index in range(len(plan.table_totals))),
        *(column_at(index).label(f"z{index}") for index in range(max(map(len, column_sets)))),
    )
    return dialect.computed_once(query.select_from(units.join(sets, sa.true()).join(groupings, sa.true())))
