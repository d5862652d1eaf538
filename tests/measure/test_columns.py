"""Every reader of the unit table agrees on what its columns are called and what they hold."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from liftwise import analyze

START = pd.Timestamp("2026-03-02")
REVENUE = {"source": "orders", "agg": "sum", "expr": "amount"}


@pytest.fixture
def shop():
    """2,000 users in 40 cities, and their orders in the four weeks before and after the start."""
    random = np.random.default_rng(4)
    users = pd.DataFrame({"id": range(2000), "arm": np.resize(["control", "b"], 2000), "at": START})
    users = users.assign(city=users.id // 50, plan=random.choice(["free", "pro"], 2000))
    buyers = np.repeat(users.id.to_numpy(), random.poisson(random.gamma(0.8, 4, 2000)))
    times = START + pd.to_timedelta(random.integers(-28 * 1440, 28 * 1440, len(buyers)), unit="min")
    return users, pd.DataFrame({"id": buyers, "at": times, "amount": random.lognormal(3, 1, len(buyers))})


def run(users, orders, **keys):
    usual = {"metrics": {"revenue": REVENUE}, "primary": ["revenue"], "variant": "arm", "as_of": "2026-04-30"}
    usual |= {"start": "2026-03-02", "end": "2026-03-29", "unit": "id", "time": "at"}
    return analyze(users, sources={"orders": {"table": orders, "unit": "id", "time": "at"}}, **usual | keys)


def revenue_between(users, orders, first_day, days):
    since = START + pd.Timedelta(days=first_day)
    counted = orders[(orders["at"] >= since) & (orders["at"] < since + pd.Timedelta(days=days))]
    return counted.groupby("id").amount.sum().reindex(users.id, fill_value=0).to_numpy()


@pytest.mark.parametrize("name", ["revenue_pre", "entry"])
def test_a_covariate_named_like_a_computed_column_is_used_beside_it(shop, name):
    (users, orders), random = shop, np.random.default_rng(1)
    wealth = random.normal(size=len(users))
    users["arm"] = np.where(random.random(len(users)) < 1 / (1 + np.exp(-wealth)), "b", "control")
    users["at"] = START + pd.to_timedelta(users.id % 5, unit="h")
    extra = pd.DataFrame({"id": users.id, "at": START + pd.Timedelta(days=15.5), "amount": 300 + 80 * wealth})
    orders, keys = pd.concat([orders, extra]), {"design": "observational", "learner": "linear"}
    plain = run(users.assign(wealth=wealth), orders, covariates=["wealth"], **keys).result
    clash = run(users.assign(**{name: wealth}), orders, covariates=[name], **keys).result
    assert set(clash.study.adjusted_for) == {"revenue_pre", "entry", f"{name}_2"}
    assert clash.headlines[0].estimate == pytest.approx(plain.headlines[0].estimate)
    assert abs(clash.headlines[0].estimate) < 10


@pytest.mark.parametrize("order", [("revenue", "basket"), ("basket", "revenue")])
def test_a_ratios_own_window_never_shows_under_the_plain_metrics_name(shop, order):
    metrics = {"revenue": REVENUE, "orders": {"source": "orders", "agg": "count"}}
    metrics["basket"] = {"numerator": "revenue", "denominator": "orders", "window": "2d"}
    units = run(*shop, metrics=metrics, primary=[order[0]], secondary=[order[1]]).fitter.rows.frame()
    np.testing.assert_allclose(units.revenue, revenue_between(*shop, 0, 28))
    np.testing.assert_allclose(units.basket_revenue, revenue_between(*shop, 0, 2))
    np.testing.assert_allclose(units.revenue_pre, revenue_between(*shop, -56, 56))
    assert "orders" not in units


@pytest.mark.parametrize("keys", [{}, {"model_units": 500}, {"model_units": 500, "policies": {"all": "true"}}])
def test_clusters_that_span_arms_change_no_estimate(shop, keys):
    plain = run(*shop, segments=["plan"]).effects
    clustered = run(*shop, segments=["plan"], cluster="city", **keys).effects
    same = ["method", "level", "control_units", "variant_units", "estimate"]
    pd.testing.assert_frame_equal(clustered[same], plain[same], rtol=1e-9)
    assert not np.isclose(clustered.se, plain.se, rtol=1e-6).any()


def test_clusters_that_span_arms_get_cluster_robust_errors(shop):
    users, orders = shop
    gain = np.random.default_rng(2).normal(0, 40, 40)[users.city] * (users.arm == "b")
    extra = pd.DataFrame({"id": users.id, "at": START + pd.Timedelta(days=3.5), "amount": gain})
    orders = pd.concat([orders, extra])
    table = users.assign(y=revenue_between(users, orders, 0, 28), x=revenue_between(users, orders, -56, 56))
    table["n"] = revenue_between(users, orders.assign(amount=1), -56, 56)
    effects = run(users, orders, cluster="city", model_units=500).effects.set_index("method")
    for method, formula in (("cuped", "y ~ arm + x + np.sqrt(x) + n + np.sqrt(n)"), ("difference", "y ~ arm")):
        fit = smf.ols(formula, table).fit(cov_type="cluster", cov_kwds={"groups": table.city})
        assert effects.estimate[method] == pytest.approx(-fit.params.iloc[1])
        assert effects.se[method] == pytest.approx(fit.bse.iloc[1], rel=0.01)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("agg", ["sum", "mean"])
def test_the_chart_ends_at_the_scorecards_estimate_under_a_cap(shop, agg, sign):
    users, orders = shop
    orders = orders.assign(amount=sign * orders.amount)[orders.id % 4 != 3]
    result = run(users, orders, metrics={"revenue": REVENUE | {"agg": agg, "cap": 0.5}}, method="difference").result
    assert result.courses[0].cumulative[-1][1].value == pytest.approx(result.headlines[0].estimate)


@pytest.mark.parametrize("cluster", [None, "store"])
@pytest.mark.parametrize("outlier", [300, -200, 0])
def test_the_largest_share_of_the_variance_is_taken_about_the_mean(outlier, cluster):
    table = pd.DataFrame({"store": np.arange(4000) // 10, "y": np.random.default_rng(0).normal(50, 1, 4000)})
    table["arm"] = np.where(table.store % 2, "b", "control")
    table.loc[0, "y"] = outlier
    squares = (table.y - table.y.mean()).groupby(table.store if cluster else table.index).sum() ** 2
    measured = analyze(table, variant="arm", primary=["y"], cluster=cluster).evidence.metrics["y"]
    assert measured.largest_share == pytest.approx(squares.max() / squares.sum())


@pytest.mark.parametrize("cluster", [None, "store"])
def test_a_column_of_zeros_and_ones_is_yes_or_no_with_or_without_clusters(cluster):
    table = pd.DataFrame({"store": np.arange(2000) // 20, "bought": np.random.default_rng(0).binomial(1, 0.3, 2000)})
    table = table.assign(arm=np.where(table.store % 2, "b", "control"), half=table.bought / 2)
    metrics = analyze(table, variant="arm", primary=["bought", "half"], cluster=cluster).evidence.metrics
    assert metrics["bought"].is_yes_or_no and metrics["bought"].largest_share is None
    assert not metrics["half"].is_yes_or_no and metrics["half"].largest_share > 0
