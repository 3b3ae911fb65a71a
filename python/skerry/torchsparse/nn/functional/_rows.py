"""Activations, and functions that choose or pool rows."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from skerry.torch._bridge import untraced
from skerry.torch._export import hooks
from skerry.torch._sites import pool_batches
from skerry.torchsparse.nn.utils import fapply
from skerry.torchsparse.tensor import SparseTensor


@untraced
def relu(input: SparseTensor, inplace: bool = True) -> SparseTensor:
    return input._like(input._rows.rectified(inplace))


def silu(input: SparseTensor, inplace: bool = True) -> SparseTensor:
    return fapply(input, functional.silu, inplace)


def leaky_relu(
    input: SparseTensor, negative_slope: float = 0.1, inplace: bool = True
) -> SparseTensor:
    return fapply(input, functional.leaky_relu, negative_slope, inplace)


@untraced
def _global_pool(x: SparseTensor, pooling: str) -> Tensor:
    with hooks.recording(None):
        batches = x._sites().coords[:, 0]
        count = int(batches.max()) + 1 if len(batches) else 0
    return pool_batches(x._rows.read(), batches, count, pooling)


def global_avg_pool(inputs: SparseTensor) -> Tensor:
    return _global_pool(inputs, "mean")


def global_max_pool(inputs: SparseTensor) -> Tensor:
    return _global_pool(inputs, "max")


def spcrop(
    input: SparseTensor,
    coords_min: Sequence[int] | None = None,
    coords_max: Sequence[int] | None = None,
) -> SparseTensor:
    """As in every release, the bounds are for the first three columns."""
    places = input.coords[:, :3]
    inside = torch.ones_like(places, dtype=torch.bool)
    if coords_min is not None:
        inside &= places >= places.new_tensor(coords_min)
    if coords_max is not None:
        inside &= places < places.new_tensor(coords_max)
    kept = inside.all(1)
    return SparseTensor(input.feats[kept], input.coords[kept], input.stride)
