"""Makes another library's names import a drop-in, here and in child processes."""

import importlib
import importlib.abc
import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import NoReturn


class Aliases(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Gives one module both names, so that its classes are the same under either.

    `packages` maps theirs to ours, the main one first. The modules in `folder` do the same for a
    process that inherits only the search path.
    """

    def __init__(self, packages: dict[str, str], folder: Path) -> None:
        self._packages, self.path_entry = packages, str(folder)

    def _own_name(self, name: str) -> str | None:
        package, dot, rest = name.partition(".")
        return self._packages[package] + dot + rest if package in self._packages else None

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        own = self._own_name(name)
        return ModuleSpec(name, self) if own and importlib.util.find_spec(own) else None

    def exec_module(self, module: ModuleType) -> None:
        self.alias(module.__name__)

    def alias(self, name: str) -> None:
        sys.modules[name] = importlib.import_module(str(self._own_name(name)))

    def install(self) -> None:
        theirs, ours = next(iter(self._packages.items()))
        imported = sys.modules.get(theirs)
        if imported not in (None, sys.modules[ours]):
            raise RuntimeError(
                f"{ours}.install: call this before {theirs} is imported, but found {imported!r}"
            )
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)
        if self.path_entry not in sys.path:
            # Behind the script's own folder, which some scripts expect to come first.
            sys.path.insert(1, self.path_entry)

    def run(self, arguments: list[str], usage: str) -> NoReturn:
        """For `python -m`. `arguments` are those of the program."""
        if not arguments or arguments[0] in ("-h", "--help"):
            print(usage, file=sys.stdout if arguments else sys.stderr)
            sys.exit(0 if arguments else 2)
        paths = filter(None, [self.path_entry, os.environ.get("PYTHONPATH")])
        os.environ["PYTHONPATH"] = os.pathsep.join(paths)
        # A fresh interpreter gives the program exactly what `python script.py` would.
        own_flags = sys.orig_argv[1 : 1 - len(sys.argv)]
        flags = own_flags[: -2 if own_flags[-2:-1] == ["-m"] else -1]
        os.execv(sys.executable, [sys.executable, *flags, *arguments])
