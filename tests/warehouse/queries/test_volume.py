"""Which metrics are followed by day in a source, depending on its size and on their roles."""

import pytest

from liftwise.warehouse.queries import volume
from tests.conclude.test_source_health import DAY, ORDERS, REVENUE, blocking, read, warnings

IN_CENTS = ORDERS.assign(amount=ORDERS.amount.where(DAY != 10, 100 * ORDERS.amount))
METRICS = {"revenue": REVENUE, "orders": {"source": "orders", "agg": "count"}}


@pytest.mark.parametrize(("many_rows", "is_followed"), [(len(ORDERS), True), (1000, False)])
def test_a_secondary_metric_is_followed_by_day_unless_the_source_is_large(monkeypatch, many_rows, is_followed):
    monkeypatch.setattr(volume, "MANY_ROWS", many_rows)
    readout = read(IN_CENTS, metrics=METRICS, primary=["orders"], secondary=["revenue"])
    assert ("value_jumps" in warnings(readout)) == is_followed
    assert not blocking(readout)


@pytest.mark.parametrize("roles", [{"primary": ["revenue"]}, {"primary": ["orders"], "guardrails": {"revenue": "5%"}}])
def test_a_deciding_metric_is_followed_by_day_in_a_large_source(monkeypatch, roles):
    monkeypatch.setattr(volume, "MANY_ROWS", 1000)
    assert "value_jumps" in blocking(read(IN_CENTS, metrics=METRICS, **roles))
