"""To and from dense tensors."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import skerry as sk
from skerry.torch._bridge import check_tensors, placed_like, plain, to_torch
from skerry.torch._releases import Ints


def sparse_to_dense(
    features: Tensor,
    coords: Tensor | sk.Tensor,
    shape: Sequence[int],
    batch_size: int,
    channels_first: bool = True,
) -> Tensor:
    """A [batch, channels, *shape] tensor, or with the channels last, that is 0 away from the sites.

    `coords` may be a rulebook's `out_coords`. Where rows repeat a coordinate, the lowest-numbered
    one is written.
    """
    if isinstance(coords, sk.Tensor):
        coords = to_torch(coords)
    check_tensors("sparse_to_dense", features=features, coords=coords)
    if features.is_floating_point() or features.ndim != 2:
        result: Tensor = _to_dense(features, coords, list(shape), batch_size, channels_first)
        return result
    # The kernel is for real numbers, so it places the rows' numbers, from 1.
    numbers = torch.arange(1, len(features) + 1, dtype=torch.float64, device=features.device)
    rows = _to_dense(numbers[:, None], coords, list(shape), batch_size, False)[..., 0].long()
    result = torch.cat([features.new_zeros(1, features.shape[1]), features])[rows]
    return result.movedim(-1, 1).contiguous() if channels_first else result


def dense_to_sparse(dense: Tensor, channels_first: bool = True) -> tuple[Tensor, Tensor]:
    """(features, coords) of the sites at which some channel is not 0, ascending."""
    check_tensors("dense_to_sparse", dense=dense)
    if dense.is_floating_point():
        features, coords = _to_sparse(dense, channels_first)
        return features, coords
    coords = _to_sparse((dense != 0).half(), channels_first)[1]
    return (dense.movedim(1, -1) if channels_first else dense)[coords.unbind(1)], coords


@torch.library.custom_op("skerry::sparse_to_dense", mutates_args=())
def _to_dense(
    features: Tensor, coords: Tensor, shape: Ints, batch_size: int, channels_first: bool
) -> Tensor:
    with placed_like(features):
        return to_torch(
            sk.sparse_to_dense(plain(features), coords, shape, batch_size, channels_first)
        )


@_to_dense.register_fake
def _(
    features: Tensor, coords: Tensor, shape: list[int], batch_size: int, channels_first: bool
) -> Tensor:
    channels = features.shape[1]
    cell = [channels, *shape] if channels_first else [*shape, channels]
    return features.new_empty([batch_size, *cell])


@torch.library.custom_op("skerry::sparse_to_dense_backward", mutates_args=())
def _to_dense_backward(grad_output: Tensor, coords: Tensor, channels_first: bool) -> Tensor:
    with placed_like(grad_output):
        return to_torch(sk.sparse_to_dense_backward(plain(grad_output), coords, channels_first))


@_to_dense_backward.register_fake
def _(grad_output: Tensor, coords: Tensor, channels_first: bool) -> Tensor:
    return grad_output.new_empty(coords.shape[0], grad_output.shape[1 if channels_first else -1])


def _save_to_dense(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, coords, _, _, ctx.channels_first = inputs
    ctx.save_for_backward(coords)


def _to_dense_gradients(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
    grad = _to_dense_backward(grad_output, *ctx.saved_tensors, ctx.channels_first)
    return grad, None, None, None, None


_to_dense.register_autograd(_to_dense_gradients, setup_context=_save_to_dense)


@torch.library.custom_op("skerry::dense_to_sparse", mutates_args=())
def _to_sparse(dense: Tensor, channels_first: bool) -> tuple[Tensor, Tensor]:
    with placed_like(dense):
        features, coords = sk.dense_to_sparse(plain(dense), channels_first)
        return to_torch(features), to_torch(coords)


@_to_sparse.register_fake
def _(dense: Tensor, channels_first: bool) -> tuple[Tensor, Tensor]:
    sites = torch.library.get_ctx().new_dynamic_size()
    channels = dense.shape[1 if channels_first else -1]
    coords = dense.new_empty((sites, dense.ndim - 1), dtype=torch.int32)
    return dense.new_empty((sites, channels)), coords


def _save_to_sparse(ctx: Any, inputs: tuple[Tensor, bool], output: tuple[Tensor, Tensor]) -> None:
    dense, ctx.channels_first = inputs
    ctx.batch_size = dense.shape[0]
    ctx.shape = list(dense.shape[2:] if ctx.channels_first else dense.shape[1:-1])
    ctx.save_for_backward(output[1])


def _to_sparse_gradients(ctx: Any, grad_features: Tensor, _: Tensor) -> tuple[Tensor, None]:
    (coords,) = ctx.saved_tensors
    return _to_dense(grad_features, coords, ctx.shape, ctx.batch_size, ctx.channels_first), None


_to_sparse.register_autograd(_to_sparse_gradients, setup_context=_save_to_sparse)
