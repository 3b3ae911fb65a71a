"""From a list of samples to one batch."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from skerry.torch._drop_in import as_tensor
from skerry.torchsparse._release import is_batch_last
from skerry.torchsparse.tensor import SparseTensor

__all__ = ["sparse_collate", "sparse_collate_fn"]


def sparse_collate(inputs: Sequence[SparseTensor]) -> SparseTensor:
    strides = {x.stride for x in inputs}
    if len(strides) != 1:
        raise ValueError(f"sparse_collate: the tensors must have one stride, got {sorted(strides)}")
    column = (0, 1) if is_batch_last() else (1, 0)
    parts = (as_tensor(x.coords) for x in inputs)
    wide = (part.to(torch.promote_types(part.dtype, torch.int32)) for part in parts)
    coords = [torch.nn.functional.pad(part, column, value=batch) for batch, part in enumerate(wide)]
    feats = torch.cat([as_tensor(x.feats) for x in inputs])
    return SparseTensor(feats, torch.cat(coords), strides.pop())


def _collate(values: list[Any]) -> Any:
    if isinstance(values[0], np.ndarray | torch.Tensor):
        return torch.stack([as_tensor(value) for value in values])
    is_sparse = isinstance(values[0], SparseTensor)
    return sparse_collate(values) if is_sparse else sparse_collate_fn(values)


def sparse_collate_fn(inputs: list[Any]) -> Any:
    """Collates dicts key by key, and leaves any other list as it is."""
    if not isinstance(inputs[0], dict):
        return inputs
    return {key: _collate([sample[key] for sample in inputs]) for key in inputs[0]}
