"""Reads the experiment's `mapping` as pairs of ids, less the placeholders that would tie many units together."""

from collections import Counter
from dataclasses import dataclass, replace
from itertools import accumulate
from weakref import WeakKeyDictionary

import sqlalchemy as sa

from liftwise.definitions.ids import ids_of, unit_kind
from liftwise.warehouse.units.placeholders import FEWEST_SHARERS, is_placeholder_word, placeholder_word
from liftwise.warehouse.units.sources import Sources
from liftwise.warehouse.values import Value

_TIMES_THE_USUAL = 10
"""An id is a placeholder if it has this many times more units than the id at the 99th percentile."""


@dataclass(frozen=True)
class IdPairs:
    """A table of the mapping's rows: a unit's id, an id of another kind and, as `linked_at`, the row's time or 0."""

    table: sa.FromClause
    unit: Value
    other: Value


@dataclass(frozen=True)
class SharedIds:
    """The placeholders among the mapping's ids of one kind."""

    ids: int
    units: int
    """The units that they map to, whether or not those are in the experiment."""
    words: tuple[str, ...]
    limit: int | None
    """An id with more units than this is a placeholder. None if no id but the `words` has so many."""


_SHARED_IDS: WeakKeyDictionary[Sources, dict[str, SharedIds]] = WeakKeyDictionary()
"""What `shared_ids` has found, by kind, so that a run counts each kind once."""


def id_pairs(sources: Sources, kind: str) -> IdPairs:
    """The pairs that link the units to real ids of this kind."""
    pairs, shared = _all_pairs(sources, kind), shared_ids(sources, kind)
    if not shared.ids:
        return pairs
    query = sa.select(pairs.table).where(sa.not_(is_placeholder_word(pairs.other)))
    if shared.limit is not None:
        sizes = _units_by_id(_all_pairs(sources, kind))
        query = query.where(pairs.other.column.not_in(sa.select(sizes.c.other_id).where(sizes.c.units > shared.limit)))
    return _as_pairs(query.subquery("real_pairs"), pairs.unit, pairs.other)


def shared_ids(sources: Sources, kind: str) -> SharedIds:
    """Finds the ids of this kind that are a well-known placeholder word, or that map to implausibly many units."""
    known = _SHARED_IDS.setdefault(sources, {})
    if kind not in known:
        known[kind] = _count_shared_ids(sources, kind)
    return known[kind]


def _count_shared_ids(sources: Sources, kind: str) -> SharedIds:
    pairs = _all_pairs(sources, kind)
    sizes = _units_by_id(pairs)
    word = placeholder_word(replace(pairs.other, column=sizes.c.other_id))
    each = sa.select(sizes.c.units, word.label("word")).subquery("each_id").c
    histogram = sa.select(each.units, each.word, sa.func.count()).group_by(each.units, each.word)
    rows = sources.warehouse.rows(histogram, "Look for placeholder ids in the mapping")
    limit = max(FEWEST_SHARERS, _TIMES_THE_USUAL * _usual_size(Counter({n: ids for n, w, ids in rows if w is None})))
    crowded = [(units, ids) for units, word, ids in rows if word is None and units > limit]
    found = crowded + [(units, ids) for units, word, ids in rows if word is not None]
    return SharedIds(
        ids=int(sum(ids for _, ids in found)),
        units=int(sum(units * ids for units, ids in found)),
        words=tuple(sorted({word for _, word, _ in rows if word is not None})),
        limit=limit if crowded else None,
    )


def _usual_size(ids_by_size: Counter[int]) -> int:
    """The 99th percentile of an id's number of units. It is never that of the one largest id among several."""
    sizes, position = sorted(ids_by_size), int(0.99 * (ids_by_size.total() - 1))
    passed = accumulate(ids_by_size[size] for size in sizes)
    return int(next((size for size, ids in zip(sizes, passed, strict=True) if ids > position), 1))


def _units_by_id(pairs: IdPairs) -> sa.FromClause:
    units = sa.func.count(sa.distinct(pairs.unit.column)).label("units")
    return sa.select(pairs.other.column, units).group_by(pairs.other.column).subquery("sizes")


def _all_pairs(sources: Sources, kind: str) -> IdPairs:
    """The mapping's rows that have both ids, as far as they are known at `as_of`."""
    experiment = sources.plan.experiment
    name = str(experiment.mapping)
    mapping, source, ids = sources[name], experiment.sources[name], ids_of(experiment, name)
    unit, other = mapping.column(ids[unit_kind(experiment)]), mapping.column(ids[kind])
    linked_at = sources.time(name).at if source.time else sa.literal(0)
    query = sa.select(unit.column.label("unit_id"), other.column.label("other_id"), linked_at.label("linked_at"))
    query = query.select_from(mapping.table).where(unit.column.is_not(None), other.column.is_not(None))
    if source.time:
        query = query.where(sources.between(name, None, sources.plan.dates.horizon(source.lag)))
    return _as_pairs(query.subquery("pairs"), unit, other)


def _as_pairs(table: sa.FromClause, unit: Value, other: Value) -> IdPairs:
    return IdPairs(table, replace(unit, column=table.c.unit_id), replace(other, column=table.c.other_id))
