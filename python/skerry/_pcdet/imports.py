"""Lets OpenPCDet's own modules run under today's NumPy and PyTorch, and without unused packages."""

import contextlib
import re
from collections.abc import Iterator
from types import ModuleType
from typing import Any, NoReturn

import numpy as np
import torch

from skerry._absent import optional, source_of

_OLD_NAMES = {"int": int, "float": float, "bool": bool, "object": object}
_USES_OLD_NAMES = re.compile(r"\bnp\.(int|float|bool|object)\b")
# `pcdet.datasets` imports every data set's module, and each of those imports its own toolkit.
_DATA_SET = re.compile(r"pcdet\.datasets\.(\w+)\.\1_dataset")


class _OldNumPy(ModuleType):
    """NumPy with the aliases that 1.24 removed, for the modules that use them."""

    def __getattr__(self, name: str) -> Any:
        return _OLD_NAMES[name] if name in _OLD_NAMES else getattr(np, name)


def _defer(module: ModuleType, error: Exception) -> None:
    """The data set's class can be listed, and raises its module's error when it is used."""

    def refuse(*args: object, **kwargs: object) -> NoReturn:
        raise error

    def find(name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if not name.endswith("Dataset"):
            refuse()
        return type(name, (), {"__new__": refuse, "__module__": module.__name__})

    vars(module)["__getattr__"] = find


@contextlib.contextmanager
def _unscripted(source: str) -> Iterator[None]:
    """Where PyTorch no longer has TorchScript, a function that asks for it runs as Python."""
    if "@torch.jit.script" not in source or hasattr(torch.jit, "script"):
        yield
        return
    vars(torch.jit)["script"] = lambda function: function
    try:
        yield
    finally:
        del vars(torch.jit)["script"]


@contextlib.contextmanager
def adapting(module: ModuleType) -> Iterator[None]:
    source = source_of(module)
    try:
        with optional(source, "SharedArray"), _unscripted(source):
            yield
    except Exception as error:
        if not _DATA_SET.fullmatch(module.__name__):
            raise
        _defer(module, error)
    if vars(module).get("np") is np and _USES_OLD_NAMES.search(source):
        vars(module)["np"] = _OldNumPy("numpy")


def allow_numbers() -> None:
    """A checkpoint's learning rates are NumPy's scalars, which `torch.load` now refuses.

    They are plain numbers, so `weights_only` can stay on.
    """
    scalar = np.float64(0).__reduce__()[0]
    names = [(scalar, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")]
    dtypes = [type(np.dtype(name)) for name in ("float32", "float64", "int32", "int64")]
    allowed: list[Any] = [*names, np.dtype, *dtypes]
    torch.serialization.add_safe_globals(allowed)
