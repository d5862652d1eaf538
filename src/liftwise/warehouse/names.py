"""Keeps the names of columns and tables distinct and legal in SQL."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

import sqlalchemy as sa

from liftwise.definitions.sql_tokens import tokenize
from liftwise.errors import DataError


def distinct_names(names: Sequence[str], texts: Collection[str]) -> list[int]:
    """Returns the positions of the columns to keep, so that no two names differ only in letter case.

    SQL cannot tell `Spend` from `spend`. Of such a pair, the one that the definition's `texts` write exactly is
    kept. It is an error if they write both, or if there are no texts to choose by. Unnamed columns are dropped.
    """
    mentioned = set(texts)
    for text in texts:
        mentioned.add(text.partition(".")[2])
        for token in tokenize(text):
            mentioned.update(token.identifiers)
    occurrences = Counter(name.casefold() for name in names)
    kept = []
    for position, name in enumerate(names):
        is_unique = occurrences[name.casefold()] == 1
        if name and (is_unique or name in mentioned or not texts):
            kept.append(position)
    for name, count in Counter(names[position].casefold() for position in kept).items():
        if count > 1:
            raise DataError(f"{count} columns are named '{name}', letter case aside. Rename all but one.")
    return kept


def raw_table(sql: str) -> sa.TableClause:
    """Wraps any SQL that may follow FROM as a SQLAlchemy table, without quoting it."""
    return sa.table(sa.quoted_name(sql, False))


def alias(prefix: str, index: int, name: str) -> str:
    """Makes a column name that is legal on every engine and still readable: ("y", 2, "Net sales") gives
    `y2_net_sales`.
    """
    return f"{prefix}{index}_{re.sub(r'[^a-z0-9]+', '_', name.lower())[:30]}"
