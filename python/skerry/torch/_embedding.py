"""Embeddings, with the arguments of their twins in `torch.nn`."""

from typing import Any

import torch
from torch import Tensor

import skerry as sk
from skerry.torch._bridge import check_tensors, is_transformed, placed_like, plain, to_torch
from skerry.torch._pool import pool_rows
from skerry.torch._rows import call_op, fake_gradient_parts, gradient_parts, table_gradient

CODING_BYTES = 8  # The scale and the offset of an 8-bit row.


class Embedding(torch.nn.Embedding):
    """`torch.nn.Embedding` on Skerry's kernels. With `sparse=True` its gradient comes merged."""

    def forward(self, input: Tensor) -> Tensor:
        check_tensors("Embedding", input=input)
        if is_transformed(self.weight):
            return super().forward(input)
        _limit_norms(self, input)
        result: Tensor = call_op(
            _embedding, self.sparse, self.weight, input, self.padding_idx, self.scale_grad_by_freq
        )
        return result


class EmbeddingBag(torch.nn.EmbeddingBag):
    """`torch.nn.EmbeddingBag` on Skerry's kernels. With `sparse=True` its gradient comes merged."""

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        check_tensors("EmbeddingBag", input=input)
        if input.is_nested or is_transformed(self.weight, per_sample_weights):
            return super().forward(input, offsets, per_sample_weights)
        has_last = self.include_last_offset and offsets is not None
        if self.mode == "max":
            return self._maxima(input, offsets, per_sample_weights)
        arguments = (input, offsets, per_sample_weights, self.mode, has_last)
        _limit_norms(self, input)
        result: Tensor = call_op(
            bag, self.sparse, self.weight, *arguments, self.padding_idx, self.scale_grad_by_freq
        )
        return result

    def _maxima(self, ids: Tensor, offsets: Tensor | None, shares: Tensor | None) -> Tensor:
        if shares is not None:
            raise ValueError("EmbeddingBag: per_sample_weights needs mode 'sum', got 'max'")
        # Bags of ones count themselves, and check the ids and the offsets on the way.
        ones = self.weight.new_ones((), dtype=torch.float64).expand(len(self.weight), 1)
        has_last = self.include_last_offset and offsets is not None
        lengths = bag(ones, ids, offsets, None, "sum", has_last, None, False, False)[:, 0].long()
        owners = torch.repeat_interleave(lengths, output_size=ids.numel())
        if self.padding_idx is not None:
            owners = owners.where(ids.flatten() != self.padding_idx, -1)
        _limit_norms(self, ids)
        options = self.padding_idx, self.scale_grad_by_freq
        rows = call_op(_embedding, self.sparse, self.weight, ids.flatten(), *options)
        return pool_rows(rows, owners, len(lengths), "max")


def _limit_norms(layer: Embedding | EmbeddingBag, ids: Tensor) -> None:
    if layer.max_norm is None:
        return
    weight = layer.weight.detach()
    # With an id out of range, the lookup is about to fail, and the table has to stay as it is.
    if ((ids >= 0) & (ids < len(weight))).all():
        torch.embedding_renorm_(weight, ids.contiguous(), layer.max_norm, layer.norm_type)


@torch.library.custom_op("skerry::embedding", mutates_args=())
def _embedding(
    weight: Tensor, ids: Tensor, padding_idx: int | None, scale_grad_by_freq: bool, sparse: bool
) -> Tensor:
    with placed_like(weight):
        return to_torch(sk.embedding(ids, plain(weight)))


@_embedding.register_fake
def _(weight: Tensor, ids: Tensor, *_: object) -> Tensor:
    return weight.new_empty((*ids.shape, weight.shape[1]))


@torch.library.custom_op("skerry::embedding_backward", mutates_args=())
def _embedding_backward(
    grad_output: Tensor,
    ids: Tensor,
    height: int,
    padding_idx: int | None,
    scale_grad_by_freq: bool,
    sparse: bool,
) -> tuple[Tensor, Tensor]:
    with placed_like(grad_output):
        gradient = sk.embedding_backward(
            plain(grad_output),
            ids,
            height,
            padding_idx=padding_idx,
            scale_grad_by_freq=scale_grad_by_freq,
        )
        return gradient_parts(gradient, sparse)


@_embedding_backward.register_fake
def _(grad_output: Tensor, ids: Tensor, height: int, *options: Any) -> tuple[Tensor, Tensor]:
    return fake_gradient_parts(grad_output, height, sparse=options[-1])


def _save_embedding(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    weight, ids, *ctx.options = inputs
    ctx.height = weight.shape[0]
    ctx.save_for_backward(ids)


def _embedding_gradients(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
    if torch.is_grad_enabled():  # PyTorch's own has a gradient in its turn.
        padding, *rest = ctx.options
        given = grad_output, *ctx.saved_tensors, ctx.height, -1 if padding is None else padding
        return torch.ops.aten.embedding_backward(*given, *rest), *[None] * 4
    rows, values = _embedding_backward(grad_output, *ctx.saved_tensors, ctx.height, *ctx.options)
    return table_gradient(ctx, rows, values, ctx.height, ctx.options[-1]), *[None] * 4


_embedding.register_autograd(_embedding_gradients, setup_context=_save_embedding)


@torch.library.custom_op("skerry::embedding_bag", mutates_args=())
def bag(
    weight: Tensor,
    ids: Tensor,
    offsets: Tensor | None,
    per_sample_weights: Tensor | None,
    mode: str,
    include_last_offset: bool,
    padding_idx: int | None,
    scale_grad_by_freq: bool,
    sparse: bool,
) -> Tensor:
    with placed_like(weight):
        pooled = sk.embedding_bag(
            ids,
            plain(weight),
            offsets,
            mode=mode,
            per_sample_weights=plain(per_sample_weights),
            include_last_offset=include_last_offset,
            padding_idx=padding_idx,
        )
        return to_torch(pooled)


@bag.register_fake
def _(weight: Tensor, ids: Tensor, offsets: Tensor | None, *options: Any) -> Tensor:
    _, _, include_last_offset, *_ = options
    bags = ids.shape[0] if offsets is None else offsets.shape[0] - int(include_last_offset)
    if weight.dtype == torch.uint8:
        return weight.new_empty((bags, weight.shape[1] - CODING_BYTES), dtype=torch.float32)
    return weight.new_empty((bags, weight.shape[1]))


@torch.library.custom_op("skerry::embedding_bag_backward", mutates_args=())
def _bag_backward(
    grad_output: Tensor,
    ids: Tensor,
    height: int,
    offsets: Tensor | None,
    per_sample_weights: Tensor | None,
    mode: str,
    include_last_offset: bool,
    padding_idx: int | None,
    scale_grad_by_freq: bool,
    sparse: bool,
) -> tuple[Tensor, Tensor]:
    with placed_like(grad_output):
        gradient = sk.embedding_bag_backward(
            plain(grad_output),
            ids,
            height,
            offsets,
            mode=mode,
            per_sample_weights=plain(per_sample_weights),
            include_last_offset=include_last_offset,
            padding_idx=padding_idx,
            scale_grad_by_freq=scale_grad_by_freq,
        )
        return gradient_parts(gradient, sparse)


@_bag_backward.register_fake
def _(grad_output: Tensor, ids: Tensor, height: int, *options: Any) -> tuple[Tensor, Tensor]:
    return fake_gradient_parts(grad_output, height, sparse=options[-1])


@torch.library.custom_op("skerry::per_sample_weights_backward", mutates_args=())
def _shares_backward(
    grad_output: Tensor,
    weight: Tensor,
    ids: Tensor,
    offsets: Tensor | None,
    per_sample_weights: Tensor,
    include_last_offset: bool,
    padding_idx: int | None,
) -> Tensor:
    with placed_like(weight):
        grad = sk.per_sample_weights_backward(
            plain(grad_output),
            ids,
            plain(weight),
            offsets,
            per_sample_weights=plain(per_sample_weights),
            include_last_offset=include_last_offset,
            padding_idx=padding_idx,
        )
        return to_torch(grad)


@_shares_backward.register_fake
def _(grad_output: Tensor, weight: Tensor, ids: Tensor, *options: Any) -> Tensor:
    per_sample_weights: Tensor = options[1]
    return per_sample_weights.new_empty(ids.shape)


def _save_bag(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    weight, ids, offsets, shares, *ctx.options = inputs
    ctx.height, ctx.needs_weight = weight.shape[0], weight.requires_grad
    needs_shares = shares is not None and shares.requires_grad
    ctx.save_for_backward(ids, offsets, shares, weight if needs_shares else None)


def _bag_gradients(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
    ids, offsets, shares, weight = ctx.saved_tensors
    _, include_last_offset, padding_idx, _, sparse = ctx.options
    grad_weight = grad_shares = None
    if ctx.needs_weight:
        rows, values = _bag_backward(grad_output, ids, ctx.height, offsets, shares, *ctx.options)
        grad_weight = table_gradient(ctx, rows, values, ctx.height, sparse)
    if weight is not None:
        grad_shares = _shares_backward(
            grad_output, weight, ids, offsets, shares, include_last_offset, padding_idx
        )
    return grad_weight, None, None, grad_shares, *[None] * 5


bag.register_autograd(_bag_gradients, setup_context=_save_bag)
