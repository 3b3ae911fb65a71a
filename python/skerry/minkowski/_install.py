"""Makes the names of MinkowskiEngine's modules import this package's."""

import sys
from pathlib import Path

from skerry._aliases import Aliases

_FOLDER = Path(__file__).parent
_MODULES = sorted(path.stem for path in _FOLDER.glob("Minkowski*.py"))

ALIASES = Aliases(
    {"MinkowskiEngine": "skerry.minkowski", "MinkowskiEngineBackend": "skerry.minkowski._backend"},
    _FOLDER / "_path",
)

# MinkowskiEngine appends its folder to the search path, so models import these by their bare names.
_BARE_NAMES = Aliases(
    {name: f"skerry.minkowski.{name}" for name in (*_MODULES, "sparse_matrix_functions")},
    _FOLDER / "_path",
)


def install() -> None:
    """From now on `import MinkowskiEngine` gives Skerry's, also in `multiprocessing`'s children.

    Call this before anything imports it.
    """
    ALIASES.install()
    add_module_names()


def add_module_names() -> None:
    if _BARE_NAMES not in sys.meta_path:
        sys.meta_path.append(_BARE_NAMES)
    # A module's first import would take the place of the class or function of its name.
    for name in (*_MODULES, "utils.summary"):
        ALIASES.alias(f"MinkowskiEngine.{name}")
