"""Numbers as people read them, the same in verdicts, pages and the terminal."""

from dataclasses import replace
from datetime import date, datetime
from math import floor, log10

from liftwise.results.result import Effect, Estimate, MetricInfo, Result

NOTHING = "–"
VERDICTS = {
    "invalid": "Invalid",
    "review": "Review",
    "ship": "Ship",
    "dont_ship": "Do not ship",
    "keep_running": "Keep running",
    "no_effect": "No effect that matters",
}
METHODS = {
    "difference": "Naive",
    "cuped": "CUPED",
    "ipw": "Weighted (IPW)",
    "aipw": "Doubly robust",
    "dml": "Double ML",
    "iv": "Instrumented",
}
PASSED = {
    "multiple_arms": "one arm a unit",
    "unknown_arms": "known arms",
    "missing_ids": "ids present",
    "exposed_before_start": "no early exposure",
    "pre_period_balance": "alike before entry",
    "unjoined_events": "events join",
    "stale_source": "sources fresh",
    "dominant_units": "no dominant unit",
    "weight_concentration": "weights spread",
    "revealing_covariate": "no giveaway covariate",
}
"""For checks that are named after the fault: what it means to have passed."""
_STANDINGS = {
    "win": "✓ better",
    "loss": "✕ worse",
    "unclear": "unclear",
    "cleared": "✓ cleared",
    "not_ruled_out": "! harm not ruled out",
    "breached": "✕ breached",
}


def figure(value: float, precision: float | None = None, *, signed: bool = False, fewest: int = 0) -> str:
    """With two digits of `precision`, such as an interval's width; without it, three of the value's own."""
    if not value or (precision and abs(value) < precision * 1e-6):
        return "0"
    # A value is never rounded to zero: an interval that ends just short of it must read so.
    size = min(precision / 10, abs(value) * 1.9) if precision else abs(value) / 100
    decimals = max(-floor(log10(size)), fewest)
    digits = f"{abs(value):.2e}" if decimals > 8 or abs(value) >= 1e15 else f"{abs(value):,.{decimals}f}"
    return ("−" if value < 0 else "+" * signed) + digits


def amount(value: float | None, metric: MetricInfo, precision: float | None = None, *, change: bool = False) -> str:
    """A level, or a change, which is signed and for a percentage is in points."""
    if value is None:
        return NOTHING
    if metric.format == "percent":
        return figure(100 * value, precision and 100 * precision, signed=change) + (" pts" if change else "%")
    cents = 2 if metric.format == "currency" and (precision or abs(value) / 10) < 10 else 0
    text = figure(value, precision, signed=change, fewest=cents)
    if metric.format != "currency":
        return text
    digits = text.lstrip("+−")
    return text.removesuffix(digits) + metric.currency + digits


def percent(value: float | None, precision: float | None = None, *, signed: bool = True) -> str:
    if value is None:
        return NOTHING
    return figure(100 * value, 100 * min(precision or abs(value), 0.5), signed=signed) + "%"


def p_value(p: float | None) -> str:
    return NOTHING if p is None else "< 0.0001" if p < 0.0001 else f"{p:.4f}" if p < 0.1 else f"{p:.2f}"


def p_equals(p: float) -> str:
    return f"p {'' if p < 0.0001 else '= '}{p_value(p)}"


def width(low: float | None, high: float | None) -> float | None:
    """Half an interval: how precisely the numbers beside it deserve to be shown."""
    return None if low is None or high is None else (high - low) / 2


def estimate_text(estimate: Estimate, metric: MetricInfo) -> str:
    precision = width(estimate.low, estimate.high)
    value, low, high = (
        amount(v, metric, precision, change=True) for v in (estimate.value, estimate.low, estimate.high)
    )
    return value if precision is None else f"{value} ({low} to {high})"


def change_text(effect: Effect, metric: MetricInfo) -> str:
    return estimate_text(effect.absolute, metric) if effect.absolute else NOTHING


def total_text(total: Estimate, metric: MetricInfo) -> str:
    """Summed over units, a share becomes a number of units. Digits that are only noise are rounded away."""
    if precision := width(total.low, total.high):
        ends = (total.value, total.low or 0.0, total.high or 0.0)
        total = Estimate(*(round(end, 1 - floor(log10(precision))) for end in ends))
    return estimate_text(total, replace(metric, format="number") if metric.format == "percent" else metric)


def effect_text(effect: Effect, metric: MetricInfo) -> str:
    """The lift where it has an interval, and else the absolute change."""
    return change_text(effect, metric) if effect.lift_low is None else lift_text(effect)


def lift_text(effect: Effect) -> str:
    precision = width(effect.lift_low, effect.lift_high)
    value, low, high = (percent(v, precision) for v in (effect.lift, effect.lift_low, effect.lift_high))
    return value if precision is None else f"{value} ({low} to {high})"


def mean_text(value: float | None, effect: Effect, metric: MetricInfo) -> str:
    return amount(value, metric, width(effect.ci_low, effect.ci_high))


def count(number: float, noun: str) -> str:
    return f"{number:,.0f} {noun}{'' if number == 1 else 's'}"


def listing(items: list[str]) -> str:
    return f"{', '.join(items[:-1])} and {items[-1]}" if len(items) > 1 else "".join(items)


def day(when: date) -> str:
    return f"{when.day} {when:%b %Y}"


def instant(when: datetime) -> str:
    return f"{day(when)}, {when:%H:%M %Z}"


def headline(result: Result) -> str:
    """The effect on the first primary metric, for each variant."""
    effects = [effect for effect in result.headlines if effect.metric == result.headlines[0].metric]
    if not effects or result.verdict.status == "invalid":
        return NOTHING
    metric = result.metrics[effects[0].metric]
    return f"{metric.label}: " + "; ".join(f"{each.variant} {effect_text(each, metric)}" for each in effects)


def confidence(result: Result) -> str:
    return f"{100 * (1 - result.alpha):.6g}% interval"


def standing_text(effect: Effect, result: Result) -> str:
    if effect.standing is None:
        return "no interval"
    return "not to be used" if result.verdict.status == "invalid" else _STANDINGS[effect.standing]


def tone(effect: Effect, result: Result) -> str:
    """The colour that goes with the standing."""
    return "toned" if result.verdict.status == "invalid" else effect.standing or "toned"
