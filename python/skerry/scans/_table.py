"""Tables of text with a row for each point: .xyz, .pts, .csv and .txt."""

import codecs
import contextlib
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from skerry.scans._dialect import SPACES
from skerry.scans._metres import SAY_UNITS, UNITS
from skerry.scans._scan import (
    AXES,
    Column,
    Positions,
    Records,
    Scan,
    ToMetres,
    find_field,
)
from skerry.scans._splice import read_range
from skerry.scans._table_layout import NO_POINT, SAMPLE_LINES, Layout

MAX_ROW_CHARACTERS = 1 << 20
_BLOCK_ROWS = 50_000
_ENCODINGS = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
_UNIT_NAMES = {"metre": "m", "meter": "m", "metres": "m", "meters": "m", "feet": "ft"}
_UNIT_NAMES |= {"ftus": "us-ft", "usft": "us-ft", "": "m"}

Row = tuple[int, str, bool]  # The number of its first line, its text, and whether it is a point.


class TableScan(Scan):
    """Only the labels' text is ever written: the rest is copied."""

    def __init__(self, path: Path, names: Sequence[str] | None = None) -> None:
        self.path, self._encoding = path, _ENCODINGS.get(read_range(path, 0, 2), "utf-8")
        sample = list(itertools.islice(self._lines(), SAMPLE_LINES))
        self._layout = Layout(sample, path.suffix.lower(), names)
        self._dialect, self.dtype = self._layout.dialect, self._layout.dtype
        self.count = sum(is_point for _, _, is_point in self._rows())

    def _lines(self) -> Iterator[str]:
        with self.path.open(encoding=self._encoding, errors=self._errors, newline="") as file:
            while line := file.readline(MAX_ROW_CHARACTERS):
                if len(line) == MAX_ROW_CHARACTERS:
                    raise ValueError(f"it has a line of over {MAX_ROW_CHARACTERS} characters")
                yield line

    @property
    def _errors(self) -> str:
        """Text in any other encoding is copied as its bytes."""
        return "surrogateescape" if self._encoding == "utf-8" else "surrogatepass"

    def _rows(self) -> Iterator[Row]:
        lines, tally = enumerate(self._lines(), 1), _Tally()
        for number, row in lines:
            if other := NO_POINT.match(row):
                if other[1]:
                    tally.expect(number, int(other[1]))
                yield number, row, False
            elif not self._layout.is_point(number, row):
                yield number, row, False
            else:
                while self._dialect.is_open(row):
                    if (more := next(lines, None)) is None or len(row) > MAX_ROW_CHARACTERS // 16:
                        raise ValueError(f"line {number} opens a quote that is not closed")
                    row += more[1]
                tally.found += 1
                yield number, row, True
        tally.expect(0, 0)

    def chunks(self, fields: Sequence[str]) -> Iterator[Records]:
        points = ((number, row) for number, row, is_point in self._rows() if is_point)
        dtype = np.dtype([(name, self.dtype[name]) for name in fields])
        for _ in range(0, max(self.count, 1), _BLOCK_ROWS):
            yield self._parse(list(itertools.islice(points, _BLOCK_ROWS)), dtype)

    def _parse(self, rows: list[tuple[int, str]], dtype: np.dtype[Any]) -> Records:
        records, dialect = np.empty(len(rows), dtype), self._dialect
        places = {name: self.fields.index(name) for name in dtype.names or ()}
        if (table := self._plain_numbers([row for _, row in rows])) is not None:
            for name in places:
                records[name] = table[name]
            return records
        readers: dict[str, Any] = {"f": dialect.number, "i": _whole_number, "O": str}
        for place, (number, row) in enumerate(rows):
            if len(values := dialect.values(row.lstrip("\ufeff"))) != self._layout.width:
                raise ValueError(
                    f"line {number} must have {self._layout.width} cells, as others have, "
                    f"got {row.strip()[:80]!r}"
                )
            for name, column in places.items():
                try:
                    records[name][place] = readers[dtype[name].kind](values[column])
                except ValueError as wanted:
                    raise ValueError(
                        f"line {number} must have {wanted} as '{name}', got {values[column][:40]!r}"
                    ) from None
        return records

    def _plain_numbers(self, rows: list[str]) -> Records | None:
        """NumPy reads the usual rows many times faster than a loop does."""
        separator = None if self._dialect.separator == SPACES else self._dialect.separator
        if self._dialect.mark == ",":
            if separator == "," or self.dtype.hasobject or any("." in row for row in rows):
                return None
            rows = [row.replace(",", ".") for row in rows]
        if rows and not any('"' in row for row in rows):
            with contextlib.suppress(ValueError):
                return np.loadtxt(rows, self.dtype, None, separator, ndmin=1)
        return None

    def to_metres(self, sample: Positions) -> ToMetres | None:
        """By the units in the header, such as `X [ft]`."""
        units = dict(zip(self.fields, self._layout.units, strict=False))
        given = [
            units.get(find_field(self.fields, axis) or "", "").lower().strip("-") for axis in AXES
        ]
        names = [_UNIT_NAMES.get(name, name) for name in (unit or max(given) for unit in given)]
        if unknown := [name for name in names if name not in UNITS]:
            raise ValueError(f"its header gives coordinates in '{unknown[0]}': {SAY_UNITS}")
        factors = [UNITS[name] for name in names]
        return None if factors == [1, 1, 1] else lambda positions: positions * factors

    def write(self, file: BinaryIO, suffix: str, field: str, labels: Column) -> None:
        column = self.fields.index(field) if field in self.fields else None
        words = (str(label).replace(".", self._dialect.mark) for label in labels)
        for _, row, is_point in self._rows():
            if is_point and column is None:
                row = self._dialect.appended(row, next(words))
            elif is_point and column is not None:
                row = self._dialect.replaced(row, column, next(words))
            elif column is None and self._layout.heading and self._layout.is_heading(row):
                for word in [""] * self._layout.lacks_last_name + [field]:
                    row = self._layout.heading.dialect.appended(row, word)
            file.write(row.encode(self._encoding, self._errors))


class _Tally:
    """Checks each line that counts the points after it."""

    def __init__(self) -> None:
        self._line, self._expected, self.found = 0, 0, 0

    def expect(self, line: int, count: int) -> None:
        if self._line and self.found != self._expected:
            raise ValueError(
                f"line {self._line} counts {self._expected} points, and {self.found} follow it"
            )
        if not self._line and line and self.found:
            raise ValueError(f"line {line} has one number, and is among the points")
        self._line, self._expected, self.found = line, count, 0


def _whole_number(value: str) -> int:
    if not re.fullmatch(r"-?\d{1,19}", value) or abs(int(value)) >= 2**63:
        raise ValueError("a whole number")
    return int(value)
