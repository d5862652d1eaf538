"""Recognises ids that stand for nobody in particular, such as the `undefined` that a client logs before sign-in."""

from collections.abc import Iterable

import sqlalchemy as sa

from liftwise.warehouse.engines.dialects import Column
from liftwise.warehouse.values import Value


def in_usual_cases(words: Iterable[str]) -> list[str]:
    """Each word as given, in lower case, in capitals and capitalised. Folding a column's case instead is slow."""
    return sorted({spelt for word in words for spelt in (word, word.lower(), word.upper(), word.capitalize())})


PLACEHOLDER_WORDS = in_usual_cases(
    [
        *("", " ", "undefined", "null", "none", "NaN", "n/a", "unknown", "anonymous", "guest"),
        *("(not set)", "[object Object]", "00000000-0000-0000-0000-000000000000"),
    ]
)
"""These are never real ids, so a message may quote them."""
FEWEST_SHARERS = 20
"""Any other id counts as a placeholder only if more rows or units than this share it."""


def is_placeholder_word(identifier: Value) -> Column:
    """Whether an id is one of the well-known words."""
    if identifier.kind != "text":
        return sa.false()
    return identifier.text().in_(PLACEHOLDER_WORDS)


def placeholder_word(identifier: Value) -> Column:
    """The well-known word that an id is, and null for any other id."""
    if identifier.kind != "text":
        return sa.cast(sa.null(), sa.String)
    return sa.case((is_placeholder_word(identifier), identifier.text()))


def is_default_number(identifier: Value) -> Column:
    """Whether an id is 0 or -1. Either may be a real id too, so only its number of rows can tell."""
    if identifier.kind in ("integer", "number"):
        return identifier.column.in_([0, -1])
    return identifier.text().in_(["0", "-1"])


def most_plausible_rows(rows: int, units: int) -> int:
    """The most rows that one real unit is taken to have in an assignment of this size."""
    large_share = min(rows // 200, 1000)
    return max(FEWEST_SHARERS * rows // max(units, 1), FEWEST_SHARERS, large_share)
