"""Counts who entered, and learns what later statements must know of them. It reads no metric's events."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise
from math import isfinite
from typing import Any, NamedTuple

import sqlalchemy as sa

from liftwise.definitions.parts import MetricPart
from liftwise.errors import DataError, NoUnits
from liftwise.warehouse.clock import from_micros
from liftwise.warehouse.units.arms import Arms, match_arms, too_many_arms
from liftwise.warehouse.units.assignment import Assignment
from liftwise.warehouse.units.enrolment import NO_TIME, NOT_TRIGGERED, reason_left_out
from liftwise.warehouse.units.phases import ClusterCounts, phased_enrolment
from liftwise.warehouse.units.sources import Sources

_MOST_ROWS = 200_000
"""More groups than this can only come from a `variant` column with far too many values."""
_FEW_MOVED, _MANY_MOVED = 0.01, 0.1
"""Shares of a phase's units that turned up in another arm. See `_stops`."""


class UnitGroup(NamedTuple):
    """Units that share a reason for being left out (or none), a label, days of assignment and entry, and a phase."""

    left_out: int | None
    label: str | None
    day: int | None
    entry_day: int | None
    phase: int
    units: int
    draws: int
    """Independent assignments: units, or clusters where arms were assigned by cluster."""
    in_several_arms: int
    treated_earlier: int
    last_entry: int | None


@dataclass(frozen=True)
class Headcount:
    """The enrolled units in the warehouse, and what one pass over them found."""

    table: sa.FromClause
    """One row for each unit, including those left out, with the columns of `phased_enrolment`."""
    groups: list[UnitGroup]
    arms: Arms
    clusters: ClusterCounts | None
    first_seen: datetime
    stops: dict[int, datetime]
    """For each phase whose units a ramp moved to other arms: the time of that ramp, where their outcomes end."""
    means: dict[str, float]
    """The mean of each numeric attribute that has values."""
    incomplete: set[str | MetricPart]
    """The attributes, and the metric parts from tables of units, that some unit lacks."""


def count_units(sources: Sources, assignment: Assignment) -> Headcount:
    """Enrols the units and counts them. Raises DataError if there are none, or if their ids repeat."""
    plan, warehouse = sources.plan, sources.warehouse
    enrolled, clusters = phased_enrolment(sources, assignment)
    rows = [row._mapping for row in warehouse.rows(_count_query(sources, assignment, enrolled), "Count the units")]
    if len(rows) >= _MOST_ROWS:
        raise too_many_arms(plan.experiment)
    _refuse_repeats(sources, assignment, enrolled, rows)
    groups = [UnitGroup(*(_as_int(row[field]) for field in UnitGroup._fields)) for row in rows]
    inside = [row for row in rows if row["left_out"] is None]
    _refuse_empty(sources, groups)
    seen: Counter[str] = Counter()
    for group in groups:
        if group.label and group.left_out in (None, NOT_TRIGGERED):
            seen[group.label] += group.units
    means, incomplete = _means_and_gaps(assignment, inside)
    return Headcount(
        table=enrolled,
        groups=groups,
        arms=match_arms(plan.experiment, seen, assignment.label_kind),
        clusters=clusters,
        first_seen=from_micros(min(row["first_seen"] for row in inside)),
        stops=_stops(sources, inside),
        means=means,
        incomplete=incomplete,
    )


def _as_int(value: Any) -> Any:
    """A count as a Python int, since some drivers return decimals. Text and null stay as they are."""
    return value if value is None or isinstance(value, str) else int(value)


def _count_query(sources: Sources, assignment: Assignment, enrolled: sa.FromClause) -> Any:
    """The statement that gives a row for each UnitGroup, with more columns on gaps, means and repeated ids."""
    clock = sources.clock
    days = [
        clock.day(enrolled.c.assigned_at).label("day"),
        clock.day(enrolled.c.entry).label("entry_day"),
        clock.phase(enrolled.c.moved_at).label("moved_in"),
    ]
    unit = sa.select(enrolled, *days).subquery("dated").c
    keys = [unit.left_out, unit.label, unit.day, unit.entry_day, unit.phase, unit.moved_in]
    columns = [
        sa.func.count().label("units"),
        sa.func.sum(unit.counts_as_draw).label("draws"),
        sa.func.sum(unit.in_several_arms).label("in_several_arms"),
        sa.func.sum(unit.treated_earlier).label("treated_earlier"),
        sa.func.max(unit.entry).label("last_entry"),
        sa.func.min(unit.first_seen).label("first_seen"),
        sa.func.count(unit.moved_at).label("moved"),
    ]
    for name in assignment.row_counts.values():
        repeated = sa.case((unit[name] > 1, sources.warehouse.dialect.text(unit.unit)))
        columns.append(sa.func.min(repeated).label(f"{name}_example"))
    columns += [sa.func.count(unit[name]).label(f"{name}_count_query") for name in assignment.metric_columns.values()]
    for attribute in assignment.attributes.values():
        columns.append(sa.func.count(unit[attribute.column]).label(f"{attribute.column}_count_query"))
        if not attribute.is_label:
            columns.append(sa.func.sum(unit[attribute.column]).label(f"{attribute.column}_sum"))
    return sa.select(*keys, *columns).group_by(*keys).limit(_MOST_ROWS)


def _refuse_repeats(sources: Sources, assignment: Assignment, enrolled: sa.FromClause, rows: list[Any]) -> None:
    """Raises DataError if a table of units has several rows for one id.

    The joined tables are looked at first, since a repeat in one of them repeats the assignment's row too.
    """
    found = {source: [row[f"{column}_example"] for row in rows] for source, column in assignment.row_counts.items()}
    if assignment.id_kind and sources.plan.assignment.time is None:
        repeated = sa.select(enrolled.c.unit).group_by(enrolled.c.unit).having(sa.func.count() > 1).subquery("repeated")
        first = sa.select(sa.func.min(sources.warehouse.dialect.text(repeated.c.unit)))
        found[sources.plan.experiment.assignment] = sources.warehouse.rows(first, "Look for repeated units")[0]
    for source, ids in found.items():
        if examples := [each for each in ids if each is not None]:
            raise DataError(
                f"Source '{source}' has more than one row for the unit {min(examples)}, and no 'time'. Remove "
                "the repeated rows, or name the column that orders them with 'time'."
            )


def _refuse_empty(sources: Sources, groups: list[UnitGroup]) -> None:
    """Raises NoUnits, with the likely cause, if no unit is in; and DataError if a cohort's units lack a time."""
    plan, experiment = sources.plan, sources.plan.experiment
    untimed = sum(group.units for group in groups if group.left_out == NO_TIME)
    if untimed and not plan.randomized:
        raise DataError(
            f"{untimed:,} units have an empty '{plan.assignment.time}'. A cohort needs a time zero that is "
            "defined alike in every arm: give all units one, and use 'adoption' for an opt-in feature."
        )
    if any(group.left_out is None for group in groups):
        return
    if plan.dates.start and plan.dates.as_of <= plan.dates.start:
        raise NoUnits(f"The experiment starts on {plan.dates.day(plan.dates.start)}: there is no data yet.")
    if not groups:
        picked = f" where {experiment.where}" if experiment.where else ""
        before = f" before {plan.dates.cutoff(plan.dates.horizon()):%Y-%m-%d %H:%M} UTC" if plan.assignment.time else ""
        raise NoUnits(
            f"Source '{experiment.assignment}' has no rows{picked}{before}. Check the source, 'where' and the dates."
        )
    reasons: Counter[str] = Counter()
    for group in groups:
        reasons[reason_left_out(list(experiment.exclude), group.left_out or 0)] += group.units
    raise NoUnits(f"Every unit was left out ({', '.join(f'{why}: {units:,}' for why, units in reasons.items())}).")


def _means_and_gaps(assignment: Assignment, rows: list[Any]) -> tuple[dict[str, float], set[str | MetricPart]]:
    """The `means` and the `incomplete` of a Headcount, from the counted rows of the units that are in."""

    def summed(column: str) -> Any:
        return sum(row[column] or 0 for row in rows)

    means, units = {}, summed("units")
    incomplete: set[str | MetricPart] = {
        part for part, column in assignment.metric_columns.items() if summed(f"{column}_count_query") < units
    }
    for name, attribute in assignment.attributes.items():
        present = summed(f"{attribute.column}_count_query")
        if present < units:
            incomplete.add(name)
        if present and not attribute.is_label:
            means[name] = summed(f"{attribute.column}_sum") / present
            if not isfinite(means[name]):
                raise DataError(f"'{name}' holds infinite values. Correct them, or make them empty in 'columns'.")
    return means, incomplete


def _stops(sources: Sources, rows: list[Any]) -> dict[int, datetime]:
    """Finds the phases whose units a later ramp moved to other arms, with the time of that ramp.

    A ramp moved them if they turn up in another arm much faster after it than strays did before, or if the split
    changed and a good share of them did.
    """
    plan = sources.plan
    stops: dict[int, datetime] = {}
    if not plan.dates.ramps:
        return stops
    first = from_micros(min(row["day"] for row in rows))
    lengths = [
        end - start for start, end in pairwise([first, *plan.dates.ramps, plan.dates.cutoff(plan.dates.horizon())])
    ]
    for phase in range(len(plan.dates.ramps)):
        own = [row for row in rows if row["phase"] == phase]
        units = sum(row["units"] for row in own)
        moved = [sum(row["moved"] for row in own if row["moved_in"] == later) for later in range(len(lengths))]
        if not units:
            continue
        for later in range(phase + 1, len(lengths)):
            # A unit is there for half of its own phase. Two more strays allow for chance.
            strays = (moved[phase] + 2) * lengths[later] / (max(lengths[phase], timedelta(hours=1)) / 2)
            faster = moved[later] >= max(_FEW_MOVED * units, 3 * strays)
            many = (
                moved[later] >= max(_MANY_MOVED * units, 2 * moved[phase])
                and plan.splits[later] != plan.splits[later - 1]
            )
            if faster or many:
                stops.setdefault(phase, plan.dates.ramps[later - 1])
    return stops
