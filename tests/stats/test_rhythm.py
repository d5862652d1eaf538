"""Gaps are found in sources with a rhythm, and the rhythm itself is never taken for one."""

import numpy as np
import pytest

from liftwise.stats.rhythm import find_gaps

DAYS, START = np.arange(84), 56
WEEKLY = np.array([1, 1, 1, 1, 0.9, 0.6, 0.5])[DAYS % 7]
STEADY = {
    "flat": np.full(84, 300.0),
    "weekly": 2000 * WEEKLY,
    "closed at weekends": 50.0 * (DAYS % 7 < 5),
    "growing": 100 * 1.03**DAYS,
    "a sale that ends": 300.0 * (1 + 2 * ((DAYS > 60) & (DAYS < 69))),
    "a campaign on top": 100 + np.append(np.zeros(START), 5000 * 0.6 ** np.arange(28)),
}


def draws(means, runs=10):
    random = np.random.default_rng(0)
    return [random.poisson(means * random.lognormal(0, 0.08, len(means))).astype(float) for _ in range(runs)]


@pytest.mark.parametrize("means", [*STEADY.values(), np.full(84, 0.4), 4.0 * (DAYS % 7 < 5)])
def test_a_source_that_keeps_its_rhythm_has_no_gap(means):
    assert not any(find_gaps(counts, START) for counts in draws(means))


@pytest.mark.parametrize("shape", STEADY)
@pytest.mark.parametrize(("first", "last", "share_left"), [(73, 83, 0), (64, 80, 0), (72, 72, 0), (77, 79, 0.15)])
def test_empty_and_partial_days_are_found(shape, first, last, share_left):
    for counts in draws(STEADY[shape], runs=3):
        counts[first : last + 1] = np.round(counts[first : last + 1] * share_left)
        (gap,) = find_gaps(counts, START)
        assert gap.first == first
        assert gap.last == last or not counts[gap.last + 1 :].any()


@pytest.mark.parametrize("delays", [np.ones(7), 0.7 ** np.arange(15)])
def test_events_that_follow_entry_may_fade_once_enrolment_stops(delays):
    means = np.pad(100 * np.convolve(np.ones(14), delays), (0, 14))[:28]
    assert not any(find_gaps(counts, fades_from=13) for counts in draws(means))


def test_a_fall_before_the_test_is_a_new_level():
    counts = draws(np.where(DAYS < 40, 900.0, 200.0), runs=1)[0]
    assert not find_gaps(counts, START)
    assert [gap.first for gap in find_gaps(counts)] == [40]
