"""mmcv's voxel ops. Cells are z, y, x. Most fill the tensors that they are given."""

import torch
from torch import Tensor

from skerry.spconv.pytorch.utils import PointToVoxel
from skerry.torch_scatter import scatter, scatter_max


def hard_voxelize_forward(
    points: Tensor,
    voxel_size: Tensor,
    coors_range: Tensor,
    voxels: Tensor,
    coors: Tensor,
    num_points_per_voxel: Tensor,
    voxel_num: Tensor,
    max_points: int,
    max_voxels: int,
    NDim: int = 3,
    deterministic: bool = True,
) -> None:
    """The first voxels and their first points are kept."""
    generator = PointToVoxel(
        voxel_size.tolist(),
        coors_range.tolist(),
        points.shape[1],
        max_voxels,
        max_points,
        points.device,
    )
    results = generator(points)
    for out, result in zip((voxels, coors, num_points_per_voxel), results, strict=True):
        out[: len(result)] = result
    voxel_num.fill_(len(results[0]))


def dynamic_voxelize_forward(
    points: Tensor, voxel_size: Tensor, coors_range: Tensor, coors: Tensor, NDim: int = 3
) -> None:
    """A point outside the range gets -1 on every axis."""
    size, (low, high) = voxel_size.to(points.device), coors_range.to(points.device).view(2, NDim)
    cells = ((points[:, :NDim] - low) / size).floor()
    is_inside = ((cells >= 0) & (cells < ((high - low) / size + 0.5).floor())).all(1, keepdim=True)
    coors.copy_(cells.where(is_inside, -1).flip(1))


def dynamic_point_to_voxel_forward(
    feats: Tensor, coors: Tensor, reduce_type: str
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The voxels' features, their ascending cells, each point's voxel or -1, and the counts."""
    is_inside = (coors >= 0).all(1)
    cells, groups, counts = coors[is_inside].unique(dim=0, return_inverse=True, return_counts=True)  # type: ignore[no-untyped-call]
    voxel_of = torch.full_like(is_inside, -1, dtype=torch.int32)
    voxel_of[is_inside] = groups.int()
    pooled = scatter(feats[is_inside], groups, 0, dim_size=len(cells), reduce=reduce_type)
    return pooled, cells, voxel_of, counts.int()


def dynamic_point_to_voxel_backward(
    grad_feats: Tensor,
    grad_reduced_feats: Tensor,
    feats: Tensor,
    reduced_feats: Tensor,
    coors_idx: Tensor,
    reduce_count: Tensor,
    reduce_type: str,
) -> None:
    """A tie for the maximum sends the gradient to the lowest-numbered point."""
    is_inside = coors_idx >= 0
    groups = coors_idx[is_inside].long()
    gradient = grad_reduced_feats[groups]
    if reduce_type == "mean":
        gradient = gradient / reduce_count[groups, None]
    elif reduce_type == "max":
        first = scatter_max(feats[is_inside], groups, 0, dim_size=len(reduced_feats))[1]
        rows = torch.arange(len(groups), device=groups.device)[:, None]
        gradient = gradient.where(first[groups] == rows, 0)
    grad_feats.zero_()[is_inside] = gradient
