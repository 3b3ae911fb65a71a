"""The rules for ops that only copy, choose or arrange elements."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from skerry.torch._export.graph import Graph
from skerry.torch._export.masks import is_true, take_items
from skerry.torch._export.numbers import Traced
from skerry.torch._export.record import Record
from skerry.torch._export.row_ops import channel_axes, constant
from skerry.torch._export.rules import Call, check_rows, rule_for_op
from skerry.torch._export.values import BatchColumn, Dense, Rows, Sites, UnrecordableError
from skerry.torch._internals import overload_name

_RESHAPES = {"view", "_unsafe_view", "_reshape_alias", "squeeze", "unsqueeze"}
_ALONG_ONE_AXIS = {"slice": 1, "select": 1, "unbind": 1, "split": 2, "split_with_sizes": 2}
_ALONG_ONE_AXIS |= {"index_select": 1, "flip": 1}
_REORDERS = {"permute", "transpose", "t"}
VIEWS = {*_RESHAPES, *_ALONG_ONE_AXIS, *_REORDERS, "expand", "repeat", "index"}


@rule_for_op("clone", "_to_copy", "detach", "alias", "lift_fresh")
def _copy(record: Record, call: Call) -> Any:
    x, dtype = call.args[0], call.result.dtype
    is_cast = isinstance(x, Sites | BatchColumn) and dtype not in (torch.int32, torch.int64)
    if is_cast or (isinstance(x, Dense) and not dtype.is_floating_point):
        raise UnrecordableError(f"it gives {dtype}")
    is_test = isinstance(x, Rows) and dtype == torch.bool and x.step.dtype != torch.bool
    return is_true(record.graph, x) if is_test else x


@rule_for_op(*VIEWS)
def _view(record: Record, call: Call) -> Any:
    name, (x, *rest) = call.name, call.args
    if isinstance(x, Dense):
        return _view_dense(record.graph, name, x, rest, call.result, call.asked)
    if isinstance(x, Sites) and name == "select" and rest == [1, 0] and record.is_batch_first:
        return BatchColumn(x)
    if (
        isinstance(x, Sites)
        and name == "slice"
        and call.result.shape == (x.count, 1 + len(x.shape))
    ):
        return x
    if (name == "index_select" and rest[0] == 0) or (name == "index" and len(rest[0]) == 1):
        return take_items(record.graph, x, rest[-1] if name == "index_select" else rest[0][0])
    check_rows(call)
    if not isinstance(x, Rows) or overload_name(call.func) == "dtype":
        raise UnrecordableError("a network has no such step")
    if name in ("expand", "repeat") and (onto := _sites_asked(record, call)):
        x = record.graph.repeat_onto(x, onto)
        rest = [[1, *rest[0][1:]]] if x.step.sites is onto and name == "repeat" else rest
    return _view_rows(name, call.func, x, rest, call.result)


def _sites_asked(record: Record, call: Call) -> Sites | None:
    """Those whose number the user gave as the first size, or those of `expand_as`'s operand."""
    if call.asked and isinstance(call.asked[0], Tensor):
        other = record.memory.get(call.asked[0])
        return other.step.sites if isinstance(other, Rows) and other.columns.ndim > 1 else None
    product = call.asked[0].product if call.asked and isinstance(call.asked[0], Traced) else None
    if product is None or product.factor != 1 or len(product.sizes) != 1:
        return None
    (symbol,) = product.sizes
    is_inputs = record.input is not None and symbol == record.sites.count
    return record.sites if is_inputs else symbol if isinstance(symbol, Sites) else None


def _new_order(name: str, ndim: int, args: Sequence[Any]) -> list[int]:
    if name == "permute":
        return [axis % ndim for axis in args[0]]
    order = list(range(ndim))
    first, second = args or (0, -1)
    order[first], order[second] = order[second], order[first]
    return order


def _on_cpu(value: Any) -> Any:
    return value.cpu() if isinstance(constant(value), Tensor) else value


def _view_rows(name: str, func: Any, x: Rows, args: Sequence[Any], result: Any) -> Any:
    sites = x.step.sites.count
    if name in _ALONG_ONE_AXIS:
        dim = args[_ALONG_ONE_AXIS[name] - 1] if len(args) >= _ALONG_ONE_AXIS[name] else 0
        if name == "slice" and dim == 0 and len(result) == sites:
            return x
        channel_axes(x, dim)
        columns = func(x.columns, *map(_on_cpu, args))
        is_one = isinstance(columns, Tensor)
        return Rows(x.step, columns) if is_one else [Rows(x.step, part) for part in columns]
    keeps_rows = result.ndim > 0 and len(result) == sites
    if name in _RESHAPES and keeps_rows:
        return Rows(x.step, x.columns.reshape(1, *result.shape[1:]))
    if name in _REORDERS and (order := _new_order(name, result.ndim, args))[0] == 0:
        return Rows(x.step, x.columns.permute(order))
    if name == "expand" and keeps_rows and result.ndim == x.columns.ndim:
        return Rows(x.step, x.columns.expand(1, *result.shape[1:]))
    if name == "repeat" and keeps_rows and result.ndim == x.columns.ndim:
        return Rows(x.step, x.columns.repeat(*args))
    if name == "index" and args[0][0] is None and sum(i is not None for i in args[0]) == 1:
        return Rows(x.step, func(x.columns, [_on_cpu(index) for index in args[0]]))
    raise UnrecordableError("it chooses or moves sites")


def _view_dense(
    graph: Graph, name: str, x: Dense, args: Sequence[Any], result: Any, asked: Sequence[Any]
) -> Dense:
    """`asked` is the shape as the user wrote it, in which a size may know its axes."""
    if name in _REORDERS:
        order = _new_order(name, result.ndim, args)
        return Dense(graph.add("permute", x.step, axes=order), [x.axes[i] for i in order], x.sizes)
    if name not in _RESHAPES:
        raise UnrecordableError("a dense tensor can only be reshaped or permuted")
    hints = [size.source.axes if isinstance(size, Traced) else frozenset() for size in asked]
    axes = _regroup(x, result.shape, hints if len(hints) == result.ndim else [])
    return Dense(graph.add("reshape", x.step, shape=axes), axes, x.sizes)


def _regroup(x: Dense, shape: torch.Size, hints: list[frozenset[str]]) -> list[list[int | str]]:
    """Deals the factors out to the new axes, so that the reshape holds for any batch and grid."""

    def size_of(factor: int | str) -> int:
        return x.sizes[factor] if isinstance(factor, str) else factor

    left = [factor for axis in x.axes for factor in axis if factor != 1]
    axes: list[list[int | str]] = []
    for number, size in enumerate(shape):
        axis: list[int | str] = []
        while size > 1:
            factor = left.pop(0)
            if isinstance(factor, int) and (part := math.gcd(factor, size)) not in (1, factor):
                left.insert(0, factor // part)
                factor = part
            if size % size_of(factor) != 0:
                raise UnrecordableError("it splits an axis of the grid")
            size //= size_of(factor)
            axis.append(factor)
        # A size of 1 in the example fits on either side. It stays here, unless the next axes ask.
        later = frozenset[str]().union(*hints[number + 1 :])
        ones = next((i for i, f in enumerate(left) if size_of(f) > 1), len(left))
        needed = next(
            (i for i, s in enumerate(shape[number + 1 :]) if s > 1), len(shape) - number - 1
        )
        own = hints[number] if hints else frozenset()
        while ones > 0 and left[0] not in later:
            if ones <= needed and (axis or (hints and later)) and left[0] not in own:
                break
            axis.append(left.pop(0))
            ones -= 1
        axes.append(axis)
    return axes
