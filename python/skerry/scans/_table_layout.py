"""What the first lines of a table show: where its points start, and what their cells are."""

import re
import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np

from skerry.scans._column_names import Heading, check_axes, filled, heading_of, usual_names
from skerry.scans._dialect import find_dialect, has_point, is_absent, is_number
from skerry.scans._scan import AXES, check_width

SAMPLE_LINES = 300
# An empty row, or the number of points that follow. Some editors end a file with Ctrl-Z.
NO_POINT = re.compile(r'[\s\ufeff]*(?:(\d+)[\s\x1a\0]*|[\s,;|"\x1a\0]*)$')
_COMMENT = re.compile(r"[\s\ufeff]*(#|//|%)")
_TOTAL = re.compile(r'\s*"?(total|sum|mean|average)s?:?"?[\s,;|]', re.I)  # A spreadsheet's.
_NAMED_POINT = re.compile(r"#\w")  # Such as #7, unless it is a comment.


class Layout:
    def __init__(self, sample: Sequence[str], suffix: str, names: Sequence[str] | None) -> None:
        lines = {n: line.lstrip("\ufeff") for n, line in enumerate(sample, 1)}
        data = {n: line for n, line in lines.items() if not _COMMENT.match(line)}
        if not any(has_point(find_dialect([line]).values(line)) for line in data.values()):
            data |= {n: line for n, line in lines.items() if _NAMED_POINT.match(line)}
        self.dialect = find_dialect(list(data.values()))
        cells = {n: self.dialect.values(data[n]) for n in sorted(data)}
        if widths := [len(values) for values in cells.values() if has_point(values)]:
            self.width = statistics.mode(reversed(widths))
        else:
            self._take_from_heading(list(lines.values()))
            cells = {n: self.dialect.values(data[n]) for n in cells}
        check_width(self.width)
        starts = (n for n, row in cells.items() if _starts_points(row, len(row) == self.width))
        starts = (n for n in starts if not heading_of(lines[n], self.dialect).has_axes)
        self._start = next(starts, len(sample) + 1)
        self.heading: Heading | None = None
        self.units: list[str] = []
        self._find_heading([line for n, line in lines.items() if n < self._start])
        rows = [row for n, row in cells.items() if n >= self._start and len(row) == self.width]
        rows = [row for row in rows if any(map(is_number, row))]
        columns = list(zip(*rows, strict=True)) or [()] * self.width
        fields = self._name_columns(columns, suffix, names)
        self.dtype = np.dtype(list(zip(fields, map(_type_of, columns, fields), strict=True)))
        self._starts_with_text = self.dtype[0].hasobject

    def _take_from_heading(self, lines: list[str]) -> None:
        headings = (heading_of(line, self.dialect) for line in lines)
        if (heading := next((each for each in headings if each.has_axes), None)) is None:
            raise ValueError("it is no table of points: its first lines have no three numbers")
        self.dialect, self.width = heading.dialect, len(heading.names)

    def _find_heading(self, above: list[str]) -> None:
        """The nearest line that names x, y and z, or else that has a word for each column."""
        for line in reversed([line for line in above if not NO_POINT.match(line)]):
            heading, is_comment = heading_of(line, self.dialect), _COMMENT.match(line)
            if heading.has_axes and (self.width - len(heading.names) in (0, 1) or not is_comment):
                # Loggers put a row of units below the names.
                below = self.heading.names if self.heading else [""] * len(heading.units)
                self.units = [a or b for a, b in zip(heading.units, below, strict=False)]
                self.heading = heading
                return
            if len(heading.names) == self.width and not is_comment and self.heading is None:
                self.heading, self.units = heading, heading.units

    def _name_columns(
        self, columns: list[tuple[str, ...]], suffix: str, given: Sequence[str] | None
    ) -> list[str]:
        used = self.width - (
            bool(columns[-1]) and not any(columns[-1])
        )  # A separator may end rows.
        if given is not None:
            names, source = list(given), "--columns"
        elif self.heading is not None:
            names, source = self.heading.names, "its header"
        else:
            first = [float(value.replace(",", ".")) for value in columns[0] if is_number(value)]
            names, source = filled(usual_names(suffix, used, first), used), "its format"
        if len(names) not in (used, self.width):
            is_split = self.dialect.separator == "," and len(names) < used
            advice = ": if it has decimal commas, save it with semicolons" * is_split
            raise ValueError(f"it has {used} columns, and {source} names {len(names)}{advice}")
        check_axes(names)
        self.lacks_last_name = (
            self.heading is not None and len(self.heading.names) == used < self.width
        )
        return filled(names, self.width)

    def is_heading(self, line: str) -> bool:
        """Files that were joined have it more than once."""
        return self.heading is not None and line.lstrip("\ufeff") == self.heading.line

    def is_point(self, number: int, line: str) -> bool:
        """Of a line that is not empty."""
        if not _COMMENT.match(line):
            return number >= self._start and not (self.is_heading(line) or _TOTAL.match(line))
        values = self.dialect.values(line) if _NAMED_POINT.match(line) else []
        return self._starts_with_text and len(values) == self.width and has_point(values)


def _starts_points(values: list[str], is_full: bool) -> bool:
    """A damaged first row counts too, so that it is reported and not taken for a title."""
    numbers = [is_number(value) or value.lower() == "nan" for value in values if value]
    return any(numbers) if is_full else len(numbers) > 1 and all(numbers)


def _type_of(values: tuple[str, ...], name: str) -> type[Any]:
    present = [value for value in values if not is_absent(value)]
    if name.lower() in (*AXES, "intensity"):
        return np.float64
    if not all(map(is_number, present)) or (values and not any(values)):
        return object
    is_long = all(map(str.isdecimal, values)) and any(2**53 < int(v) < 2**63 for v in values)
    return np.int64 if is_long else np.float64  # Nanoseconds have more digits than a float64.
