"""Finds the metrics whose SQL fails, so that the others can still be measured."""

import sqlalchemy as sa

from liftwise.definitions.ids import link_of
from liftwise.definitions.parts import MetricPart
from liftwise.errors import DataError, Unavailable
from liftwise.warehouse.engines.connection import Query
from liftwise.warehouse.units.aggregates import row_value
from liftwise.warehouse.units.scope import AssignmentScope
from liftwise.warehouse.units.sources import Sources


def broken_parts(sources: Sources, *, by_reading: bool) -> dict[MetricPart, str]:
    """The error of each part whose SQL fails. Only types are checked, unless `by_reading` runs it on every row."""
    broken = {}
    for part in sources.plan.parts:
        try:
            for step in part.chain:
                query = _trial_query(sources, step)
                if by_reading:
                    sources.warehouse.rows(query, f"Find what fails in {step.name}")
        except Unavailable:
            raise
        except DataError as error:
            broken[part] = str(error)
    return broken


def _trial_query(sources: Sources, part: MetricPart) -> Query:
    """A statement that computes the part's value on every row that it can use. Building it checks the types."""
    experiment, start = sources.plan.experiment, sources.plan.dates.start
    if part.source and part.horizon:
        relation = sources[part.source]
        relation.column(link_of(experiment, part.source).column)
        value = row_value(relation, part.aggregation, part.expr, part.where)
        since = start - experiment.pre_period if start else None
        usable = sources.between(part.source, since, part.horizon)
    else:
        scope = AssignmentScope(sources, [part], [], [experiment.where])
        relation, value, usable = scope.relation, scope.metric_value(part), scope.matching(experiment.where)
    return sa.select(sa.func.max(sources.warehouse.dialect.text(value))).select_from(relation.table).where(usable)
