"""A function of the features, as a layer."""

from collections.abc import Callable
from typing import Any

from skerry.torchsparse.tensor import SparseTensor

__all__ = ["fapply"]


def fapply(input: SparseTensor, fn: Callable[..., Any], *args: Any, **kwargs: Any) -> SparseTensor:
    return input._like(fn(input.feats, *args, **kwargs))
