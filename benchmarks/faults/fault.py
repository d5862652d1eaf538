"""What a kind of fault is, and the random choices that many kinds share."""

from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd

from benchmarks.faults.companies import DAYS


@dataclass(frozen=True)
class Fault:
    inject: Callable
    """Takes a clean company, a size and a random generator, and returns a faulty copy of the company."""
    sizes: tuple
    size_format: str
    leaves_trace: bool
    """False if a healthy company with another true effect could have produced the same tables."""

    @property
    def name(self):
        return self.inject.__name__

    @property
    def sizes_text(self):
        return self.size_format.format(*self.sizes)


def fault(sizes, size_format, leaves_trace=True):
    """Turns a function into a kind of fault with a small, a medium and a large size."""
    return lambda inject: Fault(inject, sizes, size_format, leaves_trace)


SHARES = "{:.0%}, {:.0%}, {:.0%}"
DAY_COUNTS = "{}, {}, {} days"


def either_arm(random):
    """Picks the arm that a fault hits, so that it is as likely to flatter the variant as to hurt it."""
    return int(random.integers(2))


def some_days(company, table, days, random):
    """Marks the rows of `days` days in a row, anywhere within the test."""
    return company.during(table, random.integers(DAYS - days + 1), days)


def some_rows(table, share, random):
    return random.random(len(table)) < share


def some_users(company, table, share, random):
    """Marks all the rows of a random share of the users."""
    return (random.random(len(company.arms)) < share)[table.user_id]


def appended(table, rows):
    return pd.concat([table, rows], ignore_index=True)
