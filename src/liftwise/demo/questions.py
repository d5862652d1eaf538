"""Small tables of the demo shop for what-if questions and driver analysis, each with a truth in closed form."""

from typing import Any

import numpy as np

from liftwise.demo.simulation import FIRST_DAY
from liftwise.driver_analysis.search import Question

DRIVER_QUESTIONS = {
    "members": (
        Question("spend"),
        "Simulated data. The true drivers are visits (+4 each), discount (a peak), age with reviews (an interaction), "
        "and tenure, which is logged twice. Emails opened and page views only follow visits.",
    ),
    "store_days": (
        Question("sales", time="day", series="store", lags=3),
        "Simulated data. The true drivers are ads two days before, and rain the day before. Searches follow ads, "
        "and returns follow sales.",
    ),
}
"""By source: what the demo asks of it, and the true answer."""


def simulate_questions(seed: int = 0) -> dict[str, dict[str, Any]]:
    """Simulates the four tables, as {table: {column: values}}."""
    random = np.random.default_rng([seed, 1])
    return _coupons(random) | {"members": _members(random), "store_days": _store_days(random)}


def _coupons(random: np.random.Generator, units: int = 12_000) -> dict[str, dict[str, Any]]:
    """Simulates a log of coupons sent with known chances, and the lapsed customers who might get one next.

    A coupon changes the margin by 0.05 for each day idle, less 2. Days idle are uniform up to 120 in the log, and
    average 80 among the lapsed.
    """
    idle, orders = random.uniform(0, 120, units), random.poisson(3, units)
    chance = 0.15 + 0.7 * idle / 120
    sent, usual_margin = random.random(units) < chance, 8 + 1.5 * orders - 0.03 * idle
    log = {
        "days_idle": idle,
        "past_orders": orders,
        "offer": np.where(sent, "coupon", "none"),
        "chance": np.where(sent, chance, 1 - chance),
        "margin": usual_margin + sent * (0.05 * idle - 2) + random.normal(0, 4, units),
        "forecast": usual_margin + 1.7 * sent,
    }
    lapsed = {"days_idle": 120 * random.beta(2, 1, units // 2), "past_orders": random.poisson(2.5, units // 2)}
    return {"coupon_log": log, "lapsed_customers": lapsed}


def _members(random: np.random.Generator, units: int = 3_000) -> dict[str, Any]:
    """Simulates members whose spend has the drivers that `DRIVER_QUESTIONS` states, and some idle columns."""
    visits, reviews = random.poisson(random.gamma(4, 1.5, units)), random.poisson(3, units)
    age, discount, tenure = random.uniform(18, 70, units), random.uniform(0, 30, units), random.uniform(0, 900, units)
    driven = 4 * visits - 0.12 * (discount - 15) ** 2 + 0.3 * (age - 44) * (reviews - 3) + 0.03 * tenure
    return {
        "member_id": np.arange(units),
        "spend": 100 + driven + random.normal(0, 20, units),
        "visits": visits,
        "discount": discount,
        "age": age,
        "reviews": reviews,
        "tenure_days": tenure,
        "tenure_weeks": tenure / 7,
        "emails_opened": random.binomial(visits, 0.5),
        "page_views": random.poisson(5 * visits),
        "region": random.choice(["north", "south", "east", "west"], units),
    }


def _store_days(random: np.random.Generator, stores: int = 4, days: int = 364) -> dict[str, Any]:
    """Simulates daily series for a few stores, in which sales follow earlier ads and rain."""

    def autoregressive(shocks: Any = 0) -> Any:
        """One series for each store, in which a day is 0.6 of the day before, plus `shocks` and noise."""
        memory = np.triu(0.6 ** np.abs(np.subtract.outer(np.arange(days), np.arange(days))))
        return (shocks + random.normal(size=(stores, days))) @ memory

    def lagged(values: Any, lag: int) -> Any:
        """Each store's values of `lag` days before, with zeros at the start."""
        return np.pad(values, ((0, 0), (lag, 0)))[:, :days]

    day, ads, rain = np.arange(days), autoregressive(), np.maximum(autoregressive(), 0)
    calendar = day / 120 + 1.5 * (day % 7 > 4) + np.arange(stores)[:, None]
    sales = calendar + autoregressive(0.8 * np.tanh(lagged(ads, 2)) - 0.5 * lagged(rain, 1))
    columns = {
        "sales": 1000 + 60 * sales,
        "ads": 200 + 30 * (ads + calendar),
        "rain": 5 * rain,
        "searches": 500 + 40 * (ads + calendar + autoregressive()),
        "returns": 50 + 3 * (lagged(sales, 1) + autoregressive()),
        "staff": 12 + calendar + autoregressive(),
    }
    dates = FIRST_DAY - np.timedelta64(1, "D") * (days - day)
    keys = {"store": np.repeat(np.arange(stores), days), "day": np.tile(dates, stores)}
    return keys | {name: values.ravel() for name, values in columns.items()}
