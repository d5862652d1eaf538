"""From each day's changes to the moments as they stood on every day, and on every day since entry."""

from datetime import date, timedelta
from math import ceil

import numpy as np

from liftwise.definitions.plan import Outcome, Plan
from liftwise.designs import design_of
from liftwise.results.evidence import Enrolment, Evidence, MetricEvidence, Timeline
from liftwise.stats.contrast import Floats, Ints
from liftwise.stats.moments import Moments
from liftwise.warehouse.clock import EPOCH
from liftwise.warehouse.queries.timelines import Activity, has_timeline, read_activity
from liftwise.warehouse.units.table import UnitTable

LONGEST = timedelta(days=400)


def measure_timelines(units: UnitTable, evidence: Evidence) -> dict[str, Timeline]:
    """Of the primary metrics of a randomised test."""
    plan = units.survey.plan
    span = plan.dates.day(plan.dates.cutoff(plan.dates.horizon())) - evidence.enrolment.first_day
    outcomes = [o for o in plan.outcomes if o.role == "primary" and o.name in evidence.metrics and has_timeline(o)]
    if not outcomes or not design_of(plan).from_moments or span > LONGEST:
        return {}
    activity = read_activity(units, outcomes)
    return {
        o.name: _timeline(plan, o, evidence.enrolment, evidence.metrics[o.name], activity[o.name]) for o in outcomes
    }


def _timeline(
    plan: Plan, outcome: Outcome, enrolment: Enrolment, measured: MetricEvidence, activity: Activity
) -> Timeline:
    dates, total = plan.dates, outcome.parts[0]
    horizon = total.horizon or dates.horizon()

    def index(day: date) -> int:
        return (day - enrolment.first_day).days

    phase, arm = activity.keys[:, :2].T
    entry, day = activity.keys[:, 2:].T + index(EPOCH.date())
    # Windows close in the order of entry, so the units that count are the earliest.
    counted = (measured.presence or measured.overall).units
    entered = np.diff(np.minimum(enrolment.entered.units.cumsum(axis=0), counted), axis=0, prepend=0)
    wait = ceil(total.window[1] / timedelta(days=1)) if total.window else 0
    entry_days = np.arange(len(entered))
    if total.window:
        last = max(min(index(dates.last_day(horizon)), len(entered) - 1 + wait), 0)
        booked, last_whole = entry + wait, np.full(len(counted), 10**6)
    else:
        ends = [min(dates.cutoff(horizon), enrolment.stops.get(each, horizon)) for each in range(len(counted))]
        last = max(index(dates.last_day(dates.cutoff(horizon))), 0)
        booked, last_whole = day, np.array([index(dates.day(end)) - 1 for end in ends])

    cumulative = _summed(activity.changes, (np.minimum(booked, last), phase, arm), (last + 1, *counted.shape))
    np.add.at(cumulative[..., 0, 0], np.minimum(entry_days + wait, last), entered)

    ages = wait + 1 if total.window else last + 1
    whole = (day <= last_whole[phase]) & (day - entry < ages)
    by_age = _summed(activity.today[whole], ((day - entry)[whole], phase[whole], arm[whole]), (ages, *counted.shape))
    cohorts = _summed(activity.changes, (entry, phase, arm), entered.shape)
    cohorts[..., 0, 0] = entered
    seen = entry_days[None, :, None] + np.arange(ages)[:, None, None] <= last_whole
    at_risk = np.einsum("aep,epk...->apk...", seen.astype(float), cohorts)
    for i, j in ((0, 0), (0, -1), (-1, 0), (-1, -1)):  # The count and the history are those of all units seen.
        by_age[..., i, j] = at_risk[..., i, j]
    return Timeline(enrolment.first_day, _moments(cumulative.cumsum(axis=0)), _moments(by_age))


def _summed(squares: Floats, cells: tuple[Ints, ...], grid: tuple[int, ...]) -> Floats:
    sums = np.zeros(grid + squares.shape[1:])
    np.add.at(sums, cells, squares)
    return sums


def _moments(squares: Floats) -> Moments:
    """Third moments of the outcome are not measured by day."""
    n, lead = squares[..., 0, 0], squares.shape[-1] - 1
    cubes = np.zeros((*n.shape, lead, lead, lead))
    cubes[..., 0, 0, 0] = n
    return Moments(np.zeros(lead), n, squares[..., 0, :], squares, cubes, n)
