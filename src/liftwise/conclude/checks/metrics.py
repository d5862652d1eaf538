"""Checks on the metrics' values."""

from collections.abc import Iterator

import numpy as np

from liftwise.conclude.checks.enrolment import ALARM
from liftwise.conclude.presence import plain_contrasts
from liftwise.designs import design_of
from liftwise.designs.check import CheckedRun, Finding, check, fine, warning
from liftwise.results.figures import listing, p_equals
from liftwise.stats.inference import plain_p_value
from liftwise.stats.moments import Moments

DOMINANT = 0.2
"""The share of a metric's variance that one unit may make."""


@check("pre_period_balance", passed="alike before entry")
def pre_period_balance(run: CheckedRun) -> Iterator[Finding]:
    """Whether the arms already differed in a covariate before entry, which randomisation should rule out."""
    if not design_of(run.plan).from_moments:
        return
    tests = [
        (plain_p_value(contrast), name, variant)
        for name, moments in _covariate_moments(run).items()
        for variant, contrast in plain_contrasts(moments, run.comparison)
        if contrast.variance > 0 or abs(contrast.effect) > 1e-9
    ]
    if not tests:
        return
    smallest, name, variant = min(tests)
    p_value = min(smallest * len(tests), 1.0)
    if p_value >= ALARM:
        yield fine(f"The arms were alike before entry ({p_equals(p_value)}).", p_value)
        return
    yield warning(
        f"Before entry, {name} already differed between {run.comparison.names[0]} and {variant} "
        f"({p_equals(p_value)}). If it is measured after entry, remove it from 'covariates'; if exposures are logged "
        "late, set 'pre_period_end: start'. Otherwise check the randomisation.",
        p_value,
    )


def _covariate_moments(run: CheckedRun) -> dict[str, Moments]:
    """By the metric or attribute that a covariate comes from: the moments of its first column.

    They are taken from a metric that every unit has where possible, since who has a value may depend on the arm.
    """
    found: dict[str, Moments] = {}
    for metric in sorted(run.evidence.metrics.values(), key=lambda each: each.presence is not None):
        for index, (name, _) in enumerate(metric.covariates):
            if name not in found and np.isfinite((moments := metric.overall.covariate(index)).squares).all():
                found[name] = moments
    return found


@check("dominant_units", passed="no outlier dominates")
def dominant_units(run: CheckedRun) -> Iterator[Finding]:
    """Warns where one unit makes much of a metric's variance."""
    shares = {
        name: metric.largest_share
        for name, metric in run.evidence.metrics.items()
        if metric.largest_share is not None and metric.overall.rows.sum() >= 100
    }
    noun = "cluster" if run.experiment.cluster else "unit"
    if heavy := [f"{share:.0%} of the variance of {name}" for name, share in shares.items() if share > DOMINANT]:
        yield warning(f"One {noun} makes {listing(heavy)}. See whether it is real, and consider 'cap: 0.999'.")
    elif shares:
        yield fine(f"No {noun} makes more than {max(shares.values()):.1%} of a metric's variance.")
