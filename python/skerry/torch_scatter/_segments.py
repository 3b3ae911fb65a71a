"""Reductions along the last axis of a sorted index (coo), or of offsets (csr)."""

import torch
from torch import Tensor

from skerry.torch_scatter._groups import Groups, check_index
from skerry.torch_scatter._rows import segmented_rows
from skerry.torch_scatter._scatter import groups_for, into, reduced

Pair = tuple[Tensor, Tensor]


def _resized(values: Tensor, dim: int, length: int) -> Tensor:
    """Only its shape is of use."""
    return values.new_empty(()).expand(*values.shape[:dim], length, *values.shape[dim + 1 :])


def segment_coo(
    src: Tensor,
    index: Tensor,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    groups = groups_for("segment_coo", src, index, index.dim() - 1, out, dim_size)
    return into(out, reduced(groups, src, out, reduce))


def gather_coo(src: Tensor, index: Tensor, out: Tensor | None = None) -> Tensor:
    dim = index.dim() - 1
    groups = Groups("gather_coo", _resized(src, dim, index.size(dim)), index, dim, src.size(dim))
    return into(out, groups.take(src))


def _segments(op: str, like: Tensor, indptr: Tensor) -> Groups:
    """With one more group, the last, for the entries that no segment holds."""
    check_index(op, "indptr", indptr)
    dim = indptr.dim() - 1
    length, count = like.size(dim), max(indptr.size(dim) - 1, 0)
    if indptr.numel() and (indptr.min() < 0 or indptr.max() > length or (indptr.diff() < 0).any()):
        raise ValueError(f"{op}: indptr must ascend within [0, {length}], got {indptr}")
    places = torch.arange(length, device=indptr.device).repeat(*indptr.shape[:-1], 1)
    index = torch.searchsorted(indptr.long().contiguous(), places, right=True) - 1
    return Groups(op, like, index.masked_fill(index < 0, count), dim, count + 1)


def _without_the_last(groups: Groups, values: Tensor) -> Tensor:
    return values.narrow(groups.dim, 0, groups.size - 1).contiguous()


def segment_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None, reduce: str = "sum"
) -> Tensor:
    """`out` is overwritten."""
    if (rows := segmented_rows(src, indptr, reduce)) is not None:
        return into(out, rows)
    groups = _segments("segment_csr", src, indptr)
    return into(out, _without_the_last(groups, reduced(groups, src, None, reduce)))


def gather_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    dim = indptr.dim() - 1
    length = int(indptr.max()) if indptr.numel() else 0
    like = _resized(src, dim, length if out is None else out.size(dim))
    groups = _segments("gather_csr", like, indptr)
    if src.size(dim) != groups.size - 1:
        raise ValueError(
            f"gather_csr: indptr has {groups.size - 1} segments, but src has {src.size(dim)}"
        )
    return into(out, groups.take(torch.cat([src, torch.zeros_like(_resized(src, dim, 1))], dim)))


def _extreme_coo(
    src: Tensor, index: Tensor, out: Tensor | None, dim_size: int | None, is_max: bool
) -> Pair:
    groups = groups_for("segment_coo", src, index, index.dim() - 1, out, dim_size)
    values, places = groups.extreme(src, is_max, out)
    return into(out, values), places


def _extreme_csr(src: Tensor, indptr: Tensor, out: Tensor | None, is_max: bool) -> Pair:
    groups = _segments("segment_csr", src, indptr)
    values, places = groups.extreme(src, is_max, None)
    return into(out, _without_the_last(groups, values)), _without_the_last(groups, places)


def segment_sum_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    return segment_coo(src, index, out, dim_size, "sum")


def segment_sum_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    return segment_csr(src, indptr, out, "sum")


def segment_mean_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    return segment_coo(src, index, out, dim_size, "mean")


def segment_mean_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    return segment_csr(src, indptr, out, "mean")


def segment_min_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Pair:
    return _extreme_coo(src, index, out, dim_size, False)


def segment_min_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Pair:
    return _extreme_csr(src, indptr, out, False)


def segment_max_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Pair:
    return _extreme_coo(src, index, out, dim_size, True)


def segment_max_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Pair:
    return _extreme_csr(src, indptr, out, True)


segment_add_coo = segment_sum_coo
segment_add_csr = segment_sum_csr
