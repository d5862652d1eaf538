"""Checks on who entered and on the data. Each message gives the value seen and, if it is off, what to do."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta

import numpy as np

from liftwise.definitions.plan import Plan
from liftwise.errors import Unestimable
from liftwise.modelling.comparison import Comparison, planned_shares
from liftwise.results.evidence import Enrolment, Evidence
from liftwise.results.result import CheckResult, Status
from liftwise.results.wording import count, listing, p_equals
from liftwise.stats.contrast import Contrast, Floats
from liftwise.stats.counts import independence_p_value, separation, split_p_value
from liftwise.stats.cuped import adjust
from liftwise.stats.inference import plain_p_value
from liftwise.stats.moments import Moments

ALARM = 0.001
"""The p-value below which a check speaks up."""
UNEVEN_PRESENCE = 0.01
"""The same, for the share of units that have a value."""
TELLING_ENTRY = 0.25
"""In a cohort: the share of an arm that entered on other days, above which entry gives the arm away."""
DOMINANT = 0.2
"""The share of a metric's variance that one unit may make."""
STALE = timedelta(days=1)


def enrolment_checks(plan: Plan, enrolment: Enrolment) -> Iterator[CheckResult]:
    e = plan.experiment
    if plan.randomized and plan.has_arms and not e.propensity:
        yield _sample_ratio(plan, enrolment)
        if enrolment.segments:
            yield _ratio_by_segment(enrolment)
    if plan.has_arms and plan.assignment.time and not e.propensity:
        yield _entry_times(plan, enrolment)
    if plan.randomized:
        yield from _inclusion(enrolment)
    if e.variant and (plan.assignment.time or enrolment.mixed_clusters):
        yield _multiple_arms(plan, enrolment)
    if e.variant:
        yield _unknown_arms(enrolment)
    if plan.assignment.unit or plan.assignment.time:
        yield _missing_ids(enrolment)
    if e.adoption or (plan.assignment.time and e.start):
        yield _early_exposure(plan, enrolment)


def _shares(arms: tuple[str, ...], counts: Floats) -> str:
    shares = counts / max(counts.sum(), 1e-300)
    return listing([f"{share:.1%} in {arm}" for arm, share in zip(arms, shares, strict=True)])


def _sample_ratio(plan: Plan, enrolment: Enrolment) -> CheckResult:
    counts, shares = enrolment.assigned.draws.sum(axis=0), planned_shares(plan, enrolment)
    by_phase = [split_p_value(counts[[phase]], shares[[phase]]) for phase in range(len(counts))]
    p, worst = split_p_value(counts, shares), int(np.argmin(by_phase))
    noun = "cluster" if enrolment.assigned_by_cluster else "unit"
    when = f"In phase {worst + 1} of {len(counts)}, the least even, the" if len(counts) > 1 else "The"
    seen = f"{when} {count(counts[worst].sum(), noun)} split {_shares(enrolment.arms, counts[worst])}"
    status: Status
    if plan.experiment.split is None:
        status, planned = "warn", ", against equal shares"
        advice = " If that was the plan, declare it with 'split'."
    else:
        status, planned = "fail", f"; the plan was {_shares(enrolment.arms, shares[worst])}"
        advice = (
            " Units are being lost or added in one arm, which biases every metric. Look for the cause in assignment "
            "and logging; if the split was changed on purpose, declare it in 'ramps'."
        )
    message = f"{seen}{planned} ({p_equals(p)})."
    return CheckResult("sample_ratio", status if p < ALARM else "pass", message + advice * (p < ALARM), p)


def _ratio_by_segment(enrolment: Enrolment) -> CheckResult:
    tables = {name: segment.counts.draws for name, segment in enrolment.segments.items()}
    p_values = {name: independence_p_value(table.swapaxes(0, 1)) for name, table in tables.items()}
    name = min(p_values, key=lambda each: p_values[each])
    p = min(p_values[name] * len(p_values), 1.0)
    if p >= ALARM:
        return CheckResult(
            "sample_ratio_by_segment", "pass", f"Every segment has the same mix of arms ({p_equals(p)}).", p
        )
    table = tables[name].sum(axis=1)
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    level = int(((table - expected) ** 2 / np.maximum(expected, 1)).sum(axis=1).argmax())
    message = (
        f"Where {name} is {enrolment.segments[name].levels[level]}, the split is "
        f"{_shares(enrolment.arms, table[level])}, unlike the rest ({p_equals(p)}). Look at logging there, and at "
        "whether the treatment changes this column."
    )
    return CheckResult("sample_ratio_by_segment", "warn", message, p)


def _entry_times(plan: Plan, enrolment: Enrolment) -> CheckResult:
    draws = enrolment.assigned.draws
    p = independence_p_value(draws.swapaxes(0, 1))
    if p >= ALARM:
        return CheckResult("entry_times", "pass", f"The arms entered on the same days ({p_equals(p)}).", p)
    apart = max(separation(draws[:, phase]) for phase in range(draws.shape[1]))
    seen = f"The arms entered on different days: {apart:.0%} of one arm would have to move to match ({p_equals(p)})."
    status: Status
    if plan.randomized:
        status = "fail" if p < ALARM**2 else "warn"
        advice = "Pooling such days is biased. If the split was changed, declare it in 'ramps'; else look at logging."
    elif apart > TELLING_ENTRY and not plan.experiment.adoption:
        status = "fail"
        advice = "Entry time gives the arm away. Define time zero alike in all arms; for an opt-in, use 'adoption'."
    else:
        status, advice = ("warn", "The models adjust for entry time. Check that time zero means the same in all arms.")
    return CheckResult("entry_times", status, f"{seen} {advice}", p)


def _inclusion(enrolment: Enrolment) -> Iterator[CheckResult]:
    """Uneven loss selects on the treatment, and fails; but an uneven exclusion may be the cure."""
    kept = enrolment.entered.draws.sum(axis=0)
    for reason, gone in enrolment.left_out.items():
        if reason in ("not triggered", "no cluster") or reason.startswith("excluded"):
            lost = gone.units if reason == "no cluster" else gone.draws
            p = independence_p_value(np.stack([kept, lost], axis=1))
            rates = lost.sum(axis=0) / np.maximum((kept + lost).sum(axis=0), 1)
            seen = listing([f"{rate:.1%} of {arm}" for arm, rate in zip(enrolment.arms, rates, strict=True)])
            advice = " The treatment may decide who is left out. Use a rule that it cannot affect." * (p < ALARM)
            status: Status = "pass" if p >= ALARM else "warn" if reason.startswith("excluded") else "fail"
            if reason == "no cluster" and status == "pass":
                status, advice = "warn", " They are left out: give each a cluster, if only of its own."
            yield CheckResult(
                "inclusion", status, f"{reason[0].upper()}{reason[1:]}: {seen} ({p_equals(p)}).{advice}", p
            )


def _warn_if(name: str, found: object, wrong: str, fine: str) -> CheckResult:
    return CheckResult(name, "warn", wrong) if found else CheckResult(name, "pass", fine)


def _some_units(number: int, enrolment: Enrolment) -> str:
    return f"{count(number, 'unit')} ({number / enrolment.entered.units.sum():.1%})"


def _multiple_arms(plan: Plan, enrolment: Enrolment) -> CheckResult:
    seen = []
    if enrolment.in_several_arms:
        seen.append(_some_units(enrolment.in_several_arms, enrolment))
    if enrolment.mixed_clusters and enrolment.assigned_by_cluster:
        seen.append(count(enrolment.mixed_clusters, "cluster"))
    stopped = "".join(
        f" A ramp moved the units of phase {phase + 1}, so its outcomes end on {plan.dates.day(stop)} in all arms."
        for phase, stop in enrolment.stops.items()
    )
    wrong = (
        f"Seen in several arms: {listing(seen)}. Each unit stays in its first, which keeps the comparison fair "
        f"but dilutes the effect. Assign by a steadier id.{stopped}"
    )
    return _warn_if("multiple_arms", seen, wrong, "No unit was seen in more than one arm.")


def _unknown_arms(enrolment: Enrolment) -> CheckResult:
    labels = ", ".join(f"{label} ({units:,})" for label, units in enrolment.unknown_arms.items())
    number = sum(enrolment.unknown_arms.values())
    wrong = f"Left out for being in no known arm: {count(number, 'unit')}, in {labels}. Add any real arm to 'split'."
    return _warn_if("unknown_arms", number, wrong, "Every unit is in a known arm.")


def _missing_ids(enrolment: Enrolment) -> CheckResult:
    rows = enrolment.without_id_or_time
    wrong = f"Dropped for having no id or no time: {count(rows, 'row')} of the assignment. Check its logging."
    return _warn_if("missing_ids", rows, wrong, "Every assignment row has an id and a time.")


def _early_exposure(plan: Plan, enrolment: Enrolment) -> CheckResult:
    what = "been exposed before the start"
    cure = "Their pre-period ends at that first exposure, so CUPED stays fair; early effects are not seen."
    if plan.experiment.adoption:
        what = "used the feature before time zero"
        cure = "Their history is not untreated: start the cohort at the launch, or exclude them."
    elif plan.experiment.pre_period_end == "start":
        cure = (
            "Their pre-period holds treated time, which biases CUPED: remove 'pre_period_end: start' or move "
            "'start' back."
        )
    wrong = f"{_some_units(enrolment.treated_earlier, enrolment)} had {what}. {cure}"
    return _warn_if("exposed_before_start", enrolment.treated_earlier, wrong, f"No unit had {what}.")


def _contrasts(moments: Moments, comparison: Comparison) -> Iterator[tuple[str, Contrast]]:
    cells = adjust(moments.merged(comparison.membership, axis=1))
    for code, variant in comparison.variants:
        with suppress(Unestimable):
            yield variant, cells.contrast(0, code)


def uneven_presence(plan: Plan, evidence: Evidence, comparison: Comparison) -> dict[tuple[str, str], str]:
    """By (metric, variant): where the share of units with no value differs between the arms."""
    uneven = {}
    for name, measured in evidence.metrics.items():
        for variant, contrast in _contrasts(measured.presence, comparison) if measured.presence else ():
            if (p := plain_p_value(contrast)) < UNEVEN_PRESENCE:
                empty = abs(1 - (contrast.baseline or 0.0))
                uneven[name, variant] = (
                    f"{name} has no value for {empty:.1%} of {comparison.names[0]} but "
                    f"{abs(empty - contrast.effect):.1%} of {variant} ({p_equals(p)}). A change could come from who "
                    "is missing, so it can neither win nor clear a guardrail. Use a metric that every unit has."
                )
    return uneven


def data_checks(plan: Plan, evidence: Evidence, comparison: Comparison) -> Iterator[CheckResult]:
    if plan.method in ("cuped", "difference"):
        yield from _pre_period_balance(evidence, comparison)
    if evidence.feeds:
        yield _unjoined(evidence)
        yield _stale(plan, evidence)
    yield from _dominance(plan, evidence)


def _pre_period_balance(evidence: Evidence, comparison: Comparison) -> Iterator[CheckResult]:
    firsts: dict[str, Moments] = {}
    # Among all units where possible: who has a value may depend on the treatment.
    for measured in sorted(evidence.metrics.values(), key=lambda each: each.presence is not None):
        for index, (origin, _) in enumerate(measured.covariates):
            if origin not in firsts and np.isfinite((moments := measured.overall.covariate(index)).squares).all():
                firsts[origin] = moments
    found = [
        (plain_p_value(contrast), origin, variant)
        for origin, moments in firsts.items()
        for variant, contrast in _contrasts(moments, comparison)
        if contrast.variance > 0 or abs(contrast.effect) > 1e-9
    ]
    if found:
        least, origin, variant = min(found)
        p = min(least * len(found), 1.0)
        message = f"The arms were alike before entry ({p_equals(p)})."
        if p < ALARM:
            message = (
                f"Before entry, {origin} already differed between {comparison.names[0]} and {variant} ({p_equals(p)}). "
                "If it is measured after entry, remove it from 'covariates'; if exposures are logged late, set "
                "'pre_period_end: start'. Otherwise check the randomisation."
            )
        yield CheckResult("pre_period_balance", "warn" if p < ALARM else "pass", message, p)


def _unjoined(evidence: Evidence) -> CheckResult:
    shares = {name: feed.unjoined / feed.rows for name, feed in evidence.feeds.items() if feed.rows}
    listed = listing([f"{share:.1%} of {name}" for name, share in shares.items()]) or "none were read"
    seen = f"Events that belong to no unit of this experiment: {listed}."
    advice = "That is right for a test on a sliver of traffic; otherwise check that the sources hold the same ids."
    fine = f"{seen} That is expected of a test on part of the traffic."
    return _warn_if("unjoined_events", max(shares.values(), default=0) >= 0.99, f"{seen} {advice}", fine)


def _stale(plan: Plan, evidence: Evidence) -> CheckResult:
    """A gap is suspect past a day, and past twenty of the source's usual gaps."""
    dates, late = plan.dates, []
    for name, feed in evidence.feeds.items():
        until = dates.cutoff(dates.horizon(plan.experiment.sources[name].lag))
        span = timedelta(days=len(evidence.enrolment.entered.units)) + plan.experiment.pre_period
        if feed.newest is None:
            late.append(f"{name} has no rows")
        elif until - feed.newest > max(STALE, 20 * span / feed.rows) + STALE * feed.daily:
            late.append(f"{name} ends on {dates.day(feed.newest)}, not {dates.last_day(until)}")
    wrong = f"Source {listing(late)}. Missing days dilute the effect: reload it, or declare its delay with 'lag'."
    return _warn_if("stale_source", late, wrong, "Every source reaches the last day read.")


def _dominance(plan: Plan, evidence: Evidence) -> Iterator[CheckResult]:
    shares = {}
    for outcome in (outcome for outcome in plan.outcomes if not outcome.is_quantile):
        measured = evidence.metrics.get(outcome.name)
        if measured and measured.overall.rows.sum() >= 100 and measured.peak not in (0, 1):
            shares[outcome.name] = measured.peak**2 / max(measured.overall.squares[..., 1, 1].sum(), 1e-300)
    if shares:
        noun = "cluster" if plan.experiment.cluster else "unit"
        heavy = [f"{share:.0%} of the variance of {name}" for name, share in shares.items() if share > DOMINANT]
        wrong = f"One {noun} makes {listing(heavy)}. See whether it is real, and consider 'cap: 0.999'."
        fine = f"No {noun} makes more than {max(shares.values()):.1%} of a metric's variance."
        yield _warn_if("dominant_units", heavy, wrong, fine)
