"""The value of each tensor, kept by storage, so that a write is seen through every view."""

import dataclasses
from collections.abc import Callable, Hashable

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef

from skerry.torch._export.values import Unknown, Value
from skerry.torch._internals import version_of


@dataclasses.dataclass
class _Storage:
    views: dict[Hashable, Value]
    otherwise: Unknown


def _key(tensor: Tensor) -> Hashable:
    is_strided = tensor.layout == torch.strided
    return StorageWeakRef(tensor.untyped_storage()) if is_strided else id(tensor)  # type: ignore[no-untyped-call]


def _view(tensor: Tensor) -> Hashable:
    if tensor.layout != torch.strided:
        return None
    return tensor.dtype, tensor.storage_offset(), tuple(tensor.shape), tensor.stride()


def identity_of(tensor: Tensor) -> Hashable:
    """The same for the same elements, until they are written."""
    return _key(tensor), _view(tensor), version_of(tensor)


class Memory:
    def __init__(self) -> None:
        self._storages: dict[Hashable, _Storage] = {}

    def get(self, tensor: Tensor) -> Value | None:
        """None stands for a constant."""
        storage = self._storages.get(_key(tensor))
        return storage.views.get(_view(tensor), storage.otherwise) if storage else None

    def add(self, tensor: Tensor, value: Value) -> None:
        """For a new tensor, or a new view."""
        hidden = (
            value
            if isinstance(value, Unknown)
            else Unknown("a view made out of sight", value.origin)
        )
        self._storages.setdefault(_key(tensor), _Storage({}, hidden)).views[_view(tensor)] = value

    def add_unknown(self, tensor: Tensor, unknown: Unknown) -> None:
        """A view such as `x[:1000]` may be all of the example, and cannot then be told from `x`."""
        storage = self._storages.get(_key(tensor))
        if not (storage and isinstance(storage.views.get(_view(tensor)), Unknown)):
            self.add(tensor, unknown)

    def change(self, new_value: Callable[[Value], Value]) -> None:
        for storage in self._storages.values():
            storage.views = {view: new_value(value) for view, value in storage.views.items()}

    def spoil(self, tensor: Tensor, unknown: Unknown) -> None:
        """For a write that has no step."""
        self._storages[_key(tensor)] = _Storage({}, unknown)

    def rewrite(
        self, tensor: Tensor, new_value: Callable[[Value], Value | None], stale: Unknown
    ) -> None:
        """For a write that has a step. A view that `new_value` cannot follow becomes `stale`."""
        views = self._storages[_key(tensor)].views
        for view, value in views.items():
            if not isinstance(value, Unknown):
                views[view] = new_value(value) or stale
