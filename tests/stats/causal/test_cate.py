"""Who responds: the model, its held-out summaries and the rule."""

import json
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from liftwise.errors import Unestimable
from liftwise.stats.causal import balance, cate, joint_critical_value, overlap, sensitivity, targeting
from tests.stats.causal.cohorts import confounded, design, frame, near


@pytest.fixture(scope="module")
def responders():
    """The effect is 3 on the pro plan and -1 elsewhere, plus x1."""
    features, arms, y = confounded(3000, strength=0.6)
    features["plan"] = pd.Categorical(np.random.default_rng(1).choice(["free", "pro", None], 3000))
    effects = (np.where(features.plan == "pro", 3, -1) + 0.5 * features.x1).to_numpy()
    scores = design(features, arms).aipw(y + arms * (effects - 2))
    return features, effects, scores, *cate(scores)


def test_the_model_finds_who_responds_and_scores_new_units(responders):
    features, effects, _, summary, model = responders
    assert np.sqrt(np.mean((model.predict(features) - effects) ** 2)) < 0.25
    assert [name for name, _ in summary.importance[:2]] == ["plan", "x1"]
    new = pd.DataFrame({"plan": ["pro", "unseen", None], "x1": [0, 0, np.nan], "x0": 0.0, "x2": np.nan})
    assert model.predict(new) == pytest.approx([3, -1, -1], abs=0.4)
    assert model.predict(new[:0]).shape == (0,)
    with pytest.raises(Unestimable, match="x2"):
        model.predict(new.drop(columns="x2"))


def test_the_summaries_agree_with_the_truth(responders):
    summary = responders[3]
    assert summary.p_value < 1e-6 and summary.targeting.qini.effect > 5 * summary.targeting.qini.se
    assert len(summary.groups) == 5 and all(
        near(group.contrast, group.predicted, most_se=0.12) for group in summary.groups
    )
    slopes = {slope.term: slope.contrast for slope in summary.projection}
    assert near(slopes["x1"], 0.5, most_se=0.05) and near(slopes["x0"], 0, most_se=0.05)
    assert summary.rule.text == "plan = pro" and near(summary.rule.over_nobody, 1, most_se=0.06)


def test_cost_direction_and_a_subset_of_modifiers(responders):
    features, _, scores, _, _ = responders
    assert cate(scores, modifiers=["plan"], cost=5)[0].rule.text == "nobody"
    summary, model = cate(scores, modifiers=["plan"], lower_is_better=True)
    assert summary.rule.text == "(plan = free or missing)" and near(summary.rule.over_nobody, 2 / 3, most_se=0.06)
    assert summary.targeting.rate.effect > 0
    assert np.unique(model.predict(features[["plan"]])) == pytest.approx([-1, -1, 3], abs=0.3)


def test_records_hold_only_plain_values(responders):
    scores, summary = responders[2:4]

    def plain(value):
        if isinstance(value, dict | tuple):
            return all(map(plain, value.values() if isinstance(value, dict) else value))
        return type(value) in (int, float, str, bool, type(None))

    for record in (summary, overlap(scores.propensity), *balance(scores.propensity), sensitivity(scores)):
        assert plain(asdict(record)) and json.dumps(asdict(record), allow_nan=False)


def test_a_constant_effect_is_rarely_called_heterogeneous():
    p_values = []
    for run in range(120):
        features, arms, y = confounded(400, run, strength=0.6)
        p_values.append(cate(design(features, arms, "linear").aipw(y))[0].p_value)
    assert np.mean(np.array(p_values) < 0.05) < 0.09


def test_a_constant_outcome_and_a_log_of_propensities_are_summarised():
    features, arms, y = confounded(1000)
    logged = design(features, arms, known=expit(np.where(arms, 1, -1) * features.x0.to_numpy()))
    assert cate(logged.aipw(np.zeros(1000)))[0].p_value == 1
    assert cate(logged.aipw(y + 2 * arms * features.x1.to_numpy()))[0].p_value < 1e-4


def test_summaries_use_clustered_errors():
    rng = np.random.default_rng(0)
    clusters = np.repeat(np.arange(100), 40)
    features, y = frame(rng.normal(size=100)[clusters]), rng.normal(size=100)[clusters] + rng.normal(size=4000)
    naive, clustered = (cate(design(features, clusters % 2, "linear", given).aipw(y))[0] for given in (None, clusters))
    assert clustered.groups[0].contrast.se > 2 * naive.groups[0].contrast.se
    assert clustered.projection[0].contrast.se > 3 * naive.projection[0].contrast.se
    assert clustered.targeting.qini.se > 3 * naive.targeting.qini.se


def test_qini_with_ties_and_with_a_harmful_treatment():
    rng = np.random.default_rng(0)
    tiers, units = rng.integers(0, 3, 900).astype(float), np.arange(900)
    effects, order = tiers - 5 + rng.normal(size=900), rng.permutation(900)
    assert targeting(np.ones(900), effects, units).qini.effect == 0
    found, shuffled = targeting(tiers, effects, units), targeting(tiers[order], effects[order], units)
    assert (shuffled.qini.effect, shuffled.rate.se) == pytest.approx((found.qini.effect, found.rate.se))
    assert near(found.qini, 2 / 9, most_se=0.011) and found.qini.effect > 5 * found.qini.se


def test_the_targeting_errors_match_the_spread_of_repeats():
    repeats = []
    for run in range(200):
        x, noise = np.random.default_rng(run).normal(size=(2, 500))
        repeats.append(targeting(x, 2 * x + noise, np.arange(500)))
    for found in zip(*((r.rate, r.qini, r.gains[3]) for r in repeats), strict=True):
        assert np.mean([c.se for c in found]) == pytest.approx(np.std([c.effect for c in found]), rel=0.15)


def test_a_joint_band_widens_with_the_number_of_groups():
    assert [round(joint_critical_value(0.05, groups), 2) for groups in (1, 5)] == [1.96, 2.57]
