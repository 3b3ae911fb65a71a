"""Keeping the sites in a box."""

from collections.abc import Sequence

import torch

from skerry.torchsparse.tensor import SparseTensor

__all__ = ["spcrop"]


def spcrop(
    input: SparseTensor,
    coords_min: Sequence[int] | None = None,
    coords_max: Sequence[int] | None = None,
) -> SparseTensor:
    """As in every release, the bounds are for the first three columns."""
    places = input.coords[:, :3]
    inside = torch.ones_like(places, dtype=torch.bool)
    if coords_min is not None:
        inside &= places >= torch.as_tensor(coords_min, device=places.device)
    if coords_max is not None:
        inside &= places < torch.as_tensor(coords_max, device=places.device)
    kept = inside.all(1)
    return SparseTensor(input.feats[kept], input.coords[kept], input.stride)
