"""Boxes as JSON and as CSV."""

import csv
import dataclasses
import io
import json
import math
from collections.abc import Sequence

_FORMAT, _VERSION = "skerry.boxes", 1
_FORMULA_STARTS = ("=", "+", "-", "@", "'")


@dataclasses.dataclass(frozen=True)
class BoxTable:
    scan: str
    classes: Sequence[str]
    columns: Sequence[str]
    rows: Sequence[Sequence[str | float]]


def as_json(table: BoxTable) -> bytes:
    """With a line for each box. JSON has no NaN or infinity, so those are null."""
    head = {"format": _FORMAT, "version": _VERSION, "scan": table.scan, "classes": table.classes}
    lines = "".join(f"  {json.dumps(key)}: {json.dumps(value)},\n" for key, value in head.items())
    rows = ([v if isinstance(v, str) or math.isfinite(v) else None for v in r] for r in table.rows)
    boxes = ",".join(f"\n    {json.dumps(dict(zip(table.columns, r, strict=True)))}" for r in rows)
    return f'{{\n{lines}  "boxes": [{boxes}\n  ]\n}}\n'.encode()


def as_csv(table: BoxTable) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerow(["scan", *table.columns])
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(
        [_as_text(value) if isinstance(value, str) else value for value in (table.scan, *row)]
        for row in table.rows
    )
    return text.getvalue().encode(errors="backslashreplace")


def _as_text(name: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, quoted or not."""
    is_risky = name.lstrip().startswith(_FORMULA_STARTS) or name.startswith(("\t", "\r"))
    return f"'{name}" if is_risky else name


BOX_FORMATS = {".json": as_json, ".csv": as_csv}
