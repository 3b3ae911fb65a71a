"""`pointnet2_stack_cuda`: batch items lie one after another. Results go into given tensors."""

import math

import torch
from torch import Tensor

import skerry.torch as skt
from skerry._pcdet.pointnet2_cells import (
    query_stacked_local_neighbor_idxs_wrapper_stack,
    query_three_nn_by_stacked_local_idxs_wrapper_stack,
    vector_pool_grad_wrapper,
    vector_pool_wrapper,
    voxel_query_wrapper,
)
from skerry.torch._pool import pool_rows

__all__ = [
    "query_stacked_local_neighbor_idxs_wrapper_stack",
    "query_three_nn_by_stacked_local_idxs_wrapper_stack",
    "vector_pool_grad_wrapper",
    "vector_pool_wrapper",
    "voxel_query_wrapper",
]


def offsets_of(counts: Tensor) -> Tensor:
    return torch.nn.functional.pad(counts.cumsum(0), (1, 0))


def equal_counts(items: Tensor) -> Tensor:
    """Of a [batch, rows, ...] tensor."""
    return torch.full((len(items),), items.shape[1], device=items.device)


def _first_rows(counts: Tensor, asking: Tensor) -> Tensor:
    """For each row of another stack, as a column: where its item starts in this one."""
    return offsets_of(counts)[:-1].repeat_interleave(asking)[:, None]


def ball_query_wrapper(
    _items: int,
    _queries: int,
    radius: float,
    nsample: int,
    new_xyz: Tensor,
    new_counts: Tensor,
    xyz: Tensor,
    counts: Tensor,
    idx: Tensor,
) -> int:
    """The first points in each ball. The very first pads a short list; an empty one starts -1."""
    offsets, under = (offsets_of(counts), offsets_of(new_counts)), math.nextafter(radius, 0)
    rows = skt.radius_search(xyz, new_xyz, under, nsample, *offsets, order="index").indices
    is_empty = rows[:, :1] < 0
    idx.copy_(
        idx.where(is_empty, rows.where(rows >= 0, rows[:, :1]) - _first_rows(counts, new_counts))
    )
    idx[:, :1].masked_fill_(is_empty, -1)
    return 1


def group_points_wrapper(
    _items: int,
    _queries: int,
    _channels: int,
    _samples: int,
    features: Tensor,
    counts: Tensor,
    idx: Tensor,
    idx_counts: Tensor,
    out: Tensor,
) -> int:
    out.copy_(features[idx + _first_rows(counts, idx_counts)].mT)
    return 1


def group_points_grad_wrapper(
    _items: int,
    _queries: int,
    _channels: int,
    _points: int,
    _samples: int,
    grad_out: Tensor,
    idx: Tensor,
    idx_counts: Tensor,
    counts: Tensor,
    grad: Tensor,
) -> int:
    rows = idx + _first_rows(counts, idx_counts)
    grad += pool_rows(grad_out.mT.flatten(0, 1), rows.flatten(), len(grad))
    return 1


def stack_farthest_point_sampling_wrapper(
    xyz: Tensor, _scratch: Tensor, counts: Tensor, out: Tensor, wanted: Tensor
) -> int:
    """An item that runs out of points repeats its first."""
    picks = skt.farthest_points(xyz, wanted.tolist(), offsets_of(counts))
    out.copy_(picks.where(picks >= 0, _first_rows(counts, wanted)[:, 0]))
    return 1


def farthest_point_sampling_wrapper(
    _items: int, _points: int, _wanted: int, xyz: Tensor, scratch: Tensor, out: Tensor
) -> int:
    """This one takes [batch, points, 3], and counts within each item."""
    counts, wanted = equal_counts(xyz), equal_counts(out)
    stack_farthest_point_sampling_wrapper(xyz.flatten(0, 1), scratch, counts, out.view(-1), wanted)
    out -= offsets_of(counts)[:-1, None]
    return 1


def three_nn_wrapper(
    unknown: Tensor, asking: Tensor, known: Tensor, counts: Tensor, squares: Tensor, idx: Tensor
) -> None:
    """A short list is padded with the item's first point, infinitely far."""
    rows, distances = skt.knn(known, unknown, 3, offsets_of(counts), offsets_of(asking))
    squares.copy_(distances**2)
    idx.copy_(rows.where(rows >= 0, _first_rows(counts, asking)))


def three_interpolate_wrapper(features: Tensor, idx: Tensor, weight: Tensor, out: Tensor) -> None:
    out.copy_((features[idx] * weight[..., None]).sum(1))


def three_interpolate_grad_wrapper(
    grad_out: Tensor, idx: Tensor, weight: Tensor, grad: Tensor
) -> None:
    grad += pool_rows(
        (grad_out[:, None] * weight[..., None]).flatten(0, 1), idx.flatten(), len(grad)
    )
