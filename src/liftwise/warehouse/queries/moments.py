"""The first reader of the unit table: every block's moments, in one statement."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from liftwise.stats.contrast import Floats
from liftwise.stats.products import Products
from liftwise.warehouse.engines.connection import Query, Warehouse
from liftwise.warehouse.engines.dialects import Column
from liftwise.warehouse.order_statistics import numbers, pick
from liftwise.warehouse.queries.layout import Block, Extras, Grid, Layout, Reduced, Totals, Variable

_WELL_CENTRED = 1e4
"""The largest mean² / variance at which sums of squares keep twelve digits of the variance."""

_BATCH_VALUES, _ROWS_A_CELL = 2**21, 64
_MOST_SUMS = 10_000
_KEYS = ("tier", "pack", "cell", "phase", "arm")


def reduce(
    warehouse: Warehouse, grid: Grid, blocks: Sequence[Block], purpose: str, extras: Extras | None = None
) -> tuple[list[Reduced], dict[str, float | None]]:
    """`extras` are whole-table aggregates, ("sum" or "max", column), that ride along on the same scan.

    Sums are taken about each variable's centre. Where that turns out too far off, as with a mean of 1e9 and
    a spread of 1, they are taken once more about the mean just seen.
    """
    centres = {variable: variable.centre for block in blocks for variable in block.variables}
    for _ in range(2):
        layout = Layout(warehouse, grid, blocks, centres, extras or {})
        add_up = _in_memory if warehouse.dialect.embedded and grid.cluster is None else _in_sql
        totals = add_up(warehouse, layout, purpose)
        reduced = layout.reduced(totals)
        better = dict(_better_centres(blocks, reduced))
        if not better:
            break
        centres |= better
    return reduced, totals.extras


def as_floats(rows: list[Any], width: int) -> Floats:
    """Null becomes NaN, and the arrays of `Dialect.bundled` are spread out again."""
    flat = [[each for cell in row for each in (cell if isinstance(cell, list) else [cell])] for row in rows]
    return np.array(flat, dtype=float).reshape(-1, width)


def _better_centres(blocks: Sequence[Block], reduced: list[Reduced]) -> Iterator[tuple[Variable, float]]:
    for block, each in zip(blocks, reduced, strict=True):
        sums, squares = each.overall.sums.sum(axis=(0, 1)), each.overall.squares.sum(axis=(0, 1))
        for index, variable in enumerate(block.variables, start=1):
            if not (sums[0] and np.isfinite(squares[index, index])):
                continue
            mean = sums[index] / sums[0]
            scatter = squares[index, index] - 2 * mean * squares[0, index] + mean**2 * squares[0, 0]
            if abs(mean) != 1 and mean**2 * squares[0, 0] > _WELL_CENTRED * max(scatter, 0):
                yield variable, float(each.overall.centre[index - 1] + mean)


def _in_sql(warehouse: Warehouse, layout: Layout, purpose: str) -> Totals:
    """Many masks times many covariates are more sums than a statement can hold. Each mask's columns then become a
    tier of rows, and the tiers share one list of sums."""
    tiers = list(layout.places_by_mask().values()) if len(layout.sums) > _MOST_SUMS else [range(len(layout.columns))]
    aggregates: dict[str, int] = {}
    found = [_aggregates(layout, tier, aggregates) for tier in tiers]
    rows = warehouse.rows(_query(warehouse, layout, tiers, list(aggregates)), purpose)
    first = len(_KEYS) + len(layout.extras)
    keys, extras, figures = np.split(as_floats(rows, first + len(aggregates)), [len(_KEYS), first], axis=1)
    totals, (tier, pack, _, _, arm) = layout.no_totals(), keys.T
    layout.add_extras(totals, extras[(tier == 0) & (pack == 0)].T)
    for index, (sums, peaks) in enumerate(found):
        own = (tier == index) & ~np.isnan(arm)
        totals.peaks[list(peaks)] = figures[own & (pack == 0)][:, list(peaks.values())].max(axis=0, initial=0)
        for number, cells in enumerate(totals.packs):
            cell = keys[own & (pack == number), 2:].astype(int).T[..., None]
            cells[*cell, list(sums)] = figures[own & (pack == number)][:, list(sums.values())]
    return totals


def _aggregates(layout: Layout, tier: Sequence[int], known: dict[str, int]) -> tuple[dict[int, int], dict[int, int]]:
    """Adds a tier's aggregates to those `known`, and returns where each of its sums and its blocks' peaks are.

    These are most of the statement, and as text they compile many times faster.
    """
    names = {place: f"z{index}" for index, place in enumerate(tier)}
    names |= {-1 - place: f"sign({name})" for place, name in names.items()}
    sums = {
        place: known.setdefault(f"sum({' * '.join(names[each] for each in factors)})", len(known))
        for factors, place in layout.sums.items()
        if factors[0] in names
    }
    outcomes = {block: names[own[1]] for block, own in enumerate(layout.places) if own[1] in names}
    return sums, {block: known.setdefault(f"max(abs({name}))", len(known)) for block, name in outcomes.items()}


def _inputs(layout: Layout) -> dict[str, Column]:
    """What is read of each unit. Variables and masks, which are 1 or 0, go by their `layout.names`."""
    columns = {layout.names[variable]: variable.column for variable in layout.centres}
    columns |= {layout.names[mask]: sa.case((column, 1), else_=0) for mask, column in layout.masks.items()}
    columns |= {f"cell{index}": cell for index, cell in enumerate(layout.cells())}
    return columns | {f"extra{index}": column for index, (_, column) in enumerate(layout.extras.values())}


def _stacked(warehouse: Warehouse, layout: Layout, tiers: Sequence[Sequence[int]]) -> Query:
    """Each unit once for each tier and pack, with the tier's columns as z0, z1 and so on."""
    dialect, grid, double = warehouse.dialect, layout.grid, warehouse.dialect.double
    keys = {"phase": grid.phase, "arm": grid.arm} | ({} if grid.cluster is None else {"cluster_id": grid.cluster})
    columns = keys | _inputs(layout)
    columns |= {layout.names[each]: each.column - double(centre) for each, centre in layout.centres.items() if centre}
    wide = sa.select(*(column.label(name) for name, column in columns.items())).select_from(grid.table)
    units = dialect.computed_once(wide).subquery("centred")
    tier, pack, c = numbers(len(tiers), "tier"), numbers(len(layout.packs), "pack"), units.c

    def z(index: int) -> Column:
        """A shorter tier repeats its last column."""
        masks, variables = zip(*(layout.columns[own[min(index, len(own) - 1)]] for own in tiers), strict=True)
        values = [double(1) if each is None else c[layout.names[each]] for each in variables]
        value = dialect.multipliable(pick(tier.c.tier, values) if len(set(variables)) > 1 else values[0])
        counts = pick(tier.c.tier, [c[layout.names[mask]] if mask else sa.literal(1) for mask in masks])
        return sa.case((counts == 1, value), else_=double(0)) if any(masks) else value

    cell = pick(pack.c.pack, [c[f"cell{index}"] for index in range(len(layout.packs))]).label("cell")
    rest = [c[name] for name in columns if name in keys or name.startswith("extra")]
    rest += [z(index).label(f"z{index}") for index in range(max(map(len, tiers)))]
    query = sa.select(tier.c.tier, pack.c.pack, cell, *rest)
    return dialect.computed_once(query.select_from(units.join(tier, sa.true()).join(pack, sa.true())))


def _query(warehouse: Warehouse, layout: Layout, tiers: Sequence[Sequence[int]], aggregates: list[str]) -> Query:
    c = _stacked(warehouse, layout, tiers).subquery("cells").c
    extras = {f"extra{index}": getattr(sa.func, function) for index, (function, _) in enumerate(layout.extras.values())}

    def grouped(*columns: Any) -> Query:
        keys, carried = [c[key] for key in _KEYS], [function(c[name]).label(name) for name, function in extras.items()]
        return sa.select(*keys, *carried, *columns).group_by(*keys)

    if layout.grid.cluster is not None:
        totals = [sa.func.sum(column).label(column.name) for column in c if column.name.startswith("z")]
        c = grouped(*totals).group_by(c.cluster_id).subquery("clusters").c
    return grouped(*map(sa.literal_column, warehouse.dialect.bundled(aggregates)))


def _in_memory(warehouse: Warehouse, layout: Layout, purpose: str) -> Totals:
    """The same sums, where the engine is in this process: BLAS multiplies many times faster than SQL does."""
    grid, names, totals, columns = layout.grid, layout.names, layout.no_totals(), _inputs(layout)
    columns["phase_and_arm"] = sa.func.coalesce(grid.phase * grid.arms + grid.arm, -1)
    groups = {mask: Products.among(layout.sums, places) for mask, places in layout.places_by_mask().items()}

    def add(batch: pa.RecordBatch) -> None:
        read = {name: batch[name].to_numpy(zero_copy_only=False) for name in columns}
        layout.add_extras(totals, [read[f"extra{index}"] for index in range(len(layout.extras))])
        known, peaks = read["phase_and_arm"] >= 0, np.zeros(len(layout.columns))
        for mask, products in groups.items():
            rows = np.flatnonzero(known & (read[names[mask]] == 1) if mask else known)
            own = [each for place in products.columns if (each := layout.columns[place][1])]
            values = [(read[names[each]], layout.centres[each]) for each in own]
            for pack, sums in enumerate(totals.packs):
                cell = read[f"cell{pack}"][rows] * (grid.phases * grid.arms) + read["phase_and_arm"][rows]
                peaks[products.columns] = products.add(values, rows, cell, sums.reshape(-1, len(layout.sums)))
        np.maximum(totals.peaks, peaks[[own[1] for own in layout.places]], out=totals.peaks)

    query = sa.select(*(column.label(name) for name, column in columns.items())).select_from(grid.table)
    most_cells = max(sums[..., 0].size for sums in totals.packs)
    warehouse.each_batch(query, purpose, max(_BATCH_VALUES // len(columns), _ROWS_A_CELL * most_cells), add)
    return totals
