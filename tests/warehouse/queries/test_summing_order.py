"""A frame's units are summed in one order, whatever else is measured beside a primary metric."""

import numpy as np
import pandas as pd
import pytest

from liftwise import analyze

UNITS = 5000
START = pd.Timestamp("2026-03-02")


@pytest.mark.parametrize("rows_a_unit", [1, 2])
def test_joined_secondary_metrics_change_no_digit_of_a_primary(rows_a_unit):
    random = np.random.default_rng(0)
    ids = [f"user {number}" for number in random.permutation(UNITS)]
    users = pd.DataFrame({"id": ids, "arm": random.choice(["a", "b"], UNITS), "spend": random.gamma(2, 10, UNITS)})
    users["at"] = START + pd.to_timedelta(random.uniform(0, 7, UNITS), unit="D")
    others = users.sample(frac=1, random_state=0).assign(score=random.normal(size=UNITS))[["id", "at", "score"]]
    rows = pd.concat([users] * rows_a_unit)
    keys = {"unit": "id", "time": "at", "variant": "arm", "control": "a", "primary": ["spend"], "as_of": "2026-03-10"}
    sources = {"surveys": {"table": others, "unit": "id"}, "visits": {"table": others, "unit": "id", "time": "at"}}
    metrics = {
        "score": {"source": "surveys", "agg": "sum", "expr": "score"},
        "visits": {"source": "visits", "agg": "count"},
    }
    alone = analyze(rows, **keys).result.headlines[0]
    for secondary in metrics:
        beside = analyze(rows, sources=sources, metrics=metrics, secondary=[secondary], **keys).result.headlines[0]
        assert (beside.estimate, beside.se) == (alone.estimate, alone.se)
