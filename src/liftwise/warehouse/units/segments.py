"""The levels of segments and of categorical covariates."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import sqlalchemy as sa

from liftwise.warehouse.clock import DAY, from_micros
from liftwise.warehouse.engines.connection import Warehouse
from liftwise.warehouse.engines.dialects import Column
from liftwise.warehouse.order_statistics import column_ladders
from liftwise.warehouse.units.assignment import Assignment, Attribute
from liftwise.warehouse.units.headcount import Headcount

MAX_LEVELS = 24
MAX_NUMBERS = 12
"""A number with more values than this is cut at its quartiles."""
MISSING, EMPTY, OTHER = "(missing)", "(empty)", "(other)"


@dataclass(frozen=True)
class Levels:
    """How one attribute divides the units. Every unit is in exactly one level.

    The `labels` name either the `values` in order, or the bins up to each of the `edges` and one above the last. After
    those come `OTHER` and `MISSING`, where they are needed.
    """

    column: str
    labels: tuple[str, ...]
    values: tuple[Any, ...] = ()
    edges: tuple[float, ...] = ()

    def code(self, units: sa.FromClause, double: Any) -> Column:
        """The SQL for the index of a unit's level. `double` is the dialect's cast."""
        column = units.c[self.column]
        cases = [
            (column == (value if isinstance(value, str) else double(value)), index)
            for index, value in enumerate(self.values)
            if value is not None
        ]
        cases += [(column <= double(edge), index) for index, edge in enumerate(self.edges)]
        if MISSING in self.labels:
            cases.append((column.is_(None), self.labels.index(MISSING)))
        rest = self.labels.index(OTHER) if OTHER in self.labels else len(self.edges)
        return sa.case(*cases, else_=rest) if cases else sa.literal(rest)


def find_levels(
    warehouse: Warehouse, assignment: Assignment, headcount: Headcount, names: Sequence[str]
) -> dict[str, Levels]:
    """Reads the levels of these attributes, among the units that are in an arm."""
    if not names:
        return {}
    enrolled, attributes = headcount.table, [assignment.attributes[name] for name in names]
    inside = enrolled.c.left_out.is_(None) & sa.case(headcount.arms.codes, value=enrolled.c.label).is_not(None)
    units = sa.select(*(enrolled.c[each.column] for each in attributes)).where(inside).subquery("attributes")
    common = _commonest_values(warehouse, units, attributes)
    binned = [index for index, each in enumerate(attributes) if not each.is_label and len(common[index]) > MAX_NUMBERS]
    edges = _quartile_edges(warehouse, units, [attributes[index] for index in binned])
    levels = {}
    for index, (name, attribute) in enumerate(zip(names, attributes, strict=True)):
        missing = name in headcount.incomplete
        if index in binned:
            levels[name] = _levels_by_quartile(attribute, edges[binned.index(index)], missing)
        else:
            levels[name] = _levels_by_value(attribute, common[index], missing)
    return levels


def _quartile_edges(warehouse: Warehouse, units: sa.FromClause, attributes: list[Attribute]) -> list[list[float]]:
    """Each attribute's distinct quartiles below its maximum. If there are none, its minimum is the only edge."""
    if not attributes:
        return []
    quartiles = (0.25, 0.5, 0.75)
    wanted = [(units.c[attribute.column], q) for attribute in attributes for q in quartiles]
    found = column_ladders(warehouse, units, wanted, "Bin the numeric segments")
    edges = []
    for first in range(0, len(wanted), len(quartiles)):
        lowest, highest = found[first].values[[0, -1]]
        distinct = {found[first + offset].quantile(q) for offset, q in enumerate(quartiles)}
        edges.append(sorted(distinct - {highest}) or [lowest])
    return edges


def _commonest_values(warehouse: Warehouse, units: sa.FromClause, attributes: list[Attribute]) -> list[list[Any]]:
    """Each attribute's values, the commonest first. One more is read than can be kept, to tell if there are others."""
    columns = [units.c[each.column] for each in attributes]
    counted = sa.select(*columns, sa.func.count().label("units")).group_by(sa.func.grouping_sets(*columns))
    *grouped, count = counted.subquery("counted").c
    # Each row has one attribute's value, and nulls for the others.
    item = sa.case(*((column.is_not(None), index) for index, column in enumerate(grouped)))
    no_text, no_number = sa.cast(sa.null(), sa.String), sa.cast(sa.null(), sa.Double)
    texts = [column for column, each in zip(grouped, attributes, strict=True) if each.is_label]
    figures = [column for column, each in zip(grouped, attributes, strict=True) if not each.is_label]
    word = sa.func.coalesce(*texts, no_text) if texts else no_text
    figure = sa.func.coalesce(*figures, no_number) if figures else no_number
    long = sa.select(item.label("item"), word.label("word"), figure.label("figure"), count).subquery("long")
    order = [long.c.units.desc(), long.c.word, long.c.figure]
    place = sa.func.row_number().over(partition_by=long.c.item, order_by=order).label("place")
    ranked = sa.select(*list(long.c)[:3], place).where(long.c.item.is_not(None)).subquery("ranked")
    query = sa.select(ranked).where(ranked.c.place <= MAX_LEVELS + 1).order_by(ranked.c.place)
    common: list[list[Any]] = [[] for _ in attributes]
    for index, word, figure, _ in warehouse.rows(query, "Find the levels"):
        common[index].append(figure if word is None else word)
    return common


def _levels_by_value(attribute: Attribute, common: list[Any], missing: bool) -> Levels:
    """One level for each value, where the rarest are pooled if there are too many. `missing` adds one for gaps."""
    pooled = len(common) > MAX_LEVELS
    values = common[: MAX_LEVELS - 1] if pooled else common
    numeric = attribute.kind in ("integer", "number") or not attribute.is_label
    values = sorted(values, key=float if numeric else None)
    labels = [_as_label(attribute, float(value)) if numeric else value for value in values]
    # A value spelt like one of our own labels is quoted, so that no label stands twice.
    labels = [f"'{label}'" if label in (MISSING, EMPTY, OTHER) else label or EMPTY for label in labels]
    if pooled:
        labels.append(OTHER)
    if missing or not labels:
        labels.append(MISSING)
    return Levels(attribute.column, tuple(labels), values=tuple(values))


def _levels_by_quartile(attribute: Attribute, edges: list[float], missing: bool) -> Levels:
    """One level for each bin, labelled with the fewest digits that tell the edges apart."""
    for digits in range(4, 18):
        shown = [_as_label(attribute, edge, digits) for edge in edges]
        if len(set(shown)) == len(shown):
            break
    inner = [f"> {low}, ≤ {high}" for low, high in pairwise(shown)]
    labels = [f"≤ {shown[0]}", *inner, f"> {shown[-1]}"]
    if missing:
        labels.append(MISSING)
    return Levels(attribute.column, tuple(labels), edges=tuple(map(float, edges)))


def _as_label(attribute: Attribute, value: float, digits: int = 15) -> str:
    """A number as a level's label. A time, which comes in days since 1970, is written as a date."""
    if attribute.kind in ("date", "timestamp"):
        moment = from_micros(round(value * DAY / 1e6) * 1e6)
        return f"{moment:%Y-%m-%d}" if value % 1 == 0 or digits == 4 else f"{moment:%Y-%m-%d %H:%M:%S}"
    return f"{value:.0f}" if value % 1 == 0 else f"{value:.{max(digits, len(f'{abs(value):.0f}'))}g}"
