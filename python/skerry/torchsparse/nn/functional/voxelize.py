"""From points to voxels, by way of hashes."""

from typing import Any

import torch
from torch import Tensor

from skerry.torch._bridge import untraced
from skerry.torch._pool import pool_rows
from skerry.torch._sites import find_sites
from skerry.torchsparse._release import is_batch_last

__all__ = ["spcount", "sphash", "sphashquery", "spvoxelize"]


def sphash(coords: Tensor, offsets: Tensor | None = None) -> Tensor:
    """FNV-1a, folded to 60 bits: [sites], or [offsets, sites]. Models sort their voxels by it."""
    if coords.is_floating_point() or coords.shape[1:] != (4,):
        raise ValueError(
            f"sphash: coords must be integers [sites, 4], got {coords.dtype} {list(coords.shape)}"
        )
    columns = list(coords.long().unbind(1))
    for axis, steps in enumerate(() if offsets is None else offsets.T, 0 if is_batch_last() else 1):
        columns[axis] = columns[axis] + steps[:, None]
    hashes: Any = 0xCBF29CE484222325 - 2**64
    for column in columns:
        hashes = (hashes ^ (column & 0xFFFFFFFF)) * 0x100000001B3
    result: Tensor = (hashes >> 60 & 0xF) ^ (hashes & 2**60 - 1)
    return result


@untraced
def sphashquery(queries: Tensor, references: Tensor) -> Tensor:
    """The place of each query among the references, or -1."""
    return find_sites(references.reshape(-1, 1), queries.reshape(-1, 1)).view(queries.shape)


def spcount(coords: Tensor, num: int) -> Tensor:
    """How often each of `num` rows is named. Negative entries do not count."""
    return torch.bincount(coords[coords >= 0], minlength=int(num)).int()


def spvoxelize(feats: Tensor, coords: Tensor, counts: Tensor) -> Tensor:
    """The sum of the points that name each voxel, over its count."""
    sums = pool_rows(feats, coords, counts.shape[0])
    return (sums / counts.clamp(min=1)[:, None]).masked_fill(counts[:, None] == 0, 0)
