"""Numbers and names as people read them, the same in verdicts, pages and the terminal."""

from dataclasses import dataclass, replace
from math import floor, log10

from liftwise.results.figures import NOTHING as NOTHING
from liftwise.results.figures import arm as arm
from liftwise.results.figures import count as count
from liftwise.results.figures import day as day
from liftwise.results.figures import figure as figure
from liftwise.results.figures import instant as instant
from liftwise.results.figures import listing as listing
from liftwise.results.figures import p_equals as p_equals
from liftwise.results.figures import p_value as p_value
from liftwise.results.figures import percent as percent
from liftwise.results.figures import setting as setting
from liftwise.results.result import Effect, EffectSize, Estimate, MetricInfo, Result

VERDICTS = {
    "invalid": "Invalid",
    "review": "Review",
    "ship": "Ship",
    "dont_ship": "Do not ship",
    "keep_running": "Keep running",
    "no_effect": "No effect that matters",
}
METHODS = {
    "difference": "Naive, unadjusted",
    "cuped": "CUPED",
    "ipw": "Weighted (IPW)",
    "aipw": "Doubly robust",
    "dml": "Double ML",
    "iv": "Instrumented",
}
_PASSED = {
    "sample_ratio_by_segment": "ratio by segment",
    "inclusion": "even exclusions",
    "multiple_arms": "one arm each",
    "unknown_arms": "known arms",
    "missing_ids": "ids present",
    "exposed_before_start": "no early exposure",
    "pre_period_balance": "alike before entry",
    "unjoined_events": "events join",
    "stale_source": "sources fresh",
    "dominant_units": "no outlier dominates",
    "weight_concentration": "weights spread",
    "revealing_covariate": "no giveaway covariate",
}
_READINGS = {
    "win": "✓ better",
    "loss": "✕ worse",
    "unclear": "unclear",
    "cleared": "✓ cleared",
    "not_ruled_out": "! harm not ruled out",
    "breached": "✕ breached",
}
_ARMS_LISTED = 3


@dataclass(frozen=True)
class Shown:
    """A figure and its interval, which a table may set apart and a sentence runs together."""

    value: str = NOTHING
    interval: str = ""

    def __str__(self) -> str:
        return f"{self.value} ({self.interval})" if self.interval else self.value


def amount(value: float | None, metric: MetricInfo, precision: float | None = None, *, change: bool = False) -> str:
    """A level, or a change, which is signed and for a percentage is in points."""
    if value is None:
        return NOTHING
    if metric.format == "percent":
        return figure(100 * value, precision and 100 * precision, signed=change) + (" pts" if change else "%")
    if metric.format != "currency":
        return figure(value, precision, signed=change)
    if precision and precision >= 0.03:  # Tenths of a cent are shown only where the interval needs them.
        precision = max(precision, 0.1)
    text = figure(value, precision, signed=change, fewest=2 if (precision or abs(value) / 10) < 10 else 0)
    digits = text.lstrip("+−")
    return text.removesuffix(digits) + metric.currency + digits


def width(low: float | None, high: float | None) -> float | None:
    """Half an interval: how precisely the numbers beside it deserve to be shown."""
    return None if low is None or high is None else (high - low) / 2


def estimate_shown(estimate: Estimate | None, metric: MetricInfo, *, change: bool = True) -> Shown:
    if estimate is None:
        return Shown()
    precision, ends = width(estimate.low, estimate.high), (estimate.value, estimate.low, estimate.high)
    value, low, high = (amount(end, metric, precision, change=change) for end in ends)
    return Shown(value, "" if precision is None else f"{low.removesuffix(' pts')} to {high}")


def lift_shown(effect: EffectSize) -> Shown:
    if (precision := width(effect.lift_low, effect.lift_high)) is None:
        return Shown()
    value, low, high = (percent(end, precision) for end in (effect.lift, effect.lift_low, effect.lift_high))
    return Shown(value, f"{low} to {high}")


def total_shown(total: Estimate, metric: MetricInfo) -> Shown:
    """Summed over units, a share becomes a number of units. Digits that are only noise are rounded away."""
    if precision := width(total.low, total.high):
        ends = (total.value, total.low or 0.0, total.high or 0.0)
        total = Estimate(*(round(end, 1 - floor(log10(precision))) or end for end in ends))
    return estimate_shown(total, replace(metric, format="number") if metric.format == "percent" else metric)


def estimate_text(estimate: Estimate | None, metric: MetricInfo) -> str:
    return str(estimate_shown(estimate, metric))


def lift_speaks(effect: Effect) -> bool:
    """Whether the lift can stand for the effect. Of a negative baseline, few read it rightly."""
    return effect.lift_low is not None and (effect.control_mean or 0) > 0


def effect_shown(effect: Effect, metric: MetricInfo) -> Shown:
    """The lift, or else the absolute change."""
    return lift_shown(effect) if lift_speaks(effect) else estimate_shown(effect.absolute, metric)


def effect_text(effect: Effect, metric: MetricInfo) -> str:
    return str(effect_shown(effect, metric))


def mean_text(value: float | None, effect: Effect, metric: MetricInfo) -> str:
    return amount(value, metric, width(effect.ci_low, effect.ci_high))


def check_name(name: str, *, passed: bool = False) -> str:
    """Many checks are named after the fault, so one that passed is called by what is well."""
    return (_PASSED.get(name) if passed else None) or name.replace("_", " ")


def headline(result: Result) -> str:
    """The effect on the first primary metric, for each variant; of many, for the best."""
    effects = [effect for effect in result.headlines if effect.metric == result.headlines[0].metric]
    if not effects or result.verdict.status == "invalid":
        return NOTHING
    metric, among = result.metrics[effects[0].metric], ""
    if len(effects) > _ARMS_LISTED:
        effects, among = [max(effects, key=lambda each: gain(each, metric))], f", the best of {len(effects)}"
    each_arm = [
        f"{arm(each.variant, result.definition.get('variant'))} {effect_text(each, metric)}" for each in effects
    ]
    return f"{metric.label}: {'; '.join(each_arm)}{among}"


def gain(effect: Effect, metric: MetricInfo) -> float:
    """For ranking arms: more is better, and one with no estimate comes last."""
    if effect.estimate is None:
        return float("-inf")
    return effect.estimate if metric.direction == "increase" else -effect.estimate


def units_text(result: Result) -> str:
    total = count(sum(result.units.values()), "unit")
    if result.control is None:
        return total
    if len(result.units) > _ARMS_LISTED:
        return f"{total} in {len(result.units)} arms"
    column = result.definition.get("variant")
    return f"{total}: " + ", ".join(f"{units:,} in {arm(name, column)}" for name, units in result.units.items())


def confidence(result: Result) -> str:
    return f"{setting(1 - result.alpha)} interval"


def reading(effect: Effect, result: Result) -> tuple[str, str]:
    """An effect's standing in words, and its tone. Only a valid, randomised test earns the colours of a win."""
    status = result.verdict.status
    if status == "invalid":
        return "not to be used", "toned"
    if effect.standing is None:
        guards = effect.role == "guardrail" and effect.segment is None
        return (_READINGS["not_ruled_out"], "not_ruled_out") if guards else ("no interval", "toned")
    if effect.standing in ("win", "loss") and not result.randomized:
        return "▲ higher" if (effect.estimate or 0) > 0 else "▼ lower", "neutral"
    if (status, effect.standing, effect.role, effect.segment) == ("no_effect", "unclear", "primary", None):
        return "too small to matter", "toned"
    return _READINGS[effect.standing], effect.standing
