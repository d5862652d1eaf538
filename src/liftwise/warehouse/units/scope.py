"""The assignment joined to tables of units, so that users' SQL can name a column such as `users.country`."""

from collections.abc import Sequence
from dataclasses import replace

import sqlalchemy as sa

from liftwise.definitions.ids import ids_of, link_of, references, split_reference
from liftwise.definitions.parts import MetricPart
from liftwise.warehouse.clock import micros
from liftwise.warehouse.engines.connection import Query
from liftwise.warehouse.engines.dialects import Column
from liftwise.warehouse.names import alias
from liftwise.warehouse.units.aggregates import single_row_value, sql_name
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
        experiment = self.experiment
        joined, columns, kinds = assignment.table, list[Column](assignment.table.c), dict(assignment.kinds)
        for index, (source, values) in enumerate(wanted.items()):
            link, relation = link_of(experiment, source), self.sources[source]
            key = relation.column(link.column)
            self.row_counts[source] = alias("lw_copies", index, source)
            row_count = sa.func.count().over(partition_by=key.column).label(self.row_counts[source])
            labelled = [value.column.label(name) for name, value in values.items()]
            table = sa.select(key.column.label("unit"), row_count, *labelled).select_from(relation.table).subquery()
            own_key = assignment.column(ids_of(experiment, experiment.assignment)[link.kind])
            joined = joined.outerjoin(table, same_id(own_key, replace(key, column=table.c.unit)))
            columns += [table.c[name] for name in (self.row_counts[source], *values)]
            kinds |= {name: value.kind for name, value in values.items()}
        query = self._with_time(sa.select(*columns).select_from(joined))
        return replace(assignment, table=query.subquery(assignment.name), kinds=kinds)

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
        """A unit's value of a part that comes from a table of units."""
        aggregation = part.aggregation
        if part.source is None:
            if part.expr == part.name and not references(self.experiment, part.name):
                self.relation.column(part.name)  # A missing column is reported as such, and not as faulty SQL.
            return single_row_value(self.relation, aggregation, self.rewritten(part.expr), self.rewritten(part.where))
        value = self.relation.table.c[self._joined_name(part)]
        if aggregation.when_empty is None:
            return value
        has_no_row = self.relation.table.c[self.row_counts[part.source]].is_(None)
        return sa.case((has_no_row, self.relation.warehouse.dialect.double(aggregation.when_empty)), else_=value)
