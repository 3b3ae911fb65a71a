"""The point ops on PyTorch's tensors. Only `segment_reduce` has a gradient."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

import skerry as sk
from skerry.torch._bridge import check_tensors, placed_like, plain, to_torch, untraced
from skerry.torch._export import hooks


class Neighbours(NamedTuple):
    """A row for each query. What it lacks comes last, as -1 and infinity."""

    indices: Tensor
    distances: Tensor


@untraced
def _call(op: Callable[..., Any], first: Tensor, *rest: Any, **options: Any) -> list[Tensor]:
    given = {id(own): plain(own) for own in (first, *rest) if isinstance(own, Tensor)}
    with hooks.recording(None), placed_like(first):
        found = op(*(given.get(id(own), own) for own in (first, *rest)), **options)
        parts = (found.indices, found.distances) if isinstance(found, sk.Neighbours) else (found,)
        results = [*map(to_torch, parts)]
    for result in results:
        hooks.tell("note_unrecordable", op.__name__, result)
    return results


def knn(
    points: Tensor,
    queries: Tensor,
    k: int,
    point_offsets: Tensor | None = None,
    query_offsets: Tensor | None = None,
) -> Neighbours:
    """`sk.knn`: the exact `k` nearest points of each query, nearest first."""
    check_tensors("knn", points=points, queries=queries)
    return Neighbours(*_call(sk.knn, points, queries, k, point_offsets, query_offsets))


def radius_search(
    points: Tensor,
    queries: Tensor,
    radius: float,
    limit: int,
    point_offsets: Tensor | None = None,
    query_offsets: Tensor | None = None,
    *,
    order: str = "nearest",
) -> Neighbours:
    """`sk.radius_search`: up to `limit` of the points within `radius` of each query."""
    check_tensors("radius_search", points=points, queries=queries)
    given = (points, queries, radius, limit, point_offsets, query_offsets)
    return Neighbours(*_call(sk.radius_search, *given, order=order))


def farthest_points(
    points: Tensor,
    count: int | Sequence[int],
    offsets: Tensor | None = None,
    *,
    starts: Sequence[int] | None = None,
) -> Tensor:
    """`sk.farthest_points`: rows of each batch item, each the farthest from those before it."""
    check_tensors("farthest_points", points=points)
    return _call(sk.farthest_points, points, count, offsets, starts=starts)[0]


def serialize(coords: Tensor, order: str = "z", depth: int | None = None) -> Tensor:
    """`sk.serialize`: each cell's place along a Z or Hilbert curve."""
    check_tensors("serialize", coords=coords)
    return _call(sk.serialize, coords, order, depth)[0]


def segment_reduce(values: Tensor, offsets: Tensor, reduce: str = "sum") -> Tensor:
    """`sk.segment_reduce`: the 'sum', 'mean', 'min' or 'max' of each run of rows."""
    check_tensors("segment_reduce", values=values, offsets=offsets)
    result: Tensor = _segment_reduce(values, offsets, reduce)
    return result


@torch.library.custom_op("skerry::segment_reduce", mutates_args=())
def _segment_reduce(values: Tensor, offsets: Tensor, reduce: str) -> Tensor:
    with placed_like(values):
        return to_torch(sk.segment_reduce(plain(values), offsets, reduce))


@_segment_reduce.register_fake
def _(values: Tensor, offsets: Tensor, reduce: str) -> Tensor:
    return values.new_empty(offsets.shape[0] - 1, *values.shape[1:])


@torch.library.custom_op("skerry::segment_reduce_backward", mutates_args=())
def _segment_backward(grad_output: Tensor, values: Tensor, offsets: Tensor, reduce: str) -> Tensor:
    with placed_like(values):
        given = (plain(grad_output), plain(values), offsets, reduce)
        return to_torch(sk.segment_reduce_backward(*given))


@_segment_backward.register_fake
def _(grad_output: Tensor, values: Tensor, *_: object) -> Tensor:
    return values.new_empty(values.shape)


def _save(ctx: Any, inputs: tuple[Tensor, Tensor, str], output: Tensor) -> None:
    values, offsets, ctx.reduce = inputs
    # Only an extreme needs the values, and they may be changed in place otherwise.
    kept = values if ctx.reduce in ("min", "max") else values.new_zeros(()).expand(values.shape)
    ctx.save_for_backward(kept, offsets)


def _gradients(ctx: Any, grad_output: Tensor) -> tuple[Tensor, None, None]:
    return _segment_backward(grad_output, *ctx.saved_tensors, ctx.reduce), None, None


_segment_reduce.register_autograd(_gradients, setup_context=_save)
