"""Softmax, log-sum-exp and standard deviation by group, with the original's small terms."""

import math

from torch import Tensor

from skerry.torch_scatter._groups import Groups
from skerry.torch_scatter._scatter import groups_for, into, reduced, widened


def _real(groups: Groups, src: Tensor) -> Tensor:
    if not src.is_floating_point():
        raise ValueError(f"{groups.op}: src must have a floating point dtype, got {src.dtype}")
    return widened(src)


def _below_the_maximum(groups: Groups, src: Tensor) -> Tensor:
    values = _real(groups, src)
    return values - groups.take(groups.extreme(values.detach(), True, None)[0])


def scatter_softmax(
    src: Tensor, index: Tensor, dim: int = -1, dim_size: int | None = None
) -> Tensor:
    groups = Groups("scatter_softmax", src, index, dim, dim_size)
    powers = _below_the_maximum(groups, src).exp()
    return (powers / groups.take(groups.sum(powers))).to(src.dtype)


def scatter_log_softmax(
    src: Tensor, index: Tensor, dim: int = -1, eps: float = 1e-12, dim_size: int | None = None
) -> Tensor:
    groups = Groups("scatter_log_softmax", src, index, dim, dim_size)
    shifted = _below_the_maximum(groups, src)
    return (shifted - groups.take((groups.sum(shifted.exp()) + eps).log())).to(src.dtype)


def scatter_logsumexp(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    eps: float = 1e-12,
) -> Tensor:
    """A group with nothing above minus infinity gives 0, or keeps what `out` has."""
    groups = groups_for("scatter_logsumexp", src, index, dim, out, dim_size)
    values = _real(groups, src)
    top, places = groups.extreme(values.detach(), True, None)
    is_empty = places == groups.length
    if out is not None:
        top = top.masked_fill(is_empty, -math.inf).maximum(out.detach())
    top = top.nan_to_num(posinf=0, neginf=0)
    total = groups.sum((values - groups.take(top)).exp())
    if out is not None:
        total = total + (out - top).exp()
    result = (total + eps).log() + top
    return into(out, result.where(~is_empty, 0 if out is None else out).to(src.dtype))


def scatter_std(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    unbiased: bool = True,
) -> Tensor:
    """As in the original, `out` gets the sums of squares added, and is not the result."""
    groups = groups_for("scatter_std", src, index, dim, out, dim_size)
    values = widened(src) if src.is_floating_point() else src.float()
    squares = groups.sum((values - groups.take(reduced(groups, values, None, "mean"))).square())
    if out is not None:
        squares = squares + out
        out.copy_(squares)
    variance = squares / ((groups.counts() - int(unbiased)).clamp(min=1).to(values.dtype) + 1e-6)
    # The root has no slope at 0, and a group of one would turn every gradient into NaN.
    is_flat = variance == 0
    deviation = variance.masked_fill(is_flat, 1).sqrt().masked_fill(is_flat, 0)
    return deviation.to(src.dtype) if src.is_floating_point() else deviation
