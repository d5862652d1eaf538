"""A query over inline rows, made of the constructs that analyses use, whose answer is known.

An engine that CI does not run must get it right before any of its numbers is believed.
"""

from collections.abc import Callable
from datetime import UTC, date, datetime
from hashlib import md5
from math import isclose
from typing import Any

import sqlalchemy as sa

from liftwise.errors import QueryError, Unavailable
from liftwise.warehouse.clock import DAY, micros
from liftwise.warehouse.engines.dialects import Column, Dialect, Query
from liftwise.warehouse.values import Value

_ODD = "it's \\ 100%% :é"
_WHEN = datetime(2026, 3, 1, 23, 30, 0, 123_457, UTC)


def questions(dialect: Dialect) -> tuple[Query, dict[str, Any]]:
    """The query, and by construct what each column of its one row must be."""
    double, f = dialect.double, sa.func
    given = [(1, "a", 2_000_000_000, 0.1), (1, "B", 2_000_000_000, 0.5), (2, None, 1, float("nan"))]
    rows = sa.union_all(
        *(
            sa.select(
                sa.literal(unit).label("unit"),
                dialect.text(sa.literal(word) if word else sa.null()).label("word"),
                sa.literal(whole).label("whole"),
                double(fraction).label("fraction"),
            )
            for unit, word, whole, fraction in given
        )
    ).cte("given")
    place = f.row_number().over(order_by=rows.c.word.nulls_last())
    running = f.sum(double(rows.c.whole)).over(partition_by=rows.c.unit, order_by=rows.c.word, rows=(None, 0))
    ranked = sa.select(rows, place.label("place"), running.label("so_far")).subquery("ranked")
    other = sa.select((rows.c.unit + 1).label("unit")).group_by(rows.c.unit).subquery("other")
    c = ranked.c
    asked: dict[str, tuple[Column, Any]] = {
        "a full join": (f.count(), 4),
        "a distinct count": (f.count(sa.distinct(c.unit)), 2),
        "a sum past 32 bits": (f.sum(double(c.whole)), 4_000_000_001),
        "a mean of integers": (f.avg(double(c.unit)), 4 / 3),
        "NaN as empty": (f.sum(Value(c.fraction, "number", dialect).number()), 0.6),
        "the order of text": (f.max(sa.case((c.place == 1, c.word))), "B"),
        "nulls last": (f.max(sa.case((c.word.is_(None), c.place))), 3),
        "a running sum": (f.sum(c.so_far), 6_000_000_001),
    }
    asked |= _scalars(dialect)
    columns = [column.label(f"answer{index}") for index, (column, _) in enumerate(asked.values())]
    query = sa.select(*columns).select_from(ranked.outerjoin(other, other.c.unit == c.unit, full=True))
    return query, {construct: answer for construct, (_, answer) in asked.items()}


def _scalars(dialect: Dialect) -> dict[str, tuple[Column, Any]]:
    double, odd = dialect.double, sa.literal(_ODD)
    stamp = dialect.parse_iso(sa.literal("2026-03-02T01:30:00.123457+02:00"))
    bounded = (stamp >= dialect.moment(_WHEN)) & sa.not_(stamp > dialect.moment(_WHEN))
    digest = int(md5(f"{_ODD}:".encode(), usedforsecurity=False).hexdigest()[:8], 16)
    return {
        "quoted text": (odd, _ODD),
        "a hash": (dialect.hash(odd, dialect.text(sa.null())), digest),
        "an instant": (dialect.micros(stamp), micros(_WHEN)),
        "a date": (dialect.micros(dialect.moment(date(2026, 3, 2))), micros(date(2026, 3, 2))),
        "a time bound": (sa.case((bounded, 1), else_=0), 1),
        "a remainder": ((sa.literal(-1) % DAY + DAY) % DAY, DAY - 1),
        "a division": (double(1999) / double(2), 999.5),
        "a logarithm": (sa.func.ceil(sa.func.ln(double(100)) * 8) + sa.func.sqrt(double(2.25)), 38.5),
        "a whole number as text": (Value(double(1e15), "number", dialect).text(), "1000000000000000"),
        "a fraction as text": (Value(double(0.25), "number", dialect).text(), "0.25"),
        "a boolean as text": (Value(sa.literal(1) == 1, "boolean", dialect).text(), "true"),
    }


def check_answers(engine: str, ask: Callable[[], list[Any]], expected: dict[str, Any]) -> None:
    def refusal(seen: str) -> Unavailable:
        return Unavailable(
            f"liftwise checks {engine} with a query whose answer is known, and {seen}. Its numbers could not be "
            "trusted, so nothing was read. Report this; meanwhile, export the sources to Parquet files."
        )

    try:
        (row,) = ask()
    except QueryError as error:
        raise refusal(f"that query failed: {error}") from None
    for (construct, answer), found in zip(expected.items(), row, strict=True):
        close = isinstance(answer, float) and found is not None and isclose(found, answer, rel_tol=1e-12)
        if not (close or found == answer):
            raise refusal(f"{construct} came out as {found!r} rather than {answer!r}")
