"""The assignment's rows with everything that is known of a unit at entry: arm, attributes and own values."""

from dataclasses import dataclass, replace
from datetime import datetime

import sqlalchemy as sa

from liftwise.definitions.ids import ids_of, link_of, references, split_reference, unit_kind
from liftwise.definitions.plan import MetricPart, rule_column
from liftwise.errors import DataError, blamed
from liftwise.warehouse.clock import micros
from liftwise.warehouse.engines.connection import Query
from liftwise.warehouse.engines.dialects import Column, Kind
from liftwise.warehouse.names import alias, find_column
from liftwise.warehouse.units.policies import LateRule
from liftwise.warehouse.units.sources import Relation, Sources, same_id
from liftwise.warehouse.values import Value

POSITION = "lw_position"
"""A DataFrame's row number. It stands in for the id, so that results can be matched back to rows."""


@dataclass(frozen=True)
class Attribute:
    """A column of the unit table: a double, or text if `is_label`."""

    column: str
    kind: Kind
    is_label: bool


@dataclass(frozen=True)
class Assignment:
    """`query` has unit, seen_at, label, excluded, the attributes, the own values and `copies_*`."""

    query: Query
    id_kind: Kind | None
    label_kind: Kind
    attributes: dict[str, Attribute]
    own_values: dict[MetricPart, str]
    copies: dict[str, str]
    """By table of units: the column that says how many of its rows have this unit's id."""
    late_rules: dict[str, LateRule]
    """By the name of the attribute that each will be. `query` carries their inputs."""


def total_alias(sources: Sources, total: MetricPart, prefix: str = "y") -> str:
    return alias(prefix, sources.plan.parts.index(total), total.name)


def row_value(scope: Relation, total: MetricPart, expr: str | None, where: str | None) -> Column:
    """What one row gives to a total; null if nothing."""
    matches = scope.matching(where)
    value = scope.value(expr) if expr else None
    if value is None or total.agg in ("count", "any"):
        counted = sa.and_(matches, value.truth() if value else sa.true())
        return sa.case((counted, 1)) if where or value else sa.literal(1)
    if total.agg != "count_distinct" and value.is_time:
        raise DataError(f"`{expr}` is a time, not a number. Use 'agg: any', or give a difference in days.")
    column = value.id() if total.agg == "count_distinct" else value.number()
    return sa.case((matches, column)) if where else column


def own_value(scope: Relation, total: MetricPart, expr: str | None, where: str | None) -> Column:
    """A total in a table of units, where an empty cell means unknown rather than nothing."""
    value, double = row_value(scope, total, expr, where), scope.warehouse.dialect.double
    if total.agg in ("count", "any", "count_distinct"):
        # An empty date or word says that it never happened; an empty number or yes-or-no is unknown.
        given = scope.value(expr) if expr and total.agg != "count_distinct" else None
        is_figure = given is not None and given.kind in ("boolean", "integer", "number")
        unknown = [(scope.matching(where) & given.number().is_(None), sa.null())] if given and is_figure else []
        return double(sa.case((value.is_not(None), 1), *unknown, else_=0))
    return sa.case((scope.matching(where), value), else_=double(0)) if total.agg == "sum" and where else value


class Scope:
    """The assignment joined to the tables of units that are mentioned, so that `users.country` has a value."""

    def __init__(self, sources: Sources, totals: list[MetricPart], names: list[str], sql: list[str | None]) -> None:
        self.sources, self.experiment = sources, sources.plan.experiment
        e, base = self.experiment, sources[self.experiment.assignment]
        sql = [*sql, *(text for total in totals if total.source is None for text in (total.expr, total.where))]
        mentioned = [name for text in sql if text for _, name in references(e, text)]
        self._aliases: dict[str, str] = {}
        self.copies: dict[str, str] = {}
        wanted: dict[str, dict[str, Value]] = {total.source: {} for total in totals if total.source}
        for index, name in enumerate(dict.fromkeys([*names, *mentioned])):
            source, column = split_reference(e, name)
            if source != e.assignment:
                self._aliases[name] = alias("lw_", index, name)
                wanted.setdefault(source, {})[self._aliases[name]] = sources[source].column(column)
        for total in totals:
            if total.source:
                value = own_value(sources[total.source], total, total.expr, total.where)
                wanted[total.source][total_alias(sources, total, "lw_y")] = Value(
                    value, "number", base.warehouse.dialect
                )
        self.relation = self._joined(base, wanted)

    def _joined(self, base: Relation, wanted: dict[str, dict[str, Value]]) -> Relation:
        e = self.experiment
        joined, columns, kinds = base.table, list[Column](base.table.c), dict(base.kinds)
        for index, (source, values) in enumerate(wanted.items()):
            link, relation = link_of(e, source), self.sources[source]
            key, self.copies[source] = relation.column(link.column), alias("lw_copies", index, source)
            copies = sa.func.count().over(partition_by=key.column).label(self.copies[source])
            labelled = [value.column.label(name) for name, value in values.items()]
            table = sa.select(key.column.label("unit"), copies, *labelled).select_from(relation.table).subquery()
            own = base.column(ids_of(e, e.assignment)[link.kind])
            joined = joined.outerjoin(table, same_id(own, replace(key, column=table.c.unit)))
            columns += [table.c[name] for name in (self.copies[source], *values)]
            kinds |= {name: value.kind for name, value in values.items()}
        if e.sources[e.assignment].time:
            time = self.sources.time(e.assignment)
            seen_at = self.sources.clock.midnight(time.at) if time.daily else time.at
            bounds = sa.or_(self.sources.between(e.assignment, None, self.cutoff), time.stored.is_(None))
            query = sa.select(*columns, seen_at.label("lw_seen_at")).where(bounds)
        else:
            start = self.sources.plan.dates.start
            query = sa.select(*columns, sa.cast(micros(start) if start else 0, sa.BigInteger).label("lw_seen_at"))
        return replace(base, table=query.select_from(joined).subquery(base.name), kinds=kinds)

    @property
    def cutoff(self) -> datetime:
        plan = self.sources.plan
        return plan.dates.cutoff(plan.dates.horizon(plan.assignment.lag))

    def column(self, name: str) -> Value:
        return self.relation.column(self._aliases.get(name) or split_reference(self.experiment, name)[1])

    def rewritten(self, sql: str | None) -> str | None:
        """With each `source.column` replaced by its name in this scope."""
        for match, name in reversed(references(self.experiment, sql or "")):
            if sql and name in self._aliases:
                sql = sql[: match.start()] + self._aliases[name] + sql[match.end() :]
        return sql

    def total(self, total: MetricPart) -> Column:
        if total.source is None:
            if total.expr == total.name and not references(self.experiment, total.name):
                self.relation.column(total.name)
            return own_value(self.relation, total, self.rewritten(total.expr), self.rewritten(total.where))
        value = self.relation.table.c[total_alias(self.sources, total, "lw_y")]
        if total.agg in ("sum", "count", "any", "count_distinct"):
            absent = self.relation.table.c[self.copies[total.source]].is_(None)
            return sa.case((absent, self.relation.warehouse.dialect.double(0)), else_=value)
        return value

    def attribute(self, index: int, name: str) -> tuple[Attribute, Column]:
        e, value = self.experiment, self.column(name)
        source, column = split_reference(e, name)
        is_label = value.is_label or name == e.cluster or bool(find_column(column, e.sources[source].categorical))
        if name in (e.treatment, e.propensity, e.placebo, *e.instruments) and value.kind == "boolean":
            is_label = False
        return Attribute(alias("x", index, name), value.kind, is_label), value.text() if is_label else value.number()


def read_assignment(sources: Sources, totals: list[MetricPart]) -> Assignment:
    """`totals` are those that come from tables of units."""
    plan, e = sources.plan, sources.plan.experiment
    conditions = [e.where, *e.exclude.values(), *e.policies.values()]
    scope = Scope(sources, totals, [*plan.attributes, *filter(None, [e.variant])], conditions)
    relation, dialect = scope.relation, sources.warehouse.dialect
    ids = ids_of(e, e.assignment)
    unit = relation.column(ids[unit_kind(e)]) if ids else None
    label = scope.column(e.variant) if e.variant else Value(sa.literal("all"), "text", dialect)
    attributes = {name: scope.attribute(index, name) for index, name in enumerate(plan.attributes)}
    late: dict[str, LateRule] = {}
    for index, (name, sql) in enumerate(e.policies.items()):
        with blamed(f"policies.{name}"):
            written, column = str(scope.rewritten(sql)), alias("rule", index, name)
            if rule := LateRule.of(plan, relation, written, column):
                late[rule_column(name)] = rule
            else:
                attributes[rule_column(name)] = Attribute(column, "text", True), relation.value(written).text()
    inputs = {name: carried for rule in late.values() for name, carried in rule.inputs.items()}
    rules = []
    for index, (name, sql) in enumerate(e.exclude.items()):
        with blamed(f"exclude.{name}"):
            rules.append((relation.matching(scope.rewritten(sql)), index))
    own_values = {total: total_alias(sources, total) for total in totals}
    columns = [
        (unit.id() if unit else relation.table.c.get(POSITION, sa.literal(0))).label("unit"),
        relation.table.c.lw_seen_at.label("seen_at"),
        label.text().label("label"),
        sa.cast(sa.case(*rules) if rules else sa.null(), sa.Integer).label("excluded"),
        *(column.label(attribute.column) for attribute, column in attributes.values()),
        *(scope.total(total).label(name) for total, name in own_values.items()),
        *(relation.table.c[name] for name in scope.copies.values()),
        *(relation.table.c[name].label(carried) for name, carried in inputs.items()),
    ]
    query = sa.select(*columns).select_from(relation.table).where(relation.matching(scope.rewritten(e.where)))
    described = {name: attribute for name, (attribute, _) in attributes.items()}
    return Assignment(query, unit.kind if unit else None, label.kind, described, own_values, scope.copies, late)
