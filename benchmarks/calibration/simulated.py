"""Simulated experiments with known effects.

A single-look design maps (random, true lift) to (headline effect, true control mean). A daily design maps a
random generator and the days of reading to whether a null experiment ever got a verdict.
"""

from functools import partial

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtri

from benchmarks.calibration.harness import DAYS, Rate, decides, misses, plan_on, read
from liftwise.stats.inference import Look
from liftwise.stats.moments import Moments
from liftwise.stats.quantiles import OrderStatistics, quantile_cells

LIFT = 0.1


def _moments(columns, arm, **options):
    return Moments.of(np.column_stack(columns).astype(float), arm.astype(int), (1, 2), **options)


def _shoppers(random, size, lift):
    """(orders, revenue) now and in the pre-period. The means now are 0.5 and 25, before the lift."""
    pace, basket = random.gamma(0.6, 1 / 0.6, size), 50 * random.lognormal(-0.125, 0.5, size)
    periods = []
    for rate, factor in ((0.5, 1 + lift), (1.0, 1)):
        orders = random.poisson(rate * pace)
        periods.append((orders, factor * basket * random.gamma(2 * orders, 0.5)))
    return periods


def revenue(random, lift, *, size, share, ratio=False):
    """Simulates skewed revenue with pre-period covariates. With `ratio`, the metric is revenue per order."""
    arm = random.random(size) < share
    (orders, spent), history = _shoppers(random, size, lift * arm)
    outcome = [spent, orders] if ratio else [spent]
    columns = [*outcome, *history[::-1], *np.sqrt(history)]
    return read(plan_on(), _moments(columns, arm, ratio=ratio)), 50 if ratio else 25


def conversion(random, lift, *, size, share, rate):
    """Simulates a yes/no outcome whose control rate is `rate`. `share` is the variant's share of the units."""
    arm = random.random(size) < share
    return read(plan_on(), _moments([random.random(size) < rate * (1 + lift * arm)], arm)), rate


def clusters(random, lift, *, count, spread):
    """Half of the variance is the cluster's; `spread` is the standard deviation of its log size."""
    cluster = np.repeat(np.arange(count), np.ceil(20 * random.lognormal(0, spread, count)).astype(int))
    arm, level = (random.permutation(count) % 2)[cluster], random.normal(size=(2, count))[:, cluster]
    history = level[0] + random.normal(size=len(cluster))
    y = 10 * (1 + lift * arm) + 0.7 * level.sum(axis=0) + random.normal(size=len(cluster))
    return read(plan_on(), _moments([y, history], arm, cluster=cluster)), 10


def ramp(random, lift):
    """From 95/5 to 50/50, while the baseline doubles. The effect is the same in both phases."""
    phase = np.repeat([0, 1], [3000, 1500])
    arm = random.random(len(phase)) < np.where(phase, 0.5, 0.05)
    history = random.exponential(5, len(phase))
    y = 5 + 10 * phase + 10 * lift * arm + history + random.normal(0, 5, len(phase))
    moments = Moments.of(np.column_stack([y, history]), 2 * phase + arm, (2, 2))
    weights = moments.rows.prod(axis=1) / moments.rows.sum(axis=1)
    effect = read(plan_on(phases=2), moments)
    return effect, 10, np.average([10, 20], weights=weights)


def quantile(random, lift, *, q, step=None):
    """A unit's events share half of their log-variance. With `step`, values are rounded, and so tied."""
    unit = np.repeat(np.arange(1500), random.geometric(0.25, 1500))
    arm = (random.random(1500) < 0.5)[unit]
    values = np.exp(0.5 * random.normal(size=1500)[unit] + 0.5 * random.normal(size=len(unit)))
    truth = np.exp(0.5**0.5 * ndtri(q))
    if step:
        values, truth = np.ceil(values / step) * step, np.ceil(truth / step) * step
    values *= 1 + lift * arm
    ranked = {(0, a): OrderStatistics(np.arange(1.0, (arm == a).sum() + 1), np.sort(values[arm == a])) for a in (0, 1)}
    limits = np.array([values_of_arm.quantile(q) for values_of_arm in ranked.values()])
    below = _moments([values <= limits[arm.astype(int)]], arm, cluster=unit)
    return read(plan_on(agg="quantile"), below, quantiles=quantile_cells(q, ranked, below)), truth


SINGLE_LOOK = {
    "Revenue with CUPED, 4,000 units, 50/50": partial(revenue, size=4000, share=0.5),
    "Revenue with CUPED, 4,000 units, 90/10": partial(revenue, size=4000, share=0.1),
    "Order value (a ratio) with CUPED, 4,000 units, 50/50": partial(revenue, size=4000, share=0.5, ratio=True),
    "Order value (a ratio) with CUPED, 4,000 units, 90/10": partial(revenue, size=4000, share=0.1, ratio=True),
    "Conversion of 0.2%, 20,000 units, 50/50": partial(conversion, size=20_000, share=0.5, rate=0.002),
    "Conversion of 0.2%, 30,000 units, 90/10": partial(conversion, size=30_000, share=0.1, rate=0.002),
    "Median over events, 1,500 units": partial(quantile, q=0.5),
    "90th percentile over events, 1,500 units": partial(quantile, q=0.9),
    "90th percentile of tied values": partial(quantile, q=0.9, step=0.25),
    "30 clusters of one size": partial(clusters, count=30, spread=0),
    "30 clusters of very different sizes": partial(clusters, count=30, spread=1),
    "200 clusters of very different sizes": partial(clusters, count=200, spread=1),
    "A ramp from 95/5 to 50/50": ramp,
}


def single_look(design, runs):
    """Measures three rates: false positives with no effect, misses of the true effect, and misses of the true lift."""
    random = np.random.default_rng(0)
    null = [design(random, 0.0)[0] for _ in range(runs)]
    absolute, relative = [], []
    for effect, scale, *baseline in (design(random, LIFT) for _ in range(runs)):
        absolute.append(misses(effect.ci_low, effect.ci_high, LIFT * scale))
        relative.append(misses(effect.lift_low, effect.lift_high, LIFT * scale / (baseline or [scale])[0]))
    return Rate.of([misses(each.ci_low, each.ci_high, 0) for each in null]), Rate.of(absolute), Rate.of(relative)


def _ever_decides(moments_on, entered, days, window=None):
    """Whether a reading on one of `days`, or on a later day while windows close, gives a win or a loss.

    It is None if no reading had an interval, because a method that never answers is not thereby right.
    """
    answered = False
    for day in [*days, *range(DAYS + 1, DAYS + (window or 0) + 1)]:
        effect = read(plan_on(day, window=window and f"{window}d"), moments_on(day), entered[:day])
        if decides(effect):
            return True
        answered = answered or effect.ci_low is not None
    return False if answered else None


def fixed_outcomes(random, days, *, daily, share, draw, window=None):
    """Each unit's outcome is known once, at entry or when its window closes."""
    arm = random.random(DAYS * daily) < share
    cell = 2 * np.repeat(np.arange(DAYS), daily) + arm
    by_day = Moments.of(draw(random, len(arm))[:, None].astype(float), cell, (DAYS, 1, 2))
    known = by_day.merged(np.tri(DAYS + (window or 0), DAYS, -(window or 0)), axis=0)
    return _ever_decides(lambda day: known[day - 1], by_day.units, days, window)


def growing_totals(random, days, *, size=2800):
    """Units keep buying after they enter, so that every total changes every day."""
    entry, arm = np.sort(random.integers(0, DAYS, size)), random.random(size) < 0.5
    pace = random.gamma(0.6, 0.1, size)
    spent = random.gamma(2 * random.poisson(pace * (np.arange(DAYS)[:, None] >= entry)), 25).cumsum(axis=0)
    history = random.poisson(56 * pace)
    entered = np.bincount(2 * entry + arm, minlength=2 * DAYS).reshape(DAYS, 1, 2).astype(float)

    def moments_on(day):
        inside = slice(np.searchsorted(entry, day))
        return _moments([spent[day - 1, inside], history[inside]], arm[inside])

    return _ever_decides(moments_on, entered, days)


DAILY = {
    "Normal outcomes, 50/50": partial(fixed_outcomes, daily=100, share=0.5, draw=lambda r, n: r.normal(10, 1, n)),
    "Revenue that keeps growing, with CUPED": growing_totals,
    "Conversion of 0.2%, 56,000 units, 90/10": partial(
        fixed_outcomes, daily=2000, share=0.1, draw=lambda r, n: r.random(n) < 0.002
    ),
    "A 7-day window that closes after the end": partial(
        fixed_outcomes, daily=100, share=0.5, draw=lambda r, n: r.random(n) < 0.2, window=7
    ),
}


def daily(design, runs, days=range(1, DAYS + 1)):
    """Measures how often a null experiment gets a verdict on any of the days on which it is read."""
    random = np.random.default_rng(0)
    return Rate.of([design(random, days) for _ in range(runs)])


def users_against_growthbook(users=100_000, alpha=0.05, runs=50_000):
    """The share of GrowthBook's users that gives the same 80% power, both being read daily for four weeks.

    GrowthBook's default is the same kind of sequence, with all of alpha, tuned to 5,000 units.
    """
    progress = np.arange(1, DAYS + 1) / DAYS
    noise = np.random.default_rng(0).normal(size=(runs, DAYS)).cumsum(axis=1) / np.sqrt(np.arange(1, DAYS + 1))
    tuning = users * progress / 5000 * (-2 * np.log(alpha) + np.log(1 - 2 * np.log(alpha)))
    theirs = np.sqrt((tuning + 1) / tuning * np.log((tuning + 1) / alpha**2))
    looks = [*(Look.interim(alpha, share, has_end=True) for share in progress[:-1]), Look.last()]
    ours = np.array([look.critical(alpha, np.inf) for look in looks])

    def effect_needed(bounds):
        return brentq(lambda z: (noise + z * np.sqrt(progress) > bounds).any(axis=1).mean() - 0.8, 1, 8)

    return (effect_needed(ours) / effect_needed(theirs)) ** 2, ours[-1], theirs[-1]
