"""Cohorts, doses, instruments and who responds, through the public entry points."""

import causaldata
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LinearRegression, LogisticRegression
from threadpoolctl import threadpool_limits

from liftwise import DataError, DefinitionError, analyze
from tests.warehouses import check, effect

START = pd.Timestamp("2026-03-02")


@pytest.fixture
def cohort():
    random = np.random.default_rng(0)
    x, side = random.normal(size=3000), random.choice(["left", "right"], 3000)
    t = random.random(3000) < expit(x)
    y = np.where(side == "left", 1, 3) * t + 3 * x + random.normal(size=3000)
    return pd.DataFrame({"t": t, "x": x, "side": side, "y": y}, index=np.arange(3000)[::-1] * 2)


def run(table, **keys):
    return analyze(
        table, **{"variant": "t", "design": "observational", "primary": "y", "covariates": ["x", "side"]} | keys
    )


def near(found, truth, *, most_se):
    """The estimate is within its error of the truth, and that error is no larger than this data should give."""
    return found.se < most_se and abs(found.estimate - truth) < 3 * found.se


def test_nhefs_gives_the_textbooks_figures():
    table = causaldata.nhefs.load_pandas().data
    squared = ["age", "smokeintensity", "smokeyrs", "wt71"]
    labels = ["sex", "race", "education", "exercise", "active"]
    keys = {"columns": {f"{name}2": f"{name} * {name}" for name in squared}, "categorical": labels, "learner": "linear"}
    readout = run(table, variant="qsmk", primary="wt82_71", covariates=[*labels, *squared, *keys["columns"]], **keys)
    assert [round(effect(readout, method=method).estimate, 2) for method in ("difference", "ipw")] == [2.54, 3.44]


def test_adjusting_finds_the_effect_that_the_naive_difference_misses(cohort):
    readout = run(cohort, segments="side")
    assert near(effect(readout), 2, most_se=0.053) and near(effect(readout, method="ipw"), 2, most_se=0.19)
    assert effect(readout, method="difference").ci_low > 4
    assert near(effect(readout, segment="side", level="right"), 3, most_se=0.066)
    assert readout.verdict.status == "review"
    assert "Overlap" in readout.to_html()


def test_weights_line_up_with_the_frame_and_balance_it(cohort):
    readout = run(cohort, learner=(LinearRegression(), LogisticRegression()), exclude={"odd": "x > 3"})
    assert readout.weights.isna().equals(cohort.x > 3)
    kept = cohort.assign(w=readout.weights).dropna()
    assert np.ptp(kept.groupby("t").apply(lambda arm: np.average(arm.x, weights=arm.w))) < 0.06


def test_neither_the_outcomes_origin_nor_the_order_of_rows_matters(cohort):
    usual, moved = run(cohort.head(800)), run(cohort.head(800).assign(y=cohort.y + 1e6).sample(frac=1, random_state=1))
    for method in ("aipw", "ipw"):
        one, other = effect(usual, method=method), effect(moved, method=method)
        assert (other.estimate, other.se) == pytest.approx((one.estimate, one.se), abs=one.se / 100)


def test_arms_that_do_not_overlap_are_invalid(cohort):
    readout = run(cohort.assign(t=cohort.x > 0))
    assert (check(readout, "overlap").status, readout.verdict.status) == ("fail", "invalid")
    assert check(readout, "revealing_covariate").message.startswith("x alone")


def test_overlap_is_checked_even_if_the_first_metric_has_no_estimate(cohort):
    table = cohort.assign(t=cohort.x > 0, sparse=cohort.y.head(5))
    assert run(table, primary=["sparse", "y"], learner="linear").verdict.status == "invalid"


def test_an_arm_in_a_single_cluster_is_refused_by_name(cohort):
    team = np.arange(3000) % 25
    readout = run(cohort.assign(team=team, t=np.where(team == 0, "pilot", "control")), cluster="team")
    assert effect(readout).estimate is None
    assert "pilot lies in a single cluster" in readout.result.errors[0]


def test_a_placebo_outcome_reveals_a_missing_confounder(cohort):
    cohort["earlier"] = cohort.x + np.random.default_rng(1).normal(size=3000)
    assert check(run(cohort, placebo="earlier", learner="linear"), "placebo").status == "pass"
    assert check(run(cohort, placebo="earlier", learner="linear", covariates="side"), "placebo").status == "warn"


def test_known_propensities_make_a_bandits_log_a_randomised_test(cohort):
    logged = cohort.assign(p=np.where(cohort.t, expit(cohort.x), 1 - expit(cohort.x)))
    readout = analyze(logged, variant="t", primary="y", propensity="p")
    assert near(effect(readout), 2, most_se=0.18)
    assert readout.verdict.status == "ship"


def test_the_model_of_who_responds_scores_new_units(cohort):
    readout = run(cohort, cate=True)
    new = pd.DataFrame({"x": [0, 0, np.nan], "side": ["left", "right", "unseen"]}, index=list("abc"))
    predicted = readout.cate(new)
    assert predicted[["a", "b"]].tolist() == pytest.approx([1, 3], abs=0.3)
    assert np.isfinite(predicted["c"])
    assert readout.result.responses[0].differs
    assert "Whom to treat" in readout.to_html()
    with pytest.raises(DataError, match="no column 'side'"):
        readout.cate(new[["x"]])
    with pytest.raises(DefinitionError, match="cate=True"):
        run(cohort, learner="linear").cate(new)


def test_predicted_effects_are_written_for_each_unit(cohort, cli, write, tmp_path):
    write("units.csv", cohort.reset_index(names="id").replace({"left": "=1+1"}))
    write(
        "experiments/e.yaml",
        (
            "assignment: {file: units.csv, unit: id}\nvariant: t\ndesign: observational\nprimary: y\ncovariates: [x, "
            "side]\nlearner: linear"
        ),
    )
    assert cli("cate", "e", "--out", "effects.csv").status == 0
    means = pd.read_csv(tmp_path / "effects.csv").groupby("side").effect_y_true.mean()
    assert means.to_dict() == pytest.approx({"'=1+1": 1, "right": 3}, abs=0.3)


def test_a_dose_with_linear_models_is_multiple_regression():
    table = pd.DataFrame({"x1": [0, 1, 2, 3] * 2, "x2": [-1, 0, 1, 2, 1, 2, 3, 4], "y": [1, 2, 3, 4, -1, 0, 1, 2]})
    readout = analyze(table, treatment="x2", covariates="x1", primary="y", learner="linear")
    assert readout.effects.set_index("method").estimate.to_dict() == pytest.approx({"dml": -1, "difference": 1 / 9})
    assert "one more unit of x2" in readout.to_html()


def test_instruments_undo_hidden_confounding_and_a_weak_one_says_so():
    z1, z2, junk, u, e, f = np.random.default_rng(2).normal(size=(6, 3000))
    d = 4 + z1 + z2 + u + e
    table = pd.DataFrame({"z1": z1 + 2, "z2": z2 + 2, "junk": junk, "d": d, "y": 10 + 2 * d + u + f})
    strong = analyze(table, treatment="d", instruments=["z1", "z2"], primary="y")
    assert near(effect(strong, variant="d"), 2, most_se=0.023)
    weak = analyze(table, treatment="d", instruments="junk", primary="y")
    assert (effect(weak).ci_low, check(weak, "instrument_strength").status) == (None, "warn")
    assert "unbounded" in weak.to_html()


def test_the_effect_on_compliers_stands_beside_the_effect_of_the_offer():
    random = np.random.default_rng(3)
    keen, offered = random.random((2, 4000)) < 0.5
    table = pd.DataFrame({"offered": offered, "took": keen & offered})
    table["y"] = 5 + 2 * table.took + keen + random.normal(size=4000)
    readout = analyze(table, variant="offered", treatment="took", primary="y")
    assert near(effect(readout), 1, most_se=0.058) and near(
        effect(readout, method="iv", variant="took"), 2, most_se=0.085
    )
    assert readout.verdict.status == "ship"


def test_an_idle_feature_that_active_users_adopt_shows_no_effect_only_through_adoption():
    random = np.random.default_rng(4)
    pace = random.gamma(1, 0.15, 5000)
    who = np.repeat(np.arange(5000), random.poisson(84 * pace))
    visits = pd.DataFrame({"id": who, "at": START + pd.to_timedelta(random.uniform(-56, 28, len(who)), unit="D")})
    active = np.bincount(who[visits["at"] < START], minlength=5000)
    adopters = np.flatnonzero(random.random(5000) < expit(np.sqrt(active) - 2.5))
    used = pd.DataFrame({"id": adopters, "at": START + pd.to_timedelta(random.uniform(0, 21, len(adopters)), unit="D")})
    sources = {
        name: {"table": table, "unit": "id", "time": "at"} for name, table in (("visits", visits), ("used", used))
    }
    keys = {"unit": "id", "sources": sources, "metrics": {"n": {"source": "visits", "agg": "count"}}, "primary": "n"}
    keys |= {"start": "2026-03-02", "end": "2026-03-29"}
    everyone = pd.DataFrame({"id": np.arange(5000)})

    fair = analyze(everyone, adoption={"source": "used", "within": "7d"}, **keys)
    assert near(effect(fair), 0, most_se=0.09)
    assert effect(fair, method="difference").ci_low > 1
    assert fair.result.units["adopted"] == (used["at"] < START + pd.Timedelta(days=7)).sum()

    by_adoption_time = everyone.merge(used, how="left").assign(t=lambda table: table["at"].notna())
    keys |= {"variant": "t", "design": "observational", "time": "at", "learner": "linear"}
    assert check(analyze(by_adoption_time.fillna({"at": START}), **keys), "entry_times").status == "fail"
    with pytest.raises(DataError, match="use 'adoption'"):
        analyze(by_adoption_time, **keys)


def test_the_last_day_to_adopt_is_no_outcome_when_the_clocks_go_back():
    days = [pd.Timestamp(day).date() for day in ("2025-10-28", "2025-10-30")]
    events = pd.DataFrame({"id": [0, 1, *range(4)], "on": [days[0]] * 2 + [days[1]] * 4})
    keys = {
        "sources": {"e": {"table": events, "unit": "id", "time": "on"}},
        "adoption": {"source": "e", "within": "7d"},
    }
    keys |= {"metrics": {"n": {"source": "e", "agg": "count"}}, "start": "2025-10-22", "timezone": "Europe/Berlin"}
    found = effect(analyze(pd.DataFrame({"id": range(4)}), unit="id", primary="n", **keys), method="difference")
    assert (found.control_mean, found.variant_mean) == (1, 1)


def ramped(sizes, splits):
    """Units that enter on two days, with a ramp between them. The offer raises y by 2 for the keen, who take it."""
    random = np.random.default_rng(5)
    arms = [
        random.choice(list(split), n, p=np.array([*split.values()]) / 100)
        for n, split in zip(sizes, splits, strict=True)
    ]
    table = pd.DataFrame({"arm": np.concatenate(arms), "day": np.repeat([0, 7], sizes)})
    table = table.assign(id=table.index, at=START + pd.to_timedelta(table.day, unit="D"))
    table["keen"] = random.random(len(table)) < 0.5
    table["took"] = table.keen & (table.arm == "offer")
    table["y"] = 2 * table.took + table.day + random.normal(size=len(table))
    keys = {"unit": "id", "time": "at", "variant": "arm", "primary": "y", "start": "2026-03-02", "end": "2026-03-15"}
    return table, keys | {"split": splits[0], "ramps": {"2026-03-09": splits[1]}}


def test_compliers_weigh_phases_as_the_offer_does():
    table, keys = ramped([4000, 1000], [{"control": 99, "offer": 1}, {"control": 50, "offer": 50}])
    readout = analyze(table, treatment="took", **keys)
    offer, taken = effect(readout), effect(analyze(table, **keys | {"primary": "took"}))
    compliers = effect(readout, method="iv", variant="took")
    assert compliers.estimate == pytest.approx(offer.estimate / taken.estimate, rel=0.01)
    assert near(compliers, 2, most_se=0.15)


def test_an_arm_that_a_phase_lacks_does_not_stop_the_others_models():
    table, keys = ramped([1200, 1200], [{"control": 50, "first": 50}, {"control": 50, "offer": 50}])
    readout = analyze(table, covariates="keen", cate=True, learner="linear", **keys)
    new = pd.DataFrame({"keen": [False, True]})
    assert readout.cate(new, variant="offer").tolist() == pytest.approx([0, 2], abs=0.3)
    assert readout.cate(new, variant="first").tolist() == pytest.approx([0, 0], abs=0.3)


def test_a_population_is_reached_from_three_ramped_arms():
    splits = [{"control": 40, "first": 30, "offer": 30}, {"control": 20, "first": 40, "offer": 40}]
    table, keys = ramped([1500, 1500], splits)
    readout = analyze(table, covariates="keen", learner="linear", population=table.query("keen")[["keen"]], **keys)
    carried = readout.population.query("method == 'aipw'").set_index("variant").estimate
    assert carried.to_dict() == pytest.approx({"first": 0, "offer": 2}, abs=0.3)


@pytest.mark.parametrize("primary", ["one", "by_arm", "twice"])
def test_rounding_is_no_variance(cohort, primary):
    table = cohort.head(450).assign(one=1.0, by_arm=lambda t: 0.1 + 0.2 * t.t, size=lambda t: np.exp(t.x))
    metrics = {"size": {"agg": "sum", "expr": "size"}, "double": {"agg": "sum", "expr": "size * 0.3"}}
    metrics["twice"] = {"numerator": "double", "denominator": "size"}
    effects = run(table, primary=primary, metrics=metrics, learner="linear").effects
    assert len(effects) == 3 and effects.p_value.isna().all() and effects.reason.str.contains("does not vary").all()


def test_models_on_several_cores_print_nothing(cohort, capfd):
    with threadpool_limits(2, "blas"):
        run(cohort.head(300), cate=True).cate(cohort)
    assert capfd.readouterr() == ("", "")


def test_compliers_count_only_the_phases_that_had_both_arms():
    table, keys = ramped([600, 600], [{"control": 50, "first": 50}, {"control": 50, "offer": 50}])
    found = effect(analyze(table, treatment="took", **keys), method="iv", variant="took (offer)")
    assert [found.control_units, found.variant_units] == table.query("day == 7").groupby("arm").size().tolist()
