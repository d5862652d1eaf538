"""The census as evidence."""

from collections import Counter
from collections.abc import Callable
from datetime import timedelta

import numpy as np

from liftwise.results.evidence import Enrolment, Segment, UnitCounts
from liftwise.warehouse.clock import DAY, EPOCH, from_micros
from liftwise.warehouse.queries.layout import Reduced
from liftwise.warehouse.units.counts import Count, reason_left_out
from liftwise.warehouse.units.enrolment import NO_ID, NO_TIME, NOT_TRIGGERED
from liftwise.warehouse.units.table import Survey


def enrolment_of(survey: Survey, draws: Reduced) -> Enrolment:
    """`draws` is the mean, in every cell, of whether a unit leads its draw."""
    census, plan = survey.census, survey.plan
    codes, grid = census.arms.codes, (len(plan.splits), len(census.arms.names))
    known = [count for count in census.counts if count.label in codes and count.left_out not in (NO_ID, NO_TIME)]
    inside = [count for count in known if count.left_out is None]
    assigned = [count for count in known if count.left_out in (None, NOT_TRIGGERED)]
    first = min(count.day or 0 for count in assigned) // DAY
    days = max(count.entry_day or 0 for count in assigned) // DAY - first + 1

    def tally(counts: list[Count], day: Callable[[Count], int | None] | None = None) -> UnitCounts:
        table = np.zeros((2, days, *grid))
        for count in counts:
            index = (day(count) or 0) // DAY - first if day else 0
            table[:, index, count.phase, codes[str(count.label)]] += count.units, count.draws
        return UnitCounts(*(table if day else table[:, 0]))

    unknown: Counter[str] = Counter()
    for count in census.counts:
        if count.left_out is None and count.label not in codes:
            unknown[count.label or "(empty)"] += count.units
    reasons = sorted({count.left_out for count in known if count.left_out is not None})
    exclusions = list(plan.experiment.exclude)
    return Enrolment(
        arms=census.arms.names,
        control=census.arms.control,
        first_day=(EPOCH + timedelta(days=first)).date(),
        assigned=tally(assigned, lambda count: count.day),
        entered=tally(inside, lambda count: count.entry_day),
        left_out={
            reason_left_out(exclusions, reason): tally([count for count in known if count.left_out == reason])
            for reason in reasons
        },
        unknown_arms=dict(unknown.most_common(20)),
        without_id_or_time=sum(count.units for count in census.counts if count.left_out in (NO_ID, NO_TIME)),
        in_several_arms=sum(count.in_several_arms for count in inside),
        treated_earlier=sum(count.treated_earlier for count in inside),
        last_entry=from_micros(max(count.last_entry or 0 for count in assigned)),
        clusters=census.clusters and census.clusters.total,
        mixed_clusters=census.clusters.mixed if census.clusters else 0,
        assigned_by_cluster=bool(census.clusters and census.clusters.assigned),
        stops=census.stops,
        segments={
            name: Segment(
                survey.levels[name].labels, UnitCounts(m.units, (m.sums[..., 1] + m.centre[0] * m.units).round())
            )
            for name, m in draws.segments.items()
        },
    )
