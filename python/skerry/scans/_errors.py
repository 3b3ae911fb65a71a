"""Errors that name their file, and are safe to print."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

_EXTRAS = {"rosbags": "recordings", "pye57": "e57"}


def printable(text: object) -> str:
    """With a terminal's control codes, and bytes that are no text, spelled as Python does."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


@contextlib.contextmanager
def naming(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise ValueError(printable(f"{path}: {_cause(error)}")) from error


def _cause(error: Exception) -> object:
    if isinstance(error, ImportError):
        extra = _EXTRAS.get(str(error.name).partition(".")[0], "scans")
        return f"this file needs {error.name}: pip install 'skerry[{extra}]'"
    if isinstance(error, OSError):
        return error.strerror or error
    # Each library has its own errors, and lets others through.
    return error if isinstance(error, ValueError) else f"{type(error).__name__}: {error}"
