"""What the tensors of one forward pass share."""

import copy
import enum
from typing import Any


class TensorCacheMode(enum.Enum):
    SEPARATE_TENSOR_CACHE = 0
    GLOBAL_TENSOR_CACHE = 1


class TensorCache:
    """`cmaps` has each stride's coordinates, and `kmaps` the layers that can be undone."""

    def __init__(self) -> None:
        self.cmaps: dict[Any, Any] = {}
        self.kmaps: dict[Any, Any] = {}
        self.hashmaps: dict[Any, Any] = {}

    def replaced(self, **maps: dict[Any, Any]) -> "TensorCache":
        twin = copy.copy(self)
        vars(twin).update(maps)
        return twin


_mode = TensorCacheMode.SEPARATE_TENSOR_CACHE
_shared: TensorCache | None = None


def set_tensor_cache_mode(mode: TensorCacheMode) -> None:
    global _mode
    _mode = TensorCacheMode(mode)


def get_tensor_cache_mode() -> TensorCacheMode:
    return _mode


def get_global_tensor_cache() -> TensorCache | None:
    return _shared


def set_global_tensor_cache(tensor_cache: TensorCache | None) -> None:
    global _shared
    _shared = tensor_cache


def clear_global_tensor_cache() -> None:
    set_global_tensor_cache(None)


def cache_for_new_tensor() -> TensorCache:
    if _mode == TensorCacheMode.SEPARATE_TENSOR_CACHE:
        return TensorCache()
    cache = _shared or TensorCache()
    set_global_tensor_cache(cache)
    return cache
