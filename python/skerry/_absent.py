"""Ops and packages that are not there. They can be imported, and say so when they are used."""

import contextlib
import importlib.machinery
import importlib.util
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import NoReturn


def absent_ops(library: str, advice: str) -> Callable[[str], Callable[..., NoReturn]]:
    """A module's `__getattr__`, whose ops can be imported, and fail when they are called."""

    def find(name: str) -> Callable[..., NoReturn]:
        if name.startswith("_"):
            raise AttributeError(name)

        def refuse(*args: object, **kwargs: object) -> NoReturn:
            # The calling module tells apart the many ops that are named `forward`.
            caller = sys._getframe(1).f_globals.get("__name__")
            raise NotImplementedError(
                f"Skerry has no drop-in for the compiled op {name} of {library}, which {caller} "
                f"calls. {advice}"
            )

        return refuse

    return find


class _Missing(ModuleType):
    def __getattr__(self, name: str) -> Callable[..., NoReturn]:
        if name.startswith("_"):
            raise AttributeError(name)
        package = self.__name__.partition(".")[0]

        def refuse(*args: object, **kwargs: object) -> NoReturn:
            raise ModuleNotFoundError(f"No module named {package!r}", name=package)

        return refuse


def source_of(module: ModuleType) -> str:
    path = Path(getattr(module, "__file__", None) or "")
    return path.read_text("latin-1") if path.suffix == ".py" and path.is_file() else ""


@contextlib.contextmanager
def optional(source: str, *packages: str) -> Iterator[None]:
    """While a module with this source runs, its imports of these packages succeed.

    An import that it guards, or puts off until a call, is indented, and is left to fail.
    """
    imported = re.findall(r"^(?:from|import) ([\w.]+)", source, re.MULTILINE)
    missing = {
        name
        for module in imported
        if (package := module.partition(".")[0]) in packages
        if package not in sys.modules and not importlib.util.find_spec(package)
        for name in (package, module)
    }
    sys.modules.update({name: _Missing(name) for name in missing})
    try:
        yield
    finally:
        for name in missing:
            del sys.modules[name]


def without_toolkits(module: ModuleType) -> contextlib.AbstractContextManager[None]:
    """mmdetection3d imports those of nuScenes and Lyft for any data set."""
    return optional(source_of(module), "nuscenes", "lyft_dataset_sdk")


@contextlib.contextmanager
def unscripted(module: ModuleType) -> Iterator[None]:
    """Where PyTorch no longer has TorchScript, code that asks for it runs as Python."""
    asks = "torch.jit.script" in source_of(module)
    jit = vars(importlib.import_module("torch.jit")) if asks else None
    if jit is None or "script" in jit:
        yield
        return
    jit["script"] = lambda function: function
    try:
        yield
    finally:
        del jit["script"]


@contextlib.contextmanager
def without_pointcept_extras(module: ModuleType) -> Iterator[None]:
    """Pointcept imports all of its models, loggers and viewers, whichever a config uses."""
    extras = ("h5py", "open3d", "peft", "pointgroup_ops", "transformers", "wandb")
    with optional(source_of(module), *extras), unscripted(module):
        yield


@contextlib.contextmanager
def hiding_torch_scatter(module: ModuleType) -> Iterator[None]:
    """PyG needs none, and its own code also works under `torch.func` and TorchScript."""
    warnings.filterwarnings("ignore", "'torch-cluster' is no longer necessary")  # It sees ours.
    name = "torch_scatter"
    before = sys.modules.get(name)
    real = importlib.machinery.PathFinder.find_spec(name)
    if before.__name__ == name if before else real and real.loader:
        yield
        return
    sys.modules[name] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        del sys.modules[name]
        if before:
            sys.modules[name] = before
