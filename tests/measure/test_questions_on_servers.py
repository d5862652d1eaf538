"""What-if questions and drivers get DuckDB's answers on PostgreSQL and Trino."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from benchmarks.drivers import worlds
from tests.conformance import answers, differences, tables
from tests.warehouses import SERVERS, Shop

ASKED = {
    "covariates": ["users.age", "platform"],
    "learner": "linear",
    "population": "lapsed",
    # Under the number of units in either table, so that both are sampled.
    "model_units": 600,
    # Some ages are NaN, which DuckDB and PostgreSQL put above every number, and Trino does not.
    "policies": {
        "older": "case when users.age between 40 and 200 then 'B' else 'a' end",
        "idle": "case when revenue_pre < 80 and users.joined < date '2025-12-01' and platform <> 'web' then 'c' "
        "else 'a' end",
    },
}
SOURCES = {"lapsed": {"table": "lapsed", "unit": "user_id"}, "days": {"table": "days", "unit": "store", "time": "day"}}


def more_tables():
    random = np.random.default_rng(0)
    platforms = random.choice(["ios", "Web", "Émile's \\ 100%"], 900)
    lapsed = pd.DataFrame({"user_id": np.arange(900), "age": random.normal(43, 7, 900), "platform": platforms})
    days = worlds.series(random, 150, 4, memory=0.5, driven=True, count=6)[0]
    days = days.assign(day=days.day.dt.date, x3=days.x3.mask(days.x3 > 2), sky=random.choice(["sun", "Rain"], 900))
    return {"lapsed": lapsed, "days": pa.Table.from_pandas(days.assign(open=random.random(900) < 0.8))}


@pytest.mark.parametrize("engine", SERVERS)
def test_populations_policies_and_drivers_agree(tmp_path, engine):
    shops = [Shop(tmp_path / name, name).load(**tables(), **more_tables()) for name in (engine, "duckdb")]
    found, expected = (answers(shop, ASKED | {"start": "2026-02-20"}, SOURCES) for shop in shops)
    assert not differences(found, expected)
    assert all(found[f"/{path}/estimate"] for path in ("population/0", "policies/0", "policies/9"))
    found, expected = (shop.define(SOURCES).drivers("days", "y", time="day", series="store", lags=3) for shop in shops)
    pd.testing.assert_frame_equal(found, expected, rtol=1e-9)
    assert set(found.feature[found.selected]) == {"x0", "x1", "x2"}
