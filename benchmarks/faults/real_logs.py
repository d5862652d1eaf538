"""A/A tests on random four-week windows of two public purchase logs, which are left as they were published."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pandas as pd
from pandas.tseries.holiday import USFederalHolidayCalendar

from benchmarks.faults.companies import ARMS, DAY, DAYS

HOLIDAYS = {
    "cdnow": USFederalHolidayCalendar().holidays("1997-01-01", "1998-06-30"),
    # England's bank holidays, with Christmas Eve and Easter Sunday.
    "online_retail": pd.to_datetime(
        [
            *("2010-12-24", "2010-12-25", "2010-12-26", "2010-12-27", "2010-12-28", "2011-01-01", "2011-01-03"),
            *("2011-04-22", "2011-04-24", "2011-04-25", "2011-04-29", "2011-05-02", "2011-05-30", "2011-08-29"),
        ]
    ),
}
_LEAST_HISTORY = 14 * DAY


@dataclass(frozen=True)
class Window:
    tables: dict[str, pd.DataFrame]
    keys: dict
    holds_closure: bool
    """Whether one of the test's days is a holiday on which the shop sold nothing."""


@cache
def _read(data: Path, name):
    """Returns a log's rows, with the columns `user_id`, `at` and `amount`, and the holidays on which it has none."""
    if name == "cdnow":
        log = pd.read_csv(data / "cdnow.csv.gz").rename(columns={"customer_id": "user_id", "dollar_value": "amount"})
        log["at"] = pd.to_datetime(log.pop("date").astype(str))
    else:
        log = pd.read_parquet(data / "online_retail.parquet").rename(columns={"InvoiceDate": "at"})
        log["user_id"] = log.pop("CustomerID").astype("Int64")
        log["amount"] = log.Quantity * log.UnitPrice
    return log, HOLIDAYS[name].difference(log["at"].dt.normalize().unique())


def random_window(data: Path, name, enrol_at_purchase, random) -> Window:
    """Splits the customers at random, and reads the test up to two days after its end.

    Either all earlier customers enter at the start, or each customer enters at a first purchase within the window.
    """
    log, closures = _read(data, name)
    starts = pd.date_range(log["at"].min().normalize() + _LEAST_HISTORY, log["at"].max() - (DAYS + 2) * DAY)
    start = starts[random.integers(len(starts))]
    end = start + DAYS * DAY
    as_of = end + int(random.integers(3)) * DAY
    orders = log[log["at"] < as_of]
    known = orders[["user_id", "at"]].dropna()
    keys = _experiment(start, as_of)
    if enrol_at_purchase:
        exposures = known[(known["at"] >= start) & (known["at"] < end)].drop_duplicates()
        keys |= {"time": "at", "pre_period_end": "start"}
    else:
        exposures = known.loc[known["at"] < start, ["user_id"]].drop_duplicates()
    positions, customers = pd.factorize(exposures.user_id)
    exposures = exposures.assign(variant=ARMS.take(random.integers(2, size=len(customers))[positions]))
    holds_closure = bool(((closures >= start) & (closures < end)).any())
    return Window({"exposures": exposures, "orders": orders}, keys, holds_closure)


def _experiment(start, as_of):
    return {
        "unit": "user_id",
        "variant": "variant",
        "split": {"control": 50, "variant": 50},
        "sources": {"orders": {"table": "orders", "unit": "user_id", "time": "at"}},
        "metrics": {"revenue": {"source": "orders", "agg": "sum", "expr": "amount"}},
        "primary": ["revenue"],
        "mde": "20%",
        "start": start.date(),
        "end": (start + (DAYS - 1) * DAY).date(),
        "as_of": as_of.date(),
    }
