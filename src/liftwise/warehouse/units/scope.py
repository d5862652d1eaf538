"""The assignment joined to tables of units, so that users' SQL can name a column such as `users.country`."""

from collections.abc import Sequence
from dataclasses import replace

import sqlalchemy as sa

from liftwise.definitions.aggregations import RowInput
from liftwise.definitions.ids import Link, direct_link, ids_of, mapped_link, references, split_reference, unit_kind
from liftwise.definitions.parts import MetricPart
from liftwise.warehouse.clock import micros
from liftwise.warehouse.engines.connection import Query
from liftwise.warehouse.engines.dialects import Column
from liftwise.warehouse.names import alias
from liftwise.warehouse.units.aggregates import row_value, single_row_value, sql_name
from liftwise.warehouse.units.mapping import id_pairs
from liftwise.warehouse.units.sources import Relation, Sources, same_id
from liftwise.warehouse.values import Value


class AssignmentScope:
    """The assignment's rows up to the cutoff, beside the columns that are wanted from other tables of units.

    `relation` holds those rows, with the time of each as `lw_seen_at`. `row_counts` gives, for each joined source, the
    column that says how many of its rows have the unit's id.
    """

    def __init__(
        self, sources: Sources, parts: Sequence[MetricPart], names: Sequence[str], expressions: Sequence[str | None]
    ) -> None:
        """Joins whichever tables the metric `parts`, the column `names` and the SQL `expressions` refer to."""
        self.sources = sources
        self.experiment = experiment = sources.plan.experiment
        self.row_counts: dict[str, str] = {}
        self._aliases: dict[str, str] = {}
        assignment = sources[experiment.assignment]

        own_sql = [sql for part in parts if part.source is None for sql in (part.expr, part.where)]
        mentioned = [name for sql in (*expressions, *own_sql) if sql for _, name in references(experiment, sql)]
        wanted: dict[str, dict[str, Value]] = {part.source: {} for part in parts if part.source}
        for index, name in enumerate(dict.fromkeys([*names, *mentioned])):
            source, column = split_reference(experiment, name)
            if source != experiment.assignment:
                self._aliases[name] = alias("lw_", index, name)
                wanted.setdefault(source, {})[self._aliases[name]] = sources[source].column(column)
        for part in parts:
            if part.source:
                value = single_row_value(sources[part.source], part.aggregation, part.expr, part.where)
                wanted[part.source][self._joined_name(part)] = Value(value, "number", sources.warehouse.dialect)
        self.relation = self._join(assignment, wanted)

    def _joined_name(self, part: MetricPart) -> str:
        plan = self.sources.plan
        return f"lw_{sql_name(plan, plan.columns.metric(part))}"

    def _join(self, assignment: Relation, wanted: dict[str, dict[str, Value]]) -> Relation:
        """Left-joins each source in `wanted`, which gives the values to take from it by their new names."""
        joined, columns, kinds = assignment.table, list[Column](assignment.table.c), dict(assignment.kinds)
        for index, (source, values) in enumerate(wanted.items()):
            self.row_counts[source] = row_count = alias("lw_copies", index, source)
            routes = self._routes(assignment, source, values)
            for table, condition in routes:
                joined = joined.outerjoin(table, condition)
            first, last = routes[0][0].c, routes[-1][0].c
            for name in (row_count, *values):
                either = sa.case((first[row_count].is_not(None), first[name]), else_=last[name]).label(name)
                columns.append(either if len(routes) > 1 else first[name])
            kinds |= {name: value.kind for name, value in values.items()}
        query = self._with_time(sa.select(*columns).select_from(joined))
        return replace(assignment, table=query.subquery(assignment.name), kinds=kinds)

    def _routes(
        self, assignment: Relation, source: str, values: dict[str, Value]
    ) -> list[tuple[sa.FromClause, Column]]:
        """The ways to a source's row, each a table with its join: by the assignment's own ids, then by the mapping."""
        experiment, routes = self.experiment, []
        own_ids = ids_of(experiment, experiment.assignment)
        if link := direct_link(experiment, source):
            table, key = self._keyed(source, link, values)
            routes.append((table, same_id(assignment.column(own_ids[link.kind]), key)))
        if link := mapped_link(experiment, source):
            table, key = self._keyed_by_mapping(source, link, values)
            routes.append((table, same_id(assignment.column(own_ids[unit_kind(experiment)]), key)))
        return routes

    def _keyed(self, source: str, link: Link, values: dict[str, Value]) -> tuple[sa.FromClause, Value]:
        """A table of the source's `values` and its row count, and the column of its ids."""
        relation = self.sources[source]
        key = relation.column(link.column)
        row_count = sa.func.count().over(partition_by=key.column).label(self.row_counts[source])
        labelled = [value.column.label(name) for name, value in values.items()]
        table = sa.select(key.column.label("unit"), row_count, *labelled).select_from(relation.table).subquery()
        return table, replace(key, column=table.c.unit)

    def _keyed_by_mapping(self, source: str, link: Link, values: dict[str, Value]) -> tuple[sa.FromClause, Value]:
        """The same by the units' own ids. A unit that maps to several of the source's rows gets the first linked."""
        (table, key), pairs = self._keyed(source, link, values), id_pairs(self.sources, link.kind)
        order = [pairs.table.c.linked_at, pairs.other.id()]
        place = sa.func.row_number().over(partition_by=pairs.unit.column, order_by=order).label("lw_place")
        joined = pairs.table.join(table, same_id(pairs.other, key))
        ranked = sa.select(pairs.unit.column, place, table).select_from(joined).subquery()
        first = sa.select(ranked).where(ranked.c.lw_place == 1).subquery()
        return first, replace(pairs.unit, column=first.c.unit_id)

    def _with_time(self, query: Query) -> Query:
        """Adds `lw_seen_at` and drops rows past the cutoff. An assignment with no `time` is all seen at the start."""
        plan, name = self.sources.plan, self.experiment.assignment
        if not plan.assignment.time:
            start = micros(plan.dates.start) if plan.dates.start else 0
            return query.add_columns(sa.cast(start, sa.BigInteger).label("lw_seen_at"))
        time = self.sources.time(name)
        seen_at = self.sources.clock.midnight(time.at) if time.daily else time.at
        cutoff = plan.dates.cutoff(plan.dates.horizon(plan.assignment.lag))
        in_time = sa.or_(self.sources.between(name, None, cutoff), time.stored.is_(None))
        return query.add_columns(seen_at.label("lw_seen_at")).where(in_time)

    def column(self, name: str) -> Value:
        """A column of the assignment, or a `source.column` that was asked for."""
        return self.relation.column(self._aliases.get(name) or split_reference(self.experiment, name)[1])

    def rewritten(self, sql: str | None) -> str | None:
        """Users' SQL with each `source.column` replaced by the name that it has in `relation`."""
        if not sql:
            return sql
        for match, name in reversed(references(self.experiment, sql)):
            if name in self._aliases:
                sql = sql[: match.start()] + self._aliases[name] + sql[match.end() :]
        return sql

    def matching(self, where: str | None) -> Column:
        """Users' SQL as a condition on `relation`; true if there is none."""
        return self.relation.matching(self.rewritten(where))

    def metric_value(self, part: MetricPart) -> Column:
        """A row's value of a part that comes from a table of units. To a sum, a blank gives 0."""
        aggregation, double = part.aggregation, self.relation.warehouse.dialect.double
        if part.source is None:
            value = single_row_value(self.relation, aggregation, *self._own_sql(part))
        else:
            value = self.relation.table.c[self._joined_name(part)]
        if aggregation.when_empty is None:
            return value
        if aggregation.reads is RowInput.NUMBER:
            return sa.func.coalesce(value, double(aggregation.when_empty))
        if part.source is None:
            return value
        has_no_row = self.relation.table.c[self.row_counts[part.source]].is_(None)
        return sa.case((has_no_row, double(aggregation.when_empty)), else_=value)

    def log_value(self, part: MetricPart) -> Column:
        """What one of a unit's several rows gives to a part: its value, or the thing that is counted if distinct."""
        if part.aggregation.reads is RowInput.IDENTITY:
            return row_value(self.relation, part.aggregation, *self._own_sql(part))
        return self.metric_value(part)

    def _own_sql(self, part: MetricPart) -> tuple[str | None, str | None]:
        """The `expr` and the `where` of a part on the assignment's own rows."""
        if part.expr == part.name and not references(self.experiment, part.name):
            self.relation.column(part.name)  # A missing column is reported as such, and not as faulty SQL.
        return self.rewritten(part.expr), self.rewritten(part.where)
