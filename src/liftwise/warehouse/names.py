"""Finding columns by the names that people type, and naming our own."""

import re
from collections.abc import Collection

import sqlalchemy as sa


def find_column(name: str, columns: Collection[str]) -> str | None:
    """As typed; else the only column that differs just in letter case, quotes, spaces or underscores."""

    def folded(text: str) -> str:
        return re.sub(r"[\s_]+", "_", text.strip('" \t').casefold())

    if name in columns:
        return name
    alike = [column for column in columns if folded(column) == folded(name)]
    return alike[0] if len(alike) == 1 else None


def raw_table(sql: str) -> sa.TableClause:
    """Anything that may follow FROM, exactly as written."""
    return sa.table(sa.quoted_name(sql, False))


def alias(prefix: str, index: int, name: str) -> str:
    """A name that is legal and unique on every engine, and still tells a reader of the SQL what it holds."""
    return f"{prefix}{index}_{re.sub(r'[^a-z0-9]+', '_', name.lower())[:30]}"
