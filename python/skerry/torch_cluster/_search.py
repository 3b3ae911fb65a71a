"""An edge index has the queries in its first row, and a graph's has the sources there."""

import math

import torch
from torch import Tensor

import skerry.torch as skt


def as_rows(points: Tensor) -> Tensor:
    return points[:, None] if points.ndim == 1 else points.flatten(1)


def item_offsets(op: str, name: str, batch: Tensor | None, points: Tensor, size: int) -> Tensor:
    if batch is None:
        if size > 1:
            raise ValueError(f"{op}: there are {size} batch items, so {name} must be given")
        return torch.tensor([0, len(points)], device=points.device)
    if batch.shape != points.shape[:1]:
        raise ValueError(f"{op}: {name} must have {len(points)} entries, got {list(batch.shape)}")
    if len(batch) and (batch[0] < 0 or batch[-1] >= size or (batch.diff() < 0).any()):
        raise ValueError(f"{op}: {name} must be sorted, from 0 to {size - 1}")
    return torch.searchsorted(batch.contiguous(), torch.arange(size + 1, device=batch.device))


def count_items(*batches: Tensor | None) -> int:
    return 1 + max((int(own.max()) for own in batches if own is not None and len(own)), default=0)


def _both_offsets(
    op: str, x: Tensor, y: Tensor, batch_x: Tensor | None, batch_y: Tensor | None, size: int | None
) -> tuple[Tensor, Tensor]:
    size = size or count_items(batch_x, batch_y)
    return item_offsets(op, "batch_x", batch_x, x, size), item_offsets(
        op, "batch_y", batch_y, y, size
    )


def _edges(neighbours: Tensor, is_kept: Tensor) -> Tensor:
    return torch.stack([is_kept.nonzero()[:, 0], neighbours[is_kept]])


def _directed(op: str, edges: Tensor, flow: str) -> Tensor:
    if flow not in ("source_to_target", "target_to_source"):
        raise ValueError(
            f"{op}: flow must be 'source_to_target' or 'target_to_source', got {flow!r}"
        )
    return edges.flip(0) if flow == "source_to_target" else edges


def knn(
    x: Tensor,
    y: Tensor,
    k: int,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """The `k` nearest of `x` for each of `y`. A `batch_size` spares finding it."""
    offsets = _both_offsets("knn", x, y, batch_x, batch_y, batch_size)
    points = as_rows(x)
    queries = points if y is x else as_rows(y)
    if cosine:
        points, queries = (torch.nn.functional.normalize(own.double()) for own in (points, queries))
    found = skt.knn(points, queries, min(k, max(len(x), 1)), *offsets).indices
    return _edges(found, found >= 0)


def knn_graph(
    x: Tensor,
    k: int,
    batch: Tensor | None = None,
    loop: bool = False,
    flow: str = "source_to_target",
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    if k < 1:
        raise ValueError(f"knn_graph: k must be at least 1, got {k}")
    edges = knn(x, x, k + (not loop), batch, batch, cosine, num_workers, batch_size)
    return _directed("knn_graph", edges if loop else edges[:, edges[0] != edges[1]], flow)


def radius(
    x: Tensor,
    y: Tensor,
    r: float,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    max_num_neighbors: int = 32,
    num_workers: int = 1,
    batch_size: int | None = None,
    ignore_same_index: bool = False,
) -> Tensor:
    """The first of `x` that are nearer than `r` to each of `y`, as in the original's GPU kernel."""
    offsets = _both_offsets("radius", x, y, batch_x, batch_y, batch_size)
    points = as_rows(x)
    queries = points if y is x else as_rows(y)
    limit = min(max_num_neighbors + ignore_same_index, max(len(x), 1))
    under = math.nextafter(r, 0)
    found = skt.radius_search(points, queries, under, limit, *offsets, order="index").indices
    is_kept = (found >= 0) & (r > 0)
    if ignore_same_index:
        is_kept &= found != torch.arange(len(y), device=y.device)[:, None]
        is_kept &= is_kept.cumsum(1) <= max_num_neighbors
    return _edges(found, is_kept)


def radius_graph(
    x: Tensor,
    r: float,
    batch: Tensor | None = None,
    loop: bool = False,
    max_num_neighbors: int = 32,
    flow: str = "source_to_target",
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    edges = radius(x, x, r, batch, batch, max_num_neighbors, num_workers, batch_size, not loop)
    return _directed("radius_graph", edges, flow)


def nearest(
    x: Tensor, y: Tensor, batch_x: Tensor | None = None, batch_y: Tensor | None = None
) -> Tensor:
    """For each of `x`, the nearest of `y`."""
    queries, points = _both_offsets("nearest", x, y, batch_x, batch_y, None)
    if not torch.equal(queries.diff() > 0, points.diff() > 0):
        raise ValueError("nearest: batch_x and batch_y must have the same batch indices")
    return skt.knn(as_rows(y), as_rows(x), 1, points, queries).indices[:, 0]
