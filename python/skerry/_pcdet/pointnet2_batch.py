"""`pointnet2_batch_cuda`: features are [batch, channels, points]. The sizes come first, unread."""

from typing import Any

import torch
from torch import Tensor

from skerry._pcdet import pointnet2_stack as stack
from skerry._pcdet.pointnet2_stack import equal_counts, farthest_point_sampling_wrapper
from skerry.torch._pool import pool_rows

__all__ = ["farthest_point_sampling_wrapper"]


def _stacked(idx: Tensor, points: int) -> Tensor:
    """[batch, entries]: rows among those of all items."""
    return idx.flatten(1) + points * torch.arange(len(idx), device=idx.device)[:, None]


def ball_query_wrapper(*arguments: Any) -> int:
    """An empty ball gets the first point."""
    radius, nsample, new_xyz, xyz, idx = arguments[3:]
    clouds = (new_xyz.flatten(0, 1), equal_counts(new_xyz), xyz.flatten(0, 1), equal_counts(xyz))
    stack.ball_query_wrapper(0, 0, radius, nsample, *clouds, idx.view(-1, nsample))
    idx.clamp_(min=0)
    return 1


def _grouped(features: Tensor, idx: Tensor) -> Tensor:
    places = idx.flatten(1).long()[:, None].expand(-1, features.shape[1], -1)
    return features.gather(2, places).view(*features.shape[:2], *idx.shape[1:])


def group_points_wrapper(*arguments: Any) -> int:
    features, idx, out = arguments[-3:]
    out.copy_(_grouped(features, idx))
    return 1


def group_points_grad_wrapper(*arguments: Any) -> int:
    grad_out, idx, grad = arguments[-3:]
    items, channels, points = grad.shape
    terms = grad_out.flatten(2).mT.flatten(0, 1)
    sums = pool_rows(terms, _stacked(idx, points).flatten(), items * points)
    grad += sums.view(items, points, channels).mT
    return 1


gather_points_wrapper, gather_points_grad_wrapper = group_points_wrapper, group_points_grad_wrapper


def three_nn_wrapper(*arguments: Any) -> None:
    unknown, known, squares, idx = arguments[3:]
    clouds = (
        unknown.flatten(0, 1),
        equal_counts(unknown),
        known.flatten(0, 1),
        equal_counts(known),
    )
    stack.three_nn_wrapper(*clouds, squares.view(-1, 3), idx.view(-1, 3))
    idx %= known.shape[1]


def three_interpolate_wrapper(*arguments: Any) -> None:
    features, idx, weight, out = arguments[4:]
    out.copy_((_grouped(features, idx) * weight[:, None]).sum(3))


def three_interpolate_grad_wrapper(*arguments: Any) -> None:
    grad_out, idx, weight, grad = arguments[4:]
    group_points_grad_wrapper(grad_out[..., None] * weight[:, None], idx, grad)
