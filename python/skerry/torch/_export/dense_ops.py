"""The rules for rows, on dense tensors: each cell of a map is a row."""

import dataclasses
from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor

from skerry.torch._export.dense_views import along_channels
from skerry.torch._export.layout import names_in, tail_of, with_channels
from skerry.torch._export.record import Record
from skerry.torch._export.rules import RULES, Call, leaves, rule_for_dense
from skerry.torch._export.values import Axes, Dense, Rows, Unknown, UnrecordableError
from skerry.torch._internals import parameter_of

# Not every release of PyTorch tags these as pointwise.
_POINTWISE = {"copy", "_to_copy", "_prelu_kernel", "log_sigmoid_forward", "rsub", "softplus"}
_POINTWISE |= {"hardswish", "hardsigmoid", "hardtanh", "leaky_relu", "elu", "celu", "gelu", "mish"}
_ALONG_DIM = {"sum", "mean", "amax", "amin", "max", "min", "argmax", "linalg_vector_norm", "norm"}
_ALONG_DIM |= {"_softmax", "_log_softmax"}
_NORMS = "native_batch_norm", "cudnn_batch_norm", "_native_batch_norm_legit"
_NORMS_IN_EVAL = "_native_batch_norm_legit_no_training", "_batch_norm_no_update"


def on_each_cell(record: Record, call: Call) -> Any:
    """For any op on a dense tensor that has no rule of its own."""
    if f"{call.func.namespace}::{call.name}" not in RULES:
        raise UnrecordableError("a network has no such step")
    if call.name in _ALONG_DIM and parameter_of(call.func, "dim"):
        return _along_dim(record, call)
    if call.name not in _POINTWISE and torch.Tag.pointwise not in call.func.tags:
        raise UnrecordableError("it works across the cells of the map")
    operands = _aligned(record, _dense_in(call))
    axes = operands[0].axes
    if any(_named(x.axes) != _named(axes) for x in operands):
        raise UnrecordableError("its operands have the batch or the grid on different axes")
    for constant in (leaf for leaf in leaves(call.args) if isinstance(leaf, Tensor)):
        sizes = zip(reversed(constant.shape), reversed(axes), strict=False)
        if constant.ndim > len(axes) or any(size > 1 and names_in(axis) for size, axis in sizes):
            raise UnrecordableError("a constant has a value for each cell or batch item")
    return _as_rows(record, call, operands, axes)


def _dense_in(call: Call) -> list[Dense]:
    operands = [*leaves((call.args, call.kwargs))]
    if any(isinstance(operand, Rows) for operand in operands):
        raise UnrecordableError("one operand is dense, and another is rows or a further input")
    return [operand for operand in operands if isinstance(operand, Dense)]


def _named(axes: Axes) -> Axes:
    return [axis if names_in(axis) else [] for axis in axes]


def _aligned(record: Record, operands: list[Dense], across: Sequence[int] = ()) -> list[Dense]:
    """On one map."""
    maps = record.maps
    first = maps.fold(next((x for x in operands if x.step.sites.is_map), operands[0]), across)
    if any(len(x.axes) != len(first.axes) or x.batch_size != first.batch_size for x in operands):
        raise UnrecordableError("its operands have different batch sizes or numbers of axes")
    folded = [maps.fold_like(x, first) for x in operands]
    if all(x.step.sites is first.step.sites for x in folded):
        return folded
    folded = [maps.compact(x) for x in folded]
    steps = maps.on_one_map([x.step for x in folded])
    return [dataclasses.replace(x, step=step) for x, step in zip(folded, steps, strict=True)]


def _as_rows(record: Record, call: Call, operands: list[Dense], axes: Axes) -> Any:
    """The rows have one more axis than the tensors, in front. `axes` are the result's."""
    waiting = iter(operands)

    def rows(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [*map(rows, value)]
        return next(waiting).rows if isinstance(value, Dense) else value

    def dense(value: Rows) -> Dense:
        columns = value.columns[0]
        return Dense(
            value.step, columns, with_channels(axes, columns.shape), operands[0].batch_size
        )

    found = RULES[f"aten::{call.name}"](record, dataclasses.replace(call, args=rows(call.args)))
    return dense(found) if isinstance(found, Rows) else [*map(dense, found)]


def _with_dims(call: Call, ndim: int) -> tuple[Call, list[int]]:
    """The call for rows, and the tensor's own axes that it names."""
    place, default = parameter_of(call.func, "dim") or (0, None)
    given = call.args[place] if place < len(call.args) else default
    dims = [dim % ndim for dim in ([given] if isinstance(given, int) else given or range(ndim))]
    later = dims[0] + 1 if isinstance(given, int) else [dim + 1 for dim in dims]
    return dataclasses.replace(
        call, args=[*call.args[:place], later, *call.args[place + 1 :]]
    ), dims


def _along_dim(record: Record, call: Call) -> Any:
    (x,) = _dense_in(call)
    call, dims = _with_dims(call, len(x.axes))
    x = record.maps.fold(along_channels(record, x, dims), dims)
    drops = next(leaves(call.result)).ndim < len(x.axes)
    axes = [axis for dim, axis in enumerate(x.axes) if not (drops and dim in dims)]
    return _as_rows(record, call, [x], axes)


@rule_for_dense("cat", "stack")
def _join(record: Record, call: Call) -> Any:
    call, (dim,) = _with_dims(call, call.result.ndim)
    is_cat = call.name == "cat"
    parts = _aligned(record, _dense_in(call), [dim] if is_cat else [])
    layouts = [_named(part.axes) for part in parts]
    for axes in layouts:
        axes[dim : dim + is_cat] = [tail_of(axes[dim]) if is_cat else []]
    if any(axes != layouts[0] for axes in layouts):
        raise UnrecordableError("its parts have the batch or the grid on different axes")
    if is_cat and layouts[0][dim] and all(part.axes[dim] == layouts[0][dim] for part in parts):
        across = "batch items" if layouts[0][dim] == ["batch"] else "cells of the map"
        raise UnrecordableError(f"it works across the {across}")
    return _as_rows(record, call, parts, layouts[0])


@rule_for_dense("native_layer_norm")
def _layer_norm(record: Record, call: Call) -> Any:
    x = _only_first(call)
    dims = range(len(x.axes) - len(call.args[1]), len(x.axes))
    x = record.maps.fold(along_channels(record, x, dims), dims)
    return _as_rows(record, call, [x], x.axes)


def _only_first(call: Call, place: int = 0) -> Dense:
    x, *others = _dense_in(call)
    if others or call.args[place] is not x:
        raise UnrecordableError("its weights depend on the input")
    return cast(Dense, x)


@rule_for_dense(*_NORMS, *_NORMS_IN_EVAL, "mm", "addmm")
def _on_second_axis(record: Record, call: Call) -> Any:
    """These take the first axis for the rows."""
    place = 1 if call.name == "addmm" else 0
    if call.name in _NORMS and call.args[-3]:
        raise UnrecordableError("it uses the statistics of the whole map")
    x = record.maps.fold(along_channels(record, _only_first(call, place), [1]), [1])
    if x.columns.shape[0] != 1:
        raise UnrecordableError("its first axis has channels in it")
    args = [*call.args[:place], Rows(x.step, x.columns), *call.args[place + 1 :]]
    found = RULES[f"aten::{call.name}"](record, dataclasses.replace(call, args=args))
    rows = found if isinstance(found, Rows) else found[0]
    return Dense(rows.step, rows.columns, with_channels(x.axes, rows.columns.shape), x.batch_size)


@rule_for_dense("clone", "_to_copy", "detach", "alias", "lift_fresh")
def _copy(record: Record, call: Call) -> Any:
    return on_each_cell(record, call) if call.result.dtype == torch.bool else call.args[0]


def write_cells(
    record: Record, tensor: Tensor, target: Dense, value: Dense, stale: Unknown
) -> None:
    """`value` has been written into `target`, which other views of the tensor then show."""
    target = record.maps.fold_like(target, value)
    before, after = target.step, record.graph.gather(value.rows)
    places = target.columns.flatten()
    columns = torch.arange(before.channels, device="cpu")
    columns[places] = torch.arange(len(places), device="cpu")
    if len(places) < before.channels:
        parts = record.maps.on_one_map([before, after])
        after = record.graph.add("concat", *parts, channels=before.channels + after.channels)
        columns[places] += before.channels

    def rewritten(view: Any) -> Dense | None:
        own = record.maps.as_view_of(view, before)
        return own and Dense(after, columns[own.columns], own.axes, own.batch_size)

    record.memory.rewrite(tensor, rewritten, stale)
