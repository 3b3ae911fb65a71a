"""Lets OpenPCDet's own modules run under today's NumPy and PyTorch, and without unused packages."""

import contextlib
import functools
import os
import pickle
import re
from collections.abc import Iterator
from types import ModuleType
from typing import Any, NoReturn

import numpy as np
import torch

from skerry._absent import optional, source_of, unscripted
from skerry._old_checkpoints import as_zip, known_as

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
def adapting(module: ModuleType) -> Iterator[None]:
    source = source_of(module)
    try:
        with optional(source, "SharedArray"), unscripted(module):
            yield
    except Exception as error:
        if not _DATA_SET.fullmatch(module.__name__):
            raise
        _defer(module, error)
    if vars(module).get("np") is np and _USES_OLD_NAMES.search(source):
        vars(module)["np"] = _OldNumPy("numpy")


@functools.cache
def allow_checkpoints() -> None:
    """A checkpoint's learning rates are NumPy's scalars, and its format is PyTorch's first.

    `torch.load` now refuses both. They can be read with `weights_only` on.
    """
    scalar: Any = np.float64(0).__reduce__()[0]
    places = (f"numpy.{core}.multiarray.scalar" for core in ("core", "_core"))
    names = [known_as(name, lambda *args: scalar(*args)) for name in places]
    dtypes = [type(np.dtype(name)) for name in ("float32", "float64", "int32", "int64")]
    allowed: list[Any] = [*names, np.dtype, *dtypes]
    torch.serialization.add_safe_globals(allowed)
    original = torch.load

    @functools.wraps(original)
    def load(f: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return original(f, *args, **kwargs)
        except pickle.UnpicklingError:
            if not isinstance(f, str | os.PathLike):
                raise
            with open(f, "rb") as file:
                if (packed := as_zip(file)) is file:
                    raise
        return original(packed, *args, **kwargs)

    torch.load = load
