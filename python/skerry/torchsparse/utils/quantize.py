"""From points to distinct cells."""

from typing import Any

import numpy as np

import skerry as sk
from skerry.torch._drop_in import as_tensor, floor_to_int32, ravel_hash
from skerry.torchsparse._release import release

__all__ = ["ravel_hash", "sparse_quantize"]


def sparse_quantize(
    coords: Any, voxel_size: Any = 1, *, return_index: bool = False, return_inverse: bool = False
) -> Any:
    """The int32 cells, ascending; if asked for, each one's first point and each point's cell."""
    floors = np.floor(np.asarray(coords) / np.asarray(voxel_size, np.float64).reshape(-1))
    if release() == "1.4" and len(floors) > 0 and np.isfinite(floors).all():
        floors -= floors.min(0)  # That release moves them, and its models were trained so.
    cells = floor_to_int32("sparse_quantize", as_tensor(floors)).numpy()
    rows, inverse = (np.asarray(own).astype(np.int64) for own in sk.unique_sites(cells, True))
    results = [cells[rows], *[rows] * return_index, *[inverse] * return_inverse]
    return results[0] if len(results) == 1 else results
