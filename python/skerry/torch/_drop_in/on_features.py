"""PyTorch's modules on sparse tensors, also after its converter has replaced them."""

import functools
from typing import Any

from torch import nn


class OnFeatures(nn.Module):
    """Lets the PyTorch module that follows it among a class's bases take sparse tensors too."""

    def forward(self, input: Any) -> Any:
        if hasattr(input, "_map_features"):
            return input._map_features(super().forward)
        return super().forward(input)


class SyncBatchNorm(OnFeatures, nn.SyncBatchNorm):
    pass


_convert = vars(nn.SyncBatchNorm)["convert_sync_batchnorm"].__func__


@functools.wraps(_convert)
def _convert_sparse_too(cls: type, module: nn.Module, process_group: Any = None) -> Any:
    converted = _convert(cls, module, process_group)
    if isinstance(module, OnFeatures) and converted is not module:
        converted.__class__ = SyncBatchNorm
    return converted


# The converter makes a plain SyncBatchNorm of any BatchNorm, and asks the module nothing. Trainers
# call it by this name, so this is the one place where a sparse norm can stay sparse.
nn.SyncBatchNorm.convert_sync_batchnorm = classmethod(_convert_sparse_too)  # type: ignore[method-assign, assignment]
