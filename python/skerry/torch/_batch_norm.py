"""BatchNorm with the residual and the ReLU after it, in one pass forward and two backward."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

import skerry as sk
from skerry.torch._bridge import check_tensors, eagerly, placed_like, plain, sum_dtype, to_torch
from skerry.torch._releases import Tensors


class Norm(NamedTuple):
    """One call of a BatchNorm module, whose vectors are copied so that it can be finished later."""

    moments: Tensor
    weight: Tensor | None
    bias: Tensor | None
    epsilon: float
    moments_are_own: bool

    def __call__(self, features: Tensor, residual: Tensor | None, relu: bool) -> Tensor:
        result: Tensor = eagerly(_normalise, features, *self, residual, relu)
        return result


def batch_norm(
    features: Tensor, norm: nn.BatchNorm1d, residual: Tensor | None = None, relu: bool = False
) -> Tensor:
    """`relu(norm(features) + residual)` in one op, with the same bits at any thread count.

    In training mode it updates the module's running statistics.
    """
    optional = {"residual": residual, "weight": norm.weight, "bias": norm.bias}
    check_tensors(
        "batch_norm", features=features, **{k: v for k, v in optional.items() if v is not None}
    )
    return begin_norm(features, norm, None)(features, residual, relu)


def begin_norm(features: Tensor, module: nn.BatchNorm1d, moments: Tensor | None) -> Norm:
    """Does what the module does to itself. `moments` are the features', if they are known."""
    if features.ndim != 2 or features.shape[1] != module.num_features:
        raise ValueError(
            f"batch_norm: features must have shape [rows, {module.num_features}], got "
            f"{list(features.shape)}"
        )
    dtype, mean, variance = sum_dtype(features), module.running_mean, module.running_var
    if module.training or mean is None or variance is None:
        if features.shape[0] == 1:
            raise ValueError("batch_norm: statistics need more than 1 value per channel, got 1 row")
        moments = eagerly(_moments, features.detach()) if moments is None else moments
        are_own = True
        if module.training and module.track_running_stats:
            _track(module, moments, features.shape[0])
    else:
        moments, are_own = torch.stack([mean, variance]), False
        moments = moments if moments.dtype == dtype else moments.to(dtype)
    weight, bias = _copy(module.weight, dtype), _copy(module.bias, dtype)
    return Norm(moments, weight, bias, module.eps, are_own)


def _copy(vector: Tensor | None, dtype: torch.dtype) -> Tensor | None:
    if vector is None:
        return None
    return vector.clone() if vector.dtype == dtype else vector.to(dtype)


def _track(module: Any, moments: Tensor, rows: int) -> None:
    share = module.momentum or 0
    if module.num_batches_tracked is not None:
        module.num_batches_tracked.add_(1)
        share = 1 / float(module.num_batches_tracked) if module.momentum is None else share
    if rows > 0 and module.running_mean is not None:
        module.running_mean.mul_(1 - share).add_(moments[0], alpha=share)
        module.running_var.mul_(1 - share).add_(moments[1], alpha=share * rows / (rows - 1))


@torch.library.custom_op("skerry::channel_moments", mutates_args=())
def _moments(features: Tensor) -> Tensor:
    with placed_like(features):
        return to_torch(sk.channel_moments(plain(features)))


@_moments.register_fake
def _(features: Tensor) -> Tensor:
    return features.new_empty(2, features.shape[1], dtype=sum_dtype(features))


@torch.library.custom_op("skerry::batch_norm", mutates_args=())
def _normalise(
    features: Tensor,
    moments: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    epsilon: float,
    moments_are_own: bool,
    residual: Tensor | None,
    relu: bool,
) -> Tensor:
    vectors = moments, plain(weight), plain(bias)
    with placed_like(features):
        return to_torch(
            sk.batch_norm(
                plain(features), *vectors, epsilon=epsilon, residual=plain(residual), relu=relu
            )
        )


@_normalise.register_fake
def _(features: Tensor, *_: object) -> Tensor:
    return features.new_empty(features.shape)


@torch.library.custom_op("skerry::batch_norm_backward", mutates_args=())
def _normalise_backward(
    grad_output: Tensor,
    features: Tensor,
    moments: Tensor,
    weight: Tensor | None,
    relu_output: Tensor | None,
    epsilon: float,
    moments_are_own: bool,
    need_residual: bool,
) -> Tensors:
    with placed_like(features):
        grads = sk.batch_norm_backward(
            plain(grad_output),
            plain(features),
            moments,
            plain(weight),
            epsilon=epsilon,
            relu_output=plain(relu_output),
            moments_are_own=moments_are_own,
            need_residual=need_residual,
        )
        return [to_torch(grad) for grad in grads if grad is not None]


@_normalise_backward.register_fake
def _(grad_output: Tensor, features: Tensor, moments: Tensor, *rest: object) -> list[Tensor]:
    vectors = [moments.new_empty(features.shape[1]) for _ in range(2)]
    residual = [features.new_empty(features.shape)] if rest[-1] else []
    return [features.new_empty(features.shape), *vectors, *residual]


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    features, moments, weight, bias, ctx.epsilon, ctx.moments_are_own, residual, relu = inputs
    ctx.has_bias, ctx.has_residual = bias is not None, residual is not None
    ctx.save_for_backward(features, moments, weight, output if relu else None)


def _gradients(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
    saved = ctx.saved_tensors
    is_gated = ctx.has_residual and saved[3] is not None
    features, weight, bias, *gated = eagerly(
        _normalise_backward, grad_output, *saved, ctx.epsilon, ctx.moments_are_own, is_gated
    )
    residual = gated[0] if is_gated else grad_output if ctx.has_residual else None
    vectors = None if saved[2] is None else weight, bias if ctx.has_bias else None
    return features, None, *vectors, None, None, residual, None


_normalise.register_autograd(_gradients, setup_context=_save)
