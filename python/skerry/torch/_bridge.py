"""What every op needs to cross between PyTorch and Skerry."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast, overload

import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import get_proxy_mode

import skerry as sk
from skerry._core import ForeignContext
from skerry.torch._internals import (
    autograd_of,
    body_of,
    is_exporting_frame,
    is_in_forward_mode,
    is_in_torch_func,
    is_jit_tracing,
    is_observed,
    lacks_elements,
)
from skerry.torch._releases import is_at_least, products_use_tf32

Function = TypeVar("Function", bound=Callable[..., Any])

_CPU = sk.find_device("cpu")

# What Skerry has borrowed from PyTorch, by address, and which of those no result has taken yet.
_borrowed: dict[int, torch.UntypedStorage] = {}
_unclaimed: dict[int, torch.UntypedStorage] = {}


def borrowing(stream: sk.Stream) -> ForeignContext:
    """Like `with stream:`, with memory from PyTorch. On CUDA it must be the current stream."""
    device = torch.device("cpu" if stream.device.platform.name == "cpu" else stream.device.name)

    def allocate(size: int) -> int:
        storage = torch.UntypedStorage(size, device=device)  # type: ignore[no-untyped-call]
        address: int = storage.data_ptr()
        _borrowed[address] = _unclaimed[address] = storage
        return address

    def free(address: int) -> None:
        _unclaimed.pop(address, None)
        del _borrowed[address]  # Last, since another thread may then be given this address.

    return ForeignContext(stream, allocate, free)


@functools.lru_cache(maxsize=256)
def _cuda_context(index: int, stream: int) -> ForeignContext:
    return borrowing(sk.Stream.adopt(f"cuda:{index}", stream))


def placed_like(tensor: torch.Tensor) -> contextlib.AbstractContextManager[Any]:
    """A block in which Skerry's ops run as PyTorch's own would on `tensor`."""
    return _on_gpu_of(tensor) if tensor.is_cuda else _CPU.default_stream


@contextlib.contextmanager
def _on_gpu_of(tensor: torch.Tensor) -> Iterator[None]:
    # PyTorch exports only the tensors of its current device.
    with torch.cuda.device(tensor.device):
        stream = torch.cuda.current_stream()
        with _cuda_context(stream.device_index, stream.cuda_stream):
            yield


@overload
def plain(tensor: torch.Tensor) -> torch.Tensor: ...
@overload
def plain(tensor: None) -> None: ...
def plain(tensor: torch.Tensor | None) -> torch.Tensor | None:
    """`tensor` as DLPack can export it: without its graph, or a negation yet to be done."""
    return None if tensor is None else tensor.detach().resolve_neg()


def to_torch(tensor: sk.Tensor) -> torch.Tensor:
    """A result in borrowed memory gets PyTorch's own storage.

    `Tensor.record_stream` silently ignores any other, and autograd and the collectives rely on it
    when a tensor crosses to another stream.
    """
    # A capsule spares PyTorch its questions about streams and versions.
    is_simple = tensor.device is _CPU and not tensor.read_only
    view: torch.Tensor = torch.from_dlpack(tensor.__dlpack__() if is_simple else tensor)  # type: ignore[attr-defined]
    storage = _unclaimed.pop(view.data_ptr(), None) if _unclaimed and not tensor.read_only else None
    return (
        view if storage is None else view.new_empty(0).set_(storage, 0, view.shape, view.stride())
    )


def autocast(tensor: torch.Tensor) -> torch.Tensor:
    """`tensor` in the dtype that a dense convolution would use here."""
    kind = tensor.device.type
    eligible = tensor.is_floating_point() and tensor.dtype != torch.float64
    if eligible and kind in ("cpu", "cuda") and torch.is_autocast_enabled(kind):
        return tensor.to(torch.get_autocast_dtype(kind))
    return tensor


def sum_dtype(tensor: torch.Tensor) -> torch.dtype:
    return torch.float64 if tensor.dtype == torch.float64 else torch.float32


def allows_tf32(tensor: torch.Tensor) -> bool:
    """Whether PyTorch's matrix products would. Ask inside an op: this cannot be traced."""
    return tensor.is_cuda and products_use_tf32()


def has_tangent(tensor: torch.Tensor) -> bool:
    return is_in_forward_mode() and forward_ad.unpack_dual(tensor).tangent is not None  # type: ignore[no-untyped-call]


def is_transformed(*values: object) -> bool:
    """Whether forward mode or `torch.func` is at work, which only PyTorch's own ops serve."""
    if is_in_torch_func():
        return True
    return any(isinstance(value, torch.Tensor) and has_tangent(value) for value in values)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _is_exporting() -> bool:
    """If Dynamo read it, PyTorch 2.9 would say yes under `torch.compile` too."""
    return torch.compiler.is_exporting() if is_at_least(2, 7) else is_exporting_frame()


def is_recorded() -> bool:
    """Whether a program is being recorded to run elsewhere, as by `torch.export`."""
    if torch.compiler.is_compiling():
        return bool(_is_exporting())
    return is_jit_tracing() or get_proxy_mode() is not None


def is_ordinary(tensor: torch.Tensor) -> bool:
    """Whether it is dense and has memory that kernels can read, unlike a meta tensor."""
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and not tensor.is_nested
    return is_plain and tensor.layout == torch.strided and (tensor.is_cpu or tensor.is_cuda)


def is_plain_call(*tensors: torch.Tensor) -> bool:
    """Whether nothing traces, transforms or watches it, so that it need not be a registered op."""
    if torch.compiler.is_compiling() or is_observed():
        return False
    return all(map(is_ordinary, tensors)) and not any(map(lacks_elements, tensors))


@functools.cache
def _with_gradient(op: Any) -> Any:
    body, (name, save, gradients) = body_of(op), autograd_of(op)
    if gradients is None:
        return op

    def forward(ctx: Any, *arguments: Any) -> Any:
        result = body(*arguments)
        save(ctx, arguments, result)
        return result

    methods = {"forward": staticmethod(forward), "backward": staticmethod(gradients)}
    function: Any = type(f"skerry_{name}", (torch.autograd.Function,), methods)
    return function.apply


def eagerly(op: Any, *arguments: Any) -> Any:
    """Calls a registered op. PyTorch's way to its body takes longer than a small kernel does.

    No argument may be left to its default, or be a list of tensors.
    """
    tensors = [own for own in arguments if isinstance(own, torch.Tensor)]
    if not is_plain_call(*tensors):
        return op(*arguments)
    if torch.is_grad_enabled() and any(own.requires_grad for own in tensors):
        return _with_gradient(op)(*arguments)
    return body_of(op)(*arguments)


def check_tensors(op: str, **arguments: object) -> None:
    for name, value in arguments.items():
        if not isinstance(value, torch.Tensor):
            raise TypeError(f"{op}: {name} must be a torch.Tensor, got {type(value).__name__}")
        # PyTorch would give a registered op's result no tangent, and say nothing.
        if has_tangent(value):
            raise NotImplementedError(
                f"{op}: {name} has a tangent, and there is no forward-mode AD"
            )


def untraced(function: Function) -> Function:
    """For what plans: `torch.compile` runs it as it is, between two graphs."""
    return cast(Function, torch.compiler.disable(function))  # type: ignore[no-untyped-call]
