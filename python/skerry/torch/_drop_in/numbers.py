"""From the arrays that models give, of any dtype, to tensors and cells."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


def as_tensor(values: Any) -> Tensor:
    """Also of an array that is read-only, reversed or big-endian."""
    if isinstance(values, np.ndarray):
        values = np.require(values, values.dtype.newbyteorder("="), ["C", "W"])
    return torch.as_tensor(values)


def floor_to_int32(op: str, values: Tensor) -> Tensor:
    if values.dtype == torch.int32:
        return values
    # Both real dtypes hold the limits exactly, and float64 holds all that lies between them.
    cells = (values if values.dtype == torch.float32 else values.double()).floor()
    if not ((cells >= -(2**31)) & (cells < 2**31)).all():
        raise ValueError(
            f"{op}: coordinates must be finite and fit int32, got {cells.min():.0f} to "
            f"{cells.max():.0f}"
        )
    return cells.int()


def ravel_hash(arr: NDArray[Any]) -> NDArray[np.uint64]:
    """Each row's place in the box around them all."""
    wide = arr if arr.dtype.kind == "f" and arr.itemsize > 2 else arr.astype(np.int64)
    places = (wide - wide.min(0)).astype(np.int64)
    return np.asarray(np.ravel_multi_index(tuple(places.T), places.max(0) + 1), np.uint64)
