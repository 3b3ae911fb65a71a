"""Sparse convolution."""

import weakref
from typing import Any

import torch
from torch import Tensor

import skerry as sk
from skerry._core import fingerprint
from skerry.torch._bridge import (
    allows_tf32,
    autocast,
    check_tensors,
    eagerly,
    placed_like,
    plain,
    sum_dtype,
    to_torch,
)
from skerry.torch._export import hooks
from skerry.torch._handle import handle_of, plan_of, register_plan, size_of
from skerry.torch._internals import is_in_forward_mode
from skerry.torch._releases import Bools, Tensors

register_plan(sk.Rulebook, lambda book: book.num_outputs)

# For each storage of weights, and each view of it: its fingerprint, and its packed form.
_packed: "weakref.WeakKeyDictionary[Any, dict[Any, tuple[int, sk.PackedWeight]]]" = (
    weakref.WeakKeyDictionary()
)


def sparse_conv(
    features: Tensor,
    weight: Tensor,
    book: sk.Rulebook,
    bias: Tensor | None = None,
    *,
    groups: int = 1,
) -> Tensor:
    """Output row o sums features[i] @ weight[q] over the pairs (i, o, q) of `book`, plus the bias.

    `features` is [inputs, in channels] and `weight` is [*kernel size, in channels / groups, out
    channels]. Autocast treats it as a dense convolution. On a GPU, float32 uses TF32 only if
    PyTorch's matrix products do.
    """
    result: Tensor = eagerly(_conv, *_operands(features, weight, book, bias), groups)
    return result


def measured_conv(
    features: Tensor, weight: Tensor, book: sk.Rulebook, bias: Tensor | None, groups: int
) -> tuple[Tensor, Tensor]:
    """`sparse_conv`, and the moments of its result, which have no gradient."""
    operands = _operands(features, weight, book, bias)
    result: tuple[Tensor, Tensor] = eagerly(_measured, *operands, groups)
    return result


def _operands(
    features: Tensor, weight: Tensor, book: sk.Rulebook, bias: Tensor | None
) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    check_tensors("sparse_conv", features=features, weight=weight)
    if bias is not None:
        check_tensors("sparse_conv", bias=bias)
        bias = autocast(bias)
    handle = handle_of("sparse_conv", "book", book, sk.Rulebook)
    return autocast(features), autocast(weight), handle, bias


def is_inference(features: Tensor) -> bool:
    """Whether a convolution may take the path that has no gradient."""
    kind = "cuda" if features.is_cuda else "cpu"
    if torch.is_grad_enabled() or torch.compiler.is_compiling() or torch.is_autocast_enabled(kind):
        return False
    if is_in_forward_mode():  # The other path refuses every operand's tangent.
        return False
    return (features.is_cpu or features.is_cuda) and hooks.recorder() is None


def infer_conv(
    features: Tensor,
    weight: Tensor,
    book: sk.Rulebook,
    scale: Tensor | None,
    shift: Tensor | None,
    relu: bool,
) -> Tensor:
    """`sparse_conv(...) * scale + shift`, and then a ReLU, in one kernel that has no gradient.

    On the CPU it keeps a packed copy of the weight for as long as that lives.
    """
    check_tensors("sparse_conv", features=features, weight=weight)
    handle = handle_of("sparse_conv", "book", book, sk.Rulebook)
    result: Tensor = eagerly(_infer_conv, features, weight, handle, scale, shift, relu)
    return result


@torch.library.custom_op("skerry::sparse_conv", mutates_args=())
def _conv(
    features: Tensor, weight: Tensor, handle: Tensor, bias: Tensor | None, groups: int = 1
) -> Tensor:
    with placed_like(features):
        return to_torch(
            sk.sparse_conv(
                plain(features),
                plain(weight),
                plan_of(handle, sk.Rulebook),
                plain(bias),
                allow_tf32=allows_tf32(features),
                groups=groups,
            )
        )


@torch.library.custom_op("skerry::sparse_conv_with_moments", mutates_args=())
def _measured(
    features: Tensor, weight: Tensor, handle: Tensor, bias: Tensor | None, groups: int
) -> tuple[Tensor, Tensor]:
    with placed_like(features):
        result, moments = sk.sparse_conv_with_moments(
            plain(features),
            plain(weight),
            plan_of(handle, sk.Rulebook),
            plain(bias),
            allow_tf32=allows_tf32(features),
            groups=groups,
        )
        return to_torch(result), to_torch(moments)


@_measured.register_fake
def _(features: Tensor, weight: Tensor, handle: Tensor, *_: object) -> tuple[Tensor, Tensor]:
    moments = features.new_empty(2, weight.shape[-1], dtype=sum_dtype(features))
    return features.new_empty(size_of(handle), weight.shape[-1]), moments


def forget_packed_weights() -> None:
    _packed.clear()


def _pack(weight: Tensor) -> sk.PackedWeight:
    """It goes by the values, since PyTorch does not count a change that is made through `.data`."""
    views = _packed.setdefault(weight.untyped_storage(), {})
    view = (weight.dtype, weight.storage_offset(), weight.shape, weight.stride())
    now, known = fingerprint(weight), views.get(view)
    if known is None or known[0] != now:
        known = views[view] = now, sk.PackedWeight(weight)
    return known[1]


@torch.library.custom_op("skerry::sparse_conv_inference", mutates_args=())
def _infer_conv(
    features: Tensor,
    weight: Tensor,
    handle: Tensor,
    scale: Tensor | None,
    shift: Tensor | None,
    relu: bool,
) -> Tensor:
    with placed_like(features):
        return to_torch(
            sk.sparse_conv(
                plain(features),
                _pack(plain(weight)) if weight.is_cpu else plain(weight),
                plan_of(handle, sk.Rulebook),
                scale=plain(scale),
                shift=plain(shift),
                relu=relu,
                allow_tf32=allows_tf32(features),
            )
        )


@_infer_conv.register_fake
@_conv.register_fake
def _(features: Tensor, weight: Tensor, handle: Tensor, *_: object) -> Tensor:
    return features.new_empty(size_of(handle), weight.shape[-1])


@torch.library.custom_op("skerry::sparse_conv_backward", mutates_args=())
def _conv_backward(
    grad_output: Tensor,
    features: Tensor,
    weight: Tensor,
    handle: Tensor,
    needs: Bools,
    groups: int = 1,
) -> Tensors:
    """Those of the gradients of features, weight and bias that `needs` asks for."""
    with placed_like(features):
        grads = sk.sparse_conv_backward(
            plain(grad_output),
            plain(features),
            plain(weight),
            plan_of(handle, sk.Rulebook),
            need_features=needs[0],
            need_weight=needs[1],
            need_bias=needs[2],
            allow_tf32=allows_tf32(features),
            groups=groups,
        )
        return [to_torch(grad) for grad in grads if grad is not None]


@_conv_backward.register_fake
def _(
    grad_output: Tensor,
    features: Tensor,
    weight: Tensor,
    handle: Tensor,
    needs: list[bool],
    *_: int,
) -> list[Tensor]:
    shapes = (features.shape, weight.shape, weight.shape[-1:])
    return [features.new_empty(shape) for shape, need in zip(shapes, needs, strict=True) if need]


def _save_conv(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    features, weight, ctx.handle, bias, ctx.groups = inputs
    if isinstance(output, tuple):
        ctx.mark_non_differentiable(output[1])
    ctx.needs = [
        features.requires_grad,
        weight.requires_grad,
        bias is not None and bias.requires_grad,
    ]
    ctx.save_for_backward(features, weight)


def _conv_gradients(ctx: Any, grad_output: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
    given = grad_output, *ctx.saved_tensors, ctx.handle, ctx.needs, ctx.groups
    grads = iter(eagerly(_conv_backward, *given))
    features, weight, bias = (next(grads) if need else None for need in ctx.needs)
    return features, weight, None, bias, None


_conv.register_autograd(_conv_gradients, setup_context=_save_conv)
_measured.register_autograd(_conv_gradients, setup_context=_save_conv)
