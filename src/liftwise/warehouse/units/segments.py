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
from liftwise.warehouse.units.counts import Census

MAX_LEVELS = 24
MAX_NUMBERS = 12
"""A number with more values than this is cut at its quartiles."""
MISSING, EMPTY, OTHER = "(missing)", "(empty)", "(other)"


@dataclass(frozen=True)
class Levels:
    """Every unit is in exactly one: `values` in order, or bins up to each of `edges`; then the rest."""

    column: str
    labels: tuple[str, ...]
    values: tuple[Any, ...] = ()
    edges: tuple[float, ...] = ()

    def code(self, units: sa.FromClause, double: Any) -> Column:
        column = units.c[self.column]
        cases = [
            (column == (value if isinstance(value, str) else double(value)), index)
            for index, value in enumerate(self.values)
            if value is not None
        ]
        cases += [(column <= double(edge), index) for index, edge in enumerate(self.edges)]
        if MISSING in self.labels:
            cases.append((column.is_(None), self.labels.index(MISSING)))
        rest = len(self.edges) if self.edges else self.labels.index(OTHER) if OTHER in self.labels else 0
        return sa.case(*cases, else_=rest) if cases else sa.literal(rest)


def find_levels(
    warehouse: Warehouse, assignment: Assignment, census: Census, names: Sequence[str]
) -> dict[str, Levels]:
    if not names:
        return {}
    enrolled, attributes = census.enrolled, [assignment.attributes[name] for name in names]
    inside = enrolled.c.left_out.is_(None) & sa.case(census.arms.codes, value=enrolled.c.label).is_not(None)
    units = sa.select(*(enrolled.c[each.column] for each in attributes)).where(inside).subquery("attributes")
    common = _commonest(warehouse, units, attributes)
    many = [i for i, each in enumerate(attributes) if not each.is_label and len(common[i]) > MAX_NUMBERS]
    wanted = [(units.c[attributes[i].column], q) for i in many for q in (0.25, 0.5, 0.75)]
    found = column_ladders(warehouse, units, wanted, "Bin the numeric segments") if many else {}
    levels = {}
    for index, (name, attribute) in enumerate(zip(names, attributes, strict=True)):
        missing = name in census.incomplete
        if index in many:
            own = range(3 * many.index(index), 3 * many.index(index) + 3)
            edges = {found[item].quantile(wanted[item][1]) for item in own} - {found[own[0]].values[-1]}
            levels[name] = _bins(attribute, sorted(edges) or [found[own[0]].values[0]], missing)
        else:
            levels[name] = _values(attribute, common[index], missing)
    return levels


def _commonest(warehouse: Warehouse, units: sa.FromClause, attributes: list[Attribute]) -> list[list[Any]]:
    """For each attribute, its values by falling count: one more than can be kept."""
    columns = [units.c[each.column] for each in attributes]
    counted = sa.select(*columns, sa.func.count().label("units")).group_by(sa.func.grouping_sets(*columns))
    *c, count = counted.subquery("counted").c
    # Each row has one attribute's value, and nulls for the others.
    item = sa.case(*((column.is_not(None), index) for index, column in enumerate(c)))
    no_text, no_number = sa.cast(sa.null(), sa.String), sa.cast(sa.null(), sa.Double)
    texts = [column for column, each in zip(c, attributes, strict=True) if each.is_label]
    figures = [column for column, each in zip(c, attributes, strict=True) if not each.is_label]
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


def _values(attribute: Attribute, common: list[Any], missing: bool) -> Levels:
    pooled = len(common) > MAX_LEVELS
    values = common[: MAX_LEVELS - 1] if pooled else common
    numeric = attribute.kind in ("integer", "number") or not attribute.is_label
    values = sorted(values, key=float if numeric else None)
    labels = [_shown(attribute, float(value)) if numeric else value for value in values]
    # A value spelt like one of our own labels is quoted, so that no label stands twice.
    labels = [f"'{label}'" if label in (MISSING, EMPTY, OTHER) else label or EMPTY for label in labels]
    rest = [*[OTHER] * pooled, *[MISSING] * (missing or not labels)]
    return Levels(attribute.column, (*labels, *rest), values=tuple(values))


def _bins(attribute: Attribute, edges: list[float], missing: bool) -> Levels:
    for digits in range(4, 18):
        shown = [_shown(attribute, edge, digits) for edge in edges]
        if len(set(shown)) == len(shown):
            break
    inner = [f"> {low}, ≤ {high}" for low, high in pairwise(shown)]
    labels = (f"≤ {shown[0]}", *inner, f"> {shown[-1]}", *[MISSING] * missing)
    return Levels(attribute.column, labels, edges=tuple(map(float, edges)))


def _shown(attribute: Attribute, value: float, digits: int = 15) -> str:
    if attribute.kind in ("date", "timestamp"):
        moment = from_micros(round(value * DAY / 1e6) * 1e6)
        return f"{moment:%Y-%m-%d}" if value % 1 == 0 or digits == 4 else f"{moment:%Y-%m-%d %H:%M:%S}"
    return f"{value:.0f}" if value % 1 == 0 else f"{value:.{max(digits, len(f'{abs(value):.0f}'))}g}"
