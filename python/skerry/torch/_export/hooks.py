"""How layers tell an export what PyTorch's ops do not show. Outside an export these do nothing."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import torch

_local = threading.local()


def recorder() -> Any:
    """This thread's `Recorder`, unless it is paused."""
    return None if torch.compiler.is_compiling() else getattr(_local, "recorder", None)


@contextlib.contextmanager
def recording(active: Any) -> Iterator[None]:
    """None pauses the recording."""
    before = recorder()
    _local.recorder = active
    try:
        yield
    finally:
        _local.recorder = before


def tell(method: str, *arguments: Any) -> None:
    """Calls the recorder, if there is one, and does not record that."""
    if active := recorder():
        with recording(None):
            getattr(active.layers, method)(*arguments)
