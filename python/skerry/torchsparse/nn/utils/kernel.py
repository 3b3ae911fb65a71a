"""The offsets of a kernel, in the order of TorchSparse's weights."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from skerry.torch._drop_in import Offsets, offsets_of
from skerry.torchsparse.utils import make_ntuple

__all__ = ["get_kernel_offsets"]


def kernel_offsets(
    sizes: Sequence[int], firsts: Sequence[int], steps: Sequence[int] = (1, 1, 1)
) -> Offsets:
    """x varies fastest if their number is odd, and z if it is even."""
    axes = zip(firsts, sizes, steps, strict=True)
    ranges = [range(first * step, (first + size) * step, step) for first, size, step in axes]
    return offsets_of(ranges, math.prod(sizes) % 2 == 1)


def centred_offsets(sizes: Sequence[int], steps: Sequence[int] = (1, 1, 1)) -> Offsets:
    return kernel_offsets(sizes, [-((size - 1) // 2) for size in sizes], steps)


def get_kernel_offsets(
    size: Any, stride: Any = 1, dilation: Any = 1, device: Any = "cpu"
) -> torch.Tensor:
    steps = [a * b for a, b in zip(make_ntuple(stride, 3), make_ntuple(dilation, 3), strict=True)]
    offsets = centred_offsets(make_ntuple(size, 3), steps)
    return torch.tensor(offsets, dtype=torch.int32, device=device)
