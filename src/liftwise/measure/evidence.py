"""Reads the warehouse. Everything that needs data happens here, and ends in small aggregates."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import numpy as np
import sqlalchemy as sa

from liftwise.definitions.plan import MetricPart, Outcome, Plan
from liftwise.designs import design_of
from liftwise.errors import DataError, DefinitionError, QueryError
from liftwise.measure.enrolment import enrolment_of
from liftwise.measure.models import Models, fit_models, needs_rows
from liftwise.measure.timelines import measure_timelines
from liftwise.modelling.comparison import Comparison
from liftwise.modelling.fitter import Fitter, blank_fitter
from liftwise.results.evidence import Evidence, MetricEvidence, SourceActivity
from liftwise.stats.moments import Moments
from liftwise.warehouse.clock import from_micros
from liftwise.warehouse.engines.connection import Warehouse
from liftwise.warehouse.engines.dialects import Column
from liftwise.warehouse.queries.covariates import Covariate, Covariates
from liftwise.warehouse.queries.layout import Block, Grid, Variable
from liftwise.warehouse.queries.moments import reduce
from liftwise.warehouse.queries.quantiles import read_quantiles
from liftwise.warehouse.units.sources import Sources
from liftwise.warehouse.units.table import AUDIT, Survey, UnitTable, broken_totals

T = TypeVar("T")


def measure(plan: Plan, warehouse: Warehouse) -> tuple[Evidence, Models]:
    if not (plan.has_arms or plan.experiment.treatment):
        raise DefinitionError(
            f"'{plan.name}' has nothing to compare. Add 'variant' (the arm's column), 'adoption' or 'treatment'."
        )
    evidence, models = with_units(plan, warehouse, _measure)
    return replace(evidence, sql=tuple((each.purpose, each.sql) for each in warehouse.statements)), models


def with_units(plan: Plan, warehouse: Warehouse, read: Callable[[UnitTable, dict[str, str]], T]) -> T:
    """Calls `read` with the unit table of the metrics that work, and the errors of those that do not."""
    sources = Sources(plan, warehouse)
    sources[plan.experiment.assignment]

    def attempt(broken: dict[MetricPart, str]) -> T:
        for name, parts in plan.histories.items():
            for total in broken.keys() & parts:
                raise DataError(f"The covariate '{name}' cannot be computed: {broken[total]}")
        errors = {each.name: broken[total] for each in plan.outcomes for total in each.parts if total in broken}
        return read(Survey.take(sources, [total for total in plan.parts if total not in broken]).build(), errors)

    broken = broken_totals(sources, by_reading=False)
    try:
        return attempt(broken)
    except QueryError:
        # A value that fails only when it is read: find whose it is, and go on without that metric.
        if (found := broken_totals(sources, by_reading=True)) == broken:
            raise
        return attempt(found)


def read_fitter(plan: Plan, warehouse: Warehouse, evidence: Evidence) -> Fitter:
    """For the weights of a randomised test that needed no rows: all 1, unless ramps made the arms differ."""
    if not plan.has_arms:
        raise DefinitionError("Weights need arms. Give 'variant' or 'adoption'.")
    return with_units(plan, warehouse, lambda units, _: blank_fitter(units, evidence))


def outcome_blocks(units: UnitTable, outcomes: list[Outcome], *, adjusted: bool) -> list[tuple[Block, list[Covariate]]]:
    covariates = Covariates(units)
    blocks = []
    for outcome in outcomes:
        own = covariates.of(outcome) if adjusted and not outcome.is_quantile else []
        variables = [*(Variable(units.column(total)) for total in outcome.parts), *(each.variable for each in own)]
        blocks.append((Block(variables, units.eligible(outcome), ratio=len(outcome.parts) == 2), own))
    return blocks


def _measure(units: UnitTable, errors: dict[str, str]) -> tuple[Evidence, Models]:
    survey, plan = units.survey, units.survey.plan
    outcomes = [outcome for outcome in plan.outcomes if outcome.name not in errors]
    evidence = _measure_moments(units, outcomes)
    errors = errors | {o.name: reason for o in outcomes if (reason := _defect(o, evidence))}
    outcomes = [outcome for outcome in outcomes if outcome.name not in errors]
    metrics = {outcome.name: evidence.metrics[outcome.name] for outcome in outcomes}
    comparison = Comparison.of(plan, evidence.enrolment)
    quantiles = read_quantiles(survey, [each for each in outcomes if each.is_quantile], comparison.codes)
    for name, found in quantiles.items():
        cells = {"": (found.overall,)} | {segment: tuple(levels) for segment, levels in found.segments.items()}
        metrics[name] = replace(metrics[name], quantiles=cells)
    evidence = replace(evidence, metrics=metrics, errors=errors)
    for name, timeline in measure_timelines(units, evidence).items():
        metrics[name] = replace(metrics[name], timeline=timeline)
    if not needs_rows(plan, evidence.enrolment):
        return evidence, Models()
    modelled, models = fit_models(units, evidence, comparison)
    return replace(evidence, models=modelled), models


def _measure_moments(units: UnitTable, outcomes: list[Outcome]) -> Evidence:
    survey, plan, e = units.survey, units.survey.plan, units.survey.plan.experiment
    double = survey.warehouse.dialect.double
    planned = outcome_blocks(units, outcomes, adjusted=design_of(plan).from_moments)
    presence = {}
    for outcome, (block, _) in zip(outcomes, planned, strict=True):
        if block.mask is not None and any(map(units.may_be_empty, outcome.parts)):
            has_value = Variable(double(sa.case((block.mask, 1), else_=0)))
            presence[outcome.name] = Block([has_value], units.closed(outcome))
    grid = Grid(
        units.table,
        units.arm,
        len(survey.census.arms.names),
        units.table.c.phase,
        len(plan.splits),
        {name: (units.level(name), len(survey.levels[name].labels)) for name in e.segments},
        units.attribute(e.cluster) if e.cluster else None,
    )
    blocks = [Block([Variable(double(units.table.c.leads))]), *(block for block, _ in planned), *presence.values()]
    (draws, *reduced), audit = reduce(survey.warehouse, grid, blocks, "Moments", _audit(units))
    present = {name: each.overall for name, each in zip(presence, reduced[len(planned) :], strict=True)}
    metrics = {
        outcome.name: MetricEvidence(
            overall=each.overall,
            segments=each.segments,
            covariates=tuple((covariate.origin, covariate.declared) for covariate in covariates),
            peak=each.peak,
            presence=present.get(outcome.name),
            cap=units.caps.get((outcome.parts[0], "y")),
            daily=any(total.horizon and survey.events.is_daily(total) for total in outcome.parts),
        )
        for outcome, (_, covariates), each in zip(outcomes, planned, reduced, strict=False)
    }
    feeds = {}
    for source, stem in survey.audited.items():
        rows, unjoined, newest = (audit[f"{stem}_{part}"] for part in AUDIT)
        latest = None if newest is None else from_micros(newest)
        feeds[source] = SourceActivity(int(rows or 0), int(unjoined or 0), latest, survey.sources.time(source).daily)
    return Evidence(enrolment_of(survey, draws), metrics, feeds=feeds)


def _audit(units: UnitTable) -> dict[str, tuple[str, Column]]:
    names = {f"{stem}_{part}": function for stem in units.survey.audited.values() for part, function in AUDIT.items()}
    return {name: (function, units.table.c[name]) for name, function in names.items()}


def _defect(outcome: Outcome, evidence: Evidence) -> str | None:
    """Why a metric's numbers, though computed, must not be shown."""
    for source in (str(step.source) for total in outcome.parts if total.horizon for step in total.chain):
        feed = evidence.feeds[source]
        if not feed.rows:
            return f"Source '{source}' has no rows in the dates read. Check its 'time', its 'where' and its loading."
        if feed.rows == feed.unjoined:
            return (
                f"None of the {feed.rows:,} rows of '{source}' belongs to a unit of the experiment. Check that its "
                "'unit' holds the same ids, spelt the same way, as the assignment's."
            )
    measured = evidence.metrics[outcome.name]
    if not is_finite(measured.overall):
        return "It holds infinite values, or ones too large to square. Filter them out with 'where'."
    if measured.presence is not None and measured.presence.units.any() and not measured.overall.units.any():
        return "It is empty for every unit. Check its 'expr' and 'where'."
    return None


def is_finite(moments: Moments) -> bool:
    return bool(np.isfinite(moments.cubes).all())
