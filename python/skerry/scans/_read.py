"""From a scan file to the points that a network takes."""

import os
import re
import stat
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from skerry.scans._column_names import SAY_COLUMNS, SKIPPED
from skerry.scans._e57 import E57Scan
from skerry.scans._errors import naming
from skerry.scans._las import LasScan
from skerry.scans._metres import scaling
from skerry.scans._npy import NumpyScan
from skerry.scans._pcd import PcdScan
from skerry.scans._ply import PlyScan
from skerry.scans._raw import RawScan
from skerry.scans._scan import (
    AXES,
    Records,
    Scan,
    ToMetres,
    Value,
    find_field,
    is_exact,
    single_values,
)
from skerry.scans._table import TableScan

_READERS: dict[str, Callable[[Path], Scan]] = {
    ".ply": PlyScan,
    ".pcd": PcdScan,
    ".las": LasScan,
    ".laz": LasScan,
    ".e57": E57Scan,
}
# These may leave their columns unnamed.
_READERS_WITH_NAMES: dict[str, Callable[[Path, Sequence[str] | None], Scan]] = {
    ".npy": NumpyScan,
    **dict.fromkeys((".xyz", ".pts", ".csv", ".txt"), TableScan),
}
SUFFIXES = (".bin", *_READERS, *_READERS_WITH_NAMES)
# Beside scans, files of these two kinds are mostly notes, poses or boxes.
FOLDER_SUFFIXES = tuple(suffix for suffix in SUFFIXES if suffix not in (".csv", ".txt"))

Units = str | Sequence[str]
Columns = int | Sequence[str] | None  # The width of a .bin file, or the names of any columns.


def read_points(
    scan: str | os.PathLike[str],
    fields: Sequence[str] | None = None,
    *,
    columns: Columns = None,
    origin: Sequence[float] | None = None,
    units: Units | None = None,
) -> NDArray[Any]:
    """[points, fields], by default with all of them: in float32 if that loses nothing.

    x, y and z are in metres from `origin`, as `label_file` reads them. For `Network.voxelize` and
    `Network.label`, give `network.scan.columns`. A file of an unknown extension is read as a .bin.
    """
    with naming(Path(scan)):
        opened = open_scan(Path(scan), columns)
        return points_of(
            opened, list(single_values(opened.dtype)) if fields is None else fields, origin, units
        )


def parse_columns(text: str) -> int | list[str]:
    """From "5", or from "x,y,z,_,intensity", where _ is a column of no interest."""
    if re.fullmatch(r"-?\d+", text):
        if int(text) < len(AXES):
            raise ValueError(f"--columns must be at least 3, got {text}")
        return int(text)
    return _checked_names([name.strip() for name in text.split("," if "," in text else None)])


def _checked_names(names: Sequence[str]) -> list[str]:
    real = [name.lower() for name in names if name != SKIPPED]
    if not (set(real) >= set(AXES) and len(set(real)) == len(real) and all(real)):
        raise ValueError(
            f"--columns must be a number, or different names with x, y and z, got {','.join(names)}"
        )
    return list(names)


def open_scan(path: Path, columns: Columns) -> Scan:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise ValueError("it is not a regular file")
    if status.st_size == 0:
        raise ValueError("the file is empty")
    columns = parse_columns(columns) if isinstance(columns, str) else columns
    names = _checked_names(columns) if isinstance(columns, Sequence) else None
    if (suffix := path.suffix.lower()) in _READERS:
        return _READERS[suffix](path)
    if suffix in _READERS_WITH_NAMES:
        return _READERS_WITH_NAMES[suffix](path, names)
    return RawScan(path, len(columns) if isinstance(columns, Sequence) else columns, names)


def check_origin(origin: Sequence[float] | None) -> None:
    if origin is not None and (np.shape(origin) != (3,) or not np.isfinite(origin).all()):
        raise ValueError(f"--origin must be three finite numbers, got {origin}")


def points_of(
    scan: Scan, wanted: Sequence[str], origin: Sequence[float] | None, units: Units | None
) -> NDArray[Any]:
    check_origin(origin)
    # A projection needs all three axes, whichever are wanted.
    has_axes = all(find_field(scan.fields, axis) for axis in AXES)
    is_placed = has_axes or origin is not None or units is not None
    is_placed = is_placed and any(name.lower() in AXES for name in wanted)
    names = list(dict.fromkeys(_find_values(scan, [*(AXES if is_placed else ()), *wanted])))
    columns = [names.index(value) for value in _find_values(scan, wanted)]
    points: NDArray[Any] = np.empty((0, len(wanted)), np.float32)
    is_narrow = all(np.can_cast(scan.dtype[field].base, np.float32) for field, _ in names)
    done, placing = 0, None
    for chunk in scan.chunks(list(dict.fromkeys(field for field, _ in names))):
        part = _table(chunk, names)
        if done == 0 and len(part) > 0:
            points = np.empty((scan.count, len(wanted)), np.float32)
            placing = _placing(scan, part[:, :3], origin, units) if is_placed else None
        if placing is not None:
            part[:, :3] = placing(part[:, :3])
        part = part if columns == list(range(len(names))) else part[:, columns]
        # The same numbers fall into the same cells, whichever type the file gave them.
        may_differ = placing is not None or not is_narrow
        if points.dtype == np.float32 and may_differ and not is_exact(part, points.dtype):
            points = _widened(points, done)
        points[done : (done := done + len(part))] = part
    return points


def _widened(points: NDArray[Any], filled: int) -> NDArray[np.float64]:
    wide = np.empty(points.shape)
    wide[:filled] = points[:filled]
    return wide


def _find_values(scan: Scan, wanted: Sequence[str]) -> list[Value]:
    values, found = single_values(scan.dtype), []
    for name in wanted:
        if (own := find_field(list(values), name)) is None:
            present = ", ".join(scan.fields) or "points without fields"
            if isinstance(scan, TableScan) and len(scan.fields) > len(AXES):
                present += f": if it is among those, {SAY_COLUMNS}"
            raise ValueError(f"the field '{name}' is needed, and the file has only {present}")
        if scan.dtype[values[own].field].base.kind not in "biuf":
            raise ValueError(f"the field '{own}' is needed, and is not one number for each point")
        found.append(values[own])
    return found


def _table(chunk: Records, values: list[Value]) -> NDArray[np.float64]:
    table = np.empty((len(chunk), len(values)))
    with np.errstate(invalid="ignore"):  # A packed colour can look like a signalling NaN.
        for column, value in enumerate(values):
            table[:, column] = value.of(chunk)
    return table


def _placing(
    scan: Scan, sample: NDArray[np.float64], origin: Sequence[float] | None, units: Units | None
) -> ToMetres | None:
    to_metres = scan.to_metres(sample) if units is None else scaling(units)
    if origin is None:
        return to_metres
    convert = to_metres or np.asarray
    zero = convert(np.array([origin], np.float64))
    if not np.isfinite(zero).all():
        raise ValueError(f"--origin must be in the file's own coordinates, got {origin}")
    return lambda positions: convert(positions) - zero
