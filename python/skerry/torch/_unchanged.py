"""Whether indices still hold what a plan was made from, without making a GPU's host wait."""

import torch
from torch import Tensor

from skerry.torch._internals import assert_async, version_of

_UNSEEN_WRITE = (
    "Skerry: indices were written in a way that PyTorch does not count, as through .data or "
    "DLPack, after a layer had planned on them. Write to the tensor itself, or pass a new one"
)


def would_wait(tensor: Tensor) -> bool:
    return tensor.is_cuda


def is_unchanged(indices: Tensor, version: int | None, copy: Tensor) -> bool:
    """`version` is what this tensor had when it was last seen to equal `copy`."""
    if (indices.device, indices.shape) != (copy.device, copy.shape):
        return False
    if version is None or not would_wait(indices) or version != version_of(indices):
        return torch.equal(indices, copy)
    assert_async((indices == copy).all(), _UNSEEN_WRITE)  # A stale plan must not pass in silence.
    return True


def counted(indices: Tensor) -> Tensor:
    """The same memory, with the count of changes that inference mode's tensors lack."""
    if not (would_wait(indices) and indices.is_inference()):
        return indices
    with torch.inference_mode(False):
        alias = torch.empty(0, dtype=indices.dtype, device=indices.device)
        place = indices.storage_offset(), indices.shape, indices.stride()
        return alias.set_(indices.untyped_storage(), *place)
