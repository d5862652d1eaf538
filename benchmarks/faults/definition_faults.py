"""Faults in which the tables are not what the experiment's definition takes them for."""

from dataclasses import replace

import numpy as np
import pandas as pd

from benchmarks.faults.companies import ARMS, DAYS
from benchmarks.faults.fault import SHARES, either_arm, fault, some_rows, some_users

_DEVICE_OFFSET = 1_000_000
"""A user's device has the user's id plus this."""


def _test_rows(company, name):
    """Returns a source's rows that count in the test, with their user's arm."""
    table = company.tables[name]
    enrolled = company.in_arm(table, 0) | company.in_arm(table, 1)
    is_staff = company.tables["users"].is_staff.to_numpy()[table.user_id]
    rows = table[enrolled & ~is_staff & company.during(table, 0, DAYS)]
    return rows.assign(variant=ARMS.take(company.arms[rows.user_id]))


def _user_totals(company):
    """Returns a row for each enrolled user, as an analyst might export it. Revenue is blank without an order."""
    users = _test_rows(company, "exposures").drop_duplicates("user_id")[["user_id", "variant"]]
    revenue = _test_rows(company, "orders").groupby("user_id").amount.sum()
    searches = _test_rows(company, "searches").user_id.value_counts()
    return users.assign(revenue=users.user_id.map(revenue), search_count=users.user_id.map(searches).fillna(0))


def _as_export(company, table, **keys):
    """Makes one table the whole of the data. Its columns `revenue` and `search_count` are the metrics."""
    kept = {key: company.keys[key] for key in ("variant", "split", "primary", "guardrails", "mde")}
    return replace(company, tables={"exposures": table}, keys=kept | {"sources": {}} | keys)


def _visit_log(company):
    """Returns a row for each visit, with the revenue and the searches that followed it."""
    visits = _test_rows(company, "exposures").sort_values("at", ignore_index=True)[["user_id", "at", "variant"]]
    numbered = visits[["user_id", "at"]].assign(visit=visits.index)
    orders, searches = (
        pd.merge_asof(_test_rows(company, name).sort_values("at"), numbered, on="at", by="user_id")
        for name in ("orders", "searches")
    )
    visits["revenue"] = orders.groupby("visit").amount.sum().reindex(visits.index, fill_value=0)
    visits["search_count"] = searches.visit.value_counts().reindex(visits.index, fill_value=0)
    return visits


@fault((0.3, 0.7, 1.0), SHARES + " of non-buyers")
def blank_means_zero(company, share, random):
    """In an export with a row for each user, the revenue of users who bought nothing is blank."""
    users = _user_totals(company)
    revenue = users.revenue.where(some_rows(users, share, random), users.revenue.fillna(0))
    return _as_export(company, users.assign(revenue=revenue), unit="user_id")


@fault((0.2, 0.5, 1.0), SHARES + " of users")
def sessions_taken_for_users(company, share, random):
    """An export has a row for each visit of some users, and the experiment names no `unit`."""
    visits = _visit_log(company).drop(columns="at")
    split_up = some_users(company, visits, share, random)
    totals = visits[~split_up].groupby(["user_id", "variant"], as_index=False).sum()
    return _as_export(company, pd.concat([visits[split_up], totals], ignore_index=True))


@fault((0.2, 0.5, 1.0), SHARES + " of users")
def log_read_as_one_row(company, share, random):
    """The assignment has a row for each visit of some users, and the metrics are sums of its own columns."""
    visits = _visit_log(company)
    split_up = some_users(company, visits, share, random)
    by_user = visits[~split_up].groupby(["user_id", "variant"], as_index=False)
    totals = by_user.agg({"at": "min", "revenue": "sum", "search_count": "sum"})
    log = pd.concat([visits[split_up], totals], ignore_index=True)
    log = log.rename(columns={"revenue": "amount", "search_count": "searches"})
    metrics = {"revenue": {"agg": "sum", "expr": "amount"}, "search_count": {"agg": "sum", "expr": "searches"}}
    keys = {key: company.keys[key] for key in ("unit", "time", "start", "end", "as_of")}
    return _as_export(company, log, metrics=metrics, **keys)


def _by_device(company, logins):
    """Enrols devices. Events keep their accounts' ids, and `logins` joins the two."""
    exposures, users = company.tables["exposures"], company.tables["users"]
    company = company.with_tables(
        exposures=exposures.assign(device_id=exposures.user_id + _DEVICE_OFFSET).drop(columns="user_id"),
        users=users.assign(device_id=users.user_id + _DEVICE_OFFSET),
        logins=logins,
    )
    both_ids = {"device": "device_id", "account": "user_id"}
    for name in ("orders", "searches"):
        company = company.with_source(name, unit={"account": "user_id"})
    company = company.with_source("logins", unit=both_ids).with_source("users", unit=both_ids)
    return company.with_keys(unit={"device": "device_id"}, mapping="logins")


def _logins(company):
    user_ids = np.arange(len(company.arms))
    return pd.DataFrame({"device_id": user_ids + _DEVICE_OFFSET, "user_id": user_ids})


@fault((0.01, 0.05, 0.15), SHARES + " of users")
def placeholder_in_mapping(company, share, random):
    """Guests share the account -1, in the orders and in the mapping, so that one device gets all their orders."""
    logins, orders = _logins(company), company.tables["orders"]
    is_guest = some_rows(logins, share, random)
    company = company.with_tables(orders=orders.assign(user_id=orders.user_id.mask(is_guest[orders.user_id], -1)))
    return _by_device(company, logins.assign(user_id=logins.user_id.mask(is_guest, -1)))


@fault((2, 5, 20), "staff spend {}, {}, {} times more")
def exclusion_behind_mapping(company, multiple, random):
    """Staff test the variant with large orders. They are marked by account, while the experiment enrols devices."""
    orders = company.tables["orders"]
    testing = company.tables["users"].is_staff.to_numpy()[orders.user_id] & company.in_arm(orders, 1)
    orders = orders.assign(amount=orders.amount.mask(testing, orders.amount * multiple))
    company = _by_device(company.with_tables(orders=orders), _logins(company))
    return company.with_source("users", unit={"account": "user_id"})


@fault((0.05, 0.15, 0.4), SHARES + " of users")
def mapping_lacks_one_arm(company, share, random):
    """One arm fails to record some logins, so that those devices join none of their account's events."""
    logins = _logins(company)
    lost = (company.arms == either_arm(random)) & some_rows(logins, share, random)
    return _by_device(company, logins[~lost])


@fault((0.25, 0.4, 0.8), SHARES + " of revenue")
def cost_exceeds_gain(company, share, random):
    """The data is sound, but the experiment declares a `cost` that is larger than any gain."""
    users = _user_totals(company)
    cost = share * users.revenue[users.variant == "control"].fillna(0).mean()
    return replace(company.with_keys(cost=float(cost)), truth=replace(company.truth, cost=share))
