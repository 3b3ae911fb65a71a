"""From a list of scans to one batch."""

import itertools
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from skerry.torch._drop_in import as_tensor, floor_to_int32


def batched_coordinates(
    coords: Sequence[Any], dtype: torch.dtype = torch.int32, device: Any = None
) -> Tensor:
    """With the batch index in front. For int32, real coordinates are rounded down."""
    parts = [as_tensor(part) for part in coords]
    if len({part.shape[1:] for part in parts}) != 1 or parts[0].ndim != 2:
        shapes = [list(part.shape) for part in parts]
        raise ValueError(f"batched_coordinates: each must have shape [points, axes], got {shapes}")
    if dtype not in (torch.int32, torch.int64, torch.float32, torch.float64):
        raise ValueError(f"batched_coordinates: dtype must have 32 or 64 bits, got {dtype}")
    if not dtype.is_floating_point:
        parts = [floor_to_int32("batched_coordinates", part) for part in parts]
    rows = [
        torch.nn.functional.pad(part.to(dtype), (1, 0), value=b) for b, part in enumerate(parts)
    ]
    return torch.cat(rows).to(device or "cpu")


def sparse_collate(
    coords: Sequence[Any],
    feats: Sequence[Any],
    labels: Sequence[Any] | None = None,
    dtype: torch.dtype = torch.int32,
    device: Any = None,
) -> tuple[Any, ...]:
    sites = batched_coordinates(coords, dtype, device or as_tensor(coords[0]).device)
    features = torch.cat([as_tensor(part) for part in feats])
    if len(features) != len(sites):
        raise ValueError(f"sparse_collate: {len(sites)} coordinates, but {len(features)} features")
    if labels is None:
        return sites, features
    if isinstance(labels[0], np.ndarray | Tensor):
        return sites, features, torch.cat([as_tensor(part) for part in labels])
    return sites, features, list(labels)


def batch_sparse_collate(
    data: Sequence[Any], dtype: torch.dtype = torch.int32, device: Any = None
) -> tuple[Any, ...]:
    coords, feats, *labels = zip(*data, strict=True)
    if len(labels) > 1:
        raise ValueError(
            "batch_sparse_collate: a sample has coordinates, features and perhaps labels, got "
            f"{2 + len(labels)} parts"
        )
    return sparse_collate(coords, feats, labels[0] if labels else None, dtype, device)


class SparseCollation:
    """A `collate_fn` that leaves out the scans past `limit_numpoints`, if that is positive."""

    def __init__(
        self, limit_numpoints: int = -1, dtype: torch.dtype = torch.int32, device: Any = None
    ) -> None:
        self.limit_numpoints, self.dtype, self.device = limit_numpoints, dtype, device

    def __call__(self, list_data: Sequence[Any]) -> tuple[Any, ...]:
        totals = itertools.accumulate(len(sample[0]) for sample in list_data)
        count = sum(not 0 < self.limit_numpoints < total for total in totals)
        if count < len(list_data):
            logging.getLogger(__name__).warning(
                "Only %d of %d scans fit in %d points", count, len(list_data), self.limit_numpoints
            )
        return batch_sparse_collate(list_data[:count], self.dtype, self.device)
