"""Reduces the assignment to one row for each unit: when it entered and in which arm, or why it was left out."""

from dataclasses import dataclass, replace
from typing import Any

import sqlalchemy as sa

from liftwise.definitions.arms import ADOPTION_ARMS
from liftwise.definitions.ids import ids_of, link_of, unit_kind
from liftwise.definitions.models import Adoption, Trigger
from liftwise.warehouse.clock import micros
from liftwise.warehouse.engines.connection import Query
from liftwise.warehouse.engines.dialects import Column, Kind
from liftwise.warehouse.units.assignment import Assignment
from liftwise.warehouse.units.sources import Sources, same_id
from liftwise.warehouse.values import Value

NO_ID, NO_TIME, BEFORE_START, NO_CLUSTER, NOT_TRIGGERED, TOO_RECENT = range(-1, -7, -1)
"""The built-in values of the column `left_out`. From 0 up it is an exclusion's index, and null means the unit is in."""

_REASONS = {
    NO_ID: "no id",
    NO_TIME: "no time",
    BEFORE_START: "exposed only before the start",
    NO_CLUSTER: "no cluster",
    NOT_TRIGGERED: "not triggered",
    TOO_RECENT: "too recent",
}


def reason_left_out(exclusions: list[str], left_out: int) -> str:
    """A value of `left_out` in words. `exclusions` are the names under the key `exclude`."""
    return f"excluded as {exclusions[left_out]}" if left_out >= 0 else _REASONS[left_out]


@dataclass(frozen=True)
class LinkedUnits:
    """The enrolled units, each repeated under every id by which one source's events belong to it."""

    table: sa.FromClause
    key: Value
    """The id that the source's events are joined on."""


def enrol(sources: Sources, assignment: Assignment) -> Query:
    """One row for each unit, with the assignment's columns from its first exposure, and these:

    - `assigned_at`, the time of that exposure, and `entry`, when its outcomes start;
    - `first_seen`, its earliest exposure even before the start, and `treated_earlier`, 1 if that came first;
    - `in_several_arms`, 1 or 0, and with ramps `moved_at`, when it was first seen in another arm;
    - `left_out`, the reason why it is not analysed, or null.
    """
    plan, experiment = sources.plan, sources.plan.experiment
    first = _first_rows(sources, assignment).subquery("first_rows")
    reasons: list[tuple[Column, Any]] = [(first.c.unit.is_(None), NO_ID), (first.c.seen_at.is_(None), NO_TIME)]
    if plan.dates.start:
        reasons.append((first.c.seen_at < _start(sources), BEFORE_START))
    reasons.append((first.c.excluded.is_not(None), first.c.excluded))
    if experiment.cluster:
        reasons.append((first.c[assignment.attributes[experiment.cluster].column].is_(None), NO_CLUSTER))
    assigned = sa.select(
        *(column for column in first.c if column.name not in ("seen_at", "excluded")),
        first.c.seen_at.label("assigned_at"),
        first.c.seen_at.label("entry"),
        sa.case(*reasons).label("left_out"),
        sa.case((first.c.first_seen < first.c.seen_at, 1), else_=0).label("treated_earlier"),
    )
    event = experiment.trigger or experiment.adoption
    if event is None or assignment.id_kind is None:
        return assigned
    kept = sources.warehouse.keep(assigned, "assigned", "First exposures")
    return _after_event(sources, kept, assignment.id_kind, event)


def _start(sources: Sources) -> int:
    """The start in microseconds. Where the assignment knows only dates, a start in mid-day takes in that whole day."""
    plan = sources.plan
    start = plan.dates.start
    if start and plan.assignment.time and sources.time(plan.experiment.assignment).daily:
        start = start.astimezone(plan.dates.zone).replace(hour=0, minute=0, second=0, microsecond=0)
    return micros(start) if start else -(2**62)


def _first_rows(sources: Sources, assignment: Assignment) -> Query:
    """Each unit's first row since the start, with `first_seen`, `in_several_arms` and `moved_at` from all its rows."""
    plan, dialect = sources.plan, sources.warehouse.dialect
    rows = assignment.query.subquery("assignment_rows")
    never = sa.cast(sa.null(), sa.BigInteger).label("moved_at")
    if assignment.id_kind is None or plan.assignment.time is None:
        alone = sa.literal(0).label("in_several_arms")
        return sa.select(rows, rows.c.seen_at.label("first_seen"), alone, never)

    def of_unit(aggregate: Any, table: sa.FromClause) -> Column:
        return aggregate.over(partition_by=table.c.unit)  # type: ignore[no-any-return]

    current = sa.case((rows.c.seen_at >= _start(sources), rows.c.label))
    several = of_unit(sa.func.min(current), rows) != of_unit(sa.func.max(current), rows)
    seen = sa.select(
        rows,
        of_unit(sa.func.min(rows.c.seen_at), rows).label("first_seen"),
        sa.case((several, 1), else_=0).label("in_several_arms"),
    ).subquery("seen")
    # Two arms at one instant: a hash decides, since the alphabet would favour one arm.
    unit = Value(seen.c.unit, assignment.id_kind, dialect).text()
    tie_break = sa.case((seen.c.in_several_arms == 1, dialect.hash(unit, seen.c.label)), else_=0)
    rest = [seen.c[column.name].nulls_last() for column in rows.c if column.name not in ("unit", "seen_at")]
    too_early = sa.case((seen.c.seen_at >= _start(sources), 0), else_=1)
    order = [too_early, seen.c.seen_at.nulls_last(), tie_break.nulls_last(), *rest]
    place = sa.func.row_number().over(partition_by=seen.c.unit, order_by=order).label("place")
    ranked = sa.select(seen, place).subquery("ranked")
    moved = never
    if plan.dates.ramps:
        first_label = of_unit(sa.func.max(sa.case((ranked.c.place == 1, ranked.c.label))), ranked)
        labelled = sa.select(ranked, first_label.label("first_label")).subquery("labelled")
        elsewhere = (labelled.c.label != labelled.c.first_label) & (labelled.c.seen_at >= _start(sources))
        moved_at = of_unit(sa.func.min(sa.case((elsewhere, labelled.c.seen_at))), labelled).label("moved_at")
        ranked = sa.select(labelled, moved_at).subquery("moves")
        moved = ranked.c.moved_at.label("moved_at")
    first = sa.select(*(ranked.c[column.name] for column in seen.c), moved)
    return first.where((ranked.c.place == 1) | ranked.c.unit.is_(None))


def _first_events(sources: Sources, assigned: sa.FromClause, id_kind: Kind, event: Trigger) -> sa.FromClause:
    """For each unit with such an event: `happened`, the first since its entry, and `ever`, the first that was read."""
    plan, experiment = sources.plan, sources.plan.experiment
    relation, time = sources[event.source], sources.time(event.source)
    since, until = plan.dates.start, plan.dates.horizon(experiment.sources[event.source].lag)
    if not experiment.adoption:
        until = plan.dates.cutoff(until)
    elif since:  # The pre-period is read too, to notice units that had already adopted.
        since -= experiment.pre_period
    key = relation.column(link_of(experiment, event.source).column)
    rows = sa.select(key.column.label("unit"), time.at.label("happened")).select_from(relation.table)
    events = rows.where(relation.matching(event.where), sources.between(event.source, since, until)).subquery("marks")
    units = link_units(sources, assigned, id_kind, event.source)
    is_after_entry = events.c.happened >= sources.clock.reading(units.table.c.entry, time.daily)
    query = sa.select(
        units.table.c.unit,
        sa.func.min(sa.case((is_after_entry, events.c.happened))).label("happened"),
        sa.func.min(events.c.happened).label("ever"),
    )
    joined = events.join(units.table, same_id(replace(key, column=events.c.unit), units.key))
    return query.select_from(joined).group_by(units.table.c.unit).subquery()


def _after_event(sources: Sources, assigned: sa.FromClause, id_kind: Kind, event: Trigger) -> Query:
    """Applies a trigger, which moves a unit's entry to its first such event, or an adoption, which makes the arms."""
    first = _first_events(sources, assigned, id_kind, event)
    if adoption := sources.plan.experiment.adoption:
        changed = _adoption_columns(sources, adoption, assigned, first)
    else:
        triggered = sources.clock.midnight(first.c.happened) if sources.time(event.source).daily else first.c.happened
        changed = {
            "entry": sa.case((triggered > assigned.c.entry, triggered), else_=assigned.c.entry),
            "left_out": sa.func.coalesce(assigned.c.left_out, sa.case((first.c.happened.is_(None), NOT_TRIGGERED))),
        }
    columns = [changed[each.name].label(each.name) if each.name in changed else each for each in assigned.c]
    return sa.select(*columns).select_from(assigned.outerjoin(first, first.c.unit == assigned.c.unit))


def _adoption_columns(
    sources: Sources, adoption: Adoption, assigned: sa.FromClause, first: sa.FromClause
) -> dict[str, Column]:
    """The columns that adoption changes. The arm is whether a unit adopted in time, and it enters once that is up."""
    dates, clock, daily = sources.plan.dates, sources.clock, sources.time(adoption.source).daily
    cutoff = dates.cutoff(dates.horizon(sources.plan.experiment.sources[adoption.source].lag))
    time_zero = clock.reading(assigned.c.entry, daily)
    deadline, entry = time_zero + micros(adoption.within), assigned.c.entry + micros(adoption.within)
    # Counted in dates, the time to adopt is an hour longer when the clocks go back.
    time_is_up = clock.midnight(deadline) if daily else deadline
    is_too_recent = deadline > clock.reading(cutoff, daily)
    return {
        "entry": sa.case((time_is_up > entry, time_is_up), else_=entry),
        "label": sa.case((first.c.happened < deadline, ADOPTION_ARMS[1]), else_=ADOPTION_ARMS[0]),
        "left_out": sa.func.coalesce(assigned.c.left_out, sa.case((is_too_recent, TOO_RECENT))),
        "treated_earlier": sa.case((first.c.ever < time_zero, 1), else_=0),
    }


def link_units(sources: Sources, enrolled: sa.FromClause, id_kind: Kind, source: str) -> LinkedUnits:
    """The enrolled units under the ids that a source uses.

    Through a mapping, each of those ids goes to the one unit that was assigned first, and so never to two arms.
    """
    experiment, dialect = sources.plan.experiment, sources.warehouse.dialect
    units = sa.select(enrolled).where(enrolled.c.left_out.is_(None)).subquery("units")
    unit, kind = Value(units.c.unit, id_kind, dialect), link_of(experiment, source).kind
    if kind == unit_kind(experiment) or experiment.mapping is None:
        return LinkedUnits(units, unit)
    mapping, ids = sources[experiment.mapping], ids_of(experiment, experiment.mapping)
    other = mapping.column(ids[kind])
    joined = units.join(mapping.table, same_id(mapping.column(ids[unit_kind(experiment)]), unit))
    order = [units.c.assigned_at, dialect.hash(unit.text()), units.c.unit]
    touch = sa.func.row_number().over(partition_by=other.column, order_by=order).label("touch")
    links = sa.select(units, other.column.label("other_id"), touch).select_from(joined)
    if experiment.sources[experiment.mapping].time:
        links = links.where(
            sources.between(
                experiment.mapping, None, sources.plan.dates.horizon(experiment.sources[experiment.mapping].lag)
            )
        )
    linked = links.subquery("linked")
    first = sa.select(linked).where(linked.c.touch == 1).subquery("first_touch")
    return LinkedUnits(first, replace(other, column=first.c.other_id))
