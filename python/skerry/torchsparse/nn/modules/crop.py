"""Keeping the sites in a box."""

from collections.abc import Sequence

from torch import nn

from skerry.torchsparse.nn import functional
from skerry.torchsparse.tensor import SparseTensor

__all__ = ["SparseCrop"]


class SparseCrop(nn.Module):
    def __init__(
        self, coords_min: Sequence[int] | None = None, coords_max: Sequence[int] | None = None
    ) -> None:
        super().__init__()
        self.coords_min, self.coords_max = coords_min, coords_max

    def forward(self, input: SparseTensor) -> SparseTensor:
        return functional.spcrop(input, self.coords_min, self.coords_max)
