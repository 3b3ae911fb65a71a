"""Patterns between ranges of positions, and their entries as PyTorch's tensors."""

import functools
import weakref

import torch
from torch import Tensor

import skerry as sk
from skerry.torch._bridge import placed_like, to_torch

ANY = 1 << 40  # A reach without a limit.

_sorted_edges: "weakref.WeakKeyDictionary[sk.Pattern, tuple[Tensor, Tensor]]"
_sorted_edges = weakref.WeakKeyDictionary()


def band_limits(rows: range, columns: range, left: int, right: int) -> tuple[Tensor, Tensor]:
    own = torch.arange(rows.start, rows.stop, device="cpu") - columns.start
    return (own - left).clamp(0, len(columns)), (own + right + 1).clamp(0, len(columns))


def band(rows: range, columns: range, left: int, right: int) -> sk.Pattern:
    """Position i attends to those from i - left to i + right."""
    starts, ends = band_limits(rows, columns, left, right)
    with placed_like(starts):
        return sk.Pattern.from_ranges(starts, ends, len(columns))


@functools.lru_cache(maxsize=2)  # Layers that are given no mask ask for the same ones in turn.
def whole(rows: int, columns: int) -> sk.Pattern:
    return band(range(rows), range(columns), ANY, ANY)


def from_edges(i: Tensor, j: Tensor, rows: int, columns: int) -> sk.Pattern:
    with placed_like(i):
        return sk.Pattern.from_edges(i, j, (rows, columns))


def edges(pattern: sk.Pattern) -> tuple[Tensor, Tensor]:
    if pattern.batch_shape:
        raise ValueError(
            "skerry.transformers: a pattern with batch axes must fit the input exactly, and cannot "
            f"be joined with packed rows, a bias, sinks or more of a model's mask, got {pattern}"
        )
    i, j = map(to_torch, pattern.edges())
    return i, j


def edges_in(pattern: sk.Pattern, rows: range, columns: int) -> tuple[Tensor, Tensor]:
    """The entries of `rows` in the first `columns`."""
    if pattern not in _sorted_edges:
        i, j = edges(pattern)
        i, order = i.sort(stable=True)
        _sorted_edges[pattern] = i, j[order]
    i, j = _sorted_edges[pattern]
    own = slice(*torch.searchsorted(i, i.new_tensor([rows.start, rows.stop])).tolist())
    inside = j[own] < columns
    return i[own][inside], j[own][inside]


def part_of(pattern: sk.Pattern, rows: range, columns: range) -> sk.Pattern:
    i, j = edges_in(pattern, rows, columns.stop)
    inside = j >= columns.start
    return from_edges(i[inside] - rows.start, j[inside] - columns.start, len(rows), len(columns))
