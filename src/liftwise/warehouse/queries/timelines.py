"""Moments for every day, from one more scan.

A unit's running total, its square and its product with the unit's history change only on days when the unit
is active. So the changes are summed, by day of entry and day of activity, and no table of units × days exists.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import sqlalchemy as sa

from liftwise.definitions.plan import MetricPart, Outcome
from liftwise.stats.contrast import Floats, Ints
from liftwise.warehouse.clock import DAY
from liftwise.warehouse.engines.connection import Query
from liftwise.warehouse.engines.dialects import Column
from liftwise.warehouse.queries.moments import as_floats
from liftwise.warehouse.units.events import BEFORE, DURING, by_stream
from liftwise.warehouse.units.table import UnitTable


@dataclass(frozen=True)
class Activity:
    """Sums over the units of each (phase, arm, day of entry, day of activity), days counted from 1970.

    Columns are the outcome, its denominator if it has one, and its history; the first is a constant 1,
    left at zero since units with no events are not seen here.
    """

    keys: Ints
    changes: Floats
    """How Σ z zᵀ of the running totals changed."""
    today: Floats
    """Σ z zᵀ of that day's own totals."""


def has_timeline(outcome: Outcome) -> bool:
    kinds = ("sum", "count", "any", "mean") if len(outcome.parts) == 1 else ("sum", "count", "any")
    alike = len({total.window for total in outcome.parts}) == 1
    return alike and all(total.horizon and total.agg in kinds for total in outcome.parts)


def read_activity(units: UnitTable, outcomes: Sequence[Outcome]) -> dict[str, Activity]:
    totals = list(dict.fromkeys(total for outcome in outcomes for total in outcome.parts))
    c = _running(units, totals).subquery("running").c
    sums: list[Any] = []
    layouts = []
    for outcome in outcomes:
        states = [_state(units, outcome, totals, c, moment) for moment in ("now", "was", "today")]
        pairs = list(combinations_with_replacement(range(len(states[0])), 2))[1:]
        layouts.append((len(sums), len(states[0]), pairs))
        for i, j in pairs:
            now, was, today = (state[j] if i == 0 else state[i] * state[j] for state in states)
            sums += [sa.func.sum(now - was), sa.func.sum(today)]
    keys = [c.phase, c.arm, c.entry_day, c.day]
    rows = units.survey.warehouse.rows(sa.select(*keys, *sums).group_by(*keys), "The effect over time")
    data = as_floats(rows, len(keys) + len(sums))
    found = {}
    for outcome, (start, width, pairs) in zip(outcomes, layouts, strict=True):
        both = np.zeros((2, len(data), width, width))
        for index, (i, j) in enumerate(pairs):
            both[:, :, i, j] = both[:, :, j, i] = data[:, len(keys) + start + 2 * index :][:, :2].T
        found[outcome.name] = Activity((data[:, :4] // [1, 1, DAY, DAY]).astype(np.int64), both[0], both[1])
    return found


def _running(units: UnitTable, totals: list[MetricPart]) -> Query:
    """For each unit and active day: each total's sum, count and history that day, and up to it. History
    is booked on the day of entry."""
    survey, double = units.survey, units.survey.warehouse.dialect.double
    clock, parts = survey.sources.clock, []
    for group in by_stream(totals):
        stream = survey.events.stream(group, history=True, carry=("label", "phase", "entry"))
        table = stream.table
        values: dict[str, Column] = {}
        for index, total in enumerate(totals):
            closed = survey.events.closed(total, table) if total in group else None
            for stem, period in (("value", DURING), ("history", BEFORE)):
                value = stream.within(period, total) if total in group else sa.null()
                values[f"{stem}{index}"] = double(value if closed is None else sa.case((closed, value)))
        when = sa.case((table.c.instant > table.c.entry, table.c.instant), else_=table.c.entry)
        head = [
            table.c.unit,
            table.c.phase,
            survey.arm(table).label("arm"),
            clock.day(table.c.entry).label("entry_day"),
        ]
        counts = sa.or_(*(value.is_not(None) for value in stream.values.values()))
        row = sa.select(*head, clock.day(when).label("day"), *(value.label(name) for name, value in values.items()))
        parts.append(row.where(counts, survey.arm(table).is_not(None)))
    c = (sa.union_all(*parts) if len(parts) > 1 else parts[0]).subquery("dated").c
    keys = [c.unit, c.phase, c.arm, c.entry_day, c.day]
    daily: dict[str, Column] = {}
    for index in range(len(totals)):
        daily[f"sum{index}"] = sa.func.coalesce(sa.func.sum(c[f"value{index}"]), 0)
        daily[f"count{index}"] = double(sa.func.count(c[f"value{index}"]))
        daily[f"history{index}"] = sa.func.coalesce(sa.func.sum(c[f"history{index}"]), 0)
    days = sa.select(*keys, *(value.label(name) for name, value in daily.items())).group_by(*keys).subquery("days")
    window = {"partition_by": days.c.unit, "order_by": days.c.day, "rows": (None, 0)}
    running = [sa.func.sum(days.c[name]).over(**window).label(f"now_{name}") for name in daily]  # type: ignore[arg-type]
    c, multipliable = sa.select(days, *running).subquery("so_far").c, survey.warehouse.dialect.multipliable
    figures = [multipliable(each).label(each.name) for each in list(c)[len(keys) :]]
    return survey.warehouse.dialect.computed_once(sa.select(*list(c)[: len(keys)], *figures))


def _state(units: UnitTable, outcome: Outcome, totals: list[MetricPart], c: Any, moment: str) -> list[Column]:
    """z after that day ("now"), before it ("was"), or of that day alone ("today"). A mean over units
    that have events is the ratio of their means to their number."""
    double = units.survey.warehouse.dialect.double

    def at(name: str) -> Column:
        return {"now": c[f"now_{name}"], "was": c[f"now_{name}"] - c[name], "today": c[name]}[moment]  # type: ignore[no-any-return]

    def capped(value: Column, total: MetricPart, prefix: str) -> Column:
        cap = units.caps.get((total, prefix))
        return value if cap is None else sa.case((value > double(cap), double(cap)), else_=value)

    state: list[Column] = [double(1)]
    for total in outcome.parts:
        value, count = at(f"sum{totals.index(total)}"), at(f"count{totals.index(total)}")
        seen = double(sa.case((count > 0, 1), else_=0))
        if total.agg == "mean":
            state += [capped(sa.case((count > 0, value / count), else_=double(0)), total, "y"), seen]
        else:
            state.append(seen if total.agg == "any" else capped(value, total, "y"))
    first = outcome.parts[0]
    name = f"history{totals.index(first)}"
    return [*state, capped(c[f"now_{name}"] if moment == "today" else at(name), first, "h")]
