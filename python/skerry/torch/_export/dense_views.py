"""Views of dense tensors, and the steps that make one an output."""

import contextlib
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from skerry.torch._export.graph import Graph
from skerry.torch._export.layout import (
    channels_in,
    grid_names_in,
    names_in,
    regroup,
    simplified,
    with_channels,
)
from skerry.torch._export.maps import UPRIGHT, Border, window_of
from skerry.torch._export.numbers import Traced, plain
from skerry.torch._export.record import Record
from skerry.torch._export.rules import Call, rule_for_dense
from skerry.torch._export.values import Axes, Dense, Step, UnrecordableError
from skerry.torch._export.views import ALONG_ONE_AXIS, REORDERS, new_order, on_cpu
from skerry.torch._internals import overload_name

_NO_END = 2**62  # PyTorch writes an absent end as the largest integer.


def along_channels(record: Record, x: Dense, dims: Sequence[int]) -> Dense:
    """With nothing but channels on those axes."""
    if any(grid_names_in(x.axes[dim]) for dim in dims):
        x = record.maps.fold(x, dims)
    if names := [name for dim in dims for name in names_in(x.axes[dim])]:
        across = "batch items" if names == ["batch"] else "cells of the map"
        raise UnrecordableError(f"it works across the {across}")
    return x


def _laid_out(x: Dense, axes: Axes) -> Dense:
    columns = x.columns.reshape([channels_in(axis) for axis in axes])
    return Dense(x.step, columns, axes, x.batch_size)


def _with_columns(x: Dense, columns: Tensor, axes: Axes) -> Dense:
    return Dense(x.step, columns, with_channels(axes, columns.shape), x.batch_size)


@rule_for_dense(*REORDERS)
def _reorder(record: Record, call: Call) -> Dense:
    x, result = call.args[0], call.result
    order = new_order(call.name, result.ndim, call.args[1:])
    axes = [x.axes[dim] for dim in order]
    steps = [*zip(result.shape, result.stride(), strict=True)]
    if axes != x.axes and steps == [steps[dim] for dim in order]:
        raise UnrecordableError("its axes all have the size 1, so give a larger example")
    return Dense(x.step, x.columns.permute(order), axes, x.batch_size)


@rule_for_dense("view", "_unsafe_view", "_reshape_alias")
def _reshape(record: Record, call: Call) -> Dense:
    x, shape = call.args[0], call.result.shape
    if overload_name(call.func) == "dtype":
        raise UnrecordableError("a network has no such step")
    asked = [size.source.axes if isinstance(size, Traced) else frozenset() for size in call.asked]
    asked = asked if len(asked) == len(shape) else []
    if not any(asked) and shape == x.shape:
        return _laid_out(x, x.axes)

    def regrouped(x: Dense) -> Dense:
        hints = [{name for name, own in x.extents.items() if own in sizes} for sizes in asked]
        return _laid_out(x, regroup(x, shape, hints))

    try:
        result = regrouped(x)
    except UnrecordableError:
        if not any(grid_names_in(axis) and channels_in(axis) > 1 for axis in x.axes):
            raise
        result = regrouped(record.maps.fold(x))  # It may split channels that hold the depth.
    for sizes, axis in zip(asked, result.axes, strict=False):
        own = {"batch", *(result.extents[name] for name in names_in(axis))}
        if not sizes <= own | record.maps.depths:  # Such as a square map's width, for its height.
            record.fix_grid("a reshape to the size of another axis")
    return result


@rule_for_dense("unsqueeze")
def _unsqueeze(record: Record, call: Call) -> Dense:
    x, dim = call.args[0], call.args[1] % call.result.ndim
    return _laid_out(x, [*x.axes[:dim], [], *x.axes[dim:]])


@rule_for_dense("squeeze")
def _squeeze(record: Record, call: Call) -> Dense:
    x, *rest = call.args
    dims = range(len(x.axes)) if not rest else [rest[0]] if isinstance(rest[0], int) else rest[0]
    gone = {dim % len(x.axes) for dim in dims if x.shape[dim] == 1}
    names = [name for dim in gone for name in names_in(x.axes[dim])]
    if call.result.ndim == 0 or ("batch" in names and x.step.sites.is_map):
        raise UnrecordableError("it drops the batch axis, which has the size 1 only in the example")
    if names and x.step.sites.is_map:
        record.fix_grid("squeezing an axis of the map")
    axes: Axes = [[]]
    for dim, axis in enumerate(x.axes):
        starts_axis = dim not in gone and not gone.issuperset(range(dim))
        axes[-1:] = [axes[-1], axis] if starts_axis else [axes[-1] + axis]
    return _laid_out(x, axes)


@rule_for_dense("expand", "repeat")
def _repeat(record: Record, call: Call) -> Dense:
    x, shape = call.args[0], call.result.shape
    x = _laid_out(x, [[]] * (len(shape) - len(x.axes)) + x.axes)
    for size, axis in zip(call.asked, x.axes, strict=False):
        if isinstance(size, Traced) and (call.name == "repeat" or not names_in(axis)):
            raise UnrecordableError(f"it repeats an axis by {size.source.what}")
    times = [new // old for new, old in zip(shape, x.shape, strict=True)]
    x = along_channels(record, x, [dim for dim, count in enumerate(times) if count != 1])
    return _with_columns(x, x.columns.repeat(times), x.axes)


@rule_for_dense("index")
def _index(record: Record, call: Call) -> Dense:
    x, indices = call.args
    dims = [dim for dim, index in enumerate(indices) if index is not None]
    if not (len(dims) == 1 and isinstance(indices[-1], Tensor) and indices[-1].ndim == 1):
        raise UnrecordableError("its index is not one constant list of channels")
    x = along_channels(record, x, dims)
    return _with_columns(x, call.func(x.columns, [*map(on_cpu, indices)]), x.axes)


@rule_for_dense(*ALONG_ONE_AXIS)
def _choose(record: Record, call: Call) -> Dense | list[Dense]:
    x, *args = call.args
    if not isinstance(x, Dense):
        raise UnrecordableError("only its first operand may depend on the input")
    place = ALONG_ONE_AXIS[call.name] - 1
    given = args[place] if len(args) > place else 0
    dims = [dim % len(x.axes) for dim in ([given] if isinstance(given, int) else given)]
    if call.name == "slice" and names_in(x.axes[dims[0]]):
        given = [*args[1:], *(None, None, 1)[max(len(args) - 1, 0) :]]
        start, end, step = given
        if not start and step == 1 and (end is None or end >= _NO_END):
            return x
        x = record.maps.fold(x)
        if any(x.axes[dims[0]] == [name] for name in UPRIGHT):
            return _crop(record, x, dims[0], slice(start, end, step))
    x = along_channels(record, x, dims)
    columns = call.func(x.columns, *map(on_cpu, args))
    drops = call.name in ("select", "unbind")
    axes = [axis for dim, axis in enumerate(x.axes) if not (drops and dim in dims)]
    if isinstance(columns, Tensor):
        return _with_columns(x, columns, axes)
    return [_with_columns(x, part, axes) for part in columns]


def _holds_one_size(part: slice) -> bool:
    """Whether the lines that it leaves out at either end depend on the size of the axis."""
    return (part.start or 0) < 0 or (part.stop is not None and 0 <= part.stop < _NO_END)


def _crop(record: Record, x: Dense, dim: int, part: slice) -> Dense:
    axis, shape = UPRIGHT.index(str(x.axes[dim][0])), [*x.step.sites.shape]
    kept = range(shape[axis])[part]
    if not kept:
        raise UnrecordableError("it leaves no cells")
    if _holds_one_size(part):
        record.fix_grid("a crop to a given size")
    border, stride = Border([0, 0], [0, 0]), [1, 1]
    border.before[axis], border.after[axis] = -kept.start, kept.stop - shape[axis]
    shape[axis], stride[axis] = len(kept), kept.step
    return record.maps.pool("sum_pool", x, window_of(border, stride=stride), shape)


def doubt_about_index(record: Record, x: Dense, index: Any) -> str | None:
    """`x[..., :1000]` does nothing to a smaller example, so no op shows it."""
    parts = [part for part in (index if isinstance(index, tuple) else (index,)) if part is not None]
    gap = next((number for number, part in enumerate(parts) if part is ...), len(parts))
    for number, part in enumerate(parts):
        dim = number if number < gap else number - len(parts)
        if isinstance(part, slice) and _holds_one_size(plain(part)):
            if "batch" in x.axes[dim]:
                return "it chooses batch items"
            with contextlib.suppress(UnrecordableError):
                x = record.maps.fold(x)  # A slice of the depth is one of channels.
            if names_in(x.axes[dim]):
                record.fix_grid("a crop to a given size")
    return None


def output_of(graph: Graph, x: Dense) -> Step:
    """`dense`, and then the reshapes and the permutation that give the tensor's axes."""
    factors = simplified([factor for axis in x.axes for factor in axis])
    channels = [i for i, factor in enumerate(factors) if isinstance(factor, int)]
    batch, *grid = map(factors.index, x.sizes)
    is_first = not channels or channels[-1] < len(factors) - 1
    order = [batch, *channels, *grid] if is_first else [batch, *grid, *channels]
    step = graph.add("dense", graph.gather(x.rows), channels_first=is_first)
    axes: Axes = [[name] for name in x.sizes]
    axes.insert(1 if is_first else len(axes), simplified([step.channels]))

    def reshaped(step: Step, old: Axes, new: Axes) -> Step:
        return step if old == new else graph.add("reshape", step, shape=new)

    if order != sorted(order):
        step = reshaped(step, axes, [[factors[i]] for i in order])
        step = graph.add("permute", step, axes=[order.index(i) for i in range(len(order))])
        axes = [[factor] for factor in factors]
    return reshaped(step, axes, x.axes)
