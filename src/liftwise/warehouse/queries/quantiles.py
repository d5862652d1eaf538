"""Quantile metrics in two scans: the order statistics, then how events below the quantile bunch by unit."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import sqlalchemy as sa

from liftwise.definitions.plan import MetricPart, Outcome
from liftwise.stats.cuped import Cells
from liftwise.stats.moments import Moments
from liftwise.stats.quantiles import quantile_cells
from liftwise.warehouse.engines.connection import Query
from liftwise.warehouse.order_statistics import ladders, numbers, pick
from liftwise.warehouse.queries.layout import Block, Grid, Variable
from liftwise.warehouse.queries.moments import reduce
from liftwise.warehouse.units.events import by_stream
from liftwise.warehouse.units.table import Survey


@dataclass(frozen=True)
class Quantiles:
    overall: Cells
    segments: dict[str, list[Cells]]


def read_quantiles(survey: Survey, outcomes: Sequence[Outcome], arm_of: Sequence[int]) -> dict[str, Quantiles]:
    """`arm_of` maps each arm to its pool: quantiles of separate arms cannot be merged afterwards."""
    by_total = {outcome.parts[0]: outcome for outcome in outcomes}
    groups = by_stream([total for total in by_total if total.horizon]) + [[t] for t in by_total if not t.horizon]
    found: dict[str, Quantiles] = {}
    for totals in groups:
        qs = [by_total[total].metric.q or 0.5 for total in totals]
        found |= dict(zip((by_total[total].name for total in totals), _read(survey, totals, qs, arm_of), strict=True))
    return found


def _read(survey: Survey, totals: list[MetricPart], qs: list[float], arm_of: Sequence[int]) -> list[Quantiles]:
    warehouse, segments = survey.warehouse, survey.plan.experiment.segments
    sizes = [1, *(len(survey.levels[name].labels) for name in segments)]
    shape = (len(totals), sum(sizes), len(survey.plan.splits), max(arm_of) + 1)
    rows = _values(survey, totals, sizes, arm_of).subquery("quantile_values")
    keys = [rows.c.item, rows.c.level, rows.c.phase, rows.c.arm]
    found = ladders(warehouse, sa.select(*keys, rows.c.value), qs, "Rank the events")

    # Every cell of every metric becomes an "arm" of one ratio: events up to its quantile, over its events.
    double, cell = warehouse.dialect.double, keys[0]
    for key, size in zip(keys[1:], shape[1:], strict=True):
        cell = cell * size + key  # type: ignore[assignment]
    limits = {
        int(np.ravel_multi_index(key, shape)): double(ladder.quantile(qs[key[0]]))
        for key, ladder in found.items()
        if np.isfinite(ladder.values).all()
    }
    below = rows.c.value <= (sa.case(limits, value=cell) if limits else double(0))
    flagged = sa.select(cell.label("arm"), rows.c.draw, double(sa.case((below, 1), else_=0)).label("below"))
    events = flagged.where(rows.c.value.is_not(None)).subquery("flagged")
    by_draw = totals[0].horizon or survey.plan.experiment.cluster
    grid = Grid(events, events.c.arm, int(np.prod(shape)), sa.literal(0), 1, cluster=events.c.draw if by_draw else None)
    ((reduced,), _) = reduce(warehouse, grid, [Block([Variable(events.c.below)])], "Count events below the quantile")

    def cells(item: int, level: int) -> Cells:
        places = np.arange(int(np.prod(shape))).reshape(shape)[item, level]
        own = {key[2:]: ladder for key, ladder in found.items() if key[:2] == (item, level)}
        below: Moments = reduced.overall[0][places]
        return quantile_cells(qs[item], own, below)

    starts = np.cumsum(sizes).tolist()
    spans = {name: range(*starts[index : index + 2]) for index, name in enumerate(segments)}
    return [
        Quantiles(cells(item, 0), {name: [cells(item, level) for level in span] for name, span in spans.items()})
        for item in range(len(totals))
    ]


def _values(survey: Survey, totals: list[MetricPart], sizes: list[int], arm_of: Sequence[int]) -> Query:
    """Each event once for the whole (level 0) and once for each segment, whose levels are numbered on."""
    e, attributes = survey.plan.experiment, survey.assignment.attributes
    carried = dict.fromkeys(attributes[name].column for name in (*e.segments, *filter(None, [e.cluster])))
    if totals[0].horizon:
        stream = survey.events.stream(totals, history=False, carry=("label", "phase", "entry", *carried))
        table, values = stream.table, []
        for total in totals:
            closed = survey.events.closed(total, table)
            values.append(stream.values[total] if closed is None else sa.case((closed, stream.values[total])))
    else:
        enrolled = survey.census.enrolled
        table = sa.select(enrolled).where(enrolled.c.left_out.is_(None)).subquery("units")
        values = [table.c[survey.assignment.own_values[totals[0]]]]
    codes = {label: arm_of[code] for label, code in survey.census.arms.codes.items()}
    double, starts = survey.warehouse.dialect.double, np.cumsum(sizes).tolist()
    levels = [survey.levels[name].code(table, double) + starts[index] for index, name in enumerate(e.segments)]
    item, view = numbers(len(totals), "item"), numbers(len(sizes), "view")
    return (
        sa.select(
            item.c.item,
            pick(view.c.view, [sa.literal(0), *levels]).label("level"),
            table.c.phase,
            sa.case(codes, value=table.c.label).label("arm"),
            table.c[attributes[e.cluster].column if e.cluster else "unit"].label("draw"),
            pick(item.c.item, values).label("value"),
        )
        .select_from(table.join(item, sa.true()).join(view, sa.true()))
        .where(table.c.label.in_(list(codes)))
    )
