"""The first reader of the unit table: every block's moments, in one statement."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from math import prod
from typing import Any

import numpy as np
import sqlalchemy as sa

from liftwise.stats.contrast import Floats
from liftwise.stats.moments import Moments
from liftwise.warehouse.connection import Query, Warehouse
from liftwise.warehouse.dialects import Column
from liftwise.warehouse.ladders import numbers, pick

_MOST_CELLS = 200
_WELL_CENTRED = 1e4
"""The largest mean² / variance at which sums of squares keep twelve digits of the variance."""


@dataclass(frozen=True, eq=False)
class Variable:
    """A double that is never null for the units that count. Blocks that share one share its sums."""

    column: Column
    centre: float = 0.0


@dataclass(frozen=True)
class Block:
    variables: Sequence[Variable]
    """The outcome, its denominator if `ratio`, then covariates."""
    mask: Column | None = None
    ratio: bool = False


@dataclass(frozen=True)
class Grid:
    """How units are keyed. A unit whose arm is null is in no cell."""

    table: sa.FromClause
    arm: Column
    arms: int
    phase: Column
    phases: int
    segments: Mapping[str, tuple[Column, int]] = field(default_factory=dict)
    cluster: Column | None = None


@dataclass(frozen=True)
class Reduced:
    overall: Moments
    """By (phase, arm)."""
    segments: dict[str, Moments]
    """By (level, phase, arm)."""
    peak: float
    """The outcome's largest row, in size, from its centre."""


Sum = tuple[int, ...]
"""The product of these columns, summed over rows."""


def reduce(
    warehouse: Warehouse,
    grid: Grid,
    blocks: Sequence[Block],
    purpose: str,
    extras: Mapping[str, tuple[str, Column]] | None = None,
) -> tuple[list[Reduced], dict[str, float | None]]:
    """`extras` are whole-table aggregates, ("sum" or "max", column), that ride along on the same scan.

    Sums are taken about each variable's centre. Where that turns out too far off, as with a mean of 1e9 and
    a spread of 1, they are taken once more about the mean just seen.
    """
    centres = {variable: variable.centre for block in blocks for variable in block.variables}
    for _ in range(2):
        reduction = Reduction(warehouse, grid, blocks, centres, extras or {})
        reduced, totals = reduction.read(warehouse.rows(reduction.query(), purpose))
        better = dict(_better_centres(blocks, reduced))
        if not better:
            break
        centres |= better
    return reduced, totals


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


class Reduction:
    """Lays blocks out as columns and sums of their products, each only once, and reads them back."""

    def __init__(
        self,
        warehouse: Warehouse,
        grid: Grid,
        blocks: Sequence[Block],
        centres: Mapping[Variable, float],
        extras: Mapping[str, tuple[str, Column]],
    ) -> None:
        self.warehouse, self.grid, self.blocks, self.centres, self.extras = (warehouse, grid, blocks, centres, extras)
        self.packs = self._packs()
        self.columns: list[Column] = []
        self._places: dict[tuple[str, Variable | None], int] = {}
        self.layouts = [self._layout(block) for block in blocks]
        self.sums: dict[Sum, int] = {}
        self.indices = [self._indices(block, layout) for block, layout in zip(blocks, self.layouts, strict=True)]

    def _packs(self) -> list[list[str]]:
        """Segments are crossed, as far as the cells stay few, and separated again after the query. Clusters
        span levels, so there each segment, and the whole, needs its own pass."""
        packs: list[list[str]] = [[]]
        for name, (_, size) in self.grid.segments.items():
            crowded = size * prod(self._sizes(packs[-1])) > _MOST_CELLS and packs[-1]
            if crowded or self.grid.cluster is not None:
                packs.append([])
            packs[-1].append(name)
        return packs

    def _sizes(self, pack: list[str]) -> list[int]:
        return [self.grid.segments[name][1] for name in pack]

    def _layout(self, block: Block) -> list[int]:
        """The columns of z: the size, then each variable; all 0 for a unit that does not count."""
        double = self.warehouse.dialect.double
        mask = "" if block.mask is None else self.warehouse.sql(block.mask)
        for variable in (None, *block.variables):
            if (mask, variable) not in self._places:
                value = double(1) if variable is None else variable.column
                if variable is not None and self.centres[variable]:
                    value = value - double(self.centres[variable])
                self._places[mask, variable] = len(self.columns)
                self.columns.append(value if block.mask is None else sa.case((block.mask, value), else_=double(0)))
        return [self._places[mask, variable] for variable in (None, *block.variables)]

    def _indices(self, block: Block, layout: list[int]) -> list[Any]:
        """Where each entry of each array of `Moments` is among the sums."""
        size, lead = layout[0], layout[: 2 + block.ratio]

        def place(*factors: int) -> int:
            if self.grid.cluster is None:  # The size is 1 wherever anything else is not 0.
                factors = tuple(each for each in factors if each != size) or (size,)
            return self.sums.setdefault(tuple(sorted(factors)), len(self.sums))

        def powers(columns: list[int], power: int) -> Any:
            places = [place(*factors) for factors in product(columns, repeat=power)]
            return np.reshape(places, (len(columns),) * power)

        rows = place(size) if self.grid.cluster is None else place(-1 - size)
        return [rows, powers(layout, 1), powers(layout, 2), powers(lead, 3), place(*[size] * 4)]

    def query(self) -> Query:
        dialect = self.warehouse.dialect
        grid, names = self.grid, [f"z{index}" for index in range(len(self.columns))]
        named = [column.label(name) for column, name in zip(self.columns, names, strict=True)]
        cells = [self._cell(pack).label(f"cell{index}") for index, pack in enumerate(self.packs)]
        keys = [grid.phase.label("phase"), grid.arm.label("arm")]
        keys += [] if grid.cluster is None else [grid.cluster.label("cluster_id")]
        extras = [column.label(f"extra{index}") for index, (_, column) in enumerate(self.extras.values())]
        wide = dialect.computed_once(sa.select(*keys, *cells, *named, *extras).select_from(grid.table)).subquery(
            "centred"
        )
        pack = numbers(len(self.packs), "pack")
        cell = pick(pack.c.pack, [wide.c[each.name] for each in cells]).label("cell")
        rest = [wide.c[each.name] for each in (*keys, *extras)]
        rest += [dialect.multipliable(wide.c[name]).label(name) for name in names]
        packed = sa.select(pack.c.pack, cell, *rest).select_from(wide.join(pack, sa.true()))
        c = dialect.computed_once(packed).subquery("cells").c

        def carried() -> list[Any]:
            functions = [getattr(sa.func, function) for function, _ in self.extras.values()]
            return [function(c[each.name]).label(each.name) for function, each in zip(functions, extras, strict=True)]

        if grid.cluster is not None:
            by = [c.pack, c.cell, c.phase, c.arm]
            totals = [sa.func.sum(c[name]).label(name) for name in names]
            c = sa.select(*by, *totals, *carried()).group_by(*by, c.cluster_id).subquery("clusters").c
        # These are most of the statement; as text they compile many times faster.
        terms = [f"sign(z{-1 - key[0]})" if key[0] < 0 else " * ".join(names[i] for i in key) for key in self.sums]
        aggregates = [f"sum({term})" for term in terms] + [f"max(abs(z{layout[1]}))" for layout in self.layouts]
        by = [c.pack, c.cell, c.phase, c.arm]
        return sa.select(*by, *carried(), *map(sa.literal_column, dialect.bundled(aggregates))).group_by(*by)

    def _cell(self, pack: list[str]) -> Column:
        cell: Column = sa.literal(0)
        for index, name in enumerate(pack):
            code, size = self.grid.segments[name]
            cell = cell * size + code if index else code
        return cell

    def read(self, rows: list[Any]) -> tuple[list[Reduced], dict[str, float | None]]:
        first = 4 + len(self.extras)
        data = as_floats(rows, first + len(self.sums) + len(self.blocks))
        extras: dict[str, float | None] = {}
        for index, (name, (function, _)) in enumerate(self.extras.items()):
            values = data[(data[:, 0] == 0) & ~np.isnan(data[:, 4 + index]), 4 + index]
            extras[name] = float(getattr(values, function)()) if len(values) else None
        data = data[~np.isnan(data[:, 3])]
        peaks = data[data[:, 0] == 0, first + len(self.sums) :].max(axis=0, initial=0)
        with np.errstate(invalid="ignore"):
            overall, segments = self._separated(data[:, :4].astype(int), data[:, first : first + len(self.sums)])
        reduced = []
        for block, indices, peak in zip(self.blocks, self.indices, peaks, strict=True):
            centre = np.array([self.centres[variable] for variable in block.variables])
            whole, *parts = (Moments(centre, *(s[..., i] for i in indices)) for s in (overall, *segments.values()))
            reduced.append(Reduced(whole, dict(zip(segments, parts, strict=True)), float(peak)))
        return reduced, extras

    def _separated(self, keys: Any, sums: Floats) -> tuple[Floats, dict[str, Floats]]:
        grids = []
        for index, pack in enumerate(self.packs):
            cells = np.zeros((prod(self._sizes(pack)), self.grid.phases, self.grid.arms, len(self.sums)))
            cells[tuple(keys[keys[:, 0] == index, 1:].T)] = sums[keys[:, 0] == index]
            grids.append(cells.reshape(*self._sizes(pack), *cells.shape[1:]))
        segments = {
            name: cells.sum(axis=tuple(other for other in range(len(pack)) if other != axis))
            for pack, cells in zip(self.packs, grids, strict=True)
            for axis, name in enumerate(pack)
        }
        return grids[0].sum(axis=tuple(range(len(self.packs[0])))), segments
