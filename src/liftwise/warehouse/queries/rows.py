"""Reads the rows of the unit table, for the analyses that need them in memory."""

from dataclasses import dataclass

import pyarrow as pa
import sqlalchemy as sa

from liftwise.definitions.columns import UnitColumn
from liftwise.definitions.plan import Plan
from liftwise.warehouse.engines.connection import Query
from liftwise.warehouse.engines.dialects import Column
from liftwise.warehouse.units.aggregates import sql_name
from liftwise.warehouse.units.policies import with_policies
from liftwise.warehouse.units.table import UnitTable


@dataclass(frozen=True)
class ArrowRows:
    """The unit table as Arrow arrays, all in one order of units."""

    ids: pa.ChunkedArray
    arms: pa.ChunkedArray
    entries: pa.ChunkedArray
    phases: pa.ChunkedArray
    levels: dict[str, pa.ChunkedArray]
    """For each segment, the index of the unit's level."""
    columns: dict[UnitColumn, pa.ChunkedArray]
    policies: dict[str, pa.ChunkedArray]
    """The arm that each policy gives. One that needs a metric which could not be computed is absent."""


def read_arrow_rows(units: UnitTable, share: float) -> ArrowRows:
    """Reads the units that are in an arm. A `share` below 1 takes a repeatable sample, of whole clusters if any.

    Rows are sorted by id, or else by content, so that nothing depends on the order of the data.
    """
    plan, assignment, table = units.plan, units.enrolled.assignment, units.table
    attributes = [plan.columns.attribute(name) for name in plan.attributes]
    metrics = [column for part in units.enrolled.parts for column in plan.columns.of_part(part)]
    level_names = {name: f"level{index}" for index, name in enumerate(plan.experiment.segments)}

    selected: dict[str, Column] = {"arm": units.arm, "entry": table.c.entry, "phase": table.c.phase}
    selected |= {sql_name(plan, column): units.value(column) for column in attributes}
    selected |= {level_name: units.level(name) for name, level_name in level_names.items()}
    selected |= {sql_name(plan, column): units.value(column) for column in metrics}
    # Policies come last in the sort, so that adding one moves no unit to another fold.
    selected |= {name: table.c[name] for name in assignment.policy_columns.values()}
    query = sa.select(table.c.unit, *(column.label(name) for name, column in selected.items()))
    rows = units.warehouse.arrow(_sampled(query.where(units.arm.is_not(None)), units, share), "Read the units")

    content = [name for name in selected if rows[name].null_count < len(rows)]
    if plan.randomized:
        # Segments and secondary metrics come last too, since exploring must not move a deciding metric's folds.
        explored = {*level_names.values(), *(sql_name(plan, column) for column in _explored_columns(plan))}
        content.sort(key=lambda name: name in explored)
    rows = rows.sort_by([(name, "ascending") for name in (["unit"] if assignment.id_kind else content)])
    pa.default_memory_pool().release_unused()
    policies = assignment.policy_columns | {name: each.column for name, each in assignment.pre_period_policies.items()}
    return ArrowRows(
        ids=rows["unit"],
        arms=rows["arm"],
        entries=rows["entry"],
        phases=rows["phase"],
        levels={name: rows[level_name] for name, level_name in level_names.items()},
        columns={column: rows[sql_name(plan, column)] for column in (*attributes, *metrics)},
        policies={name: rows[column] for name, column in policies.items() if column in rows.column_names},
    )


def _explored_columns(plan: Plan) -> list[UnitColumn]:
    """The columns that only `segments` or `secondary` bring into the unit table."""
    experiment, deciding = plan.experiment, {part for outcome in plan.deciding for part in outcome.parts}
    segments = [plan.columns.attribute(name) for name in experiment.segments if name not in experiment.covariates]
    return [
        *segments,
        *(column for part in plan.parts if part not in deciding for column in plan.columns.of_part(part)),
    ]


def _sampled(query: Query, units: UnitTable, share: float) -> Query:
    """The query with its pre-period policies, for about this share of the units."""
    if share >= 1:
        return _with_pre_period_policies(query, units)
    numbered = query.add_columns(units.random_number("sample").label("lot"))
    drawn = _with_pre_period_policies(numbered, units).subquery("drawn")
    return sa.select(*(column for column in drawn.c if column.name != "lot")).where(drawn.c.lot < int(share * 2**32))


def _with_pre_period_policies(query: Query, units: UnitTable) -> Query:
    """Adds the arm given by each policy whose pre-period values could be computed."""
    inputs: dict[str, Column] = {}
    arms = {}
    for policy in units.enrolled.assignment.pre_period_policies.values():
        if all(units.has(column) for column in policy.pre_period):
            inputs |= {name: units.table.c[carried] for name, carried in policy.inputs.items()}
            inputs |= {column.name: units.value(column) for column in policy.pre_period}
            arms[policy.column] = policy.arm
    return with_policies(query, units.plan.experiment.assignment, inputs, arms) if arms else query
