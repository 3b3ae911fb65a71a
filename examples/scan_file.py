"""Reads a LiDAR scan for the examples."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from skerry.scans import read_points

MAX_BYTES = 2**30


def read_scan(path: Path, columns: int | None = None) -> NDArray[np.float32]:
    """Without `columns`, a nuScenes `.pcd.bin` has five and any other file four, as in KITTI.

    Raises OSError or ValueError, with the file's name and the cause, if it is not such a scan.
    """
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path}: the file is over the limit of 1 GiB")
    return read_points(path, columns=columns).astype(np.float32, copy=False)
