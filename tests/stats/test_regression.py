"""The models that statsmodels fits, against closed forms, SciPy, scikit-learn and linearmodels."""

import numpy as np
import pandas as pd
import pytest
from linearmodels.iv import IV2SLS
from scipy.special import expit
from scipy.stats import false_discovery_control
from sklearn.linear_model import LinearRegression, LogisticRegression

from liftwise.stats.linear_algebra import cluster_totals, independent_columns
from liftwise.stats.regression import (
    binomial_interval,
    least_squares,
    logit_probabilities,
    q_values_under_dependence,
    robust_regression,
)

pytestmark = pytest.mark.filterwarnings("error")


def with_redundant_columns(x):
    return np.column_stack([x, 1e6 * x[:, 0], x.sum(axis=1), np.full(len(x), 3.0)])


@pytest.mark.parametrize("rows", [5, 5000])
def test_least_squares_is_scikit_learns_whatever_the_rank(rows):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 3))
    y = 4 + x @ [1, 2, 3] + rng.normal(size=rows)
    inputs = with_redundant_columns(x)
    intercept, slopes = least_squares(inputs, y)
    assert intercept + inputs @ slopes == pytest.approx(LinearRegression().fit(x, y).predict(x), abs=1e-9)


@pytest.mark.parametrize("width", [0, 2])
def test_least_squares_with_nothing_that_varies_is_the_mean(width):
    intercept, slopes = least_squares(np.ones((3, width)), np.array([1.0, 2, 6]))
    assert intercept == 3 and not slopes.any()


@pytest.mark.parametrize("cluster_count", [300, 20])
def test_robust_errors_are_those_of_linearmodels(cluster_count):
    rng = np.random.default_rng(0)
    x, clusters = rng.normal(size=(300, 2)), rng.permutation(300) % cluster_count
    y = x[:, 0] * (1 + rng.normal(size=300)) + rng.normal(size=cluster_count)[clusters]
    expected = IV2SLS(y, x, None, None).fit(cov_type="clustered", clusters=pd.Series(clusters))
    found = robust_regression(x, y, clusters)
    assert found.slopes == pytest.approx(expected.params.to_numpy())
    assert found.variances == pytest.approx(expected.std_errors.to_numpy() ** 2)


@pytest.mark.parametrize("arm_count", [2, 4])
def test_the_logit_is_scikit_learns_whatever_the_rank(arm_count):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1000, 3))
    arms = (x @ rng.normal(size=(3, arm_count)) + rng.gumbel(size=(1000, arm_count))).argmax(axis=1)
    expected = LogisticRegression(C=1e12, solver="newton-cg", tol=1e-12).fit(x, arms).predict_proba(x)
    assert logit_probabilities(with_redundant_columns(x), arms) == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("cuts", [[1.0], [0.5, 2.0]])
def test_separated_arms_get_certain_probabilities_and_no_warning(cuts):
    x = np.random.default_rng(0).lognormal(size=(500, 2))
    arms = np.searchsorted(cuts, x[:, 0])
    assert logit_probabilities(x, arms) == pytest.approx(np.eye(len(cuts) + 1)[arms], abs=1e-6)


@pytest.mark.parametrize("arm_count", [2, 3])
def test_a_level_with_one_arm_leaves_the_other_levels_their_shares(arm_count):
    rng = np.random.default_rng(0)
    levels = rng.integers(0, 3, 600)
    arms = np.where(levels == 0, 1, rng.integers(0, arm_count, 600))
    shares = pd.crosstab(levels, arms, normalize="index").to_numpy()
    assert logit_probabilities(np.eye(3)[levels], arms) == pytest.approx(shares[levels], abs=1e-7)


def test_a_rare_arm_with_a_heavy_tailed_feature_solves_the_likelihood_equations():
    rng = np.random.default_rng(0)
    x = rng.lognormal(0, 2, (5000, 1))
    arms = (rng.random(5000) < expit(x[:, 0] / 20 - 7)).astype(np.int64)
    residuals = arms - logit_probabilities(x, arms)[:, 1]
    assert (residuals.sum(), residuals @ x[:, 0]) == pytest.approx((0, 0), abs=1e-5)


def test_the_binomial_interval_is_exact():
    assert binomial_interval(0, 10) == pytest.approx((0, 1 - 0.025**0.1))
    assert binomial_interval(10, 10) == pytest.approx((0.025**0.1, 1))
    low, high = binomial_interval(1, 2)
    assert (1 - (1 - low) ** 2, 1 - high**2) == pytest.approx((0.025, 0.025))


def test_q_values_are_scipys():
    p_values = [0.001, 0.3, 0.012, 0.012, 1.0, 0.04]
    assert q_values_under_dependence(p_values) == pytest.approx(false_discovery_control(p_values, method="by"))


def test_collinear_columns_are_dropped_from_the_right():
    x = np.random.default_rng(0).normal(size=(50, 3))
    inputs = np.column_stack([x[:, 0], np.zeros(50), x[:, 1], x[:, 0] - x[:, 1], x[:, 2]])
    for most, expected in ((5, [0, 2, 4]), (2, [0, 2])):
        [kept], [basis] = independent_columns((inputs.T @ inputs)[None], most, tolerance=1e-9)
        assert np.flatnonzero(kept).tolist() == expected
        assert basis @ inputs.T @ inputs @ basis.T == pytest.approx(np.diag(kept).astype(float))


def test_cluster_totals_are_in_the_order_of_the_clusters():
    values = np.array([[1.0], [2], [4]])
    assert cluster_totals(values, np.array([2, 0, 1])).ravel().tolist() == [2, 4, 1]
    assert cluster_totals(values, np.array([0, 2, 2])).ravel().tolist() == [1, 0, 6]
