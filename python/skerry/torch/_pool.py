"""Pooling: over a rulebook's pairs, and over groups of rows."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import skerry as sk
from skerry.torch._bridge import check_tensors, placed_like, plain, to_torch
from skerry.torch._handle import handle_of, plan_of, size_of
from skerry.torch._pattern_ops import spmm


def sparse_max_pool(features: Tensor, book: sk.Rulebook) -> Tensor:
    """The maximum, channel by channel, of the input rows that `book` pairs with each output.

    It may be negative. A tie sends the gradient to the lowest-numbered row.
    """
    return _pool_window("sparse_max_pool", features, book, "max")


def sparse_sum_pool(features: Tensor, book: sk.Rulebook) -> Tensor:
    """The sum of the input rows that `book` pairs with each output."""
    return _pool_window("sparse_sum_pool", features, book, "sum")


def sparse_avg_pool(features: Tensor, book: sk.Rulebook) -> Tensor:
    """The mean of the input rows that `book` pairs with each output, or 0 if there are none."""
    return _pool_window("sparse_avg_pool", features, book, "mean")


POOLS = {"sum": sparse_sum_pool, "mean": sparse_avg_pool, "max": sparse_max_pool}


def _pool_window(op: str, features: Tensor, book: sk.Rulebook, pooling: str) -> Tensor:
    check_tensors(op, features=features)
    handle = handle_of(op, "book", book, sk.Rulebook)

    def pool(x: Tensor) -> Any:
        return _max_pool(x, handle) if pooling == "max" else _sum_pool(x, handle, pooling == "mean")

    return _in_any_dtype(op, pool, features, pooling)


def _in_any_dtype(
    op: str, pool: Callable[[Tensor], Tensor], features: Tensor, pooling: str
) -> Tensor:
    """Integers and bools go through float64. A sum of them is int64, as PyTorch's is."""
    if features.is_floating_point() or features.is_complex():
        return pool(features)
    real = features.double()
    if pooling == "mean":
        return pool(real).to(torch.get_default_dtype())
    if features.element_size() > 2 and (pool(real.abs()) >= 2**53).any():
        raise ValueError(f"{op}: a {pooling} of integers must stay under 2^53 to be exact")
    return pool(real).to(features.dtype if pooling == "max" else torch.int64)


def pool_rows(features: Tensor, groups: Tensor, count: int, pooling: str = "sum") -> Tensor:
    """Row g of the `count` is the 'sum', 'mean' or 'max' of the rows i with groups[i] = g.

    A negative entry leaves its row out, and a group without rows is 0.
    """
    check_tensors("pool_rows", features=features, groups=groups)
    return _in_any_dtype(
        "pool_rows", lambda x: _pool_rows(x, groups, count, pooling), features, pooling
    )


def take_rows(features: Tensor, rows: Tensor) -> Tensor:
    """`features[rows]` for one axis of rows, whose gradient has the same bits on every run."""
    check_tensors("take_rows", features=features, rows=rows)
    result: Tensor = _take_rows(features, rows)
    return result


def weighted_rows(
    features: Tensor, sources: Tensor, targets: Tensor, weights: Tensor, count: int
) -> Tensor:
    """Row t of the `count` sums weight * features[source] over the entries whose target is t.

    The three have one shape. An entry with a negative source or target is left out.
    """
    features = features.to(torch.result_type(features, 1.0))
    kept = (sources >= 0) & (targets >= 0)
    with placed_like(features):
        pattern = sk.Pattern.from_edges(targets[kept], sources[kept], (count, len(features)))
    return spmm(weights[kept].to(features.dtype), pattern, features)


@torch.library.custom_op("skerry::sparse_max_pool", mutates_args=())
def _max_pool(features: Tensor, handle: Tensor) -> Tensor:
    with placed_like(features):
        return to_torch(sk.sparse_max_pool(plain(features), plan_of(handle, sk.Rulebook)))


@torch.library.custom_op("skerry::sparse_sum_pool", mutates_args=())
def _sum_pool(features: Tensor, handle: Tensor, averages: bool) -> Tensor:
    pool = sk.sparse_avg_pool if averages else sk.sparse_sum_pool
    with placed_like(features):
        return to_torch(pool(plain(features), plan_of(handle, sk.Rulebook)))


@_sum_pool.register_fake
@_max_pool.register_fake
def _(features: Tensor, handle: Tensor, *_: object) -> Tensor:
    return features.new_empty(size_of(handle), features.shape[1])


@torch.library.custom_op("skerry::sparse_max_pool_backward", mutates_args=())
def _max_pool_backward(grad_output: Tensor, features: Tensor, handle: Tensor) -> Tensor:
    with placed_like(features):
        return to_torch(
            sk.sparse_max_pool_backward(
                plain(grad_output), plain(features), plan_of(handle, sk.Rulebook)
            )
        )


@torch.library.custom_op("skerry::sparse_sum_pool_backward", mutates_args=())
def _sum_pool_backward(grad_output: Tensor, handle: Tensor, averages: bool, rows: int) -> Tensor:
    spread = sk.sparse_avg_pool_backward if averages else sk.sparse_sum_pool_backward
    with placed_like(grad_output):
        return to_torch(spread(plain(grad_output), plan_of(handle, sk.Rulebook)))


@_sum_pool_backward.register_fake
def _(grad_output: Tensor, handle: Tensor, averages: bool, rows: int) -> Tensor:
    return grad_output.new_empty(rows, grad_output.shape[1])


def _save_max_pool(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
    features, ctx.handle = inputs
    ctx.save_for_backward(features)


def _max_pool_gradients(ctx: Any, grad_output: Tensor) -> tuple[Tensor, None]:
    return _max_pool_backward(grad_output, *ctx.saved_tensors, ctx.handle), None


def _save_sum_pool(ctx: Any, inputs: tuple[Tensor, Tensor, bool], output: Tensor) -> None:
    features, ctx.handle, ctx.averages = inputs
    ctx.rows = features.shape[0]


def _sum_pool_gradients(ctx: Any, grad_output: Tensor) -> tuple[Tensor, None, None]:
    return _sum_pool_backward(grad_output, ctx.handle, ctx.averages, ctx.rows), None, None


_max_pool.register_autograd(_max_pool_gradients, setup_context=_save_max_pool)
_sum_pool.register_autograd(_sum_pool_gradients, setup_context=_save_sum_pool)


@torch.library.custom_op("skerry::pool_rows", mutates_args=())
def _pool_rows(features: Tensor, groups: Tensor, count: int, pooling: str) -> Tensor:
    with placed_like(features):
        return to_torch(sk.pool_rows(plain(features), groups, count, pooling))


@_pool_rows.register_fake
def _(features: Tensor, groups: Tensor, count: int, pooling: str) -> Tensor:
    return features.new_empty(count, features.shape[1])


@torch.library.custom_op("skerry::pool_rows_backward", mutates_args=())
def _pool_rows_backward(
    grad_output: Tensor, features: Tensor, groups: Tensor, pooling: str
) -> Tensor:
    with placed_like(features):
        return to_torch(sk.pool_rows_backward(plain(grad_output), plain(features), groups, pooling))


@_pool_rows_backward.register_fake
@_max_pool_backward.register_fake
def _(grad_output: Tensor, features: Tensor, *_: object) -> Tensor:
    return features.new_empty(features.shape)


def _save_pool_rows(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    features, groups, _, ctx.pooling = inputs
    # Only a maximum needs the values, and they may be changed in place otherwise.
    kept = features if ctx.pooling == "max" else features.new_zeros(()).expand(features.shape)
    ctx.save_for_backward(kept, groups)


def _pool_rows_gradients(ctx: Any, grad_output: Tensor) -> tuple[Tensor, None, None, None]:
    return _pool_rows_backward(grad_output, *ctx.saved_tensors, ctx.pooling), None, None, None


_pool_rows.register_autograd(_pool_rows_gradients, setup_context=_save_pool_rows)


@torch.library.custom_op("skerry::take_rows", mutates_args=())
def _take_rows(features: Tensor, rows: Tensor) -> Tensor:
    return features.index_select(0, rows)


@_take_rows.register_fake
def _(features: Tensor, rows: Tensor) -> Tensor:
    return features.new_empty(rows.shape[0], features.shape[1])


def _save_take_rows(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
    ctx.count = inputs[0].shape[0]
    ctx.save_for_backward(inputs[1])


def _take_rows_gradients(ctx: Any, grad_output: Tensor) -> tuple[Tensor, None]:
    return _pool_rows(grad_output, *ctx.saved_tensors, ctx.count, "sum"), None


_take_rows.register_autograd(_take_rows_gradients, setup_context=_save_take_rows)
