"""What a drop-in lacks, and the libraries that must not take it for the real thing."""

import contextlib
import importlib.machinery
import sys
from collections.abc import Callable, Iterator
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


@contextlib.contextmanager
def hiding_torch_scatter(module: ModuleType) -> Iterator[None]:
    """PyG needs none, and would hand Skerry's to TorchScript, which cannot compile it."""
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
