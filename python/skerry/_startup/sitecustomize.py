"""Installs the drop-ins in a Python that has inherited this folder in PYTHONPATH.

It then leaves the search path as it would have been, and runs the `sitecustomize` that it hid.
"""

import os
import sys


def _install(folder: str) -> None:
    import importlib.util

    path = os.path.join(os.path.dirname(folder), "_drop_ins.py")
    spec = importlib.util.spec_from_file_location("skerry._drop_ins", path)
    assert spec
    assert spec.loader
    module = importlib.util.module_from_spec(spec)
    # Under its real name, so that there is one hook even if the program imports Skerry.
    if sys.modules.setdefault(spec.name, module) is module:
        spec.loader.exec_module(module)
        names = os.environ.get(module.VARIABLE, "").split(",")
        module.hook([name for name in names if name in module.DROP_INS])


def _start() -> None:
    folder = os.path.dirname(__file__)
    sys.path[:] = [path for path in sys.path if path != folder]
    if sys.version_info >= (3, 10):  # noqa: UP036 (a child may be any Python)
        _install(folder)
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


if __name__ == "sitecustomize":
    _start()
