"""From voxels to points."""

import torch
from torch import Tensor

from skerry.torch._drop_in import sum_dtype, untraced, weighted_rows
from skerry.torchsparse._release import is_batch_last

__all__ = ["calc_ti_weights", "spdevoxelize"]


@torch.no_grad()
def calc_ti_weights(coords: Tensor, idx_query: Tensor, scale: float = 1) -> Tensor:
    """Trilinear weights like `idx_query`, which sum to 1 over the corners that are there.

    That is [8, points] in 1.4 and 2.0, and [points, 8] in 2.1.
    """
    cells = coords[:, :3].to(sum_dtype(coords)) / scale
    upper = cells - cells.floor()
    x, y, z = torch.stack([1 - upper, upper], 2).unbind(1)
    weights = (x[:, :, None, None] * y[:, None, :, None] * z[:, None, None]).flatten(1)
    axis = 0 if is_batch_last() else 1
    weights = weights.movedim(1, axis).masked_fill(idx_query == -1, 0)
    return weights / (weights.sum(axis, keepdim=True) + 1e-8)


@untraced
def spdevoxelize(feats: Tensor, coords: Tensor, weights: Tensor) -> Tensor:
    """`coords` is [points, corners], with a row of `feats` or -1, and `weights` is like it."""
    points = torch.arange(len(coords), device=coords.device)[:, None].expand_as(coords)
    return weighted_rows(feats, coords.long(), points, weights.detach(), len(coords))
