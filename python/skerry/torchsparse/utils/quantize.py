"""From points to distinct cells."""

from typing import Any

import numpy as np

import skerry as sk
from skerry.torchsparse._release import release

__all__ = ["sparse_quantize"]


def sparse_quantize(
    coords: Any, voxel_size: Any = 1, *, return_index: bool = False, return_inverse: bool = False
) -> Any:
    """The int32 cells, ascending; if asked for, each one's first point and each point's cell."""
    floors = np.floor(np.asarray(coords) / np.asarray(voxel_size, np.float64).reshape(-1))
    if not (np.abs(floors) < 2**31).all():
        raise ValueError("sparse_quantize: the cells must be finite and fit int32")
    cells = floors.astype(np.int32)
    if release() == "1.4" and len(cells) > 0:
        cells -= cells.min(0)  # That release moves them, and its models were trained so.
    rows, inverse = (np.asarray(own).astype(np.int64) for own in sk.unique_sites(cells, True))
    results = [cells[rows], *[rows] * return_index, *[inverse] * return_inverse]
    return results[0] if len(results) == 1 else results
