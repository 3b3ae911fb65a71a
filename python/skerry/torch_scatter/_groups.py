"""Sums and extremes of the groups that an index names, with the same bits on every run."""

import math
from typing import Any

import torch
from torch import Tensor

from skerry.torch._bridge import check_tensors
from skerry.torch._pool import pool_rows
from skerry.torch_scatter.utils import broadcast


class _Sum(torch.autograd.Function):
    """It and `_Take` are each other's gradient, so derivatives of any order exist."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, groups: Tensor, count: int) -> Tensor:
        ctx.save_for_backward(groups)
        if rows.is_floating_point() and rows.numel():
            return pool_rows(rows, groups, count)
        if rows.is_complex():
            parts = (_Sum.forward(ctx, part, groups, count) for part in (rows.real, rows.imag))
            return torch.complex(*parts)
        return rows.new_zeros(count, rows.shape[1]).index_add_(0, groups, rows)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        return _Take.apply(gradients[0], *ctx.saved_tensors), None, None


class _Take(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, groups: Tensor) -> Tensor:
        ctx.count = len(rows)
        ctx.save_for_backward(groups)
        return rows.index_select(0, groups)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        return _Sum.apply(gradients[0], *ctx.saved_tensors, ctx.count), None


def check_index(op: str, name: str, index: Tensor) -> None:
    check_tensors(op, **{name: index})
    if index.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"{op}: {name} must be int64 or int32, got {index.dtype}")


class Groups:
    """The entries of a tensor of `like`'s shape, grouped along `dim`.

    The kernels see rows. If the index differs between channels, each entry is a row of its own.
    """

    def __init__(self, op: str, like: Tensor, index: Tensor, dim: int, size: int | None) -> None:
        check_tensors(op, src=like)
        check_index(op, "index", index)
        if not -like.dim() <= dim < like.dim():
            raise IndexError(f"{op}: dim is {dim}, but src has {like.dim()} axes")
        self.op, self.dim = op, dim % like.dim()
        low, high = (int(end) for end in index.aminmax()) if index.numel() else (0, -1)
        self.size = high + 1 if size is None else int(size)
        if low < 0 or high >= self.size:
            bad = low if low < 0 else high
            raise IndexError(f"{op}: index has {bad}, which is outside [0, {self.size})")
        try:
            index = broadcast(index.long(), like, self.dim).movedim(self.dim, 0)
        except RuntimeError:
            raise ValueError(
                f"{op}: index of shape {list(index.shape)} does not broadcast to src of shape "
                f"{list(like.shape)} along dim {dim}"
            ) from None
        self.length, *self._rest = index.shape
        channels = math.prod(self._rest)
        strides = zip(self._rest, index.stride()[1:], strict=True)
        if channels and all(size == 1 or stride == 0 for size, stride in strides):
            self._lanes, self._width = 1, channels
            self._groups = index.as_strided((self.length,), index.stride()[:1]).contiguous()
        else:
            self._lanes, self._width = channels, 1
            lanes = torch.arange(channels, device=index.device)
            self._groups = (index.reshape(self.length, channels) * channels + lanes).flatten()
        self._count = self.size * self._lanes

    def _rows(self, values: Tensor) -> Tensor:
        return values.movedim(self.dim, 0).reshape(values.size(self.dim) * self._lanes, self._width)

    def _shaped(self, rows: Tensor, length: int) -> Tensor:
        return rows.reshape(length, *self._rest).movedim(0, self.dim).contiguous()

    def _scattered(self, start: float, rows: Tensor, how: str) -> Tensor:
        index = self._groups[:, None].expand_as(rows)
        return rows.new_full((self._count, self._width), start).scatter_reduce(0, index, rows, how)

    def sum(self, values: Tensor) -> Tensor:
        rows = _Sum.apply(self._rows(values), self._groups, self._count)
        return self._shaped(rows, self.size)

    def product(self, values: Tensor) -> Tensor:
        return self._shaped(self._scattered(1, self._rows(values), "prod"), self.size)

    def counts(self) -> Tensor:
        """They broadcast to the shape of a sum."""
        counts = torch.bincount(self._groups, minlength=self._count)
        rest = self._rest if self._lanes != 1 else [1] * len(self._rest)
        return counts.reshape(self.size, *rest).movedim(0, self.dim)

    def take(self, per_group: Tensor) -> Tensor:
        """For each entry, the value of its group."""
        rows = _Take.apply(self._rows(per_group), self._groups)
        return self._shaped(rows, self.length)

    def extreme(self, values: Tensor, is_max: bool, start: Tensor | None) -> tuple[Tensor, Tensor]:
        """The first entry that beats all others and `start`, and its place. NaN beats nothing.

        Where there is none, the value is `start` or 0, and the place is the input's length.
        """
        info = (torch.finfo if values.is_floating_point() else torch.iinfo)(values.dtype)
        worst = info.min if is_max else info.max
        rows = self._rows(values.detach())
        bar = worst if start is None else self._rows(start.detach())[self._groups]
        takes_part = rows > bar if is_max else rows < bar
        if start is not None and values.is_floating_point():
            worst = -math.inf if is_max else math.inf
        rows = rows.masked_fill(~takes_part, worst)
        best = self._scattered(worst, rows, "amax" if is_max else "amin")
        places = torch.arange(len(rows), device=rows.device)[:, None] // max(self._lanes, 1)
        wins = takes_part & (rows == best[self._groups])
        first = self._scattered(self.length, places.where(wins, self.length), "amin")
        first = self._shaped(first, self.size)
        padding = values.new_zeros([1 if a == self.dim else n for a, n in enumerate(values.shape)])
        # An entry is read at most once, so the gradient has no sum whose order could vary.
        found = torch.cat([values, padding], self.dim).gather(self.dim, first)
        return found if start is None else found.where(first < self.length, start), first
