"""Finding a column by the name that someone typed."""

import re
from collections.abc import Collection


def folded(text: str) -> str:
    """A name without what people vary: letter case, quotes around it, and spaces for underscores."""
    return re.sub(r"[\s_]+", "_", text.strip('" \t').casefold())


def find_column(name: str, columns: Collection[str]) -> str | None:
    """The column of exactly that name, or else the only one that is spelt nearly so, as "User ID" is for user_id."""
    if name in columns:
        return name
    alike = [column for column in columns if folded(column) == folded(name)]
    return alike[0] if len(alike) == 1 else None


def find_feature(name: str, columns: Collection[str]) -> str | None:
    """Like `find_column`, but a feature such as `users.age` may also be found as `age`."""
    return find_column(name, columns) or find_column(name.partition(".")[2], columns)
