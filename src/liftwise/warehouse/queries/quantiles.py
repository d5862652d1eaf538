"""Reads quantile metrics in two scans: first the order statistics, then how events below the quantile bunch by unit."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import sqlalchemy as sa

from liftwise.definitions.parts import MetricPart
from liftwise.definitions.plan import Outcome
from liftwise.stats.cuped import Cells
from liftwise.stats.moments import Moments
from liftwise.stats.quantiles import quantile_cells
from liftwise.warehouse.engines.connection import Query, Warehouse
from liftwise.warehouse.engines.dialects import Column
from liftwise.warehouse.order_statistics import numbers, pick, read_order_statistics
from liftwise.warehouse.queries.moments import read_moments
from liftwise.warehouse.queries.sums import Block, Grid, Variable
from liftwise.warehouse.units.enrolled import EnrolledUnits
from liftwise.warehouse.units.events import read_together

_KEYS = ("item", "level", "phase", "arm")
"""What makes a cell. `item` is the index of the metric."""


@dataclass(frozen=True)
class Quantiles:
    """One metric's quantile and its variance in each phase and arm: for all units, and for each segment's levels."""

    overall: Cells
    segments: dict[str, list[Cells]]


def read_quantiles(enrolled: EnrolledUnits, outcomes: Sequence[Outcome], arm_of: Sequence[int]) -> dict[str, Quantiles]:
    """Reads each metric's quantiles. `arm_of` maps each arm to its pool, since quantiles cannot be pooled later."""
    outcome_of = {outcome.parts[0]: outcome for outcome in outcomes}
    groups = read_together([part for part in outcome_of if part.from_events])
    groups += [[part] for part in outcome_of if not part.from_events]
    found = {}
    for parts in groups:
        qs = [outcome_of[part].metric.q or 0.5 for part in parts]
        for part, quantiles in zip(parts, _read_group(enrolled, parts, qs, arm_of), strict=True):
            found[outcome_of[part].name] = quantiles
    return found


def _level_numbers(enrolled: EnrolledUnits) -> dict[str, range]:
    """Numbers the levels of all segments in one sequence from 1. Level 0 stands for all units."""
    numbered, first = {}, 1
    for name in enrolled.plan.experiment.segments:
        numbered[name] = range(first, first + len(enrolled.levels[name].labels))
        first = numbered[name].stop
    return numbered


def _read_group(
    enrolled: EnrolledUnits, parts: list[MetricPart], qs: list[float], arm_of: Sequence[int]
) -> list[Quantiles]:
    """Reads the quantile `qs[i]` of `parts[i]`, for parts that one pass can serve."""
    warehouse, levels = enrolled.warehouse, _level_numbers(enrolled)
    shape = (len(parts), 1 + sum(map(len, levels.values())), len(enrolled.plan.splits), max(arm_of) + 1)
    rows = _values(enrolled, parts, arm_of).subquery("quantile_values")
    ranked = sa.select(*(rows.c[key] for key in _KEYS), rows.c.value)
    statistics = read_order_statistics(warehouse, ranked, qs, "Rank the events")
    quantiles = {key: each.quantile(qs[key[0]]) for key, each in statistics.items() if np.isfinite(each.values).all()}
    is_clustered = parts[0].from_events or bool(enrolled.plan.experiment.cluster)
    below = _share_below(warehouse, rows, quantiles, shape, is_clustered=is_clustered)

    def cells(item: int, level: int) -> Cells:
        own = {key[2:]: each for key, each in statistics.items() if key[:2] == (item, level)}
        return quantile_cells(qs[item], own, below[item, level])

    return [
        Quantiles(cells(item, 0), {name: [cells(item, level) for level in own] for name, own in levels.items()})
        for item in range(len(parts))
    ]


def _share_below(
    warehouse: Warehouse,
    rows: sa.FromClause,
    quantiles: dict[tuple[int, ...], float],
    shape: tuple[int, ...],
    *,
    is_clustered: bool,
) -> Moments:
    """The moments of whether an event is at most its cell's quantile, in a grid of this shape."""
    double, cell_count = warehouse.dialect.double, int(np.prod(shape))
    # The cells are numbered in one sequence, and summed as if each were an arm.
    cell: Column = rows.c[_KEYS[0]]
    for key, size in zip(_KEYS[1:], shape[1:], strict=True):
        cell = cell * size + rows.c[key]
    limits = {int(np.ravel_multi_index(key, shape)): double(value) for key, value in quantiles.items()}
    is_below = rows.c.value <= (sa.case(limits, value=cell) if limits else double(0))
    flagged = sa.select(cell.label("arm"), rows.c.owner, double(sa.case((is_below, 1), else_=0)).label("below"))
    events = flagged.where(rows.c.value.is_not(None)).subquery("flagged")
    grid = Grid(events, events.c.arm, cell_count, sa.literal(0), 1, cluster=events.c.owner if is_clustered else None)
    (found,), _ = read_moments(warehouse, grid, [Block([Variable(events.c.below)])], "Count events below the quantile")
    return found.overall[0][np.arange(cell_count).reshape(shape)]


def _values(enrolled: EnrolledUnits, parts: list[MetricPart], arm_of: Sequence[int]) -> Query:
    """Each event's `value`, with its cell and its `owner`, which is its cluster or else its unit.

    An event comes once for each metric at level 0, and once more for each segment.
    """
    experiment, attributes = enrolled.plan.experiment, enrolled.assignment.attributes
    owner = attributes[experiment.cluster].column if experiment.cluster else "unit"
    if parts[0].from_events:
        names = [name for name in (*experiment.segments, experiment.cluster) if name]
        carried = dict.fromkeys(attributes[name].column for name in names)
        events = enrolled.events.rows(parts, pre_period=False, carry=("label", "phase", "entry", *carried))
        table = events.table
        values = [enrolled.events.once_closed(part, table, events.values[part]) for part in parts]
    else:
        everyone = enrolled.headcount.table
        table = sa.select(everyone).where(everyone.c.left_out.is_(None)).subquery("units")
        values = [table.c[enrolled.assignment.metric_columns[parts[0]]]]
    pools = {label: arm_of[code] for label, code in enrolled.headcount.arms.codes.items()}
    levels: list[Column] = [sa.literal(0)]
    for name, numbered in _level_numbers(enrolled).items():
        levels.append(enrolled.levels[name].code(table, enrolled.warehouse.dialect.double) + numbered.start)
    items, views = numbers(len(parts), "item"), numbers(len(levels), "view")
    query = sa.select(
        items.c.item,
        pick(views.c.view, levels).label("level"),
        table.c.phase,
        sa.case(pools, value=table.c.label).label("arm"),
        table.c[owner].label("owner"),
        pick(items.c.item, values).label("value"),
    )
    repeated = table.join(items, sa.true()).join(views, sa.true())
    return query.select_from(repeated).where(table.c.label.in_(list(pools)))
