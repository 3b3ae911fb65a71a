"""The points in each voxel."""

import torch
from torch import Tensor

__all__ = ["spcount"]


def spcount(coords: Tensor, num: int) -> Tensor:
    """How often each of `num` rows is named. Negative entries do not count."""
    counts = torch.bincount(coords[coords >= 0], minlength=int(num)).int()
    if len(counts) > num:
        raise IndexError(f"spcount: coords must be under num={num}, got {len(counts) - 1}")
    return counts
