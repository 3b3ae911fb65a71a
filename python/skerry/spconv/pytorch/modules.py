"""Containers, and modules that act on a sparse tensor's features."""

import contextlib
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn

from skerry.spconv.pytorch.core import SparseConvTensor
from skerry.torch._drop_in import OnFeatures


class SparseModule(nn.Module):
    """`SparseSequential` gives its subclasses the sparse tensor, and others only the features."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__()
        self.name = name

    def _run_with(self, input: Any, following: list[nn.Module]) -> tuple[Any, int] | None:
        """If it can do the work of the next modules too: their output, and how many they are."""
        return None


class SparseBatchNorm(OnFeatures, nn.BatchNorm1d):
    pass


class SparseSyncBatchNorm(OnFeatures, nn.SyncBatchNorm):
    pass


class SparseReLU(OnFeatures, nn.ReLU):
    pass


class Identity(nn.Identity):
    pass


SparseIdentity = Identity


class ToDense(SparseModule):
    def forward(self, x: SparseConvTensor) -> Tensor:
        return x.dense()


class RemoveGrid(SparseModule):
    def forward(self, x: SparseConvTensor) -> SparseConvTensor:
        x.grid = None
        return x


def assign_name_for_sparse_modules(module: nn.Module) -> None:
    for name, child in module.named_modules():
        if isinstance(child, SparseModule):
            vars(child)["_sparse_unique_name"] = name


def is_spconv_module(module: nn.Module) -> bool:
    return isinstance(module, SparseModule | OnFeatures)


def is_sparse_conv(module: nn.Module) -> bool:
    from skerry.spconv.pytorch.conv import SparseConvolution  # It imports this module.

    return isinstance(module, SparseConvolution)


class SparseSequential(SparseModule):
    """Takes modules by position, in one OrderedDict, or by keyword."""

    def __init__(self, *args: Any, **kwargs: nn.Module) -> None:
        super().__init__()
        is_named = len(args) == 1 and isinstance(args[0], OrderedDict)
        for name, module in args[0].items() if is_named else enumerate(args):
            self.add(module, str(name))
        for name, module in kwargs.items():
            self.add(module, name)

    def add(self, module: nn.Module, name: str | None = None) -> None:
        name = str(len(self)) if name is None else name
        if name in self._modules:
            raise ValueError(f"SparseSequential: two modules are named {name!r}")
        self.add_module(name, module)

    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._modules.values())

    def __getitem__(self, index: int) -> Any:
        return list(self)[index]

    def forward(self, input: Any) -> Any:
        waiting = list(self)
        while waiting:
            module = waiting.pop(0)
            if isinstance(module, SparseModule) and (fused := module._run_with(input, waiting)):
                input, taken = fused
                del waiting[:taken]
            elif is_spconv_module(module) or not isinstance(input, SparseConvTensor):
                input = module(input)
            elif input.indices.shape[0] > 0:
                input = input.replace_feature(module(input.features))
            else:
                # spconv skips plain modules here, so some in use have no answer without rows.
                with contextlib.suppress(RuntimeError, ValueError, IndexError):
                    input = input.replace_feature(module(input.features))
        return input
