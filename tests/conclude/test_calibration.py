"""A quick version of benchmarks/calibration: error rates, within Monte Carlo error."""

import numpy as np
import pytest
from scipy import stats

from benchmarks.calibration import simulated
from benchmarks.calibration.harness import Rate


@pytest.mark.parametrize("design", simulated.SINGLE_LOOK)
def test_one_look_keeps_its_false_positives_and_coverage(design):
    for rate in simulated.single_look(simulated.SINGLE_LOOK[design], runs=200):
        assert rate.is_within()
        assert rate.answered >= 190


@pytest.mark.parametrize("design", simulated.DAILY)
def test_reading_daily_and_stopping_at_the_first_verdict_keeps_the_error_rate(design):
    assert simulated.daily(simulated.DAILY[design], runs=100).is_within()


def test_the_same_bound_catches_a_fixed_test_that_is_read_daily():
    days = np.arange(1, 29)
    z = np.random.default_rng(0).normal(size=(100, 28)).cumsum(axis=1) / np.sqrt(days)
    assert not Rate.of((np.abs(z) > stats.norm.isf(0.025)).any(axis=1).tolist()).is_within()


def test_the_default_needs_about_half_of_growthbooks_users():
    assert simulated.users_against_growthbook(runs=20_000)[0] <= 0.55
