"""From the sizes of one of spconv's windows to its rulebook."""

from typing import NamedTuple

from torch import Tensor

import skerry as sk
from skerry.torch._sites import offsets_of


class Sliding(NamedTuple):
    kernel_size: list[int]
    stride: list[int]
    padding: list[int]
    dilation: list[int]
    output_padding: list[int]
    subm: bool
    transposed: bool

    def rulebook(self, indices: Tensor, shape: list[int]) -> sk.Rulebook:
        start = (indices, shape, self.kernel_size)
        if self.subm:
            return sk.Rulebook.submanifold(*start, self.dilation)
        window = (self.stride, self.padding, self.dilation)
        if self.transposed:
            return sk.Rulebook.transposed(*start, *window, self.output_padding)
        return sk.Rulebook.regular(*start, *window)

    def rulebook_past_edge(
        self, indices: Tensor, shape: list[int]
    ) -> tuple[sk.Rulebook, list[int]]:
        """For sites up to one past the edge, with the output shape that `shape` gives."""
        if self.subm:
            return self.rulebook(indices, [size + 1 for size in shape]), shape
        out_shape = list(self.rulebook(indices[:0], shape).out_shape)
        axes = zip(self.kernel_size, self.padding, self.dilation, strict=True)
        offsets = offsets_of([range(-p, k * d - p, d) for k, p, d in axes], False)
        if self.transposed:
            last = [size - 1 for size in out_shape]
            fine = sk.derive_sites(
                indices, scale=self.stride, offsets=offsets, lowest=0, highest=last
            )
            return sk.Rulebook.between(fine, indices, offsets, self.stride).inverse(), out_shape
        coarse = sk.derive_sites(
            indices,
            offsets=[[-step for step in offset] for offset in offsets],
            cell=self.stride,
            rounding="exact",
            in_cells=True,
            lowest=0,
            highest=[(size - 1) * step for size, step in zip(out_shape, self.stride, strict=True)],
        )
        return sk.Rulebook.between(indices, coarse, offsets, self.stride), out_shape
