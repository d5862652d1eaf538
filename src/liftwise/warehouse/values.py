"""Users' SQL and typed columns as numbers, conditions and labels."""

import re
from dataclasses import dataclass

import sqlalchemy as sa

from liftwise.definitions.values import TRUTHS
from liftwise.errors import DataError
from liftwise.warehouse.clock import DAY
from liftwise.warehouse.engines.dialects import Column, Dialect, Kind

_QUOTED_OR_END = re.compile(r"""('(?:[^']|'')*'|"[^"]*"|--[^\n]*|/\*.*?\*/)|;(?=(?:\s|;|--[^\n]*+)*+\Z)""", re.S)


def enclosed(sql: str) -> str:
    """In brackets, safe from a closing semicolon or comment."""
    sql = _QUOTED_OR_END.sub(lambda match: match[1] or "", sql).strip()
    return f"({sql}\n)" if "--" in sql else f"({sql})"


def _words_for(bit: int) -> list[str]:
    return [word for word, meaning in TRUTHS.items() if meaning == bit]


def verbatim(sql: str) -> Column:
    return sa.literal_column(enclosed(sql))


@dataclass(frozen=True)
class Value:
    """An expression whose type is known."""

    column: Column
    kind: Kind
    dialect: Dialect
    not_a_number: str | None = None
    """Of a file's column of words: says where the first of them is."""
    may_be_nan: bool = True

    @property
    def is_label(self) -> bool:
        return self.kind in ("text", "boolean")

    @property
    def is_time(self) -> bool:
        return self.kind in ("date", "timestamp")

    def number(self) -> Column:
        """A double, with NaN as null. Times are days since 1970."""
        double = self.dialect.double
        if self.not_a_number:
            raise DataError(self.not_a_number)
        if self.kind == "boolean":
            return double(sa.case((self.column, 1), (sa.not_(self.column), 0)))
        if self.is_time:
            return double(self.dialect.micros(self.column)) / double(DAY)
        if self.kind == "integer" or not self.may_be_nan:
            return double(self.column)
        column = self.column
        if self.kind == "text":
            word = sa.func.lower(sa.func.trim(self.text()))
            column = sa.case(*((word.in_(_words_for(bit)), str(bit)) for bit in (0, 1)), (word != "", self.text()))
        return self.dialect.without_nan(double(column))

    def text(self) -> Column:
        """Engines write a double each in their own way (1, 1.0, 1.0E0), so the usual ones are spelt out."""
        dialect, text = self.dialect, self.dialect.text
        if self.kind != "number":
            return text(self.column)
        number, decimal = dialect.double(self.column), dialect.decimal(self.column)
        whole = (sa.func.abs(number) < dialect.double(9e18)) & (self.column == sa.func.floor(self.column))
        short = sa.case((dialect.double(decimal) == number, text(sa.func.regexp_replace(text(decimal), "0+$", ""))))
        return sa.case(
            (whole, text(sa.cast(self.column, sa.BigInteger))),
            (sa.func.abs(number) < 1_000_000, sa.func.coalesce(short, text(self.column))),
            (self.number().is_not(None), text(self.column)),
        )

    def id(self) -> Column:
        """In a form that every engine can compare, order and hand over."""
        return self.text() if self.kind == "text" else self.column

    def digits(self) -> Column:
        """An id without what a number would not keep: spaces, leading zeros and a closing `.0`."""
        text = sa.func.regexp_replace(sa.func.nullif(sa.func.trim(self.text()), ""), "[.]0+$", "")
        return sa.func.regexp_replace(text, "^0+", "")

    def truth(self) -> Column:
        """Neither null, zero nor false."""
        if self.kind == "boolean":
            return self.column
        if self.kind == "text":
            return sa.func.lower(sa.func.trim(self.text())).not_in(["", "0", *_words_for(0)])
        return self.column.is_not(None) if self.is_time else self.number() != 0
