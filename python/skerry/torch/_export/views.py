"""The rules for ops that only copy, choose or arrange elements."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from skerry.torch._export.masks import is_true, take_items
from skerry.torch._export.numbers import Traced
from skerry.torch._export.record import Record
from skerry.torch._export.row_ops import channel_axes, constant
from skerry.torch._export.rules import Call, check_rows, rule_for_op
from skerry.torch._export.values import BatchColumn, Rows, Sites, UnrecordableError
from skerry.torch._internals import overload_name

_RESHAPES = {"view", "_unsafe_view", "_reshape_alias", "squeeze", "unsqueeze"}
ALONG_ONE_AXIS = {"slice": 1, "select": 1, "unbind": 1, "split": 2, "split_with_sizes": 2}
ALONG_ONE_AXIS |= {"index_select": 1, "flip": 1}
REORDERS = {"permute", "transpose", "t"}
VIEWS = {*_RESHAPES, *ALONG_ONE_AXIS, *REORDERS, "expand", "repeat", "index"}


@rule_for_op("clone", "_to_copy", "detach", "alias", "lift_fresh")
def _copy(record: Record, call: Call) -> Any:
    x, dtype = call.args[0], call.result.dtype
    if isinstance(x, Sites | BatchColumn) and dtype not in (torch.int32, torch.int64):
        raise UnrecordableError(f"it gives {dtype}")
    is_test = isinstance(x, Rows) and dtype == torch.bool and x.step.dtype != torch.bool
    return is_true(record.graph, x) if is_test else x


@rule_for_op(*VIEWS)
def _view(record: Record, call: Call) -> Any:
    name, (x, *rest) = call.name, call.args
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


def new_order(name: str, ndim: int, args: Sequence[Any]) -> list[int]:
    if name == "permute":
        return [axis % ndim for axis in args[0]]
    order = list(range(ndim))
    first, second = args or (0, -1)
    order[first], order[second] = order[second], order[first]
    return order


def on_cpu(value: Any) -> Any:
    return value.cpu() if isinstance(constant(value), Tensor) else value


def _view_rows(name: str, func: Any, x: Rows, args: Sequence[Any], result: Any) -> Any:
    sites = x.step.sites.count
    if name in ALONG_ONE_AXIS:
        dim = args[ALONG_ONE_AXIS[name] - 1] if len(args) >= ALONG_ONE_AXIS[name] else 0
        if name == "slice" and dim == 0 and len(result) == sites:
            return x
        channel_axes(x, dim)
        columns = func(x.columns, *map(on_cpu, args))
        is_one = isinstance(columns, Tensor)
        return Rows(x.step, columns) if is_one else [Rows(x.step, part) for part in columns]
    keeps_rows = result.ndim > 0 and len(result) == sites
    if name in _RESHAPES and keeps_rows:
        return Rows(x.step, x.columns.reshape(1, *result.shape[1:]))
    if name in REORDERS and (order := new_order(name, result.ndim, args))[0] == 0:
        return Rows(x.step, x.columns.permute(order))
    if name == "expand" and keeps_rows and result.ndim == x.columns.ndim:
        return Rows(x.step, x.columns.expand(1, *result.shape[1:]))
    if name == "repeat" and keeps_rows and result.ndim == x.columns.ndim:
        return Rows(x.step, x.columns.repeat(*args))
    if name == "index" and args[0][0] is None and sum(i is not None for i in args[0]) == 1:
        return Rows(x.step, func(x.columns, [on_cpu(index) for index in args[0]]))
    raise UnrecordableError("it chooses or moves sites")
