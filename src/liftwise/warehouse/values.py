"""Users' SQL and typed columns as numbers, conditions and labels."""

import re
from dataclasses import dataclass

import sqlalchemy as sa

from liftwise.warehouse.clock import DAY
from liftwise.warehouse.dialects import Column, Dialect, Kind

_QUOTED_OR_END = re.compile(r"""('(?:[^']|'')*'|"[^"]*"|--[^\n]*|/\*.*?\*/)|;(?=(?:\s|;|--[^\n]*+)*+\Z)""", re.S)


def enclosed(sql: str) -> str:
    """In brackets, safe from a closing semicolon or comment."""
    sql = _QUOTED_OR_END.sub(lambda match: match[1] or "", sql).strip()
    return f"({sql}\n)" if "--" in sql else f"({sql})"


def verbatim(sql: str) -> Column:
    return sa.literal_column(enclosed(sql))


@dataclass(frozen=True)
class Value:
    """An expression whose type is known."""

    column: Column
    kind: Kind
    dialect: Dialect

    @property
    def is_label(self) -> bool:
        return self.kind in ("text", "boolean")

    @property
    def is_time(self) -> bool:
        return self.kind in ("date", "timestamp")

    def number(self) -> Column:
        """A double, with NaN as null. Times are days since 1970."""
        double = self.dialect.double
        if self.kind == "boolean":
            return double(sa.case((self.column, 1), (sa.not_(self.column), 0)))
        if self.is_time:
            return double(self.dialect.micros(self.column)) / double(DAY)
        if self.kind == "integer":
            return double(self.column)
        column = sa.func.nullif(self.text(), "") if self.kind == "text" else self.column
        return self.dialect.without_nan(double(column))

    def text(self) -> Column:
        return self.dialect.text(self.column)

    def truth(self) -> Column:
        """Neither null, zero nor false."""
        if self.kind == "boolean":
            return self.column
        if self.kind == "text":
            return sa.func.lower(sa.func.trim(self.text())).not_in(["", "0", "false", "no"])
        return self.column.is_not(None) if self.is_time else self.number() != 0
