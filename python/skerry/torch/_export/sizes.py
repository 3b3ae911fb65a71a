"""Every way in which a model can ask how large a tensor is."""

import contextlib
import fractions
import inspect
import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from skerry.torch._export import hooks
from skerry.torch._export.frames import is_trusted
from skerry.torch._export.layout import channels_in, names_in
from skerry.torch._export.numbers import SITES, Product, Source, traced_size
from skerry.torch._export.record import Namespace
from skerry.torch._export.values import Dense, Factor, Rows, Sites, Unknown, Value

_ONE = fractions.Fraction(1)


def _count_of(sites: Sites, count: int) -> Any:
    if sites.is_picked:  # There may well be none.
        return traced_size(count, Source("the number of picked rows", is_other=True))
    is_argument = sites.is_argument
    source = (
        Source("the length of an argument", lengths=frozenset([count])) if is_argument else SITES
    )
    # The input's rows are those of the arguments that they were made from.
    return traced_size(
        count, source, Product(_ONE, (count if is_argument or sites.is_input else sites,))
    )


def traced_shape(value: Value, sizes: Sequence[int]) -> list[Any]:
    if isinstance(value, Dense):
        return [_extent(value, axis, size) for axis, size in zip(value.axes, sizes, strict=True)]
    if not isinstance(value, Unknown):
        own = value.step if isinstance(value, Rows) else value
        return [_count_of(own if isinstance(own, Sites) else own.sites, sizes[0]), *sizes[1:]]
    if sizes and not value.origin.has_input:
        source = Source("the length of an argument", lengths=frozenset(sizes[:1]))
        return [traced_size(sizes[0], source, Product(_ONE, (sizes[0],))), *sizes[1:]]
    return [traced_size(size, Source("a size of a result", is_other=True)) for size in sizes]


def _extent(dense: Dense, axis: list[Factor], size: int) -> Any:
    extents = sorted((dense.extents[name] for name in names_in(axis)), key=hash)
    if not extents:
        return size
    source = Source("a size of the grid", frozenset(extents))
    return traced_size(size, source, Product(channels_in(axis) * _ONE, tuple(extents)))


def answer(name: str, value: Value, args: Any, kwargs: Any, result: Any) -> Any:
    """What the call `name` on a traced tensor gives to the model, in place of `result`."""
    if name not in ("shape", "size", "numel", "nelement", "nbytes"):
        return result
    tensor = args[0]
    with hooks.recording(None):
        plain, item_bytes = tensor.shape, tensor.element_size()
    sizes = traced_shape(value, plain)
    if name in ("shape", "size"):
        dim = args[1] if len(args) > 1 else kwargs.get("dim")
        return torch.Size(sizes) if dim is None else sizes[dim]
    return math.prod(sizes, start=item_bytes if name == "nbytes" else 1)


def caller_of_len() -> Namespace | None:
    """During a tensor's `__len__`: the globals of the code that asked, unless that is trusted."""
    frame = inspect.currentframe()
    while frame and frame.f_code.co_name != "__len__":
        frame = frame.f_back
    while frame and frame.f_code.co_name == "__len__":
        frame = frame.f_back
    return frame.f_globals if frame and not is_trusted(frame) else None


def _len(value: Any) -> Any:
    count = len(value)
    is_tensor = isinstance(value, Tensor) or hasattr(value, "coordinate_manager")
    return value.shape[0] if is_tensor and hooks.recorder() else count


@contextlib.contextmanager
def following_len(namespaces: list[Namespace]) -> Iterator[None]:
    """The built-in can give only a plain number, so these modules get another for a while."""
    free = [namespace for namespace in namespaces if "len" not in namespace]
    for namespace in free:
        namespace["len"] = _len
    try:
        yield
    finally:
        for namespace in free:
            del namespace["len"]
