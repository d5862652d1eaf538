"""Which sums of products the blocks of a unit table need, each only once, and how they become moments."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from math import prod
from typing import Any

import numpy as np
import sqlalchemy as sa

from liftwise.stats.contrast import Floats
from liftwise.stats.moments import Moments
from liftwise.warehouse.engines.connection import Warehouse
from liftwise.warehouse.engines.dialects import Column

Extras = Mapping[str, tuple[str, Column]]
_MOST_CELLS = 200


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


@dataclass(frozen=True)
class Totals:
    packs: list[Floats]
    """For each pack of segments, by (cell, phase, arm, sum)."""
    peaks: Floats
    extras: dict[str, float | None]


class Layout:
    def __init__(
        self,
        warehouse: Warehouse,
        grid: Grid,
        blocks: Sequence[Block],
        centres: Mapping[Variable, float],
        extras: Extras,
    ) -> None:
        self.warehouse, self.grid, self.blocks, self.centres, self.extras = (warehouse, grid, blocks, centres, extras)
        self.packs = self._packs()
        self.masks: dict[str, Column] = {}
        """By their SQL, so that blocks which count the same units share their columns."""
        self._columns: dict[tuple[str, Variable | None], int] = {}
        self.places = [self._places(block) for block in blocks]
        self.columns = list(self._columns)
        """A mask, and a variable or else the size. A column is 0 for a unit that its mask leaves out."""
        self.names: dict[Variable | str, str] = {each: f"v{index}" for index, each in enumerate(centres)}
        self.names |= {each: f"mask{index}" for index, each in enumerate(self.masks)}
        self.sums: dict[tuple[int, ...], int] = {}
        """The product of these columns, summed over rows. Column -1 - k is the sign of column k."""
        self._indices = [self._sums_of(block, places) for block, places in zip(blocks, self.places, strict=True)]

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

    def _places(self, block: Block) -> list[int]:
        """The columns of z: the size, then each variable."""
        mask = ""
        if block.mask is not None:
            mask = self.warehouse.sql(block.mask)
            self.masks[mask] = block.mask
        return [self._columns.setdefault((mask, each), len(self._columns)) for each in (None, *block.variables)]

    def _sums_of(self, block: Block, places: list[int]) -> list[Any]:
        """Where each entry of each array of `Moments` is among the sums."""
        size, lead = places[0], places[: 2 + block.ratio]

        def place(*factors: int) -> int:
            if self.grid.cluster is None:  # The size is 1 wherever anything else is not 0.
                factors = tuple(each for each in factors if each != size) or (size,)
            return self.sums.setdefault(tuple(sorted(factors)), len(self.sums))

        def powers(columns: list[int], power: int) -> Any:
            found = [place(*factors) for factors in product(columns, repeat=power)]
            return np.reshape(found, (len(columns),) * power)

        rows = place(size) if self.grid.cluster is None else place(-1 - size)
        return [rows, powers(places, 1), powers(places, 2), powers(lead, 3), place(*[size] * 4)]

    def places_by_mask(self) -> dict[str, list[int]]:
        """The size is the first of each."""
        places: dict[str, list[int]] = {}
        for place, (mask, _) in enumerate(self.columns):
            places.setdefault(mask, []).append(place)
        return places

    def cells(self) -> list[Column]:
        """For each pack, a unit's cell among its crossed segments."""
        cells: list[Column] = [sa.literal(0)] * len(self.packs)
        for index, pack in enumerate(self.packs):
            for name in pack:
                code, size = self.grid.segments[name]
                cells[index] = code if name == pack[0] else cells[index] * size + code
        return cells

    def no_totals(self) -> Totals:
        shape = self.grid.phases, self.grid.arms, len(self.sums)
        packs = [np.zeros((prod(self._sizes(pack)), *shape)) for pack in self.packs]
        return Totals(packs, np.zeros(len(self.blocks)), dict.fromkeys(self.extras))

    def add_extras(self, totals: Totals, columns: Iterable[Floats]) -> None:
        for (name, (function, _)), column in zip(self.extras.items(), columns, strict=True):
            so_far = totals.extras[name]
            values = column if so_far is None else np.append(column, so_far)
            if len(values := values[~np.isnan(values)]):
                totals.extras[name] = float(getattr(values, function)())

    def reduced(self, totals: Totals) -> list[Reduced]:
        with np.errstate(invalid="ignore", over="ignore"):
            overall, segments = self._separated(totals.packs)
        reduced = []
        for block, indices, peak in zip(self.blocks, self._indices, totals.peaks, strict=True):
            centre = np.array([self.centres[variable] for variable in block.variables])
            whole, *parts = (Moments(centre, *(s[..., i] for i in indices)) for s in (overall, *segments.values()))
            reduced.append(Reduced(whole, dict(zip(segments, parts, strict=True)), float(peak)))
        return reduced

    def _separated(self, sums: list[Floats]) -> tuple[Floats, dict[str, Floats]]:
        grids = [each.reshape(*self._sizes(pack), *each.shape[1:]) for pack, each in zip(self.packs, sums, strict=True)]
        segments = {
            name: cells.sum(axis=tuple(other for other in range(len(pack)) if other != axis))
            for pack, cells in zip(self.packs, grids, strict=True)
            for axis, name in enumerate(pack)
        }
        return sums[0].sum(axis=0), segments
