"""The parts of sparse attention."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

import skerry as sk
from skerry.torch import _composed
from skerry.torch._bridge import autocast, check_tensors, eagerly, placed_like, plain, to_torch
from skerry.torch._handle import handle_of, plan_of, register_plan, size_of
from skerry.torch._releases import Bools, Tensors

_NNZ, _ROWS = range(2)
register_plan(sk.Pattern, lambda pattern: pattern.nnz, lambda pattern: pattern.shape[0])


class Handles(NamedTuple):
    """Stands for a pattern that a compiled graph finds as it runs."""

    nnz: Tensor
    rows: Tensor


def pattern_handle(op: str, pattern: sk.Pattern | Handles, size: int = _NNZ) -> Tensor:
    if isinstance(pattern, Handles):
        return pattern[size]
    return handle_of(op, "pattern", pattern, sk.Pattern, size)


def count_entries(op: str, pattern: sk.Pattern | Handles | _composed.Entries) -> int:
    if isinstance(pattern, _composed.Entries):
        return pattern.edges.shape[1]
    return size_of(pattern_handle(op, pattern))


def sddmm(a: Tensor, b: Tensor, pattern: sk.Pattern) -> Tensor:
    """a[i] @ b[j] for each entry (i, j), as [..., nnz]. `a` is [..., M, d] and `b` is [..., N, d].

    Autocast treats it as a matrix product.
    """
    if _composed.is_needed(pattern, a, b):
        return _composed.sddmm(a, b, pattern)
    check_tensors("sddmm", a=a, b=b)
    result: Tensor = eagerly(_sddmm, autocast(a), autocast(b), pattern_handle("sddmm", pattern))
    return result


def sparse_softmax(values: Tensor, pattern: sk.Pattern) -> Tensor:
    """The softmax over each row's entries of `values`, [..., nnz]. A row of -inf gives zeros."""
    if _composed.is_needed(pattern, values):
        return _composed.softmax(values, pattern)
    check_tensors("sparse_softmax", values=values)
    result: Tensor = _softmax(values, pattern_handle("sparse_softmax", pattern))
    return result


def spmm(values: Tensor, pattern: sk.Pattern, b: Tensor, reduce: str = "sum") -> Tensor:
    """Row i is the 'sum', 'mean' or 'max' of value * b[j] over the entries (i, j), or else 0.

    `values` is [..., nnz] and `b` is [..., N, d]. Autocast treats it as a matrix product.
    """
    if reduce not in ("sum", "mean", "max"):
        raise ValueError(f"spmm: reduce must be 'sum', 'mean' or 'max', got {reduce!r}")
    if _composed.is_needed(pattern, values, b):
        return _composed.spmm(values, b, pattern, reduce)
    check_tensors("spmm", values=values, b=b)
    handle = pattern_handle("spmm", pattern, _ROWS)
    result: Tensor = eagerly(_spmm, autocast(values), autocast(b), handle, reduce)
    return result


def additive_scores(
    a: Tensor, b: Tensor, weight: Tensor, pattern: sk.Pattern, negative_slope: float = 0.2
) -> Tensor:
    """weight @ leaky_relu(a[i] + b[j]) for each entry (i, j): the scores of GATv2.

    `weight` is [..., d], and the rest is as in `sddmm`.
    """
    if _composed.is_needed(pattern, a, b, weight):
        return _composed.additive_scores(a, b, weight, pattern, negative_slope)
    check_tensors("additive_scores", a=a, b=b, weight=weight)
    handle = pattern_handle("additive_scores", pattern)
    result: Tensor = _additive(autocast(a), autocast(b), autocast(weight), handle, negative_slope)
    return result


@torch.library.custom_op("skerry::sddmm", mutates_args=())
def _sddmm(a: Tensor, b: Tensor, handle: Tensor) -> Tensor:
    with placed_like(a):
        return to_torch(sk.sddmm(plain(a), plain(b), plan_of(handle, sk.Pattern)))


@_sddmm.register_fake
def _(a: Tensor, b: Tensor, handle: Tensor) -> Tensor:
    return a.new_empty(*a.shape[:-2], size_of(handle))


@torch.library.custom_op("skerry::sddmm_backward", mutates_args=())
def _sddmm_backward(
    grad_output: Tensor, a: Tensor, b: Tensor, handle: Tensor, needs: Bools
) -> Tensors:
    with placed_like(a):
        grads = sk.sddmm_backward(
            plain(grad_output),
            plain(a),
            plain(b),
            plan_of(handle, sk.Pattern),
            need_a=needs[0],
            need_b=needs[1],
        )
        return [to_torch(grad) for grad in grads if grad is not None]


@torch.library.custom_op("skerry::spmm", mutates_args=())
def _spmm(values: Tensor, b: Tensor, handle: Tensor, reduce: str = "sum") -> Tensor:
    with placed_like(values):
        return to_torch(sk.spmm(plain(values), plan_of(handle, sk.Pattern), plain(b), reduce))


@_spmm.register_fake
def _(values: Tensor, b: Tensor, handle: Tensor, reduce: str = "sum") -> Tensor:
    return b.new_empty(*b.shape[:-2], size_of(handle), b.shape[-1])


@torch.library.custom_op("skerry::spmm_backward", mutates_args=())
def _spmm_backward(
    grad_output: Tensor,
    values: Tensor,
    b: Tensor,
    handle: Tensor,
    needs: Bools,
    reduce: str = "sum",
) -> Tensors:
    with placed_like(values):
        grads = sk.spmm_backward(
            plain(grad_output),
            plain(values),
            plan_of(handle, sk.Pattern),
            plain(b),
            reduce=reduce,
            need_values=needs[0],
            need_b=needs[1],
        )
        return [to_torch(grad) for grad in grads if grad is not None]


@torch.library.custom_op("skerry::additive_scores", mutates_args=())
def _additive(a: Tensor, b: Tensor, weight: Tensor, handle: Tensor, slope: float) -> Tensor:
    with placed_like(a):
        pattern = plan_of(handle, sk.Pattern)
        return to_torch(sk.additive_scores(plain(a), plain(b), plain(weight), pattern, slope))


@_additive.register_fake
def _(a: Tensor, b: Tensor, weight: Tensor, handle: Tensor, slope: float) -> Tensor:
    return a.new_empty(*a.shape[:-2], size_of(handle))


@torch.library.custom_op("skerry::additive_scores_backward", mutates_args=())
def _additive_backward(
    grad_output: Tensor,
    a: Tensor,
    b: Tensor,
    weight: Tensor,
    handle: Tensor,
    needs: Bools,
    slope: float,
) -> Tensors:
    with placed_like(a):
        grads = sk.additive_scores_backward(
            plain(grad_output),
            plain(a),
            plain(b),
            plain(weight),
            plan_of(handle, sk.Pattern),
            slope,
        )
        return [to_torch(grad) for grad, need in zip(grads, needs, strict=True) if need]


def _register_product(
    forward: Any, backward: Any, compose: Callable[..., Tensor], count: int = 2
) -> None:
    """`forward` takes `count` factors, the handle and options. `backward` gives the gradients that
    `needs` asks for."""

    def fake(grad_output: Tensor, *arguments: Any) -> list[Tensor]:
        needed = zip(arguments[:count], arguments[count + 1], strict=True)
        return [x.new_empty(x.shape) for x, need in needed if need]

    def save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.handle, *ctx.options = inputs[count:]
        ctx.needs = [factor.requires_grad for factor in inputs[:count]]
        ctx.save_for_backward(*inputs[:count])

    def gradients(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        if _composed.is_needed_in_backward(grad_output):
            rest = plan_of(ctx.handle, sk.Pattern), *ctx.options
            found = _composed.gradients(
                lambda *factors: compose(*factors, *rest), ctx.saved_tensors, ctx.needs, grad_output
            )
        else:
            found = backward(grad_output, *ctx.saved_tensors, ctx.handle, ctx.needs, *ctx.options)
        grads = iter(found)
        return *(next(grads) if need else None for need in ctx.needs), *[None] * (
            1 + len(ctx.options)
        )

    backward.register_fake(fake)
    forward.register_autograd(gradients, setup_context=save)


_register_product(_sddmm, _sddmm_backward, _composed.sddmm)
_register_product(_spmm, _spmm_backward, _composed.spmm)
_register_product(_additive, _additive_backward, _composed.additive_scores, 3)


@torch.library.custom_op("skerry::sparse_softmax", mutates_args=())
def _softmax(values: Tensor, handle: Tensor) -> Tensor:
    with placed_like(values):
        return to_torch(sk.sparse_softmax(plain(values), plan_of(handle, sk.Pattern)))


@_softmax.register_fake
def _(values: Tensor, handle: Tensor) -> Tensor:
    return values.new_empty(values.shape)


@torch.library.custom_op("skerry::sparse_softmax_backward", mutates_args=())
def _softmax_backward(grad_output: Tensor, output: Tensor, handle: Tensor) -> Tensor:
    with placed_like(output):
        pattern = plan_of(handle, sk.Pattern)
        return to_torch(sk.sparse_softmax_backward(plain(grad_output), plain(output), pattern))


@_softmax_backward.register_fake
def _(grad_output: Tensor, output: Tensor, handle: Tensor) -> Tensor:
    return output.new_empty(output.shape)


def _save_softmax(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
    ctx.handle = inputs[1]
    ctx.save_for_backward(output)


def _softmax_gradients(ctx: Any, grad_output: Tensor) -> tuple[Tensor, None]:
    if _composed.is_needed_in_backward(grad_output):
        return _composed.softmax_gradient(
            grad_output, ctx.saved_tensors[0], plan_of(ctx.handle, sk.Pattern)
        ), None
    return _softmax_backward(grad_output, *ctx.saved_tensors, ctx.handle), None


_softmax.register_autograd(_softmax_gradients, setup_context=_save_softmax)
