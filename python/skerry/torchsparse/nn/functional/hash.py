"""A number for each site."""

from typing import Any

from torch import Tensor

from skerry.torch._drop_in import floor_to_int32
from skerry.torchsparse._release import is_batch_last

__all__ = ["sphash"]


def sphash(coords: Tensor, offsets: Tensor | None = None) -> Tensor:
    """FNV-1a, folded to 60 bits: [sites], or [offsets, sites]. Models sort their voxels by it."""
    if coords.is_floating_point() or coords.shape[1:] != (4,):
        raise ValueError(
            f"sphash: coords must be integers [sites, 4], got {coords.dtype} {list(coords.shape)}"
        )
    columns = list(floor_to_int32("sphash", coords).long().unbind(1))
    for axis, steps in enumerate(() if offsets is None else offsets.T, 0 if is_batch_last() else 1):
        columns[axis] = columns[axis] + steps[:, None]
    hashes: Any = 0xCBF29CE484222325 - 2**64
    for column in columns:
        hashes = (hashes ^ (column & 0xFFFFFFFF)) * 0x100000001B3
    result: Tensor = (hashes >> 60 & 0xF) ^ (hashes & 2**60 - 1)
    return result
