"""Finding columns by the names that people type, and naming our own."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

import sqlalchemy as sa

from liftwise.errors import DataError


def folded(text: str) -> str:
    return re.sub(r"[\s_]+", "_", text.strip('" \t').casefold())


def find_column(name: str, columns: Collection[str]) -> str | None:
    """As typed; else the only column that differs just in letter case, quotes, spaces or underscores."""
    if name in columns:
        return name
    alike = [column for column in columns if folded(column) == folded(name)]
    return alike[0] if len(alike) == 1 else None


def distinct_names(names: Sequence[str], texts: Collection[str]) -> list[int]:
    """Which columns to keep. SQL cannot tell names apart by letter case, so of such twins only the one that
    a definition's `texts` spell exactly is kept."""
    words = {word for text in texts for word in (text, text.partition(".")[2], *re.findall(r"\w+", text))}
    alike = Counter(name.casefold() for name in names)
    kept = [i for i, name in enumerate(names) if name and (alike[name.casefold()] == 1 or name in words or not texts)]
    for name, count in Counter(names[i].casefold() for i in kept).items():
        if count > 1:
            raise DataError(f"{count} columns are named '{name}', letter case aside. Rename all but one.")
    return kept


def raw_table(sql: str) -> sa.TableClause:
    """Anything that may follow FROM, exactly as written."""
    return sa.table(sa.quoted_name(sql, False))


def alias(prefix: str, index: int, name: str) -> str:
    """A name that is legal and unique on every engine, and still tells a reader of the SQL what it holds."""
    return f"{prefix}{index}_{re.sub(r'[^a-z0-9]+', '_', name.lower())[:30]}"
