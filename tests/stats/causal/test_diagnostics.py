"""The checks that decide whether an observational estimate is shown at all."""

import numpy as np
import pandas as pd
import pytest
from causaldata import cps_mixtape, nsw_mixtape
from linearmodels.iv import IV2SLS

from liftwise.stats.causal import WeightSummary, balance, dose, overlap, revealing_covariate, sensitivity
from tests.stats.causal.cohorts import confounded, design, far, near


@pytest.mark.parametrize("learner", ["auto", "linear"])
def test_a_threshold_on_a_covariate_fails_every_estimand_and_is_named(learner):
    features, _, y = confounded(1000)
    cohort = design(features, (features.x1 > 0).to_numpy(np.int64), learner)
    for estimand in ("ate", "att", "overlap"):
        assert overlap(cohort, estimand).status == "fail"
        assert np.isfinite(cohort.aipw(y, estimand, predictions=np.zeros((1000, 2))).contrast().se)
    assert revealing_covariate(cohort).covariate == "x1"


def test_ordinary_confounding_passes_and_is_balanced_away():
    features, arms, _ = confounded(4000, strength=0.8)
    cohort = design(features, arms, "linear")
    found = overlap(cohort)
    assert found.status == "pass" and revealing_covariate(cohort) is None
    assert (sum(found.control_counts), sum(found.variant_counts)) == tuple(np.bincount(arms))
    first = balance(cohort)[0]
    assert first.before > 0.6 and abs(first.after) < 0.1
    assert all(abs(row.after) < 1e-6 for row in balance(cohort, "overlap"))


def test_a_rare_arm_is_not_poor_overlap():
    features, _, _ = confounded(20_000)
    assert overlap(design(features, (np.arange(20_000) < 100).astype(np.int64), "linear")).status == "pass"


def test_lalonde_supports_the_effect_on_the_treated_only():
    trained = nsw_mixtape.load_pandas().data.query("treat == 1")
    data = pd.concat([trained, cps_mixtape.load_pandas().data], ignore_index=True)
    cohort = design(data.drop(columns=["data_id", "treat", "re78"]).astype(float), data.treat.to_numpy(np.int64))
    assert overlap(cohort, "att").status != "fail"
    assert overlap(cohort, "ate").status == "fail" and "estimand: att" in overlap(cohort, "ate").message
    assert abs(cohort.aipw(data.re78.to_numpy(float), "att").contrast().effect - 1794) < 671


def test_a_log_in_which_some_units_never_had_the_arm_fails():
    features, _, _ = confounded(2000)
    chance = np.where(features.x0 > 0, 0.5, 0.0)
    arms = (np.random.default_rng(1).random(2000) < chance).astype(np.int64)
    assert overlap(design(features, arms, known=np.where(arms, chance, 1 - chance))).status == "fail"
    assert overlap(design(features, np.arange(2000) % 2, known=np.full(2000, 0.5))).status == "pass"


def test_a_feature_of_clusters_does_not_give_away_the_arm_but_a_copy_does():
    clusters = np.repeat(np.arange(24), 30)
    features = pd.DataFrame({"size": np.random.default_rng(0).normal(size=24)[clusters]})
    assert revealing_covariate(design(features, clusters % 2, clusters=clusters)) is None
    copied = features.assign(used=np.where(clusters % 2, features["size"], np.nan))
    assert revealing_covariate(design(copied, clusters % 2, clusters=clusters)).covariate == "used"


def test_a_placebo_outcome_reveals_a_hidden_confounder():
    features, arms, _ = confounded(2000)
    earlier = features.x0.to_numpy() + np.random.default_rng(1).normal(size=2000)
    cohort = design(features.assign(earlier=earlier), arms, "linear")
    assert near(cohort.placebo(earlier, ["earlier"])[0], 0, most_se=0.06)
    assert far(cohort.placebo(earlier, ["earlier", "x0"])[0], 0)


def test_sensitivity_is_cinelli_and_hazletts_for_a_linear_model():
    features, arms, y = confounded(2000)
    cohort = design(features, arms, "linear")
    fit = IV2SLS(y, features.assign(t=arms, const=1.0), None, None).fit(cov_type="unadjusted", debiased=True)
    f2 = fit.tstats**2 / fit.df_resid
    found = dose(cohort.sample, y, arms.astype(float)).sensitivity
    assert found.robustness_value() == pytest.approx((np.sqrt(f2.t**2 + 4 * f2.t) - f2.t) / 2, abs=1e-6)
    assert found.benchmark.outcome_share == pytest.approx(f2.x0 / (1 + f2.x0), abs=1e-3)
    weighted = sensitivity(cohort.aipw(y))
    assert weighted.benchmark.covariate == "x0"
    assert 0.5 < weighted.robustness_value(0.05) < weighted.robustness_value() < found.robustness_value()


def test_weight_summary():
    assert WeightSummary.of(np.array([3.0, 1, 0])) == WeightSummary(3, 1.6, 0.75, 0.75)
