"""A large warehouse and an experiment on it: ten metrics from one source of events, and two segments."""

import json

import duckdb
import numpy as np
import pyarrow as pa

FIRST_DAY = np.datetime64("2026-01-05", "us")
KINDS = ["view", "search", "cart", "order"]
METRICS = {
    "revenue": {"agg": "sum", "expr": "amount", "where": "kind = 'order'"},
    "orders": {"agg": "count", "where": "kind = 'order'"},
    "converted": {"agg": "any", "where": "kind = 'order'"},
    "carts": {"agg": "count", "where": "kind = 'cart'"},
    "carted": {"agg": "any", "where": "kind = 'cart'"},
    "cart_value": {"agg": "sum", "expr": "amount", "where": "kind = 'cart'"},
    "searches": {"agg": "count", "where": "kind = 'search'"},
    "views": {"agg": "count", "where": "kind = 'view'"},
    "events": {"agg": "count"},
    "seconds": {"agg": "sum", "expr": "seconds"},
}
SEGMENTS = {"platform": ["web", "ios", "android"], "country": ["US", "DE", "GB", "FR", "JP", "BR", "IN", "ES"]}


def write_shop(root, units, events):
    random = np.random.default_rng(0)

    def labels(names, size, **options):
        return pa.array(names).take(random.choice(len(names), size, **options))

    def stamps(days):
        return FIRST_DAY + (days * 86_400e6).astype("timedelta64[us]")

    exposures = {"user_id": np.arange(units), "exposed_at": stamps(random.uniform(56, 84, units))}
    exposures |= {"variant": labels(["control", "new"], units)}
    exposures |= {name: labels(levels, units) for name, levels in SEGMENTS.items()}
    pace = random.lognormal(0, 1, units)
    log = {
        "user_id": random.permutation(np.repeat(np.arange(units), random.multinomial(events, pace / pace.sum()))),
        "happened_at": stamps(np.sort(random.uniform(0, 84, events))),
        "kind": labels(KINDS, events, p=[0.6, 0.2, 0.13, 0.07]),
        "amount": random.lognormal(3, 1, events).round(2),
        "seconds": random.exponential(40, events).round(),
    }
    with duckdb.connect(root / "shop.duckdb") as database:
        database.from_arrow(pa.table(exposures)).create("exposures")
        database.from_arrow(pa.table(log)).create("events")
    experiment = {
        "assignment": {"table": "exposures", "unit": "user_id", "time": "exposed_at"},
        "sources": {"events": {"table": "events", "unit": "user_id", "time": "happened_at"}},
        "metrics": {name: metric | {"source": "events"} for name, metric in METRICS.items()},
        "variant": "variant",
        "start": "2026-03-02",
        "end": "2026-03-29",
        "primary": ["revenue"],
        "secondary": list(METRICS)[1:],
        "segments": list(SEGMENTS),
    }
    (root / "experiments").mkdir()
    (root / "experiments" / "big.yaml").write_text(json.dumps(experiment))
    (root / "liftwise.yaml").write_text("warehouse: duckdb:///shop.duckdb\n")
