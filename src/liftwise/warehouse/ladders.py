"""Exact order statistics by window functions, which every engine has."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import sqlalchemy as sa

from liftwise.stats.quantiles import Ladder
from liftwise.warehouse.connection import Query, Warehouse
from liftwise.warehouse.dialects import Column

_RUNGS_PER_E_FOLD = 8


def numbers(count: int, name: str) -> sa.FromClause:
    """The rows 0 to count - 1. Joined to a table, they let one scan serve several columns."""
    rows = [sa.select(sa.literal(index).label(name)) for index in range(count)]
    return (sa.union_all(*rows) if count > 1 else rows[0]).subquery(f"{name}s")


def pick(index: Column, columns: Sequence[Column]) -> Column:
    return sa.case(dict(enumerate(columns)), value=index) if len(columns) > 1 else columns[0]


def column_ladders(
    warehouse: Warehouse, table: sa.FromClause, columns: Sequence[tuple[Column, float]], purpose: str
) -> dict[int, Ladder]:
    """A ladder around the given quantile of each column that has values."""
    item = numbers(len(columns), "item")
    values = pick(item.c.item, [column for column, _ in columns]).label("value")
    query = sa.select(item.c.item, values).select_from(table.join(item, sa.true()))
    found = ladders(warehouse, query, [q for _, q in columns], purpose)
    return {index: ladder for (index,), ladder in found.items()}


def ladders(warehouse: Warehouse, query: Query, qs: Sequence[float], purpose: str) -> dict[tuple[int, ...], Ladder]:
    """`query` has `item`, further integer keys, and last `value`. Each item has its quantile in `qs`."""
    double = warehouse.dialect.double
    rows = query.subquery("ladder_values")
    names = [column.name for column in rows.c][:-1]
    distinct = sa.select(rows, sa.func.count().label("ties")).where(rows.c.value.is_not(None)).group_by(*rows.c)
    tied = distinct.subquery("tied")
    keys = [tied.c[name] for name in names]
    ranked = sa.select(
        tied,
        double(sa.func.sum(tied.c.ties).over(partition_by=keys, order_by=tied.c.value, rows=(None, 0))).label("top"),
        double(sa.func.sum(tied.c.ties).over(partition_by=keys)).label("size"),
    ).subquery("ranked")
    bottom = ranked.c.top - ranked.c.ties + 1
    target = 1 + pick(ranked.c.item, [double(q) for q in qs]) * (ranked.c.size - 1)

    def rung(distance: Column) -> Column:
        return sa.func.ceil(sa.func.ln(1 + distance) * _RUNGS_PER_E_FOLD)

    place = sa.case(
        (bottom > target, rung(bottom - target)),
        (ranked.c.top < target, -rung(target - ranked.c.top)),
        else_=0,
    )
    c = sa.select(ranked, bottom.label("bottom"), place.label("rung")).subquery("rungs").c
    ends = [sa.func.min(c.bottom), sa.func.min(c.value), sa.func.max(c.top), sa.func.max(c.value)]
    grouped = sa.select(*(c[name] for name in names), *ends).group_by(*(c[name] for name in names), c.rung)
    found: dict[tuple[int, ...], dict[float, float]] = defaultdict(dict)
    for *key, low_rank, low, high_rank, high in warehouse.rows(grouped, purpose):
        found[tuple(map(int, key))] |= {low_rank: low, high_rank: high}
    return {key: Ladder(*np.array(sorted(knots.items()), dtype=float).T) for key, knots in found.items()}
