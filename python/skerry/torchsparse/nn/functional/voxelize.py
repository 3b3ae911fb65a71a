"""From points to voxels."""

import torch
from torch import Tensor

from skerry.torch._drop_in import pool_rows, sum_dtype

__all__ = ["spvoxelize"]


def spvoxelize(feats: Tensor, coords: Tensor, counts: Tensor) -> Tensor:
    """The sum of the points that name each voxel, over its count."""
    # A half may hold the mean but not the sum.
    wide = feats.to(sum_dtype(feats)) if feats.is_floating_point() else feats
    sums = pool_rows(wide, coords, counts.shape[0])
    means = (sums / counts.clamp(min=1)[:, None]).masked_fill(counts[:, None] == 0, 0)
    return means.to(torch.result_type(feats, 1.0))
