"""How a table of text separates its cells and spells its numbers."""

import math
import re
from collections.abc import Sequence

from skerry.scans._text import data_of, with_word

SPACES = " "  # As a separator: any run of white space.
SEPARATORS = (";", "\t", "|", ",", SPACES)

_QUOTED = r'"(?:[^"]|"")*"'
_NUMBER = re.compile(r"[-+]?(?:(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d+)?|inf|infinity)", re.A | re.I)
# Only with decimals is it clear which mark groups the thousands.
_GROUPED = re.compile(r"[-+]?\d{1,3}([.,'\s])\d{3}(?:\1\d{3})*(?!\1)[.,]\d+")
_ABSENT = re.compile(r"|[-+]?nan(?:\(ind\))?|-?1\.#(?:qnan|ind)0*|#?n/?a|null", re.I)


def value_of(cell: str) -> str:
    """Without the spaces and quotes around it, and without marks between thousands."""
    cell = cell.strip().replace("\N{MINUS SIGN}", "-")
    is_quoted = len(cell) > 1 and cell[0] == cell[-1] == '"'
    value = cell[1:-1].replace('""', '"').strip() if is_quoted else cell
    return value.replace(grouped[1], "") if (grouped := _GROUPED.fullmatch(value)) else value


def is_number(value: str) -> bool:
    """With either decimal mark."""
    return _NUMBER.fullmatch(value) is not None


def is_absent(value: str) -> bool:
    return _ABSENT.fullmatch(value) is not None


class Dialect:
    def __init__(self, separator: str, mark: str = ".") -> None:
        self.separator, self.mark = separator, mark
        gap = re.escape(separator)
        if separator == SPACES:
            cell, start = rf"{_QUOTED}(?!\S)|\S+", r"(?:^|\s)"
        else:
            cell, start = rf"(?:^|(?<={gap}))(?: *{_QUOTED} *(?={gap}|$)|[^{gap}]*)", f"(?:^|{gap})"
        self._cell = re.compile(cell)
        self._closed, self._opening = (
            re.compile(rf'({start}) *{_QUOTED}(?!")'),
            re.compile(f'{start} *"'),
        )

    def _data(self, row: str) -> str:
        is_plain = self.separator == SPACES and '"' not in row
        return data_of(row) if is_plain else row.rstrip("\r\n\x1a\0")

    def values(self, row: str) -> list[str]:
        return [value_of(cell) for cell in self._cell.findall(self._data(row))]

    def is_open(self, row: str) -> bool:
        """Whether it ends within quotes, so that its cell goes on in the next line."""
        return '"' in row and self._opening.search(self._closed.sub(r"\1_", row)) is not None

    def number(self, value: str) -> float:
        if is_absent(value):
            return math.nan
        if not is_number(value) or ("," if self.mark == "." else ".") in value:
            raise ValueError(f"a number with '{self.mark}' before its decimals and no other mark")
        return float(value.replace(",", "."))

    def appended(self, row: str, word: str) -> str:
        if self.separator == SPACES and '"' not in row:
            return with_word(row, word)
        data = self._data(row)
        return f"{data}{self.separator}{word}{row[len(data) :]}"

    def replaced(self, row: str, column: int, word: str) -> str:
        start, stop = list(self._cell.finditer(self._data(row)))[column].span()
        return f"{row[:start]}{word}{row[stop:]}"


def has_point(values: Sequence[str]) -> bool:
    return sum(is_number(value) or value.lower() == "nan" for value in values) >= 3


def find_dialect(lines: Sequence[str]) -> Dialect:
    """The one by which most of these lines have three numbers."""

    def score(dialect: Dialect) -> int:
        return sum(has_point(dialect.values(line)) for line in lines)

    dialect = max(map(Dialect, SEPARATORS), key=score)
    rows = filter(has_point, map(dialect.values, lines))
    numbers = "".join(value for row in rows for value in row if is_number(value))
    return Dialect(dialect.separator, max(".,", key=numbers.count))
