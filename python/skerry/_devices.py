"""What the bindings need of PyTorch's devices."""

import sys
from collections.abc import Callable
from typing import Any, TypeVar

Result = TypeVar("Result")


def call_on_device_of(tensor: Any, function: Callable[[], Result]) -> Result:
    with sys.modules["torch"].cuda.device(tensor.device):
        return function()
