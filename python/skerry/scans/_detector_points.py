"""From a scan file to the columns that a detector was trained on."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from skerry.scans._npy import _map
from skerry.scans._raw import _likelier_width
from skerry.scans._read import SUFFIXES, Columns, Units, open_scan, points_of
from skerry.scans._scan import Scan, find_field

_MOST_AGE = 10  # Seconds. A detector's sweeps span one at most.


def open_for_detector(path: Path, wanted: Sequence[str], columns: Columns) -> Scan:
    """A file that does not name its columns has the detector's, if it has as many."""
    width = columns if isinstance(columns, int) else None
    if columns is None or width is not None:
        width = _unnamed_width(path, width, len(wanted))
    if width == len(wanted):
        return open_scan(path, wanted)
    if width is not None and (columns is None or width < len(wanted)):
        raise ValueError(
            f"the model reads {len(wanted)} columns ({', '.join(wanted)}), and the file has "
            f"{width} ({', '.join(open_scan(path, width).fields)}). If those are among them, name "
            "the file's with --columns"
        )
    return open_scan(path, columns)


def _unnamed_width(path: Path, given: int | None, usual: int) -> int | None:
    suffix = path.suffix.lower()
    if not path.is_file() or path.stat().st_size == 0:
        return None
    if suffix == ".npy":
        array = _map(path)
        return None if array.dtype.names or array.ndim < 2 else int(array.shape[-1])
    if suffix != ".bin" and suffix in SUFFIXES:
        return None
    total = path.stat().st_size // 4
    values = np.fromfile(path, "<f4", min(total, 1 << 20))
    return given or _likelier_width(values, usual, total) or usual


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
