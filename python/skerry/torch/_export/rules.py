"""The recorder's tables: from PyTorch's ops to steps, and from whole modules and functions."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torch import Tensor, nn

from skerry.torch._export.record import Record
from skerry.torch._export.values import BatchColumn, Rows, Sites, UnrecordableError


@dataclasses.dataclass
class Call:
    """One op, with a value in place of each traced tensor."""

    func: Any
    name: str  # That of its form that is not in place.
    args: Sequence[Any]
    kwargs: dict[str, Any]
    result: Any
    asked: list[Any]  # The numbers in the user's own call, which may be traced.


# Each gives the value of the op's result, or a sequence of them, or raises `UnrecordableError`.
RULES: dict[str, Callable[[Record, Call], Any]] = {}
DENSE_RULES: dict[str, Callable[[Record, Call], Any]] = {}  # The same, if an operand is dense.

# By the `forward` that they stand for, which is then not followed. Each takes the record, the
# module, its result and its arguments, and gives a value, or one for each tensor of the result.
MODULE_RULES: dict[str, Callable[..., Any]] = {}

# The same without the module: for Skerry's functions, and for PyTorch's on a dense tensor.
FUNCTION_RULES: dict[str, Callable[..., Any]] = {}
DENSE_CALL_RULES: dict[str, Callable[..., Any]] = {}

Rule = Callable[..., Any]


def rule_for_op(*names: str) -> Callable[[Rule], Rule]:
    """A name without a namespace is aten's."""

    def register(function: Rule) -> Rule:
        RULES.update({name if "::" in name else f"aten::{name}": function for name in names})
        return function

    return register


def rule(*names: str, first_may_be_constant: bool = False) -> Callable[[Rule], Rule]:
    """For an op on rows. The function takes the graph, and then the op's arguments."""

    def register(function: Rule) -> Rule:
        @rule_for_op(*names)
        def record_rows(record: Record, call: Call) -> Any:
            check_rows(call)
            if not isinstance(call.args[0], Rows) and not first_may_be_constant:
                raise UnrecordableError("only its first operand may depend on the input")
            return function(record.graph, *call.args, **call.kwargs)

        return function

    return register


def rule_for_module(forward: str) -> Callable[[Rule], Rule]:
    return lambda function: MODULE_RULES.setdefault(forward, function)


def rule_for_function(name: str) -> Callable[[Rule], Rule]:
    """For one that `hooks.with_rule` has marked."""
    return lambda function: FUNCTION_RULES.setdefault(name, function)


def rule_for_dense(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        DENSE_RULES.update({f"aten::{name}": function for name in names})
        return function

    return register


def rule_for_dense_call(name: str) -> Callable[[Rule], Rule]:
    """Its numbers may be traced."""
    return lambda function: DENSE_CALL_RULES.setdefault(name, function)


def full_name(function: Any) -> str:
    return f"{getattr(function, '__module__', '')}.{getattr(function, '__qualname__', '')}"


def module_rule_of(module: nn.Module) -> Rule | None:
    return MODULE_RULES.get(full_name(module.forward))


def check_rows(call: Call) -> None:
    for leaf in leaves((call.args, call.kwargs)):
        if isinstance(leaf, Sites | BatchColumn):
            raise UnrecordableError("it computes with coordinates")


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, slice):
        yield from (value.start, value.stop, value.step)
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    else:
        yield value


def tensors_in(value: Any) -> list[Tensor]:
    return [leaf for leaf in leaves(value) if isinstance(leaf, Tensor)]
