"""Reductions by an index in any order."""

import torch
from torch import Tensor

from skerry.torch_scatter._groups import Groups
from skerry.torch_scatter._rows import scattered_rows


def groups_for(
    op: str, src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None
) -> Groups:
    groups = Groups(op, src, index, dim, dim_size if out is None else out.size(dim))
    shape = [groups.size if axis == groups.dim else n for axis, n in enumerate(src.shape)]
    if out is not None and (list(out.shape) != shape or out.dtype != src.dtype):
        raise ValueError(
            f"{op}: out must be {src.dtype} of shape {shape}, got {out.dtype} of {list(out.shape)}"
        )
    return groups


def widened(values: Tensor) -> Tensor:
    """Halves are worked on in float32, and rounded once."""
    return values.float() if values.dtype in (torch.float16, torch.bfloat16) else values


def into(out: Tensor | None, result: Tensor) -> Tensor:
    return result if out is None else out.copy_(result)


def reduced(groups: Groups, src: Tensor, start: Tensor | None, reduce: str) -> Tensor:
    """`start` takes part in each group's result, but does not count towards a mean."""
    if reduce in ("min", "max"):
        return groups.extreme(src, reduce == "max", start)[0]
    if reduce == "mul":
        product = groups.product(widened(src))
        return (product if start is None else product * start.clone()).to(src.dtype)
    if reduce not in ("sum", "add", "mean"):
        raise ValueError(
            f"{groups.op}: reduce must be 'sum', 'add', 'mul', 'mean', 'min' or 'max', "
            f"got {reduce!r}"
        )
    total = groups.sum(widened(src))
    if start is not None:
        total = total + start
    if reduce == "mean":
        is_whole = not (src.is_floating_point() or src.is_complex())
        total = total.div(groups.counts().clamp(min=1), rounding_mode="floor" if is_whole else None)
    return total.to(src.dtype)


def _scatter(
    op: str, src: Tensor, index: Tensor, dim: int, out: Tensor | None, size: int | None, reduce: str
) -> Tensor:
    if out is None and (rows := scattered_rows(src, index, dim, size, reduce)) is not None:
        return rows
    return into(out, reduced(groups_for(op, src, index, dim, out, size), src, out, reduce))


def scatter(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    """Entry g along `dim` reduces the entries of `src` whose index is g, and `out` if given."""
    return _scatter("scatter", src, index, dim, out, dim_size, reduce)


def scatter_sum(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    return _scatter("scatter_sum", src, index, dim, out, dim_size, "sum")


def scatter_mul(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    return _scatter("scatter_mul", src, index, dim, out, dim_size, "mul")


def scatter_mean(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    return _scatter("scatter_mean", src, index, dim, out, dim_size, "mean")


def scatter_min(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> tuple[Tensor, Tensor]:
    groups = groups_for("scatter_min", src, index, dim, out, dim_size)
    values, places = groups.extreme(src, False, out)
    return into(out, values), places


def scatter_max(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> tuple[Tensor, Tensor]:
    groups = groups_for("scatter_max", src, index, dim, out, dim_size)
    values, places = groups.extreme(src, True, out)
    return into(out, values), places


scatter_add = scatter_sum
