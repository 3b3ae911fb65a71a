"""Sizes that are one number or one for each axis."""

import operator
from typing import Any

import torch

__all__ = ["make_divisible", "make_ntuple", "make_tensor"]


def make_ntuple(x: Any, ndim: int) -> tuple[int, ...]:
    sizes = x.tolist() if hasattr(x, "tolist") else x
    result = (sizes,) * ndim if isinstance(sizes, int) else tuple(map(operator.index, sizes))
    if len(result) != ndim:
        raise ValueError(f"torchsparse: expected one integer or {ndim}, got {x!r}")
    return result


def make_tensor(x: Any, dtype: torch.dtype, device: Any) -> torch.Tensor:
    return torch.tensor(x, dtype=dtype, device=device)


def make_divisible(x: int, divisor: int) -> int:
    return x + -x % divisor
