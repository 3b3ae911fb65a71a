"""The ops of `pointnet2_stack_cuda` that work on cells: those of Voxel R-CNN and PV-RCNN++."""

import math
from typing import Any

import torch
from torch import Tensor

import skerry.torch as skt
from skerry.torch._pool import pool_rows

_MOST_LISTED = 1000  # Of a query's neighbours, as in the original.
_AT_ONCE = 1024  # Queries.


def _ranks(queries: Tensor) -> Tensor:
    """Each entry's place among those of its query. The queries ascend."""
    return torch.arange(len(queries), device=queries.device) - torch.searchsorted(queries, queries)


def _all_within(points: Tensor, queries: Tensor, radius: float) -> Tensor:
    limit = 64
    while True:
        rows = skt.radius_search(points, queries, radius, limit, order="index").indices
        if not (rows[:, -1] >= 0).any():
            return rows
        limit *= 4


def _pairs(
    xyz: Tensor, counts: Tensor, new_xyz: Tensor, new_counts: Tensor, reach: float, shape: int
) -> tuple[Tensor, Tensor]:
    """Each query, with the rows in its ball if `shape` is 1, or else in its cube. Both ascend."""
    found, first_row, first_query = [xyz.new_zeros((2, 0), dtype=torch.int64)], 0, 0
    items = (torch.split(xyz, counts.tolist()), torch.split(new_xyz, new_counts.tolist()))
    for points, asking in zip(*items, strict=True):
        for part in torch.split(asking, _AT_ONCE):
            near = _all_within(points, part, reach * (1 if shape == 1 else 1.7321))
            queries, rows = (near >= 0).nonzero()[:, 0], near[near >= 0]
            is_inside = ((points[rows] - part[queries]).abs() <= reach).all(1)
            found.append(torch.stack([queries + first_query, rows + first_row])[:, is_inside])
            first_query += len(part)
        first_row += len(points)
    queries, rows = torch.cat(found, 1)
    return queries, rows


def voxel_query_wrapper(*arguments: Any) -> int:
    """The first points in a window of cells and in a ball. Padding is as in `ball_query`."""
    nsample, radius, *ranges = arguments[4:9]
    new_xyz, xyz, new_coords, cell_rows, idx = arguments[9:]
    steps = torch.cartesian_prod(*(torch.arange(-own, own + 1) for own in (0, *ranges)))
    steps, sides = steps.to(idx.device), idx.new_tensor(cell_rows.shape)
    idx[:, 0] = -1
    for first in range(0, len(idx), _AT_ONCE):
        cells = new_coords[first : first + _AT_ONCE, None] + steps
        is_inside = ((cells >= 0) & (cells < sides)).all(2)
        queries, rows = is_inside.nonzero()[:, 0] + first, cell_rows[cells[is_inside].unbind(1)]
        queries, rows = queries[rows >= 0], rows[rows >= 0]
        is_near = (xyz[rows] - new_xyz[queries]).square().sum(1) <= radius**2
        queries, rows = queries[is_near], rows[is_near].to(idx.dtype)
        ranks = _ranks(queries)
        idx[queries[ranks == 0]] = rows[ranks == 0, None]
        idx[queries[ranks < nsample], ranks[ranks < nsample]] = rows[ranks < nsample]
    return 1


def query_stacked_local_neighbor_idxs_wrapper_stack(*arguments: Any) -> int:
    """Lists the neighbours if they fit, and in any case counts them."""
    xyz, counts, new_xyz, new_counts, listed, spans, total, _, reach, nsample, shape = arguments
    queries, rows = _pairs(xyz, counts, new_xyz, new_counts, reach, shape)
    is_kept = _ranks(queries) < (min(nsample, _MOST_LISTED) if nsample > 0 else _MOST_LISTED)
    lengths, rows = queries[is_kept].bincount(minlength=len(new_xyz)), rows[is_kept]
    spans.copy_(torch.stack([lengths.cumsum(0) - lengths, lengths], 1))
    total.fill_(len(rows))
    listed[: len(rows)] = rows[: len(listed)]
    return 0


def query_three_nn_by_stacked_local_idxs_wrapper_stack(*arguments: Any) -> int:
    """A short list repeats its nearest. An empty one is -1, infinitely far."""
    xyz, _, centres, idx, squares, listed, spans = arguments[:7]
    idx.fill_(-1)
    squares.fill_(math.inf)
    by_length = spans[:, 1].argsort()
    for own in by_length[spans[by_length, 1] > 0].split(_AT_ONCE // 4):
        starts, lengths = spans[own, :1], spans[own, 1:]
        slots = torch.arange(max(int(lengths.max()), 3), device=idx.device)
        rows = listed[starts + slots.minimum(lengths - 1)]
        gaps = (centres[own, :, None] - xyz[rows][:, None]).square().sum(3)
        nearest = gaps.masked_fill((slots >= lengths)[:, None], math.inf).argsort(
            dim=2, stable=True
        )
        nearest = nearest[..., :3].where((slots[:3] < lengths)[:, None], nearest[..., :1])
        idx[own] = rows[:, None].expand_as(gaps).gather(2, nearest)
        squares[own] = gaps.gather(2, nearest)
    return 0


def vector_pool_wrapper(*arguments: Any) -> int:
    """Sums the points in each cell around a query, or takes the first. Returns their number."""
    xyz, counts, features, new_xyz, new_counts, sums, places, cell_counts, entries = arguments[:9]
    *grid, reach, use_xyz, _, nsample, shape, takes_first = arguments[9:]
    queries, rows = _pairs(xyz, counts, new_xyz, new_counts, reach, shape)
    gaps, size = xyz[rows] - new_xyz[queries], math.prod(grid)
    steps = ((gaps + reach) / (2 * reach / gaps.new_tensor(grid))).floor().long()
    cells = (steps * steps.new_tensor([grid[1] * grid[2], grid[2], 1])).sum(1).clamp(0, size - 1)
    groups, kept = queries * size + cells, torch.arange(len(rows), device=rows.device)
    if takes_first:
        ordered, order = groups.sort(stable=True)
        kept = order[_ranks(ordered) == 0].sort().values
    if nsample > 0:
        kept = kept[_ranks(queries[kept]) < nsample]
    if len(kept) <= len(entries):
        # Channels that share a place in a cell's vector are added, or else the last is taken.
        folded = features.unflatten(1, (-1, sums.shape[1] // size))
        terms = (folded[:, -1] if takes_first else folded.sum(1))[rows[kept]]
        sums.copy_(pool_rows(terms, groups[kept], cell_counts.numel()).view_as(sums))
        if use_xyz:
            places.copy_(pool_rows(gaps[kept], groups[kept], cell_counts.numel()).view_as(places))
        cell_counts.copy_(groups[kept].bincount(minlength=cell_counts.numel()).view_as(cell_counts))
        entries[: len(kept)] = torch.stack([rows, queries, cells], 1)[kept]
    return len(kept)


def vector_pool_grad_wrapper(
    grad_out: Tensor, cell_counts: Tensor, entries: Tensor, grad: Tensor
) -> int:
    rows, queries, cells = entries.T
    shares = grad_out.view(*cell_counts.shape, -1) / cell_counts.clamp(min=1)[..., None]
    sums = pool_rows(shares[queries, cells], rows, len(grad))
    grad += sums.repeat(1, grad.shape[1] // sums.shape[1])
    return 1
