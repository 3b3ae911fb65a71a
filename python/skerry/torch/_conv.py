"""Sparse convolution and pooling."""

import weakref
from typing import Any

import torch
from torch import Tensor

import skerry as sk
from skerry._core import fingerprint
from skerry.torch._bridge import allows_tf32, autocast, check_tensors, placed_like, plain, to_torch
from skerry.torch._handle import handle_of, plan_of, register_plan, size_of

register_plan(sk.Rulebook, lambda book: book.num_outputs)

# For each storage of weights, and each view of it: its fingerprint, and its packed form.
_packed: "weakref.WeakKeyDictionary[Any, dict[Any, tuple[int, sk.PackedWeight]]]" = (
    weakref.WeakKeyDictionary()
)


def sparse_conv(
    features: Tensor, weight: Tensor, book: sk.Rulebook, bias: Tensor | None = None
) -> Tensor:
    """Output row o sums features[i] @ weight[q] over the pairs (i, o, q) of `book`, plus the bias.

    `features` is [inputs, in channels] and `weight` is [*kernel size, in channels, out channels].
    Autocast treats it as a dense convolution. On a GPU, float32 uses TF32 only if PyTorch's
    matrix products do.
    """
    check_tensors("sparse_conv", features=features, weight=weight)
    if bias is not None:
        check_tensors("sparse_conv", bias=bias)
        bias = autocast(bias)
    handle = handle_of("sparse_conv", "book", book, sk.Rulebook)
    result: Tensor = _conv(autocast(features), autocast(weight), handle, bias)
    return result


def infer_conv(
    features: Tensor,
    weight: Tensor,
    book: sk.Rulebook,
    scale: Tensor | None,
    shift: Tensor | None,
    relu: bool,
) -> Tensor:
    """`sparse_conv(...) * scale + shift`, and then a ReLU, in one kernel that has no gradient.

    It is for the CPU, and keeps a packed copy of the weight for as long as that lives.
    """
    handle = handle_of("sparse_conv", "book", book, sk.Rulebook)
    result: Tensor = _infer_conv(features, weight, handle, scale, shift, relu)
    return result


def sparse_max_pool(features: Tensor, book: sk.Rulebook) -> Tensor:
    """The maximum, channel by channel, of the input rows that `book` pairs with each output.

    It may be negative. A tie sends the gradient to the lowest-numbered row.
    """
    check_tensors("sparse_max_pool", features=features)
    result: Tensor = _max_pool(features, handle_of("sparse_max_pool", "book", book, sk.Rulebook))
    return result


@torch.library.custom_op("skerry::sparse_conv", mutates_args=())
def _conv(features: Tensor, weight: Tensor, handle: Tensor, bias: Tensor | None) -> Tensor:
    with placed_like(features):
        return to_torch(
            sk.sparse_conv(
                plain(features),
                plain(weight),
                plan_of(handle, sk.Rulebook),
                plain(bias),
                allow_tf32=allows_tf32(features),
            )
        )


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
    grad_output: Tensor, features: Tensor, weight: Tensor, handle: Tensor, needs: list[bool]
) -> list[Tensor]:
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
        )
        return [to_torch(grad) for grad in grads if grad is not None]


@_conv_backward.register_fake
def _(
    grad_output: Tensor, features: Tensor, weight: Tensor, handle: Tensor, needs: list[bool]
) -> list[Tensor]:
    shapes = (features.shape, weight.shape, weight.shape[-1:])
    return [features.new_empty(shape) for shape, need in zip(shapes, needs, strict=True) if need]


def _save_conv(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    features, weight, ctx.handle, bias = inputs
    ctx.needs = [
        features.requires_grad,
        weight.requires_grad,
        bias is not None and bias.requires_grad,
    ]
    ctx.save_for_backward(features, weight)


def _conv_gradients(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
    grads = iter(_conv_backward(grad_output, *ctx.saved_tensors, ctx.handle, ctx.needs))
    features, weight, bias = (next(grads) if need else None for need in ctx.needs)
    return features, weight, None, bias


_conv.register_autograd(_conv_gradients, setup_context=_save_conv)


@torch.library.custom_op("skerry::sparse_max_pool", mutates_args=())
def _max_pool(features: Tensor, handle: Tensor) -> Tensor:
    with placed_like(features):
        return to_torch(sk.sparse_max_pool(plain(features), plan_of(handle, sk.Rulebook)))


@_max_pool.register_fake
def _(features: Tensor, handle: Tensor) -> Tensor:
    return features.new_empty(size_of(handle), features.shape[1])


@torch.library.custom_op("skerry::sparse_max_pool_backward", mutates_args=())
def _max_pool_backward(grad_output: Tensor, features: Tensor, handle: Tensor) -> Tensor:
    with placed_like(features):
        return to_torch(
            sk.sparse_max_pool_backward(
                plain(grad_output), plain(features), plan_of(handle, sk.Rulebook)
            )
        )


@_max_pool_backward.register_fake
def _(grad_output: Tensor, features: Tensor, handle: Tensor) -> Tensor:
    return features.new_empty(features.shape)


def _save_max_pool(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
    features, ctx.handle = inputs
    ctx.save_for_backward(features)


def _max_pool_gradients(ctx: Any, grad_output: Tensor) -> tuple[Tensor, None]:
    return _max_pool_backward(grad_output, *ctx.saved_tensors, ctx.handle), None


_max_pool.register_autograd(_max_pool_gradients, setup_context=_save_max_pool)
