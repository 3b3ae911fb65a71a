"""From a scan file to the columns that a detector was trained on."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from skerry.scans._npy import NumpyScan, columns_type
from skerry.scans._raw import RawScan, _likelier_width
from skerry.scans._read import Columns, Units, open_scan, points_of
from skerry.scans._scan import Scan, find_field

_NAMED_COLUMNS = 4  # Rows of plain numbers start with x, y, z and intensity.
_MOST_AGE = 10  # Seconds. A detector's sweeps span one at most.


def open_for_detector(path: Path, wanted: Sequence[str], columns: Columns) -> Scan:
    """A file that does not name its columns has the detector's, if it has as many."""
    if isinstance(columns, Sequence):
        return open_scan(path, columns)
    if columns is None and path.suffix.lower() == ".bin" and path.is_file():
        columns = _raw_width(path, len(wanted))
    scan = open_scan(path, columns)
    if not isinstance(scan, RawScan | NumpyScan):
        return scan
    if (
        scan.dtype.names
        != columns_type(np.dtype(np.float32), width := len(scan.fields), None).names
    ):
        return scan
    if width == len(wanted):
        return open_scan(path, wanted)
    if width > _NAMED_COLUMNS:
        raise ValueError(
            f"the model reads {len(wanted)} columns ({', '.join(wanted)}), and the file has "
            f"{width} ({', '.join(scan.fields)}). If those are among them, name the file's with "
            "--columns"
        )
    return scan


def _raw_width(path: Path, expected: int) -> int:
    """A multiple of 80 bytes is whole rows of 4 and of 5, so the values decide before the size."""
    total = path.stat().st_size // 4
    usual = 5 if path.name.lower().endswith(".pcd.bin") else max(expected, _NAMED_COLUMNS)
    if total < 2 * usual:  # There are no rows to compare.
        return next((width for width in (usual, 4, 5, 3) if total % width == 0), usual)
    return _likelier_width(np.fromfile(path, "<f4", min(total, 1 << 20)), usual, total) or usual


def detector_points(
    scan: Scan,
    wanted: Sequence[str],
    used: Sequence[str],
    origin: Sequence[float] | None = None,
    units: Units | None = None,
) -> NDArray[np.float32]:
    """In float32, as in training. A column that the detector does not use is 0."""
    if any(find_field(scan.fields, name) is None for name in used):
        raise ValueError(
            f"the model reads {', '.join(used)}, and the file has {', '.join(scan.fields)}"
        )
    read = points_of(scan, used, origin, units)
    points = np.zeros((len(read), len(wanted)), np.float32)
    points[:, [wanted.index(name) for name in used]] = read
    if "timestamp" in used:
        _check_ages(read[:, used.index("timestamp")])
    return points


def _check_ages(ages: NDArray[Any]) -> None:
    most = np.abs(ages[np.isfinite(ages)]).max(initial=0)
    if most > _MOST_AGE:
        raise ValueError(
            f"the model reads timestamp as a sweep's age in seconds, and the file's goes up to "
            f"{most:g}. The fifth column of nuScenes' own files is the ring: set it to 0"
        )
