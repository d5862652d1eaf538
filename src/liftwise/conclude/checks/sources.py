"""Checks on the sources of events."""

from collections.abc import Iterator
from datetime import timedelta

from liftwise.designs.check import CheckedRun, Finding, check, fine, warning
from liftwise.results.figures import listing

STALE = timedelta(days=1)


@check("unjoined_events", passed="events join")
def unjoined_events(run: CheckedRun) -> Iterator[Finding]:
    """Warns where almost none of a source's events belong to a unit of the experiment."""
    if not run.evidence.feeds:
        return
    shares = {name: source.unjoined / source.rows for name, source in run.evidence.feeds.items() if source.rows}
    listed = listing([f"{share:.1%} of {name}" for name, share in shares.items()]) or "none were read"
    seen = f"Events that belong to no unit of this experiment: {listed}."
    if max(shares.values(), default=0) >= 0.99:
        yield warning(
            f"{seen} That is right for a test on a sliver of traffic; otherwise check that the sources hold the "
            "same ids."
        )
    else:
        yield fine(f"{seen} That is expected of a test on part of the traffic.")


@check("stale_source", passed="sources fresh")
def stale_source(run: CheckedRun) -> Iterator[Finding]:
    """Warns where a source's last event is older than a day, and than twenty of its usual gaps."""
    dates, late = run.plan.dates, []
    span = timedelta(days=len(run.enrolment.entered.units)) + run.experiment.pre_period
    for name, source in run.evidence.feeds.items():
        until = dates.cutoff(dates.horizon(run.experiment.sources[name].lag))
        if source.newest is None:
            late.append(f"{name} has no rows")
            continue
        allowed = max(STALE, 20 * span / source.rows)
        if source.daily:
            allowed += STALE
        if until - source.newest > allowed:
            late.append(f"{name} ends on {dates.day(source.newest)}, not {dates.last_day(until)}")
    if late:
        yield warning(
            f"Source {listing(late)}. Missing days dilute the effect: reload it, or declare its delay with 'lag'."
        )
    elif run.evidence.feeds:
        yield fine("Every source reaches the last day read.")
