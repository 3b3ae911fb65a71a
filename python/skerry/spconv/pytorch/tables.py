"""Modules that give or take a list of sparse tensors."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from skerry.spconv.pytorch.core import SparseConvTensor
from skerry.spconv.pytorch.functional import sparse_add
from skerry.spconv.pytorch.modules import SparseModule
from skerry.torch._drop_in import hooks, untraced


@untraced
def _aligned(table: SparseModule, tensors: Sequence[SparseConvTensor]) -> list[torch.Tensor]:
    first = tensors[0]
    with hooks.recording(None):
        for x in tensors[1:]:
            if x.spatial_shape != first.spatial_shape or not torch.equal(x.indices, first.indices):
                raise ValueError(
                    f"{type(table).__name__}: the tensors must have the same shape and indices. "
                    "AddTableMisaligned adds those that do not"
                )
    return [x.features for x in tensors]


class _Merge(SparseModule):
    def input_spatial_size(self, out_size: Any) -> Any:
        return out_size


class JoinTable(_Merge):
    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        return input[0].replace_feature(torch.cat(_aligned(self, input), 1))


class AddTable(_Merge):
    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        first, *rest = _aligned(self, input)
        return input[0].replace_feature(sum(rest, first))


class AddTableMisaligned(_Merge):
    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        return sparse_add(*input)


class ConcatTable(SparseModule):
    """Gives each of its modules the input."""

    def add(self, module: nn.Module) -> "ConcatTable":
        self.add_module(str(len(self._modules)), module)
        return self

    def forward(self, input: Any) -> list[Any]:
        return [module(input) for module in self._modules.values() if module is not None]
