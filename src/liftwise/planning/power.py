"""The units and days that a test needs, from replayed history."""

from contextlib import suppress
from dataclasses import replace
from math import ceil

import numpy as np

from liftwise.definitions.plan import Outcome
from liftwise.errors import DataError, DefinitionError, Unestimable
from liftwise.planning.aa import History
from liftwise.results.planning import Sizing, Span
from liftwise.stats.cuped import adjust
from liftwise.stats.inference import Look
from liftwise.stats.moments import Moments
from liftwise.stats.power import detectable, power, variance_growth

WEEKS_TRIED = (1, 2, 4, 8)


def size(history: History, wanted: float) -> list[Sizing]:
    """Returning units make neither the count nor the variance grow evenly, so several lengths are replayed."""
    plan, mde = history.planned, history.planned.experiment.mde
    if not mde:
        raise DefinitionError("Give the smallest lift that matters: add 'mde: 3%', or --set mde=3%.")
    if not 0.5 <= wanted < 1:
        raise DefinitionError(f"A power of {wanted} is not between 0.5 and 1. The usual one is 0.8.")
    replays = {history.days: history.moments(history.plan(), 1)}
    for days in (7 * weeks for weeks in WEEKS_TRIED if plan.timed and 7 * weeks != history.days):
        with suppress(DataError):
            replays[days] = history.moments(history.plan(days), 1)
    sizings = []
    for outcome in (outcome for outcome in plan.outcomes if outcome.role == "primary"):
        sizing, spans, reasons = Sizing(plan.name, outcome.name, mde, wanted, history.split), {}, {}
        for days, (moments, errors, units) in sorted(replays.items()):
            try:
                if outcome.name in errors:
                    raise Unestimable(errors[outcome.name])
                spans[days] = _span(history, sizing, outcome, moments[outcome.name], days, units)
            except Unestimable as reason:
                reasons[days] = str(reason)
        if planned := spans.get(history.days):
            units, tried = ceil(planned.units * (planned.detectable_lift / mde) ** 2), tuple(spans.values())
            sizing = replace(sizing, units=units, days=_days_needed(tried, mde), planned=planned, spans=tried)
        sizings.append(replace(sizing, reason=reasons.get(history.days)))
    return sizings


def _span(history: History, sizing: Sizing, outcome: Outcome, moments: Moments, days: int, units: int) -> Span:
    plan, e = history.planned, history.planned.experiment
    adjusted, plain = adjust(moments, range(moments.covariates)), adjust(moments)
    mean, left, whole = (float(cell[0, 0]) for cell in (plain.value, adjusted.variance, plain.variance))
    if not (left > 0 and mean):
        raise Unestimable("Its mean is zero in this history, or it does not vary, so no lift can be sized.")
    lift = sizing.mde if outcome.metric.direction == "increase" else -sizing.mde
    control, *variants = history.split.values()
    added = whole * (variance_growth(lift, mean if moments.is_yes_or_no else None) - 1)
    se = (left / control + max(left + added, left / 2) / min(variants)) ** 0.5 / abs(mean)
    look = Look.last() if plan.timed and e.peeking == "anytime" else Look()
    tests = 1 if e.correction == "none" else len(e.primary) * len(variants)
    critical = look.critical(e.alpha / tests, float(adjusted.df[0, 0]))
    reach, chance = detectable(se, critical, sizing.power), power(sizing.mde, se, critical)
    return Span(days if plan.timed else None, units, mean, 1 - left / whole, reach, chance)


def _days_needed(spans: tuple[Span, ...], mde: float) -> int | None:
    """Between replayed lengths, and past the last, the detectable lift follows a power of the length."""
    points = np.log([(span.days, span.detectable_lift) for span in spans if span.days])
    if len(points) < 2:
        return None
    enough = np.flatnonzero(points[:, 1] <= np.log(mde))
    if len(enough) and enough[0] == 0:
        return spans[0].days
    (x0, y0), (x1, y1) = points[enough[0] - 1 : enough[0] + 1] if len(enough) else points[[0, -1]]
    days = x1 + (np.log(mde) - y1) * (x1 - x0) / (y1 - y0) if y1 < y0 else np.inf
    return ceil(np.exp(days)) if days < np.log(3650) else None
