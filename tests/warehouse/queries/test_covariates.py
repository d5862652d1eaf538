"""The SQL of the CUPED covariates gives the same estimates on a server as on DuckDB."""

import numpy as np
import pandas as pd
import pytest

from tests.warehouses import REVENUE, SERVERS, Shop, effect


@pytest.mark.parametrize("warehouse", SERVERS, indirect=True)
@pytest.mark.parametrize("keys", [{"covariates": ["pair"]}, {"cluster": "pair", "segments": ["side"]}])
def test_time_observed_source_activity_and_rare_levels_agree_with_duckdb(warehouse, tmp_path, keys):
    random, ids, start = np.random.default_rng(0), np.arange(400), np.datetime64("2026-01-01", "us")
    entries = start + random.integers(0, 14 * 24, 400).astype("timedelta64[h]")
    exposures = pd.DataFrame({"user_id": ids, "variant": ["a", "b"] * 200, "exposed_at": entries})
    exposures = exposures.assign(pair=[f"p{each // 4}" for each in ids], side=random.choice(["u", "v"], 400))
    times = start + random.integers(-30 * 24, 14 * 24, 4000).astype("timedelta64[h]")
    orders = pd.DataFrame({"user_id": random.choice(ids, 4000), "ordered_at": times, "amount": random.random(4000)})
    found = []
    for shop in (warehouse, Shop(tmp_path / "embedded")):
        shop.load(exposures=exposures, orders=orders)
        project = shop.define(metrics={"revenue": REVENUE | {"where": "amount > 0.3"}}, end="2026-01-14", **keys)
        readout = project.run("test", "2026-02-01")
        found.append([effect(readout).estimate, effect(readout).se, *(t.p_value for t in readout.result.segment_tests)])
    assert found[0] == pytest.approx(found[1], rel=1e-7)
