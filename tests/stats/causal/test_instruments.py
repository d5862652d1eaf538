"""Doses and instruments, against textbook estimators and known effects."""

import numpy as np
import pandas as pd
import pytest
from causaldata import nhefs
from linearmodels.datasets import card
from linearmodels.iv import IV2SLS
from scipy import stats

from liftwise.errors import Unestimable
from liftwise.stats.causal import Sample, compliers, dose, instrumented, regress
from tests.stats.causal.cohorts import design, far, frame, near

CONTROLS = ["exper", "expersq", "black", "south", "smsa", "smsa66", *(f"reg66{i}" for i in range(2, 10))]


def test_a_linear_dose_is_multiple_regression():
    x1, x2 = np.array([0.0, 1, 2, 3, 0, 1, 2, 3]), np.array([-1.0, 0, 1, 2, 1, 2, 3, 4])
    y = np.array([1.0, 2, 3, 4, -1, 0, 1, 2])
    for treatment, others, slope in ((x1, frame(x2), 2), (x2, frame(x1), -1), (x2, frame(x1)[[]], 1 / 9)):
        assert dose(Sample(others, learner="linear"), y, treatment).contrast.effect == pytest.approx(slope)


def test_residuals_on_residuals_is_right_where_plugging_in_is_not():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 3))
    d = np.sin(2 * x[:, 0]) + x[:, 1] ** 2 + rng.normal(size=2000)
    y = 0.5 * d + 2 * np.sin(2 * x[:, 0]) + np.abs(x[:, 1]) + rng.normal(size=2000)
    sample = Sample(frame(x))
    assert near(dose(sample, y, d).contrast, 0.5, most_se=0.025)
    assert np.polyfit(d, y - regress(sample, y).held_out[:, 0], 1)[0] < 0.25


@pytest.mark.parametrize("instruments", [["nearc4"], ["nearc4", "nearc2"]])
@pytest.mark.parametrize("clustered", [False, True])
def test_cards_data_agrees_with_linearmodels(instruments, clustered):
    data = card.load()
    clusters = np.arange(len(data)) % 50 if clustered else None
    sample = Sample(data[CONTROLS].astype(float), clusters, "linear")
    y, d, x = data.lwage.to_numpy(), data.educ.to_numpy(float), data[CONTROLS].assign(const=1.0)
    found = instrumented(sample, y, d, data[instruments].to_numpy(float))
    errors = {"cov_type": "clustered", "clusters": pd.Series(clusters)} if clustered else {}
    fit = IV2SLS(data.lwage, x, data.educ, data[instruments]).fit(debiased=True, **errors)
    expected = fit.params.educ, fit.std_errors.educ
    assert (found.contrast.effect, found.contrast.se) == pytest.approx(expected, abs=1e-6)
    ols, slope = IV2SLS(y, x.assign(educ=d), None, None).fit(debiased=True, **errors), dose(sample, y, d).contrast
    assert (slope.effect, slope.se) == pytest.approx((ols.params.educ, ols.std_errors.educ), abs=1e-6)
    for end in found.confidence_set(0.1)[0]:
        test = IV2SLS(y - end * d, x.join(data[instruments]), None, None).fit(debiased=True, **errors)
        slopes, covariance = test.params[instruments], test.cov.loc[instruments, instruments]
        f_statistic = slopes @ np.linalg.solve(covariance, slopes) / len(instruments)
        df = 49 if clustered else test.df_resid
        assert stats.f.sf(f_statistic, len(instruments), df) == pytest.approx(0.1, abs=1e-6)
    if instruments == ["nearc4"] and not clustered:
        assert found.contrast.effect == pytest.approx(0.1315038, abs=1e-7)
        assert found.confidence_set(0.05)[0] == pytest.approx((0.028, 0.281), abs=1e-3)


def test_a_weak_instrument_gives_an_unbounded_set():
    data = nhefs.load_pandas().data
    price = np.where(data.price82.isna(), np.nan, data.price82 >= 1.5)
    found = instrumented(Sample(data[[]]), data.wt82_71.to_numpy(float), data.qsmk.to_numpy(float), price)
    assert (found.units, round(found.contrast.effect, 3), round(found.classical_f, 2)) == (1476, 2.396, 0.82)
    assert found.on_compliers and found.confidence_set(0.05) == ((None, None),)


@pytest.mark.parametrize("covariates", [0, 2])
def test_instruments_with_a_mean_and_an_outcome_with_an_origin(covariates):
    rng = np.random.default_rng(0)
    z, u = rng.normal(2, 1, (1000, 2)), rng.normal(size=1000)
    d = z.sum(axis=1) + u + rng.normal(size=1000)
    y = 10 + 2 * d + u + rng.normal(size=1000)
    sample = Sample(pd.DataFrame(rng.normal(size=(1000, covariates))))
    plain, moved = (instrumented(sample, outcome, d, z).contrast for outcome in (y, y + 1e6))
    assert near(plain, 2, most_se=0.04) and far(dose(sample, y, d).contrast, 2)
    assert (moved.effect, moved.se) == pytest.approx((plain.effect, plain.se), abs=plain.se / 100)


def test_anderson_rubin_keeps_its_level_however_weak_the_instrument():
    rejected = []
    for run in range(400):
        z, u, e = np.random.default_rng(run).normal(size=(3, 200))
        d = 0.05 * z + u
        found = instrumented(Sample(pd.DataFrame(index=range(200))), d + u + 0.3 * e, d, z)
        rejected.append(found.p_value(1.0) < 0.05)
    assert 0.02 < np.mean(rejected) < 0.08


def test_the_effect_on_compliers_in_a_randomised_test():
    rng = np.random.default_rng(0)
    x, arms = rng.normal(size=2000), rng.integers(0, 2, 2000)
    keen = x + rng.normal(size=2000) > 0
    taken = 1.0 * arms * keen
    y = 3 * taken + 2 * keen + x + rng.normal(size=2000)
    found = compliers(design(frame(x), arms, known=np.full((2000, 2), 0.5)), y, taken)
    assert near(found.contrast, 3, most_se=0.13) and found.first_stage[0] == pytest.approx(0.5, abs=0.05)
    [(wide_low, wide_high)], [(low, high)] = found.confidence_set(0.01), found.confidence_set(0.1)
    assert (wide_high - wide_low) / (high - low) == pytest.approx(1.566, abs=0.01)
    perfect = compliers(design(frame(x), arms, "linear"), y, 1.0 * arms)
    assert perfect.first_stage_f is None and len(perfect.confidence_set(0.05)) == 1


def test_a_treatment_with_nothing_to_learn_from_is_refused():
    x, y, z = np.random.default_rng(0).normal(size=(3, 100))
    sample = Sample(frame(x), learner="linear")
    with pytest.raises(Unestimable, match="determine the treatment"):
        dose(sample, y, 2 * x)
    with pytest.raises(Unestimable, match="for every unit"):
        instrumented(sample, y, z, np.ones(100))
    with pytest.raises(Unestimable, match="too few"):
        dose(sample, np.full(100, np.nan), z)
