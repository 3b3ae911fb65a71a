"""How layers tell an export what PyTorch's ops do not show. Outside an export these do nothing."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

import torch

_local = threading.local()
_UNCHANGED = contextlib.nullcontext()
Function = TypeVar("Function", bound=Callable[..., Any])


def recorder() -> Any:
    """This thread's `Recorder`, unless it is paused."""
    return None if torch.compiler.is_compiling() else getattr(_local, "recorder", None)


def recording(active: Any) -> contextlib.AbstractContextManager[None]:
    """None pauses the recording."""
    before = recorder()
    return _UNCHANGED if active is before else _replacing(before, active)


@contextlib.contextmanager
def _replacing(before: Any, active: Any) -> Iterator[None]:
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


def with_rule(function: Function) -> Function:
    """An export does not follow the function, and records it by its `rule_for_function`."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not (active := recorder()):
            return function(*args, **kwargs)
        with recording(None):
            out = function(*args, **kwargs)
            active.run_function(function, args, kwargs, out)
        return out

    return cast(Function, call)
