"""The common calls, which reduce whole rows, as one kernel each. None means another kind of call.

Bad arguments are left to the general code too, which says what is wrong with them.
"""

import torch
from torch import Tensor

import skerry as sk
from skerry.torch._bridge import is_plain_call, placed_like, to_torch
from skerry.torch._points import segment_reduce

_KERNELS = {"sum": "sum", "add": "sum", "mean": "mean", "min": "min", "max": "max"}


def _fits(src: Tensor, index: Tensor) -> bool:
    if not is_plain_call(src, index):
        return False
    is_index = index.dim() == 1 and index.dtype in (torch.int32, torch.int64)
    has_rows = src.is_floating_point() and src.dim() > 0 and src.numel() > 0 and not src.is_neg()
    return is_index and has_rows


def _needs_gradient(src: Tensor) -> bool:
    return src.requires_grad and torch.is_grad_enabled()


def scattered_rows(
    src: Tensor, index: Tensor, dim: int, size: int | None, reduce: str
) -> Tensor | None:
    if reduce not in ("sum", "add", "mean") or not _fits(src, index) or _needs_gradient(src):
        return None
    if dim not in (0, -src.dim()) or len(index) != len(src):
        return None
    low, high = map(int, index.aminmax())
    size = high + 1 if size is None else int(size)
    if low < 0 or high >= size:
        return None
    with placed_like(src):
        rows = sk.pool_rows(src.detach().reshape(len(src), -1), index, size, _KERNELS[reduce])
        return to_torch(rows).view(size, *src.shape[1:])


def segmented_rows(src: Tensor, indptr: Tensor, reduce: str) -> Tensor | None:
    if reduce not in _KERNELS or not _fits(src, indptr) or len(indptr) < 2:
        return None
    is_extreme = reduce in ("min", "max")
    try:
        if not _needs_gradient(src):
            with placed_like(src):
                found = to_torch(sk.segment_reduce(src.detach(), indptr, _KERNELS[reduce]))
        elif is_extreme:
            found = segment_reduce(src, indptr, reduce)
        else:
            return None
    except (IndexError, ValueError):
        return None
    if is_extreme:  # The original passes over NaN, and over the dtype's own extreme.
        low, high = map(float, found.detach().aminmax())
        if not torch.finfo(src.dtype).min < low <= high < torch.finfo(src.dtype).max:
            return None
    return found
