"""One row a unit: when it entered, in which arm, or why it was left out."""

from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

import sqlalchemy as sa

from liftwise.definitions.design import ADOPTION_ARMS
from liftwise.definitions.ids import ids_of, link_of, unit_kind
from liftwise.definitions.models import Trigger
from liftwise.warehouse.clock import micros
from liftwise.warehouse.engines.connection import Query
from liftwise.warehouse.engines.dialects import Column, Kind
from liftwise.warehouse.units.assignment import Assignment
from liftwise.warehouse.units.sources import Sources, same_id
from liftwise.warehouse.values import Value

NO_ID, NO_TIME, BEFORE_START, NO_CLUSTER, NOT_TRIGGERED, TOO_RECENT = range(-1, -7, -1)
"""Values of `left_out`, beside each exclusion's index. It is null for a unit that is in."""


@dataclass(frozen=True)
class Reach:
    """Units, each under every id by which one source's events belong to it."""

    table: sa.FromClause
    key: Value


def enrol(sources: Sources, assignment: Assignment) -> Query:
    """Adds entry, assigned_at, first_seen, in_several_arms, moved_at, treated_earlier and left_out."""
    plan, e = sources.plan, sources.plan.experiment
    first = _first_rows(sources, assignment).subquery("first_rows")
    reasons: list[tuple[Column, Any]] = [(first.c.unit.is_(None), NO_ID), (first.c.seen_at.is_(None), NO_TIME)]
    if plan.dates.start:
        reasons.append((first.c.seen_at < _start(sources), BEFORE_START))
    reasons.append((first.c.excluded.is_not(None), first.c.excluded))
    if e.cluster:
        reasons.append((first.c[assignment.attributes[e.cluster].column].is_(None), NO_CLUSTER))
    assigned = sa.select(
        *(column for column in first.c if column.name not in ("seen_at", "excluded")),
        first.c.seen_at.label("assigned_at"),
        first.c.seen_at.label("entry"),
        sa.case(*reasons).label("left_out"),
        sa.case((first.c.first_seen < first.c.seen_at, 1), else_=0).label("treated_earlier"),
    )
    event = e.trigger or e.adoption
    if event is None or assignment.id_kind is None:
        return assigned
    kept = sources.warehouse.keep(assigned, "assigned", "First exposures")
    return _after_event(sources, kept, assignment.id_kind, event)


def _start(sources: Sources) -> int:
    """Where the assignment knows only dates, a start in mid-day takes in that whole day."""
    plan = sources.plan
    start = plan.dates.start
    if start and plan.assignment.time and sources.time(plan.experiment.assignment).daily:
        start = start.astimezone(plan.dates.zone).replace(hour=0, minute=0, second=0, microsecond=0)
    return micros(start) if start else -(2**62)


def _first_rows(sources: Sources, assignment: Assignment) -> Query:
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
    toss = sa.case((seen.c.in_several_arms == 1, dialect.hash(unit, seen.c.label)), else_=0)
    rest = [seen.c[column.name].nulls_last() for column in rows.c if column.name not in ("unit", "seen_at")]
    too_early = sa.case((seen.c.seen_at >= _start(sources), 0), else_=1)
    order = [too_early, seen.c.seen_at.nulls_last(), toss.nulls_last(), *rest]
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


def _after_event(sources: Sources, assigned: sa.FromClause, id_kind: Kind, event: Trigger) -> Query:
    """Moves entry to a trigger, or makes the arms from adoption."""
    plan, clock, adoption = sources.plan, sources.clock, sources.plan.experiment.adoption
    relation, time = sources[event.source], sources.time(event.source)
    horizon = plan.dates.horizon(plan.experiment.sources[event.source].lag)
    since = plan.dates.start and plan.dates.start - (plan.experiment.pre_period if adoption else timedelta(0))
    key = relation.column(link_of(plan.experiment, event.source).column)
    bounds = sources.between(event.source, since, horizon if adoption else plan.dates.cutoff(horizon))
    events = sa.select(key.column.label("unit"), time.at.label("happened")).select_from(relation.table)
    marks = events.where(relation.matching(event.where), bounds).subquery("marks")
    units = reach(sources, assigned, id_kind, event.source)
    later = marks.c.happened >= clock.reading(units.table.c.entry, time.daily)
    earliest = [
        sa.func.min(sa.case((later, marks.c.happened))).label("happened"),
        sa.func.min(marks.c.happened).label("ever"),
    ]
    joined = marks.join(units.table, same_id(replace(key, column=marks.c.unit), units.key))
    firsts = sa.select(units.table.c.unit, *earliest).select_from(joined).group_by(units.table.c.unit).subquery()
    at = clock.midnight(firsts.c.happened) if time.daily else firsts.c.happened
    if adoption:
        within, zero = micros(adoption.within), clock.reading(assigned.c.entry, time.daily)
        # Counted in dates, the time to adopt is an hour longer when the clocks go back.
        over = clock.midnight(zero + within) if time.daily else zero + within
        closed = zero + within <= clock.reading(plan.dates.cutoff(horizon), time.daily)
        changed = {
            "entry": sa.case((over > assigned.c.entry + within, over), else_=assigned.c.entry + within),
            "label": sa.case((firsts.c.happened < zero + within, ADOPTION_ARMS[1]), else_=ADOPTION_ARMS[0]),
            "left_out": sa.func.coalesce(assigned.c.left_out, sa.case((sa.not_(closed), TOO_RECENT))),
            "treated_earlier": sa.case((firsts.c.ever < zero, 1), else_=0),
        }
    else:
        changed = {
            "entry": sa.case((at > assigned.c.entry, at), else_=assigned.c.entry),
            "left_out": sa.func.coalesce(assigned.c.left_out, sa.case((firsts.c.happened.is_(None), NOT_TRIGGERED))),
        }
    columns = [changed[each.name].label(each.name) if each.name in changed else each for each in assigned.c]
    return sa.select(*columns).select_from(assigned.outerjoin(firsts, firsts.c.unit == assigned.c.unit))


def reach(sources: Sources, enrolled: sa.FromClause, id_kind: Kind, source: str) -> Reach:
    """Through a mapping, each other id goes to the one unit that was assigned first: never to two arms."""
    e, dialect = sources.plan.experiment, sources.warehouse.dialect
    units = sa.select(enrolled).where(enrolled.c.left_out.is_(None)).subquery("units")
    unit, kind = Value(units.c.unit, id_kind, dialect), link_of(e, source).kind
    if kind == unit_kind(e) or e.mapping is None:
        return Reach(units, unit)
    mapping, ids = sources[e.mapping], ids_of(e, e.mapping)
    other = mapping.column(ids[kind])
    joined = units.join(mapping.table, same_id(mapping.column(ids[unit_kind(e)]), unit))
    order = [units.c.assigned_at, dialect.hash(unit.text()), units.c.unit]
    touch = sa.func.row_number().over(partition_by=other.column, order_by=order).label("touch")
    links = sa.select(units, other.column.label("other_id"), touch).select_from(joined)
    if e.sources[e.mapping].time:
        links = links.where(sources.between(e.mapping, None, sources.plan.dates.horizon(e.sources[e.mapping].lag)))
    linked = links.subquery("linked")
    first = sa.select(linked).where(linked.c.touch == 1).subquery("first_touch")
    return Reach(first, replace(other, column=first.c.other_id))
