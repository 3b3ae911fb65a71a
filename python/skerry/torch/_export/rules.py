"""The two tables of the recorder: from PyTorch's ops to steps, and from whole modules to steps."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torch import Tensor, nn

from skerry.torch._export.record import Record
from skerry.torch._export.values import BatchColumn, Dense, Rows, Sites, UnrecordableError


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

# By the `forward` that they stand for, which is then not followed. Each takes the record, the
# module, its result and its arguments, and gives the value of the result's features.
MODULE_RULES: dict[str, Callable[..., Rows]] = {}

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


def module_rule_of(module: nn.Module) -> Callable[..., Rows] | None:
    forward = module.forward
    return MODULE_RULES.get(
        f"{getattr(forward, '__module__', '')}.{getattr(forward, '__qualname__', '')}"
    )


def check_rows(call: Call) -> None:
    for leaf in leaves((call.args, call.kwargs)):
        if isinstance(leaf, Sites | BatchColumn):
            raise UnrecordableError("it computes with coordinates")
        if isinstance(leaf, Dense):
            raise UnrecordableError("a dense tensor can only be reshaped or permuted")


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
