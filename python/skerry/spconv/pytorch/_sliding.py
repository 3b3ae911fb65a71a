"""From the sizes of one of spconv's windows to its rulebook."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

import skerry as sk
from skerry.torch._drop_in import Box, offsets_of

Sizes = Sequence[int]


def get_conv_output_size(
    input_size: Sizes, kernel_size: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes
) -> list[int]:
    axes = _by_axis(input_size, kernel_size, stride, padding, dilation)
    return [1 if k == -1 else (n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in axes]


def get_deconv_output_size(
    input_size: Sizes,
    kernel_size: Sizes,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    output_padding: Sizes,
) -> list[int]:
    axes = _by_axis(input_size, kernel_size, stride, padding, dilation, output_padding)
    return [(n - 1) * s - 2 * p + d * (k - 1) + 1 + extra for n, k, s, p, d, extra in axes]


def _by_axis(*sizes: Sizes) -> Iterator[tuple[int, ...]]:
    """As Python's integers, since NumPy's narrow ones overflow."""
    return zip(*(map(int, own) for own in sizes), strict=True)


class Sliding(NamedTuple):
    kernel_size: list[int]
    stride: list[int]
    padding: list[int]
    dilation: list[int]
    output_padding: list[int]
    subm: bool
    transposed: bool

    @property
    def box(self) -> Box:
        if self.subm:
            reaches = [
                (k // 2 * d, d) for k, d in zip(self.kernel_size, self.dilation, strict=True)
            ]
            return Box(tuple(range(-r, r + 1, d) for r, d in reaches), (1,) * len(reaches), 1)
        axes = zip(self.kernel_size, self.padding, self.dilation, strict=True)
        return Box(
            tuple(range(-p, k * d - p, d) for k, p, d in axes),
            tuple(self.stride),
            math.prod(self.stride),
        )

    def out_shape(self, shape: list[int]) -> list[int]:
        if self.subm:
            return shape
        sizes = shape, self.kernel_size, self.stride, self.padding, self.dilation
        if self.transposed:
            return get_deconv_output_size(*sizes, self.output_padding)
        return get_conv_output_size(*sizes)

    def rulebook(self, indices: Tensor, shape: list[int]) -> sk.Rulebook:
        start = (indices, shape, self.kernel_size)
        if self.subm:
            return sk.Rulebook.submanifold(*start, self.dilation)
        window = (self.stride, self.padding, self.dilation)
        if self.transposed:
            return sk.Rulebook.transposed(*start, *window, self.output_padding)
        return sk.Rulebook.regular(*start, *window)

    def rulebook_past_edge(self, indices: Tensor, shape: list[int]) -> sk.Rulebook:
        """For sites up to one past the edge, with the outputs that `shape` gives."""
        if self.subm:
            return self.rulebook(indices, [size + 1 for size in shape])
        out_shape, offsets = self.out_shape(shape), offsets_of(self.box.ranges, False)
        if self.transposed:
            last = [size - 1 for size in out_shape]
            fine = sk.derive_sites(
                indices, scale=self.stride, offsets=offsets, lowest=0, highest=last
            )
            return sk.Rulebook.between(fine, indices, offsets, self.stride).inverse()
        coarse = sk.derive_sites(
            indices,
            offsets=[[-step for step in offset] for offset in offsets],
            cell=self.stride,
            rounding="exact",
            in_cells=True,
            lowest=0,
            highest=[(size - 1) * step for size, step in zip(out_shape, self.stride, strict=True)],
        )
        return sk.Rulebook.between(indices, coarse, offsets, self.stride)


def is_past_edge(indices: Tensor, shape: list[int]) -> bool:
    """Whether some lie one past it. Further out is an error."""
    edge = torch.tensor(shape, device=indices.device)
    outside = ((indices < 0).any(1) | (indices[:, 1:] > edge).any(1)).nonzero()[:, 0]
    if len(outside):
        row = int(outside[0])
        raise IndexError(
            f"spconv: row {row} of indices, {indices[row].tolist()}, is outside the shape {shape}"
        )
    return bool((indices[:, 1:] == edge).any())
