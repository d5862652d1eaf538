"""A simulated shop. Visits follow a weekly rhythm; how often people come and what they spend are heavy-tailed.

Each user is in one of four experiments, so that each has a true effect of its own:
`checkout` raises the chance to buy on mobile alone; `search_ranking` does nothing; `free_shipping` does
nothing but loses exposures in one arm; `wishlist` is an opt-in that the keenest customers take up.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

USERS = 140_000
FIRST_DAY = np.datetime64("2026-01-05", "us")
START, END, LAST = 56, 84, 91
"""In days from the first, which is a Monday."""
EXPERIMENTS = {"checkout": 0.36, "search_ranking": 0.24, "free_shipping": 0.12, "wishlist": 0.28}
VARIANTS = ["control", "one_page", "learned", "banner"]
MOBILE_LIFT, WISHLIST_LIFT = 0.20, 0.08
_WEEK = np.array([0.9, 0.85, 0.9, 0.95, 1.05, 1.2, 1.15])


@dataclass(frozen=True)
class Shop:
    tables: dict[str, dict[str, Any]]
    true_lifts: dict[str, float]
    """On each experiment's primary metric, given the visits that happened."""


def simulate(seed: int = 0, users: int = USERS) -> Shop:
    random = np.random.default_rng(seed)
    experiment = random.choice(len(EXPERIMENTS), users, p=list(EXPERIMENTS.values()))
    platform = random.choice(3, users, p=[0.45, 0.3, 0.25])
    age = np.clip(random.gamma(9, 4.3, users), 18, 85).round()
    is_bot, is_new = random.random(users) < 0.002, (random.random(users) < 0.2) & (experiment != 3)
    joined = np.where(is_new, random.uniform(START, END, users), -random.exponential(400, users))
    pace = np.where(is_bot, 2.0, random.lognormal(np.log(0.085), 0.75, users))
    keenness = random.beta(2.2, 7.5, users) * ~is_bot
    basket = random.lognormal(3.3 + 0.008 * (age - 40), 0.4)

    who, when = _visits(random, pace, joined)
    treated = (random.random(users) < 0.5) & (experiment != 3)
    amount = (basket[who] * random.lognormal(0, 0.6, len(who))).round(2)
    luck, refunded = random.random(len(who)), random.random(len(who)) < 0.03
    spent_before = np.bincount(who, amount * (luck < keenness[who]) * ~refunded * (when < START), users)
    pull = 0.55 * np.sqrt(np.bincount(who, when < START, users)) + 0.06 * np.sqrt(spent_before) - 0.02 * (age - 40)
    adopts = (experiment == 3) & (random.random(users) < 1 / (1 + np.exp(2.4 - np.minimum(pull, 4))))

    in_test = (when >= START) & (when < END)
    checkout = (experiment[who] == 0) & (when >= START)
    wishlist = (experiment[who] == 3) & (when >= START + 7)
    lift = MOBILE_LIFT * (checkout & (platform[who] > 0)) + WISHLIST_LIFT * wishlist
    buys = luck < keenness[who] * (1 + lift * (treated | adopts)[who])
    carts = buys | (luck < 2 * keenness[who])
    expected = keenness[who] * basket[who] * in_test
    truths = {"checkout": float(np.average(lift, weights=expected * checkout)), "wishlist": WISHLIST_LIFT}

    lost = treated & (experiment == 2) & (platform == 2) & (random.random(users) < 0.45)
    exposed = in_test & (experiment[who] != 3) & ~lost[who]
    viewer, viewed = np.append(who, who[carts]), np.append(when, when[carts] + 0.001)
    tables = {
        "users": {
            "user_id": np.arange(users),
            "country": _labels(random.choice(5, users, p=[0.4, 0.2, 0.18, 0.12, 0.1]), ["US", "DE", "GB", "FR", "JP"]),
            "age": pa.array(age.astype(int), mask=random.random(users) < 0.04),
            "is_new": is_new,
            "is_bot": is_bot,
            "offered_wishlist": experiment == 3,
        },
        "exposures": {
            "user_id": who[exposed],
            "exposed_at": _stamps(when[exposed]),
            "experiment": _labels(experiment[who[exposed]], list(EXPERIMENTS)),
            "variant": _labels(((experiment + 1) * treated)[who[exposed]], VARIANTS),
            "platform": _labels(platform[who[exposed]], ["web", "ios", "android"]),
        },
        "page_views": {
            "user_id": viewer,
            "seen_at": _stamps(viewed),
            "page": _labels(np.arange(len(viewer)) >= len(who), ["product", "cart"]),
            "ms": (random.lognormal(5.6, 0.2, users)[viewer] * random.lognormal(0, 0.45, len(viewer))).round(),
        },
        "orders": {
            "user_id": who[buys],
            "ordered_at": _stamps(when[buys] + 0.003),
            "amount": amount[buys],
            "status": _labels(refunded[buys], ["paid", "refunded"]),
        },
        "wishlist_adds": {
            "user_id": np.flatnonzero(adopts),
            "added_at": _stamps(START + 7 * random.beta(1, 2, adopts.sum())),
        },
    }
    return Shop(tables, dict.fromkeys(EXPERIMENTS, 0.0) | truths)


def _visits(random: np.random.Generator, pace: Any, joined: Any) -> tuple[Any, Any]:
    """Who and when, in order of time. A new user's first visit is the sign-up."""
    who = np.repeat(np.arange(len(pace)), random.poisson(pace * LAST))
    rhythm = np.tile(_WEEK, LAST // 7)
    when = random.choice(LAST, len(who), p=rhythm / rhythm.sum()) + 0.99 * random.beta(3, 2, len(who))
    member, new = when > joined[who], np.flatnonzero(joined > 0)
    who, when = np.append(who[member], new), np.append(when[member], joined[new])
    order = np.argsort(when)
    return who[order], when[order]


def _stamps(days: Any) -> Any:
    return FIRST_DAY + (days * 86400).astype("timedelta64[s]")


def _labels(codes: Any, names: list[str]) -> pa.Array:
    return pa.array(names).take(codes.astype(int))
