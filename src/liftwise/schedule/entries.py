"""What a digest says of each experiment."""

from collections.abc import Iterator
from datetime import datetime, timedelta, tzinfo

from liftwise.conclude.effects import guardrail_state
from liftwise.definitions.plan import Plan
from liftwise.measure.reuse import WORDING, changed_keys
from liftwise.results import wording
from liftwise.results.digest import Entry
from liftwise.results.result import Result

OVERDUE = timedelta(days=7)
_DECISIVE_VERDICTS = ("ship", "dont_ship", "no_effect")


def broken_entry(name: str, message: str, title: str | None = None, owner: str | None = None) -> Entry:
    """The entry of an experiment that could not be analysed; `message` says why."""
    return Entry(name, title or name, "broken", f"It could not be analysed. {message}", owner=owner, errors=(message,))


def planned_entry(plan: Plan) -> Entry:
    """The entry of an experiment that has no data yet."""
    experiment, start = plan.experiment, plan.dates.start or plan.dates.as_of
    text = f"It starts on {wording.day(plan.dates.day(start))}."
    if start < plan.dates.as_of:
        text = "It has just started, and its first data is not due yet."
    return Entry(plan.name, experiment.title or plan.name, "planned", text, owner=experiment.owner)


def entry_of(
    plan: Plan, result: Result, earlier: Result | None, since: datetime, previous_group: str | None, zone: tzinfo
) -> Entry:
    """The entry of an analysed experiment.

    `earlier` is the run that readers saw last time, at `since`, under the heading `previous_group`. Dates are shown in
    `zone`, the readers' time zone.
    """
    group, text, details = _group(plan, result, since, previous_group), result.verdict.text, []
    decision = plan.experiment.decision
    if decision and plan.dates.decided:
        outcome = " ".join(filter(None, [decision.outcome.replace("_", " "), decision.variant]))
        text = f"Decided on {wording.day(decision.date)}: {outcome}. {decision.note or ''}".strip()
        details = [result.verdict.text if result.verdict.status == "invalid" else wording.headline(result)]
    elif group == "running":
        text, details = _progress_text(result), list(_running_details(result, earlier, zone))
    elif group == "breached":
        details = list(_breaches(plan, result))
    elif group == "overdue" and result.progress and result.progress.finish:
        details = [f"It has waited for a decision since {wording.day(result.progress.finish)}."]
    if result.errors:
        text, details = f"Not every metric could be computed. {' '.join(result.errors)}", [text]
    warnings = [wording.check_name(check.name) for check in result.checks if check.status != "pass"]
    already_told = result.verdict.status == "invalid" or (text == result.verdict.text and not result.randomized)
    if warnings and not already_told:
        details.append(f"See the checks: {wording.listing(list(dict.fromkeys(warnings)))}.")
    owner, verdict = plan.experiment.owner, result.verdict.status
    return Entry(plan.name, result.title, group, text, tuple(details), owner, result.run, verdict, result.errors)


def _group(plan: Plan, result: Result, since: datetime, previous_group: str | None) -> str:
    """Chooses the digest's heading for an experiment, as a key of `GROUPS`."""
    progress = result.progress
    if plan.dates.decided and not result.errors:
        # A decision may be written down days after its date, and is news all the same.
        is_news = previous_group not in ("decided", "closed") if previous_group else plan.dates.decided > since
        return "decided" if is_news else "closed"
    if result.errors or result.verdict.status == "invalid":
        return "broken"
    if any(_breaches(plan, result)):
        return "breached"
    if progress and progress.finished and progress.finish and plan.dates.day(result.as_of) >= progress.finish + OVERDUE:
        return "overdue"
    if progress is None or progress.finished or result.verdict.status in _DECISIVE_VERDICTS:
        return "ready"
    return "running"


def _breaches(plan: Plan, result: Result) -> Iterator[str]:
    """Yields a sentence for each guardrail that a variant has breached."""
    outcomes = {outcome.name: outcome for outcome in plan.outcomes}
    for effect in result.headlines:
        metric = result.metrics[effect.metric]
        if guardrail_state(outcomes[effect.metric], effect) == "breached":
            change, margin = wording.effect_text(effect, metric), wording.setting(metric.margin or 0)
            yield f"{effect.variant} changes {metric.label} by {change}; a loss of {margin} is tolerated."


def _progress_text(result: Result) -> str:
    """Says how many units a running experiment has, and how far it is from its end."""
    progress, units = result.progress, wording.count(sum(result.units.values()), "unit")
    if progress is None or progress.finish is None:
        return f"{units} so far, with no planned end."
    return f"{units} so far; {progress.share_done or 0:.0%} of the way to {wording.day(progress.finish)}."


def _running_details(result: Result, earlier: Result | None, zone: tzinfo) -> Iterator[str]:
    """Yields a running experiment's effect so far, and what has changed since the `earlier` run."""
    yield f"{wording.headline(result)}. Not final{'' if result.randomized else ', and not randomised'}."
    if earlier is None:
        return
    units = sum(result.units.values()) - sum(earlier.units.values())
    then = "It was invalid then" if earlier.verdict.status == "invalid" else f"Then, {wording.headline(earlier)}"
    yield f"Since {wording.day(earlier.as_of.astimezone(zone))}: {units:+,} units. {then}."
    changed = changed_keys(earlier.definition, result.definition)
    if keys := [key for key, kind in changed.items() if kind not in WORDING]:
        yield f"The definition has changed since then: {wording.listing(keys)}."
