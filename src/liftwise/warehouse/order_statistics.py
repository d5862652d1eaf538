"""Exact order statistics by window functions, which every engine has."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import sqlalchemy as sa

from liftwise.stats.quantiles import OrderStatistics
from liftwise.warehouse.engines.connection import Query, Warehouse
from liftwise.warehouse.engines.dialects import Column

_RUNGS_PER_E_FOLD = 8
_BANDS_PER_E_FOLD = 256


def numbers(count: int, name: str) -> sa.FromClause:
    """The rows 0 to count - 1. Joined to a table, they let one scan serve several columns."""
    rows = [sa.select(sa.literal(index).label(name)) for index in range(count)]
    return (sa.union_all(*rows) if count > 1 else rows[0]).subquery(f"{name}s")


def pick(index: Column, columns: Sequence[Column]) -> Column:
    return sa.case(dict(enumerate(columns)), value=index) if len(columns) > 1 else columns[0]


def column_ladders(
    warehouse: Warehouse, table: sa.FromClause, columns: Sequence[tuple[Column, float]], purpose: str
) -> dict[int, OrderStatistics]:
    """A ladder around the given quantile of each column that has values."""
    item = numbers(len(columns), "item")
    values = pick(item.c.item, [column for column, _ in columns]).label("value")
    query = sa.select(item.c.item, values).select_from(table.join(item, sa.true()))
    found = ladders(warehouse, query, [q for _, q in columns], purpose)
    return {index: ladder for (index,), ladder in found.items()}


def _counted(tied: sa.FromClause, names: list[str]) -> Query:
    """Adds `top`, how many rows of its keys have this value or less, and `size`, how many there are."""
    keys, total = [tied.c[name] for name in names], sa.func.sum(tied.c.ties)
    top = total.over(partition_by=keys, order_by=tied.c.value, rows=(None, 0))
    return sa.select(tied, top.label("top"), total.over(partition_by=keys).label("size"))


def _counted_in_bands(tied: sa.FromClause, names: list[str]) -> Query:
    """The same in three steps, none of which brings all of a key's values to one machine.

    Values are counted within narrow bands. Then the last rows of all bands meet, to add up what lies below each,
    while the other rows stay apart. Then each of those last rows tells its band.
    """
    value, f = tied.c.value, sa.func
    steps = f.floor(f.ln(f.abs(value)) * _BANDS_PER_E_FOLD) + 1000 * _BANDS_PER_E_FOLD
    band = sa.case((value > 0, steps), (value < 0, -steps), else_=0)
    # BigQuery cannot partition by a double. An infinite value is in a band of its own.
    far = 2000 * _BANDS_PER_E_FOLD
    whole = sa.case((band > far, far), (band < -far, -far), else_=sa.cast(band, sa.BigInteger))
    banded = sa.select(tied, whole.label("band")).subquery("banded")
    own = _counted(banded, [*names, "band"]).subquery("in_band")
    last = own.c.top == own.c.size
    meeting = [*(own.c[name] for name in names), sa.case((~last, own.c.band))]
    below = f.sum(own.c.size).over(partition_by=meeting, order_by=own.c.band, rows=(None, 0)) - own.c.size
    everyone = f.sum(own.c.size).over(partition_by=meeting)
    c = sa.select(own, sa.case((last, below)).label("below"), sa.case((last, everyone)).label("everyone")).subquery().c
    told = [f.max(each).over(partition_by=[c[name] for name in (*names, "band")]) for each in (c.below, c.everyone)]
    return sa.select(*(c[each.name] for each in tied.c), (c.top + told[0]).label("top"), told[1].label("size"))


def ladders(
    warehouse: Warehouse, query: Query, qs: Sequence[float], purpose: str
) -> dict[tuple[int, ...], OrderStatistics]:
    """`query` has `item`, further integer keys, and last `value`. Each item has its quantile in `qs`."""
    double = warehouse.dialect.double
    rows = query.subquery("ladder_values")
    names = [column.name for column in rows.c][:-1]
    distinct = sa.select(rows, sa.func.count().label("ties")).where(rows.c.value.is_not(None)).group_by(*rows.c)
    tied = distinct.subquery("tied")
    counted = _counted_in_bands(tied, names) if warehouse.dialect.distributed else _counted(tied, names)
    c = counted.subquery("counted").c
    ranks = [double(c.top).label("top"), double(c["size"]).label("size")]
    ranked = sa.select(*(c[each.name] for each in tied.c), *ranks).subquery("ranked")
    bottom = ranked.c.top - ranked.c.ties + 1
    target = 1 + pick(ranked.c.item, [double(q) for q in qs]) * (ranked.c.size - 1)

    def rung(distance: Column) -> Column:
        return sa.func.ceil(sa.func.ln(1 + distance) * _RUNGS_PER_E_FOLD)

    place = sa.case(
        (bottom > target, rung(bottom - target)), (ranked.c.top < target, -rung(target - ranked.c.top)), else_=0
    )
    c = sa.select(ranked, bottom.label("bottom"), place.label("rung")).subquery("rungs").c
    ends = [sa.func.min(c.bottom), sa.func.min(c.value), sa.func.max(c.top), sa.func.max(c.value)]
    grouped = sa.select(*(c[name] for name in names), *ends).group_by(*(c[name] for name in names), c.rung)
    found: dict[tuple[int, ...], dict[float, float]] = defaultdict(dict)
    for *key, low_rank, low, high_rank, high in warehouse.rows(grouped, purpose):
        found[tuple(map(int, key))] |= {low_rank: low, high_rank: high}
    return {key: OrderStatistics(*np.array(sorted(knots.items()), dtype=float).T) for key, knots in found.items()}
