"""Waiting for PyG, which takes seconds to import and which a program may never want."""

import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_LAYERS = "torch_geometric.nn"

_waiting: list[Callable[[ModuleType], None]] = []


def when_imported(act: Callable[[ModuleType], None]) -> None:
    """Calls `act` with the module of PyG's layers: now, or as soon as the program imports it."""
    if layers := sys.modules.get(_LAYERS):
        act(layers)
        return
    if not _waiting:
        sys.meta_path.insert(0, _Watcher())
    _waiting.append(act)


class _Watcher:
    """Finds nothing of its own, and adds a last step to the loading of that one module."""

    _is_asking = False

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name != _LAYERS or self._is_asking:
            return None
        self._is_asking = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._is_asking = False
        load = spec.loader.exec_module

        def load_and_tell(module: ModuleType) -> None:
            load(module)
            while module.__name__ == _LAYERS and _waiting:
                _waiting.pop()(module)

        spec.loader.exec_module = load_and_tell
        return spec  # type: ignore[no-any-return]
