"""Makes "cuda" mean the CPU to PyTorch, on a machine without a GPU.

The functions that take a device are wrapped. A `TorchFunctionMode` would be shorter, but it holds
in one thread only, slows every op, and switches off PyTorch's fused paths.
"""

import contextlib
import functools
import os
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

import torch

# Private, and not in skerry.torch._internals because this must not import skerry.torch.
from torch.utils._device import DeviceContext, _device_constructors

# Set once the notice has been given, so that child processes do not repeat it.
_SAID = "SKERRY_CUDA_NOTICE_GIVEN"
_CPU = torch.device("cpu")
_FACTORIES = """arange as_tensor asarray bartlett_window blackman_window empty empty_like
    empty_permuted empty_strided eye full full_like hamming_window hann_window kaiser_window
    linspace logspace normal ones ones_like rand rand_like randint randint_like randn randn_like
    randperm range scalar_tensor sparse_bsc_tensor sparse_bsr_tensor sparse_compressed_tensor
    sparse_coo_tensor sparse_csc_tensor sparse_csr_tensor tensor tril_indices triu_indices zeros
    zeros_like"""
_METHODS = "new new_empty new_empty_strided new_full new_ones new_tensor new_zeros"
_KINDS = "BFloat16 Bool Byte Char Double Float Half Int Long Short"


def has_gpu() -> bool:
    """Unlike `is_available`, counting does not start CUDA, which would break a later fork."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return torch.cuda.device_count() > 0


def _placed(value: Any) -> Any:
    """The CPU for anything that names a CUDA device, and any other value as it is."""
    if isinstance(value, str):
        return _CPU if value.startswith("cuda") and torch.device(value).type == "cuda" else value
    if isinstance(value, torch.device):
        return _CPU if value.type == "cuda" else value
    # A number names a device of the machine's accelerator, which may be Apple's or Intel's.
    is_idle = type(value) is int and not (torch.mps.device_count() or torch.xpu.is_available())
    return _CPU if is_idle else value


def _on_cpu(original: Callable[..., Any], position: int | None = None) -> Callable[..., Any]:
    """The device is a keyword, or the argument at `position`."""

    @functools.wraps(original)
    def call(*args: Any, **kwargs: Any) -> Any:
        if "device" in kwargs:
            kwargs["device"] = _placed(kwargs["device"])
        elif position is not None and position < len(args):
            args = (*args[:position], _placed(args[position]), *args[position + 1 :])
        if kwargs.get("pin_memory"):
            kwargs["pin_memory"] = False
        return original(*args, **kwargs)

    return call


def _replace(owner: Any, name: str, function: Callable[..., Any]) -> None:
    """Pickle and TorchScript still know it by that name."""
    script = sys.modules.get("torch.jit._builtins")  # PyTorch is removing TorchScript.
    if script and (builtin := script._find_builtin(getattr(owner, name))):
        script._register_builtin(function, builtin)
    function.__name__ = name
    if isinstance(owner, type):
        function.__module__, function.__qualname__ = owner.__module__, f"{owner.__name__}.{name}"
    else:
        function.__module__, function.__qualname__ = owner.__name__, name
    setattr(owner, name, function)


def _redirect_tensors() -> None:
    _device_constructors()  # It keeps the originals, as modes need.
    for name in _FACTORIES.split():
        _replace(torch, name, _on_cpu(getattr(torch, name)))
    for name in ("fftfreq", "rfftfreq"):
        _replace(torch.fft, name, _on_cpu(getattr(torch.fft, name)))
    for name in _METHODS.split():
        _replace(torch.Tensor, name, _on_cpu(getattr(torch.Tensor, name)))
    _replace(torch.Tensor, "to", _on_cpu(torch.Tensor.to, 1))
    _replace(DeviceContext, "__init__", _on_cpu(DeviceContext.__init__, 1))
    as_type = torch.Tensor.type

    def to_type(self: torch.Tensor, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
        if isinstance(dtype, str):
            dtype = dtype.replace("torch.cuda.", "torch.")
        return as_type(self, dtype, *args, **kwargs)

    def cuda(
        self: torch.Tensor,
        device: object = None,
        non_blocking: bool = False,
        memory_format: torch.memory_format = torch.preserve_format,
    ) -> torch.Tensor:
        return self.cpu(memory_format=memory_format)

    count_reals = torch.histc

    def histc(input: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
        """PyTorch counts integers only on CUDA."""
        if input.is_floating_point():
            return count_reals(input, *args, **kwargs)
        return count_reals(input.double(), *args, **kwargs).to(input.dtype)

    _replace(torch, "histc", histc)
    _replace(torch.Tensor, "type", to_type)
    _replace(torch.Tensor, "cuda", cuda)
    _replace(torch.Tensor, "pin_memory", lambda self, device=None: self)
    for kind in _KINDS.split():
        setattr(torch.cuda, f"{kind}Tensor", getattr(torch, f"{kind}Tensor"))
    # Asked just before PyTorch's own entry for CUDA, which is number 20.
    torch.serialization.register_package(
        19, lambda storage: None, lambda storage, at: storage if at.startswith("cuda") else None
    )


class _Event:
    """The CPU's work is done when its call returns, so an event is a reading of the clock."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        self._seconds: float | None = None

    def record(self, stream: object = None) -> None:
        self._seconds = time.perf_counter()

    def elapsed_time(self, end_event: "_Event") -> float:
        if self._seconds is None or end_event._seconds is None:
            raise ValueError("elapsed_time: both events must have been recorded")
        return 1000 * (end_event._seconds - self._seconds)

    def query(self) -> bool:
        return True

    def synchronize(self) -> None:
        pass

    def wait(self, stream: object = None) -> None:
        pass


class _Device(contextlib.nullcontext[None]):
    def __init__(self, device: object) -> None:
        super().__init__()


def _redirect_runtime() -> None:
    resets = ("reset_peak_memory_stats", "reset_max_memory_allocated", "reset_max_memory_cached")
    for name in ("set_device", "synchronize", *resets):
        if hasattr(torch.cuda, name):
            _replace(torch.cuda, name, lambda device=None: None)
    _replace(torch.cuda, "current_device", lambda: 0)
    vars(torch.cuda).update(Event=_Event, device=_Device)


@functools.cache
def redirect() -> None:
    if has_gpu():
        return
    _redirect_tensors()
    _redirect_runtime()
    if _SAID not in os.environ:
        os.environ[_SAID] = "1"
        print('skerry: PyTorch finds no GPU, so "cuda" means the CPU', file=sys.stderr)
