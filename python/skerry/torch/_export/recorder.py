"""Follows one call op by op. Whatever has no step is `Unknown`, as is all that comes of it."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

import skerry as sk
from skerry.torch._export import (
    box_rules,
    dense_ops,
    map_layers,
    map_resizing,
    masks,
    merge_rules,
    patch_rules,
    row_ops,
    sparse_ops,
    views,
)
from skerry.torch._export.arguments import named_tensors, tensors_of
from skerry.torch._export.frames import users_frame
from skerry.torch._export.layers import Layers
from skerry.torch._export.record import Record
from skerry.torch._export.rules import (
    DENSE_RULES,
    FUNCTION_RULES,
    RULES,
    Call,
    Rule,
    full_name,
    leaves,
    tensors_in,
)
from skerry.torch._export.values import Dense, Origin, Rows, Step, Unknown, UnrecordableError, Value
from skerry.torch._handle import plan_of
from skerry.torch._internals import op_name, written_by

__all__ = [
    "Recorder",
    "box_rules",
    "map_layers",
    "map_resizing",
    "merge_rules",
    "patch_rules",
    "sparse_ops",
]  # They fill the tables.

# These take only the dtype and the device of their first operand.
_FACTORIES = {"new_zeros", "new_ones", "new_full", "new_empty"}
_HAVE_OWN_NUMBERS = {"normalize", "rms_norm", "softsign", "square"}
_TAKE_NUMBERS = {*row_ops.TAKE_NUMBERS, *masks.COMPARISONS}


class Recorder(Record):
    def __init__(self) -> None:
        super().__init__()
        self.function = ""  # The user's call that is under way, and its arguments.
        self.arguments: Sequence[Any] = ()
        self.layers = Layers(self)

    def has_rule(self, func: Any) -> bool:
        name = f"{func.namespace}::{op_name(func)}"
        return name in RULES or name in DENSE_RULES

    def run(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        name = op_name(func)
        if func.namespace == "skerry" and self.input is None and self.has_rule(func):
            self._find_input(name, args)
        values = {id(tensor): self.memory.get(tensor) for tensor in tensors_in((args, kwargs))}
        traced = [value for value in values.values() if value and name not in _FACTORIES]
        result = func(*args, **kwargs)
        written = tensors_in(written_by(func, args, kwargs))
        unknown = self._unknown_among(self._called(name), traced)
        if not traced:
            unknown = self._doubt_constant(func, args, bool(values))
        elif not tensors_in(result) and not written:
            if name not in ("is_pinned", "is_same_size"):
                self._note_scalar(tensors_in(args))
        elif unknown is None:
            try:
                asked = list(leaves(self.arguments[1:]))
                given = _replace(args, values), _replace(kwargs, values)
                self._record(Call(func, name, *given, result, asked), written, _origin_of(traced))
                return result
            except UnrecordableError as error:
                unknown = self.unknown(self._called(name), str(error), _origin_of(traced))
        if unknown is not None:
            for tensor in written:
                self.memory.spoil(tensor, unknown)
            for tensor in tensors_in(result):
                self.memory.add_unknown(tensor, unknown)
        return result

    def run_module(self, rule: Any, module: nn.Module, args: Any, kwargs: Any, out: Any) -> None:
        """For a module that has a rule, and that has run without being followed."""
        name = type(module).__name__
        self.run_rule(
            name,
            lambda record, *given, **named: rule(record, module, *given, **named),
            args,
            kwargs,
            out,
        )

    def run_function(self, function: Any, args: Any, kwargs: Any, out: Any) -> None:
        self.run_rule(function.__name__, FUNCTION_RULES[full_name(function)], args, kwargs, out)

    def run_rule(self, name: str, rule: Rule, args: Any, kwargs: Any, out: Any) -> None:
        given, results = (
            [tensors_of(leaf)[0] for _, leaf in named_tensors(own)] for own in ((args, kwargs), out)
        )
        traced = [(value, tensor) for tensor in given if (value := self.memory.get(tensor))]
        found: Any = self.branch or self._unknown_among(name, [value for value, _ in traced])
        try:
            found = found or rule(self, out, *args, **kwargs)
        except UnrecordableError as error:
            found = self.unknown(name, str(error))
        values = found if isinstance(found, list | tuple) else [found] * len(results)
        for tensor, value in zip(results, values, strict=False):
            self.memory.add(tensor, value)
        if any(map(_is_picked, values)):
            self.before_picks += [
                (value, tensor.clone())
                for value, tensor in traced
                if isinstance(value, Rows | Dense) and not _is_picked(value)
            ]

    def _unknown_among(self, what: str, values: list[Value]) -> Unknown | None:
        unknowns = [value for value in values if isinstance(value, Unknown)]
        first = max(unknowns, key=lambda unknown: unknown.origin.has_input, default=None)
        if first is None:
            return None
        origin = _origin_of(values)
        if origin.has_input and not first.origin.has_input:
            return self.unknown(what, f"it uses {first.cause}", origin)
        return Unknown(first.cause, origin)

    def _called(self, name: str) -> str:
        outer = self.function.strip("_")
        return name if outer in ("", name) or "." in outer else f"{outer} ({name})"

    def _find_input(self, name: str, args: Sequence[Any]) -> None:
        if name == "sparse_to_dense":
            return self.note_sparse(*args[:3])
        book = plan_of(args[2 if name == "sparse_conv" else 1], sk.Rulebook)
        if not book.in_shape:
            raise ValueError("export: Rulebook.between is recorded only inside the drop-ins")
        self.note_sparse(args[0], book.in_coords, book.in_shape)

    def _doubt_constant(self, func: Any, args: Sequence[Any], has_tensors: bool) -> Unknown | None:
        name = op_name(func)
        if torch.Tag.nondeterministic_seeded in func.tags:
            return self.unknown(self._called(name), "it is random: call eval()")
        is_from_python = not has_tensors or name in ("lift_fresh", "fill", *_FACTORIES)
        return self.reading if is_from_python or self._may_use_reading(name, args) else None

    def _may_use_reading(self, name: str, args: Sequence[Any]) -> bool:
        """Whether the op takes a number that is not written out in the user's code."""
        if not self.reading or name not in _TAKE_NUMBERS or self.function in _HAVE_OWN_NUMBERS:
            return False
        literals = users_frame().f_code.co_consts
        return any(isinstance(arg, int | float) and arg not in literals for arg in args)

    def _note_scalar(self, tensors: list[Tensor]) -> None:
        if self.function == "__bool__":
            self.note_branch("an if (bool) on a tensor")
        else:
            self.note_values(tensors)

    def note_values(self, tensors: list[Tensor]) -> None:
        what = f".{self.function.strip('_')}()"
        is_real = any(tensor.is_floating_point() for tensor in tensors)
        if is_real or _origin_of([*filter(None, map(self.memory.get, tensors))]).has_input:
            self.note_reading(what, is_real)
        elif self.input is not None:  # Such as a batch size that is a tensor.
            self.note_size(what)

    def _record(self, call: Call, written: list[Tensor], origin: Origin) -> None:
        name, first = call.name, call.args[0]
        doubt = self.branch or (self.reading if self._may_use_reading(name, call.args) else None)
        key = f"{call.func.namespace}::{name}"
        is_dense = any(isinstance(leaf, Dense) for leaf in leaves((call.args, call.kwargs)))
        rule = DENSE_RULES.get(key, dense_ops.on_each_cell) if is_dense else RULES.get(key)
        if rule is None:
            raise UnrecordableError("a network has no such step")
        is_on_features = isinstance(first, Rows | Dense) and first.step.dtype is None
        if written and not (is_on_features and op_name(call.func, as_called=True) != name):
            raise UnrecordableError("it writes into another tensor")
        found = rule(self, call)
        is_view = call.func.is_view or name in ("_unsafe_view", "detach")
        if doubt and not is_view and name not in views.VIEWS:
            found = Unknown(doubt.cause, origin)
        if written:
            if name in views.VIEWS:
                raise UnrecordableError("it changes a tensor's shape in place")
            return self._write(written[0], first, found)
        several = [*found] if isinstance(found, list | tuple) else [found]
        for number, tensor in enumerate(tensors_in(call.result)):
            value = several[number] if number < len(several) else None
            if isinstance(value, Rows | Dense) and not is_view:
                value = self._in_dtype(value, tensor)
            self.memory.add(tensor, value or self.unknown(f"result {number} of {name}", "", origin))

    def _in_dtype(self, value: Rows | Dense, tensor: Tensor) -> Rows | Dense:
        if isinstance(value, Dense) and tensor.is_floating_point():
            return self.maps.compact(value)
        if isinstance(value, Rows) and tensor.is_floating_point():
            stays = value.step.dtype == tensor.dtype == torch.float32 and value.is_whole
            return value if stays else Rows.of(self.graph.gather(value), value.columns.shape)
        is_integer = tensor.dtype in (torch.int32, torch.int64)
        if value.step.dtype != (torch.int64 if is_integer else tensor.dtype):
            raise UnrecordableError(f"it gives {tensor.dtype}")
        return value

    def _write(self, tensor: Tensor, target: Any, value: Value) -> None:
        stale = self.unknown("a write to shared memory")
        if isinstance(value, Dense):
            return dense_ops.write_cells(self, tensor, target, value, stale)
        if not isinstance(value, Rows):
            assert isinstance(value, Unknown)
            return self.memory.spoil(tensor, value)
        before, new = target.step, self.graph.gather(value)
        columns = torch.arange(before.channels, device="cpu")
        places = target.columns.flatten()
        after: Step = new
        if not torch.equal(places, columns):
            columns[places] = before.channels + torch.arange(new.channels, device="cpu")
            both = self.graph.add("concat", before, new, channels=before.channels + new.channels)
            after = self.graph.gather(Rows(both, columns[None]))
        elif new.sites is not before.sites:
            raise UnrecordableError("its operands are on different sites")

        def rewritten(view: Value) -> Rows | None:
            if isinstance(view, Rows) and view.step is before:
                return Rows(after, view.columns)
            return None

        self.memory.rewrite(tensor, rewritten, stale)


def _is_picked(value: Value) -> bool:
    return isinstance(value, Rows) and value.step.sites.is_picked


def _origin_of(values: list[Value]) -> Origin:
    return functools.reduce(operator.or_, (value.origin for value in values), Origin())


def _replace(value: Any, values: dict[int, Value | None]) -> Any:
    if isinstance(value, dict):
        return {key: _replace(item, values) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_replace(item, values) for item in value]
    return (values[id(value)] or value) if isinstance(value, Tensor) else value
