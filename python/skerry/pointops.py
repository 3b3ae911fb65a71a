"""A drop-in for Pointcept's `pointops`. An offset is where a batch item ends.

A short list of neighbours is padded with the row -1, at a distance of 1e5.
"""

import math

import torch
from torch import Tensor

import skerry.torch as skt
from skerry.torch._pool import pool_rows, take_rows

Pair = tuple[Tensor, Tensor]

_FAR = 1e5
_MOST_CANDIDATES = 2048  # Of a ball, as in the original.
_SAME_PLACE = 1e-5**0.5  # Such a point is within any ball's shell.


def offset2batch(offset: Tensor) -> Tensor:
    return torch.repeat_interleave(_from_zero(offset).diff()).long()


def batch2offset(batch: Tensor) -> Tensor:
    return batch.bincount().cumsum(0).int()


def _from_zero(offset: Tensor) -> Tensor:
    return torch.nn.functional.pad(offset.long(), (1, 0))


def _operands(
    xyz: Tensor, offset: Tensor, new_xyz: Tensor | None, new_offset: Tensor | None
) -> tuple[Pair, Pair]:
    if new_xyz is None or new_offset is None:
        new_xyz, new_offset = xyz, offset
    return (xyz, new_xyz), (_from_zero(offset), _from_zero(new_offset))


def _padded(rows: Tensor, distances: Tensor) -> Pair:
    return rows.int(), distances.float().masked_fill(rows < 0, _FAR)


def _rows_at(values: Tensor, rows: Tensor) -> Tensor:
    """-1 is the last row, as in Python."""
    rows = rows.long()
    taken = take_rows(values.flatten(1), rows.where(rows != -1, len(values) - 1).flatten())
    return taken.view(*rows.shape, *values.shape[1:])


def knn_query(
    nsample: int,
    xyz: Tensor,
    offset: Tensor,
    new_xyz: Tensor | None = None,
    new_offset: Tensor | None = None,
) -> Pair:
    clouds, offsets = _operands(xyz, offset, new_xyz, new_offset)
    return _padded(*skt.knn(*clouds, nsample, *offsets))


def _in_shell(clouds: Pair, offsets: Pair, low: float, high: float, least: int, order: str) -> Pair:
    """All of the points in a shell, at the start of rows that are at least `least` long."""
    if not low < high:
        raise ValueError(f"ball_query: min_radius must be under max_radius, got {low} and {high}")
    limit, under = least, math.nextafter(high, 0)
    while True:
        limit = max(min(4 * limit, _MOST_CANDIDATES), least)
        rows, distances = skt.radius_search(*clouds, under, limit, *offsets, order=order)
        if limit >= _MOST_CANDIDATES or not (rows[:, -1] >= 0).any():
            break
    rows = rows.masked_fill((distances < low) & (distances > _SAME_PLACE), -1)
    first = (rows < 0).int().argsort(dim=1, stable=True)
    return rows.gather(1, first), distances.gather(1, first)


def ball_query(
    nsample: int,
    max_radius: float,
    min_radius: float,
    xyz: Tensor,
    offset: Tensor,
    new_xyz: Tensor | None = None,
    new_offset: Tensor | None = None,
) -> Pair:
    """Of more than `nsample` points, it takes some at even steps from the nearest outwards."""
    operands = _operands(xyz, offset, new_xyz, new_offset)
    rows, distances = _in_shell(*operands, min_radius, max_radius, nsample, "nearest")
    counts = (rows >= 0).sum(1, keepdim=True).clamp(min=nsample)
    chosen = torch.arange(nsample, device=rows.device) * counts // nsample
    return _padded(rows.gather(1, chosen), distances.gather(1, chosen))


def random_ball_query(
    nsample: int,
    max_radius: float,
    min_radius: float,
    xyz: Tensor,
    offset: Tensor,
    new_xyz: Tensor | None = None,
    new_offset: Tensor | None = None,
) -> Pair:
    (points, queries), offsets = _operands(xyz, offset, new_xyz, new_offset)
    order = torch.randperm(len(points), device=points.device)
    order = order[offset2batch(offset)[order].argsort(stable=True)]
    found = _in_shell((points[order], queries), offsets, min_radius, max_radius, nsample, "index")
    rows, distances = (own[:, :nsample] for own in found)
    return _padded(torch.cat([order, order.new_full((1,), -1)])[rows], distances)


def farthest_point_sampling(xyz: Tensor, offset: Tensor, new_offset: Tensor) -> Tensor:
    """An item that runs out of points repeats its first."""
    offsets, counts = _from_zero(offset), _from_zero(new_offset).diff()
    picks = skt.farthest_points(xyz, counts.tolist(), offsets)
    return picks.where(picks >= 0, offsets[:-1].repeat_interleave(counts)).int()


def grouping(
    idx: Tensor, feat: Tensor, xyz: Tensor, new_xyz: Tensor | None = None, with_xyz: bool = False
) -> Tensor:
    """Padding gets zeros."""

    def grouped(values: Tensor) -> Tensor:
        return _rows_at(torch.nn.functional.pad(values, (0, 0, 0, 1)), idx)

    if not with_xyz:
        return grouped(feat)
    places = grouped(xyz) - (xyz if new_xyz is None else new_xyz)[:, None]
    return torch.cat([places * (idx >= 0)[..., None], grouped(feat)], -1)


def grouping2(input: Tensor, idx: Tensor) -> Tensor:
    return _rows_at(input, idx)


def interpolation(
    xyz: Tensor, new_xyz: Tensor, feat: Tensor, offset: Tensor, new_offset: Tensor, k: int = 3
) -> Tensor:
    """By inverse distances."""
    rows, distances = knn_query(k, xyz, offset, new_xyz, new_offset)
    weights = 1 / (distances + 1e-8)
    return (_rows_at(feat, rows) * (weights / weights.sum(1, keepdim=True))[..., None]).sum(1)


interpolation2 = interpolation


def subtraction(input1: Tensor, input2: Tensor, idx: Tensor) -> Tensor:
    return input1[:, None] - _rows_at(input2, idx)


def aggregation(input: Tensor, position: Tensor, weight: Tensor, idx: Tensor) -> Tensor:
    """The weights' channels repeat along the features'."""
    channels = torch.arange(input.shape[1], device=input.device) % weight.shape[2]
    return ((_rows_at(input, idx) + position) * weight[..., channels]).sum(1)


def attention_relation_step(
    query: Tensor, key: Tensor, weight: Tensor, index_target: Tensor, index_refer: Tensor
) -> Tensor:
    """The original gives `weight` no gradient."""
    return (_rows_at(query, index_target) * _rows_at(key, index_refer) * weight.detach()).sum(2)


def attention_fusion_step(
    weight: Tensor, value: Tensor, index_target: Tensor, index_refer: Tensor
) -> Tensor:
    terms = weight[..., None] * _rows_at(value, index_refer)
    return pool_rows(terms.flatten(1), index_target, len(value)).view(value.shape)


def knn_query_and_group(
    feat: Tensor,
    xyz: Tensor,
    offset: Tensor | None = None,
    new_xyz: Tensor | None = None,
    new_offset: Tensor | None = None,
    idx: Tensor | None = None,
    nsample: int | None = None,
    with_xyz: bool = False,
) -> Pair:
    if idx is None:
        if nsample is None or offset is None:
            raise ValueError("knn_query_and_group: without idx, it needs nsample and offset")
        idx = knn_query(nsample, xyz, offset, new_xyz, new_offset)[0]
    return grouping(idx, feat, xyz, new_xyz, with_xyz), idx


def ball_query_and_group(
    feat: Tensor,
    xyz: Tensor,
    offset: Tensor | None = None,
    new_xyz: Tensor | None = None,
    new_offset: Tensor | None = None,
    idx: Tensor | None = None,
    max_radio: float | None = None,
    min_radio: float = 0,
    nsample: int | None = None,
    with_xyz: bool = False,
) -> Pair:
    if idx is None:
        if nsample is None or offset is None or max_radio is None:
            raise ValueError(
                "ball_query_and_group: without idx, it needs nsample, offset and max_radio"
            )
        idx = ball_query(nsample, max_radio, min_radio, xyz, offset, new_xyz, new_offset)[0]
    return grouping(idx, feat, xyz, new_xyz, with_xyz), idx
