"""Looking at a plan's unit table without analysing it."""

from dataclasses import replace

import pandas as pd

from liftwise.definitions.ids import link_of
from liftwise.definitions.plan import Plan
from liftwise.errors import DataError
from liftwise.measure.evidence import with_units
from liftwise.warehouse.engines.connection import Warehouse
from liftwise.warehouse.queries.rows import Rows
from liftwise.warehouse.units.assignment import read_assignment
from liftwise.warehouse.units.counts import phased_enrolment
from liftwise.warehouse.units.sources import Sources
from liftwise.warehouse.units.table import Survey, UnitTable, broken_totals


def unit_frame(plan: Plan, warehouse: Warehouse) -> pd.DataFrame:
    def read(units: UnitTable, errors: dict[str, str]) -> pd.DataFrame:
        if errors:
            raise DataError("\n".join(f"{metric}: {error}" for metric, error in errors.items()))
        return Rows.read(units).frame()

    return with_units(plan, warehouse, read)


def unit_sql(plan: Plan, warehouse: Warehouse) -> str:
    """One statement that stands alone: no temporary table is named in it."""
    survey = Survey.take(Sources(plan, warehouse), list(plan.parts))
    warehouse.keeps_tables = False
    sources = Sources(plan, warehouse)
    assignment = read_assignment(sources, [total for total in plan.parts if not total.horizon])
    census = replace(survey.census, enrolled=phased_enrolment(sources, assignment)[0])
    return warehouse.sql(Survey(sources, assignment, census, survey.totals).unit_query()) + ";"


def problems_of(plan: Plan, warehouse: Warehouse) -> list[str]:
    sources, e = Sources(plan, warehouse), plan.experiment
    try:
        read_assignment(sources, [])
        for event in filter(None, (e.trigger, e.adoption)):
            sources[event.source].matching(event.where)
            sources[event.source].column(link_of(e, event.source).column)
            sources.time(event.source)
    except DataError as error:
        return [str(error)]
    return [f"{total.name}: {error}" for total, error in broken_totals(sources, by_reading=False).items()]
