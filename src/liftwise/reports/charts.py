"""The geometry of charts. The templates draw it as SVG, so that it takes the page's colours in every mode."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from math import ceil, floor, log10
from statistics import median
from typing import Any

from liftwise.results import wording
from liftwise.results.result import Effect, Estimate, MetricInfo

WIDTH, HEIGHT = 440, 220
LEFT, RIGHT, TOP, BOTTOM = 66, 420, 10, 180


@dataclass(frozen=True)
class Scale:
    """From values to positions. Values beyond its ends are held at them."""

    low: float
    high: float
    start: float
    end: float

    @classmethod
    def around(cls, values: Iterable[float | None], start: float, end: float, margin: float = 0.06) -> "Scale":
        """It always holds zero."""
        known = [0.0, *(value for value in values if value is not None)]
        low, high = min(known), max(known)
        room = margin * (high - low) or 1.0
        return cls(low - room * bool(low or margin > 0.05), high + room, start, end)

    def __call__(self, value: float) -> float:
        share = (min(max(value, self.low), self.high) - self.low) / ((self.high - self.low) or 1)
        return round(self.start + share * (self.end - self.start), 2)

    def ticks(self, most: int = 5) -> list[float]:
        rough = ((self.high - self.low) or 1) / most
        power = 10.0 ** floor(log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
        return [index * step for index in range(ceil(self.low / step), floor(self.high / step) + 1)]


@dataclass(frozen=True)
class Plot:
    """A frame with axes. Ticks are (position, label)."""

    x: Scale
    y: Scale
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]

    def path(self, points: Iterable[tuple[float, float]]) -> str:
        return " ".join(f"{self.x(x)},{self.y(y)}" for x, y in points)


@dataclass(frozen=True)
class Trace:
    plot: Plot
    line: str
    band: str
    last: tuple[float, float]


def lift_scale(effects: Sequence[Effect], margins: Iterable[float | None] = ()) -> Scale:
    """In percent of a cell's width. After the first row, a very wide interval runs off the end."""
    ends = [end for effect in effects for end in (effect.lift_low, effect.lift_high) if end is not None]
    limit = 4 * median([abs(end) for end in ends]) if ends else 0.0
    lifts = [effect.lift for effect in effects if effect.lift_low is not None]
    lifts += [end for effect in effects[:1] for end in (effect.lift_low, effect.lift_high)]
    limits = [sign * margin for margin in margins if margin for sign in (-1, 1)]
    return Scale.around([*(min(max(end, -limit), limit) for end in ends), *lifts, *limits], 4, 96)


def estimate_scale(estimates: Iterable[Any]) -> Scale:
    """For effects or estimates in the metric's own units."""
    ends = [
        (each.ci_low, each.estimate, each.ci_high) if isinstance(each, Effect) else (each.low, each.value, each.high)
        for each in estimates
    ]
    return Scale.around([end for three in ends for end in three], 4, 96)


def tick_labels(scale: Scale, metric: MetricInfo | None = None, most: int = 5) -> list[tuple[float, str]]:
    """Changes in a metric; without one, relative lifts."""
    ticks = scale.ticks(most)
    precision = 10 * (ticks[1] - ticks[0]) if len(ticks) > 1 else None

    def label(value: float) -> str:
        if not value:
            return "0"
        return wording.amount(value, metric, precision, change=True) if metric else wording.percent(value, precision)

    return [(scale(value), label(value)) for value in ticks]


def _axis(keys: Sequence[Any]) -> tuple[Scale, list[tuple[float, str]], Callable[[Any], float]]:
    """Of dates, whole numbers or shares."""

    def number(key: Any) -> float:
        return float(key.toordinal() if isinstance(key, date) else key)

    scale = Scale(number(keys[0]), number(keys[-1]), LEFT, RIGHT)
    if isinstance(keys[0], date):
        step = 7 * ceil(len(keys) / 35) if len(keys) > 14 else ceil(len(keys) / 5)
        return scale, [(scale(number(day)), f"{day.day} {day:%b}") for day in keys[::step]], number
    if isinstance(keys[0], float):
        return scale, [(scale(share), f"{share:.0%}") for share in scale.ticks()], number
    return scale, [(scale(whole), f"{whole:.0f}") for whole in scale.ticks() if whole % 1 == 0], number


def trace(points: Sequence[tuple[Any, Estimate]], metric: MetricInfo) -> Trace:
    """The first days' bands are wide, so the scale is set by the later ones."""
    x, x_ticks, number = _axis([key for key, _ in points])
    settled = [estimate for _, estimate in points[len(points) // 6 :]]
    y = Scale.around([end for each in settled for end in (each.low, each.value, each.high)], BOTTOM, TOP)
    plot = Plot(x, y, x_ticks, tick_labels(y, metric))
    lows = [(number(key), each.low) for key, each in points if each.low is not None]
    highs = [(number(key), each.high) for key, each in points if each.high is not None]
    line = plot.path((number(key), each.value) for key, each in points)
    return Trace(plot, line, plot.path(lows + highs[::-1]), (x(number(points[-1][0])), y(points[-1][1].value)))


def enrolment(entered: dict[str, Sequence[tuple[date, int]]]) -> tuple[Plot, dict[str, str]]:
    x, x_ticks, number = _axis([day for day, _ in next(iter(entered.values()))])
    y = Scale.around([units for days in entered.values() for _, units in days], BOTTOM, TOP, margin=0.05)
    plot = Plot(x, y, x_ticks, [(y(value), f"{value:,.0f}") for value in y.ticks() if value % 1 == 0])
    return plot, {arm: plot.path((number(day), units) for day, units in days) for arm, days in entered.items()}


def mirrored(above: Sequence[int], below: Sequence[int]) -> tuple[Plot, list[tuple[float, float, float, float, bool]]]:
    """Two histograms over 0 to 1, each as shares of its own arm. Bars are (x, y, width, height, is_above)."""
    shares = [[sign * count / max(sum(counts), 1) for count in counts] for sign, counts in ((1, above), (-1, below))]
    x, y = Scale(0, 1, LEFT, RIGHT), Scale.around([*shares[0], *shares[1]], BOTTOM, TOP)
    x_ticks, y_ticks = [(x(v), f"{v:.1f}") for v in x.ticks()], [(y(v), f"{abs(v):.0%}") for v in y.ticks()]
    width = (RIGHT - LEFT) / len(above)
    bars = [
        (x(index / len(above)), y(max(share, 0)), width - 1, round(abs(y(share) - y(0)), 2), share > 0)
        for side in shares
        for index, share in enumerate(side)
        if share
    ]
    return Plot(x, y, x_ticks, y_ticks), bars


def love(balance: Sequence[Any], most: int = 14) -> tuple[Scale, list[Any]]:
    """The covariates that were, or are, furthest apart."""
    rows = sorted(balance, key=lambda row: -max(abs(row.before), 3 * abs(row.after)))[:most]
    ends = [0.12, *(abs(gap) for row in rows for gap in (row.before, row.after))]
    return Scale.around(ends, 4, 96, margin=0.05), sorted(rows, key=lambda row: -abs(row.before))
