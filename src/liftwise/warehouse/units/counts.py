"""Counts who entered, and learns what the later statements must know of them. It reads no metric's events."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise
from math import isfinite
from typing import Any, NamedTuple

import sqlalchemy as sa

from liftwise.definitions.plan import MetricPart
from liftwise.errors import DataError, NoUnits
from liftwise.warehouse.clock import from_micros
from liftwise.warehouse.units.arms import Arms, match_arms, too_many_arms
from liftwise.warehouse.units.assignment import Assignment
from liftwise.warehouse.units.enrolment import NO_ID, NO_TIME, NOT_TRIGGERED, enrol
from liftwise.warehouse.units.sources import Sources

_MOST_ROWS = 200_000
_MIXED_CLUSTERS = 0.1
_FEW, _MANY = 0.01, 0.1


class Count(NamedTuple):
    """Units that share a fate, a label, days of assignment and of entry, and a phase."""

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


class Clusters(NamedTuple):
    total: int
    mixed: int
    assigned: bool
    """Whether arms were assigned by cluster, rather than within clusters."""


@dataclass(frozen=True)
class Census:
    enrolled: sa.FromClause
    """The enrolment, with `phase` and `leads`, which is 1 for one unit of each draw."""
    counts: list[Count]
    arms: Arms
    clusters: Clusters | None
    first_seen: datetime
    stops: dict[int, datetime]
    """By phase: the ramp that moved its units to another arm, where its outcomes end."""
    means: dict[str, float]
    """Of the numeric attributes that have values."""
    incomplete: set[str | MetricPart]
    """The attributes, and the totals from tables of units, that some unit lacks."""


def take_census(sources: Sources, assignment: Assignment) -> Census:
    plan, warehouse = sources.plan, sources.warehouse
    enrolled, clusters = phased_enrolment(sources, assignment)
    rows = [row._mapping for row in warehouse.rows(_count(sources, assignment, enrolled), "Count the units")]
    if len(rows) >= _MOST_ROWS:
        raise too_many_arms(plan.experiment)
    _refuse_repeats(sources, assignment, enrolled, rows)
    counts = [Count(*(_whole(row[field]) for field in Count._fields)) for row in rows]
    inside = [row for row in rows if row["left_out"] is None]
    _refuse_empty(sources, counts)
    seen: Counter[str] = Counter()
    for count in counts:
        if count.label and count.left_out in (None, NOT_TRIGGERED):
            seen[count.label] += count.units
    means, incomplete = _summarise(assignment, inside)
    return Census(
        enrolled=enrolled,
        counts=counts,
        arms=match_arms(plan.experiment, seen, assignment.label_kind),
        clusters=clusters,
        first_seen=from_micros(min(row["first_seen"] for row in inside)),
        stops=_stops(sources, inside),
        means=means,
        incomplete=incomplete,
    )


def phased_enrolment(sources: Sources, assignment: Assignment) -> tuple[sa.FromClause, Clusters | None]:
    query, warehouse = enrol(sources, assignment), sources.warehouse
    if _is_at_hand(sources, assignment):
        enrolled: sa.FromClause = query.subquery("unit_rows")
    else:
        enrolled = warehouse.keep(query, "enrolled", "One row a unit")
    clusters = _clusters(sources, assignment, enrolled)
    return _with_phases(sources, assignment, enrolled, bool(clusters and clusters.assigned)), clusters


def _is_at_hand(sources: Sources, assignment: Assignment) -> bool:
    """Whether a frame's or a file's rows are the units as they stand, so that a copy would gain nothing. Users' SQL
    may be slow or random, and is run only once."""
    source, e = sources.plan.assignment, sources.plan.experiment
    work = source.time, source.columns, source.where, e.where, e.exclude, e.trigger, e.adoption, assignment.copies
    return bool(source.file or source.table in sources.warehouse.frames) and not any(work)


def _whole(value: Any) -> Any:
    return value if value is None or isinstance(value, str) else int(value)


def _clusters(sources: Sources, assignment: Assignment, enrolled: sa.FromClause) -> Clusters | None:
    name = sources.plan.experiment.cluster
    if name is None:
        return None
    mixed = sa.case((sa.func.min(enrolled.c.label) != sa.func.max(enrolled.c.label), 1))
    each = (
        sa.select(sa.case((sa.func.count() > 1, 1)).label("several"), mixed.label("mixed"))
        .where(enrolled.c.left_out.is_(None))
        .group_by(enrolled.c[assignment.attributes[name].column])
        .subquery()
    )
    query = sa.select(sa.func.count(), sa.func.count(each.c.several), sa.func.count(each.c.mixed))
    ((total, several, mixed_clusters),) = sources.warehouse.rows(query, "Count the clusters")
    return Clusters(total, mixed_clusters, assigned=mixed_clusters <= _MIXED_CLUSTERS * several)


def _with_phases(sources: Sources, assignment: Assignment, enrolled: sa.FromClause, by_cluster: bool) -> sa.FromClause:
    drawn_at: Any = enrolled.c.assigned_at
    leads: Any = sa.literal(1)
    if by_cluster:
        cluster = enrolled.c[assignment.attributes[str(sources.plan.experiment.cluster)].column]
        draw = [cluster, enrolled.c.label, sa.func.nullif(enrolled.c.left_out, NOT_TRIGGERED)]
        rest = [enrolled.c[attribute.column].nulls_last() for attribute in assignment.attributes.values()]
        place = sa.func.row_number().over(partition_by=draw, order_by=[drawn_at, enrolled.c.unit, *rest])
        drawn_at, leads = sa.func.min(drawn_at).over(partition_by=draw), sa.case((place == 1, 1), else_=0)
    query = sa.select(enrolled, sources.clock.phase(drawn_at).label("phase"), leads.label("leads"))
    return sources.warehouse.keep(query, "phased", "Clusters") if by_cluster else query.subquery("enrolled")


def _count(sources: Sources, assignment: Assignment, enrolled: sa.FromClause) -> Any:
    clock, total = sources.clock, sa.func.sum
    days = [
        clock.day(enrolled.c.assigned_at).label("day"),
        clock.day(enrolled.c.entry).label("entry_day"),
        clock.phase(enrolled.c.moved_at).label("moved_in"),
    ]
    c = sa.select(enrolled, *days).subquery("dated").c
    keys = [c.left_out, c.label, c.day, c.entry_day, c.phase, c.moved_in]
    columns = [
        sa.func.count().label("units"),
        total(c.leads).label("draws"),
        total(c.in_several_arms).label("in_several_arms"),
        total(c.treated_earlier).label("treated_earlier"),
        sa.func.max(c.entry).label("last_entry"),
        sa.func.min(c.first_seen).label("first_seen"),
        sa.func.count(c.moved_at).label("moved"),
    ]
    for name in assignment.copies.values():
        repeated = sa.case((c[name] > 1, sources.warehouse.dialect.text(c.unit)))
        columns.append(sa.func.min(repeated).label(f"{name}_example"))
    columns += [sa.func.count(c[name]).label(f"{name}_count") for name in assignment.own_values.values()]
    for attribute in assignment.attributes.values():
        columns.append(sa.func.count(c[attribute.column]).label(f"{attribute.column}_count"))
        if not attribute.is_label:
            columns.append(total(c[attribute.column]).label(f"{attribute.column}_sum"))
    return sa.select(*keys, *columns).group_by(*keys).limit(_MOST_ROWS)


def _refuse_repeats(sources: Sources, assignment: Assignment, enrolled: sa.FromClause, rows: list[Any]) -> None:
    """The joined tables come first, since a repeat in one of them repeats the assignment's row too."""
    found = {source: [row[f"{column}_example"] for row in rows] for source, column in assignment.copies.items()}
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


def _refuse_empty(sources: Sources, counts: list[Count]) -> None:
    plan, e = sources.plan, sources.plan.experiment
    untimed = sum(count.units for count in counts if count.left_out == NO_TIME)
    if untimed and not plan.randomized:
        raise DataError(
            f"{untimed:,} units have an empty '{plan.assignment.time}'. A cohort needs a time zero that is "
            "defined alike in every arm: give all units one, and use 'adoption' for an opt-in feature."
        )
    if any(count.left_out is None for count in counts):
        return
    if plan.dates.start and plan.dates.as_of <= plan.dates.start:
        raise NoUnits(f"The experiment starts on {plan.dates.day(plan.dates.start)}: there is no data yet.")
    if not counts:
        picked = f" where {e.where}" if e.where else ""
        before = f" before {plan.dates.cutoff(plan.dates.horizon()):%Y-%m-%d %H:%M} UTC" if plan.assignment.time else ""
        raise NoUnits(f"Source '{e.assignment}' has no rows{picked}{before}. Check the source, 'where' and the dates.")
    reasons: Counter[str] = Counter()
    for count in counts:
        reasons[reason_left_out(list(e.exclude), count.left_out or 0)] += count.units
    raise NoUnits(f"Every unit was left out ({', '.join(f'{why}: {n:,}' for why, n in reasons.items())}).")


def reason_left_out(exclusions: list[str], left_out: int) -> str:
    built_in = ["no id", "no time", "exposed only before the start", "no cluster", "not triggered", "too recent"]
    return f"excluded as {exclusions[left_out]}" if left_out >= 0 else built_in[NO_ID - left_out]


def _summarise(assignment: Assignment, rows: list[Any]) -> tuple[dict[str, float], set[str | MetricPart]]:
    def summed(column: str) -> Any:
        return sum(row[column] or 0 for row in rows)

    means, units = {}, summed("units")
    incomplete: set[str | MetricPart] = {
        total for total, column in assignment.own_values.items() if summed(f"{column}_count") < units
    }
    for name, attribute in assignment.attributes.items():
        present = summed(f"{attribute.column}_count")
        if present < units:
            incomplete.add(name)
        if present and not attribute.is_label:
            means[name] = summed(f"{attribute.column}_sum") / present
            if not isfinite(means[name]):
                raise DataError(f"'{name}' holds infinite values. Correct them, or make them empty in 'columns'.")
    return means, incomplete


def _stops(sources: Sources, rows: list[Any]) -> dict[int, datetime]:
    """A ramp moved a phase's units if they turn up in another arm much faster after it than strays did before,
    or if the split changed and a good share of them did."""
    plan = sources.plan
    stops: dict[int, datetime] = {}
    if not plan.dates.ramps:
        return {}
    first = from_micros(min(row["day"] for row in rows))
    lengths = [b - a for a, b in pairwise([first, *plan.dates.ramps, plan.dates.cutoff(plan.dates.horizon())])]
    for phase in range(len(plan.dates.ramps)):
        own = [row for row in rows if row["phase"] == phase]
        units = sum(row["units"] for row in own)
        moved = [sum(row["moved"] for row in own if row["moved_in"] == later) for later in range(len(lengths))]
        for later in range(phase + 1, len(lengths)) if units else ():
            # A unit is there for half of its own phase. Two more strays allow for chance.
            strays = (moved[phase] + 2) * lengths[later] / (max(lengths[phase], timedelta(hours=1)) / 2)
            faster = moved[later] >= max(_FEW * units, 3 * strays)
            many = moved[later] >= max(_MANY * units, 2 * moved[phase]) and plan.splits[later] != plan.splits[later - 1]
            if faster or many:
                stops.setdefault(phase, plan.dates.ramps[later - 1])
    return stops
