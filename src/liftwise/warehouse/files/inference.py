"""What a file's column of text means. It takes a type only if DuckDB can read every one of its cells so."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal
from unicodedata import category

import sqlalchemy as sa

from liftwise.definitions.models import Source
from liftwise.warehouse.engines.connection import Warehouse
from liftwise.warehouse.engines.dialects import Column

Role = Literal["id", "arm", "words", "label", "time", "value"]
Spelling = Callable[[Column], Column]
"""A cell's value; null if the cell is not spelt this way."""

_NEVER_WORDS = ("#N/A", "NaN", "nan", "NULL", "null", "\\N", "<NA>", "NaT")
_ALSO_WORDS = ("NA", "N/A", "n/a", "None")
"""Among words these stay: North America, Namibia, or an arm that gets nothing."""
_CLOCKS = (" %H:%M:%S", "", " %H:%M", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
_OFFSET = r"(:\d\d(?:\.\d+)?(?: ?[AP]M)?) ?(?:Z|UTC|GMT|([-+]\d\d(?::?\d\d)?))$"
_PLAIN_DAYS = ("%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d %b %Y", "%d-%b-%Y", "%b %d, %Y", "%d %B %Y", "%B %d, %Y")


@dataclass(frozen=True)
class Fault:
    """Why a column stayed text. One that is not `fatal` matters only where a number is needed."""

    message: str
    fatal: bool = True


def _matches(cell: Column, pattern: str) -> Column:
    return sa.func.regexp_full_match(cell, pattern, type_=sa.Boolean)


def _integer(cell: Column) -> Column:
    return sa.case((_matches(cell, r"-?(0|[1-9]\d*)"), sa.try_cast(cell, sa.BigInteger)))


def _id(cell: Column) -> Column:
    """A program that met an empty id writes the others as 12.0."""
    return _integer(sa.func.regexp_replace(cell, r"\.0+$", ""))


def _code(cell: Column) -> Column:
    """Digits with leading zeros, or too many for a number."""
    return sa.case((_matches(cell, r"\d+"), cell))


def _number(mark: str) -> Spelling:
    group = "," if mark == "." else "."
    whole = rf"(0|[1-9]\d{{0,17}}|[1-9]\d{{0,2}}([{group}]\d{{3}})+)"
    pattern = rf"[-+]?(({whole}([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?|(?i:inf(inity)?))"

    def read(cell: Column) -> Column:
        plain = sa.func.replace(sa.func.replace(cell, group, ""), mark, ".")
        return sa.case((_matches(cell, pattern), sa.try_cast(plain, sa.Double)))

    return read


def _undressed(cell: Column, example: str) -> Column:
    """An amount as a spreadsheet shows it, without the gaps between its thousands or the example's currency symbol."""
    symbol = next((re.escape(character) for character in example if category(character) == "Sc"), "")
    gap = r"\p{Zs}'’"
    shown = rf"-?({symbol}\p{{Zs}}*)?-?\d{{1,3}}(([{gap}]\d{{3}})+([.,]\d+)?|[\d.,]*)(\p{{Zs}}?{symbol})?"
    return sa.case((_matches(cell, shown), sa.func.regexp_replace(cell, f"[{gap}{symbol}]", "", "g")), else_=cell)


def _boolean(cell: Column) -> Column:
    return sa.try_cast(cell, sa.Boolean)


def _iso(cell: Column) -> Column:
    return sa.case((_matches(cell, r"\d{4}[-/].*"), sa.try_cast(cell, sa.TIMESTAMP(timezone=True))))


def _times(*days: str) -> Spelling:
    """An offset is set aside and put back: with %z, DuckDB takes 30 February for a day in March."""
    formats = sa.func.list_value(*(day + clock for day in days for clock in _CLOCKS))
    year = r"(\d{4}[-/].*)|" * (days == _PLAIN_DAYS) + r"(\d\d?[-/. ]|\pL).{1,12}[-/. ]\d{4}( .*)?"

    def read(cell: Column) -> Column:
        text = sa.func.regexp_replace(sa.func.regexp_replace(cell, _OFFSET, r"\1"), r"(\d)T(\d)", r"\1 \2")
        stamp = sa.cast(sa.func.try_strptime(text, formats), sa.String).concat(sa.func.regexp_extract(cell, _OFFSET, 2))
        spelt = sa.case((_matches(cell, year), _iso(stamp)))
        return sa.func.coalesce(_iso(cell), spelt) if days == _PLAIN_DAYS else spelt

    return read


_ANY_TIME = [_times(*_PLAIN_DAYS), _times("%d/%m/%Y", "%d-%m-%Y"), _times("%m/%d/%Y", "%m-%d-%Y")]
_NUMBERS = {mark: _number(mark) for mark in ".,"}


def is_daily(time_format: str) -> bool:
    return not re.search(r"%-?[HITXcs]", time_format)


@dataclass(frozen=True)
class Reading:
    """One column of the cells of every file. `table` has `file`, an index into `files`, and `place`."""

    warehouse: Warehouse
    source: Source
    files: list[str]
    table: sa.FromClause
    cell: Column
    name: str
    role: Role
    european: bool

    def typed(self) -> tuple[Column, Fault | None]:
        if self.role == "words" or self._first(sa.true()) is None:
            return self._words, None
        if self.role == "id" or (self.role == "arm" and self._first(_id(self.cell).is_(None)) is None):
            return self._ids()
        # As a number, version 1.10 would be version 1.1.
        if self.role == "arm" or (self.role == "label" and self._first(_matches(self.cell, r"\d+\.\d*[1-9]0+"))):
            return self._words, None
        misfits = []
        for spelling in self._spellings():
            if (misfit := self._first(spelling(self.cell).is_(None))) is None:
                return self._read(spelling)
            misfits.append(misfit)
        if self.role == "value":
            amounts = replace(self, cell=_undressed(self.cell, max(misfits)[2]), european=True)
            for spelling in self._numbers:
                if (misfit := amounts._first(spelling(amounts.cell).is_(None))) is None:
                    return amounts._read(spelling)
                misfits.append(misfit)
        return self._words, self._fault(self._at(max(misfits)))

    @property
    def _numbers(self) -> list[Spelling]:
        return [_NUMBERS[mark] for mark in self.source.decimal or ".,"]

    @property
    def _present(self) -> Column:
        missing = (*_NEVER_WORDS, *_ALSO_WORDS) if self.source.missing is None else self.source.missing
        return self.cell.not_in(["", *missing])

    @property
    def _words(self) -> Column:
        missing = _NEVER_WORDS if self.source.missing is None else self.source.missing
        return sa.case((self.cell.not_in(["", *missing]), self.cell))

    def _first(self, condition: Column) -> tuple[int, int, str] | None:
        query = sa.select(self.table.c.file, self.table.c.place, self.cell).where(self._present, condition).limit(1)
        return next((tuple(row) for row in self.warehouse.execute(self.warehouse.sql(query))), None)

    def _at(self, found: tuple[int, int, str]) -> str:
        file, place, text = found
        return f"{self.files[file]}, data row {place}: '{self.name}' holds '{text[:60]}'"

    def _declared(self, cell: Column) -> Column:
        return sa.func.try_strptime(cell, self.source.time_format)

    def _spellings(self) -> list[Spelling]:
        times = [self._declared, _ANY_TIME[0]] if self.source.time_format else _ANY_TIME
        if self.role == "time" and self.source.time_format:
            return times
        return [_integer, *self._numbers, _code, _boolean, *times]

    def _ids(self) -> tuple[Column, Fault | None]:
        if self._first(_id(self.cell).is_(None)) is None:
            return sa.case((self._present, _id(self.cell))), None
        rounded = self._first(_matches(self.cell, r"\d([.,]\d+)?[eE]\+\d+"))
        advice = "an id that a spreadsheet has rounded, so that units would be merged. Export the ids as text."
        return sa.case((self._present, self.cell)), rounded and Fault(f"{self._at(rounded)}, {advice}")

    def _read(self, spelling: Spelling) -> tuple[Column, Fault | None]:
        """Unless another spelling fits every cell too, and gives other values."""
        value: Column = spelling(self.cell)
        rival, advice = None, ""
        if spelling is _NUMBERS["."] and not self.source.decimal:
            unsure = self.european or self._first(sa.func.contains(self.cell, ",", type_=sa.Boolean))
            rival = _NUMBERS[","] if unsure else None
            advice = 'in which the mark may be decimal or set off thousands. Set \'decimal\' to "." or ",".'
        elif spelling is _ANY_TIME[1]:
            rival = _ANY_TIME[2]
            advice = 'which may give the day or the month first. Set \'time_format\', as "%d/%m/%Y" or "%m/%d/%Y".'
        fits = rival is not None and self._first(rival(self.cell).is_(None)) is None
        if rival and fits and (differs := self._first(rival(self.cell) != value)):
            return self._words, Fault(f"{self._at(differs)}, {advice}")
        if spelling == self._declared:
            value = sa.cast(value, sa.Date) if is_daily(str(self.source.time_format)) else value
        elif spelling in _ANY_TIME and self._first(sa.func.contains(self.cell, ":", type_=sa.Boolean)) is None:
            value = sa.cast(value, sa.Date)
        return sa.case((self._present, value)), None

    def _fault(self, place: str) -> Fault | None:
        """A column of numbers or dates with a stray word must not pass for a column of labels."""
        times = f"{place}, which is not a time like the rest. Correct it, or give the spelling in 'time_format'."
        if self.role == "time":
            return Fault(times)
        head = sa.select(self.cell.label("cell")).where(self._present).limit(2000).subquery().c.cell
        bare = sa.func.regexp_replace(head, r"[\s\p{Zs}\p{Sc}%'’()−]", "", "g")
        dated = sa.case((_matches(head, r"\d{1,4}([-/]\w{1,3}[-/]\d{2,4}|\.\d\d\.\d{4})([ T].*)?"), 1))
        counted: list[Any] = [sa.func.coalesce(*(each(bare) for each in _NUMBERS.values())), dated, head]
        ((numbers, dates, cells),) = self.warehouse.execute(self.warehouse.sql(sa.select(*map(sa.func.count, counted))))
        labels = " If the column holds labels, list it in 'categorical'."
        if 2 * dates > cells and self.role != "label":
            return Fault(times + labels)
        fatal = 2 * numbers > cells and self.role != "label"
        advice = "Correct it, list it in 'missing', or convert the column in 'columns'."
        return Fault(f"{place}, which is not a number. {advice}{labels * fatal}", fatal)
