"""Embeddings, with the arguments of their twins in `torch.nn`."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.fx import Proxy

import skerry as sk
from skerry.torch import _composed
from skerry.torch._bridge import (
    check_tensors,
    eagerly,
    is_ordinary,
    is_plain_call,
    is_recorded,
    is_transformed,
    placed_like,
    plain,
    to_torch,
)
from skerry.torch._internals import nested_view_from_values_offsets
from skerry.torch._modules import call_as_leaf, is_traced_alone, recast, reduce_package
from skerry.torch._pool import pool_rows
from skerry.torch._quantization import quantize_as
from skerry.torch._rows import call_op, fake_gradient_parts, gradient_parts, table_gradient

CODING_BYTES = 8  # The scale and the offset of an 8-bit row.
REAL_DTYPES = (torch.float32, torch.float64, torch.float16, torch.bfloat16)


class Embedding(nn.Embedding):
    """`torch.nn.Embedding` on Skerry's kernels. With `sparse=True` its gradient comes merged."""

    def forward(self, input: Tensor) -> Any:
        if isinstance(input, Proxy):
            if is_traced_alone(self, input):
                return super().forward(input)
            return call_as_leaf(self, input, input)
        weight = self.weight  # Once, since a parametrization works it out on each read.
        has_gradient = weight.requires_grad and torch.is_grad_enabled()
        only_reads = self.max_norm is None and not has_gradient
        if only_reads and weight.dtype in REAL_DTYPES and is_plain_call(weight, input):
            return _rows_of(weight, input)
        return self._look_up(weight, input)

    def _look_up(self, weight: Tensor, input: Tensor) -> Any:
        _check_ids("Embedding", input)
        if input.layout == torch.jagged and input.is_contiguous() and not is_recorded():
            return _jagged_like(input, self._look_up(weight, input.values()))
        if not _suits_kernels(weight, input):
            options = self.max_norm, self.norm_type, self.scale_grad_by_freq, self.sparse
            return nn.functional.embedding(input, weight, self.padding_idx, *options)
        _limit_norms(self, weight, input)
        return call_op(
            _embedding, self.sparse, weight, input, self.padding_idx, self.scale_grad_by_freq
        )

    __reduce_package__ = reduce_package

    def __prepare_scriptable__(self) -> nn.Module:
        return recast(self, nn.Embedding) if type(self) is Embedding else self


class EmbeddingBag(nn.EmbeddingBag):
    """`torch.nn.EmbeddingBag` on Skerry's kernels. With `sparse=True` its gradient comes merged."""

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Any:
        shares = per_sample_weights
        if isinstance(input, Proxy):
            if is_traced_alone(self, input):
                return super().forward(input, offsets, shares)
            return call_as_leaf(self, input, input, offsets, shares)
        _check_ids("EmbeddingBag", input)
        has_last = self.include_last_offset and offsets is not None
        if input.is_nested:
            input, offsets, shares = unnest("EmbeddingBag", input, offsets, shares)
            has_last = True
        weight = self.weight
        if not _suits_kernels(weight, input, shares):
            options = self.max_norm, self.norm_type, self.scale_grad_by_freq, self.mode
            sparse = self.sparse and self.mode != "max"  # PyTorch's has no such gradient.
            return nn.functional.embedding_bag(
                input, weight, offsets, *options, sparse, shares, has_last, self.padding_idx
            )
        if self.mode == "max":
            if shares is not None:
                raise ValueError("EmbeddingBag: per_sample_weights needs mode 'sum', got 'max'")
            return self._maxima(weight, input, offsets, has_last)
        arguments = (input, offsets, shares, self.mode, has_last)
        _limit_norms(self, weight, input)
        return call_op(
            bag, self.sparse, weight, *arguments, self.padding_idx, self.scale_grad_by_freq
        )

    def _maxima(
        self, weight: Tensor, ids: Tensor, offsets: Tensor | None, has_last: bool
    ) -> Tensor:
        # Bags of ones count themselves, and check the ids and the offsets on the way.
        ones = weight.new_ones((), dtype=torch.float64).expand(len(weight), 1)
        lengths = bag(ones, ids, offsets, None, "sum", has_last, None, False, False)[:, 0].long()
        owners = torch.repeat_interleave(lengths, output_size=ids.numel())
        if self.padding_idx is not None:
            owners = owners.where(ids.flatten() != self.padding_idx, -1)
        _limit_norms(self, weight, ids)
        options = self.padding_idx, self.scale_grad_by_freq
        rows = call_op(_embedding, self.sparse, weight, ids.flatten(), *options)
        return pool_rows(rows, owners, len(lengths), "max")

    __reduce_package__ = reduce_package

    def __prepare_scriptable__(self) -> nn.Module:
        return recast(self, nn.EmbeddingBag) if type(self) is EmbeddingBag else self


quantize_as(Embedding, nn.Embedding)
quantize_as(EmbeddingBag, nn.EmbeddingBag)


def unnest(
    layer: str, ids: Any, offsets: Tensor | None, shares: Any
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Jagged bags as one list of ids, where each bag starts and the last ends, and the weights."""
    if ids.layout != torch.jagged or ids.ndim != 2 or offsets is not None:
        raise ValueError(
            f"{layer}: nested ids must be [bags, ids] in layout torch.jagged, without offsets"
        )
    if shares is not None and not (shares.is_nested and shares.shape == ids.shape):
        raise ValueError(f"{layer}: per_sample_weights must be nested, with the offsets of the ids")
    ids = ids.contiguous()
    return ids.values(), ids.offsets(), None if shares is None else shares.contiguous().values()


def _jagged_like(ids: Any, rows: Tensor) -> Any:
    lengths = {"min_seqlen": ids._maybe_min_seqlen, "max_seqlen": ids._maybe_max_seqlen}
    # The public builder logs a warning of its own.
    return nested_view_from_values_offsets(rows, ids.offsets(), ids._ragged_idx, **lengths)  # type: ignore[no-untyped-call]


def _check_ids(layer: str, ids: Tensor) -> None:
    check_tensors(layer, input=ids)
    if ids.layout not in (torch.strided, torch.jagged):
        raise TypeError(f"{layer}: input must be dense or nested, got layout {ids.layout}")


def _suits_kernels(weight: Tensor, ids: Tensor, shares: Tensor | None = None) -> bool:
    """If not, PyTorch's own op gives the result, or the error."""
    is_readable = is_ordinary(weight) and weight.dtype in REAL_DTYPES and not ids.is_nested
    return is_readable and not (is_transformed(weight, shares) or is_recorded())


def _limit_norms(layer: Embedding | EmbeddingBag, weight: Tensor, ids: Tensor) -> None:
    if layer.max_norm is not None:
        _renorm(weight.detach(), ids, layer.max_norm, layer.norm_type)


@torch.library.custom_op("skerry::embedding_renorm_", mutates_args=("weight",))
def _renorm(weight: Tensor, ids: Tensor, max_norm: float, norm_type: float) -> None:
    # With an id out of range, the lookup is about to fail, and the table has to stay as it is.
    if ((ids >= 0) & (ids < len(weight))).all():
        torch.embedding_renorm_(weight, ids.contiguous(), max_norm, norm_type)


def _rows_of(weight: Tensor, ids: Tensor) -> Tensor:
    with placed_like(weight):
        return to_torch(sk.embedding(ids, plain(weight)))


@torch.library.custom_op("skerry::embedding", mutates_args=())
def _embedding(
    weight: Tensor, ids: Tensor, padding_idx: int | None, scale_grad_by_freq: bool, sparse: bool
) -> Tensor:
    return _rows_of(weight, ids)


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
    if _composed.is_needed_in_backward(grad_output):
        padding, *rest = ctx.options
        given = grad_output, *ctx.saved_tensors, ctx.height, -1 if padding is None else padding
        return torch.ops.aten.embedding_backward(*given, *rest), *[None] * 4
    given = grad_output, *ctx.saved_tensors, ctx.height, *ctx.options
    rows, values = eagerly(_embedding_backward, *given)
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
        given = grad_output, ids, ctx.height, offsets, shares, *ctx.options
        rows, values = eagerly(_bag_backward, *given)
        grad_weight = table_gradient(ctx, rows, values, ctx.height, sparse)
    if weight is not None:
        grad_shares = _shares_backward(
            grad_output, weight, ids, offsets, shares, include_last_offset, padding_idx
        )
    return grad_weight, None, None, grad_shares, *[None] * 5


bag.register_autograd(_bag_gradients, setup_context=_save_bag)
