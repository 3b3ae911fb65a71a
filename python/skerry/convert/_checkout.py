"""Finds the user's project, and explains its failures."""

import contextlib
import importlib.util
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from skerry.convert._source import UnconvertibleError


def find_checkout(config: Path, package: str) -> Path:
    """The folder that holds the package, which can be imported afterwards."""
    spec = importlib.util.find_spec(package)
    if spec is not None and spec.origin is not None:
        return Path(spec.origin).parents[1]
    for folder in (*config.absolute().parents, *config.resolve().parents):
        start = folder / package / "__init__.py"
        # Anyone may have put a package into a shared folder, such as /tmp.
        if start.is_file() and start.stat().st_uid in (0, os.getuid(), config.stat().st_uid):
            sys.path.append(str(folder))
            return folder
    raise ValueError(
        f"the package '{package}' is neither installed nor in a folder above the config: put "
        "its checkout on PYTHONPATH"
    )


@contextlib.contextmanager
def working_in(folder: Path) -> Iterator[None]:
    before = Path.cwd()
    os.chdir(folder)
    try:
        yield
    finally:
        os.chdir(before)


@contextlib.contextmanager
def explaining(what: str) -> Iterator[None]:
    """The project's own code may raise anything."""
    try:
        yield
    except (UnconvertibleError, MemoryError):
        raise
    except ModuleNotFoundError as error:
        raise ValueError(
            f"{what}: the project needs the package '{error.name}', which is not installed"
        ) from error
    except Exception as error:
        raise ValueError(f"{what}: {_cause(error)}") from error


def _cause(error: Exception) -> str:
    text = " ".join(str(error).split())
    if isinstance(error, ValueError):
        return text
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    line = f" ({Path(trace.tb_frame.f_code.co_filename).name}:{trace.tb_lineno})" if trace else ""
    return f"{type(error).__name__}{text and ': '}{text}{line}"
