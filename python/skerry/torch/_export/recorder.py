"""Follows one call op by op. Whatever has no step is `Unknown`, as is all that comes of it."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

import skerry as sk
from skerry.torch._export.graph import Graph
from skerry.torch._export.layers import Layers
from skerry.torch._export.memory import Memory
from skerry.torch._export.row_ops import RULES, TAKE_NUMBERS
from skerry.torch._export.sparse_ops import SparseRules, sites_of
from skerry.torch._export.values import (
    Dense,
    Rows,
    Sites,
    Step,
    Unknown,
    UnrecordableError,
    Value,
    users_frame,
    users_line,
)
from skerry.torch._export.views import COPIES, VIEWS, view_dense, view_rows
from skerry.torch._handle import plan_of

# These take only the dtype and the device of their first operand.
_FACTORIES = {"new_zeros", "new_ones", "new_full", "new_empty"}
_HAVE_OWN_NUMBERS = {"normalize", "rms_norm", "softsign", "square"}


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    else:
        yield value


def tensors_in(value: Any) -> list[Tensor]:
    return [leaf for leaf in leaves(value) if isinstance(leaf, Tensor)]


def op_name(func: Any) -> str:
    """That of its form that is not in place."""
    name: str = func.overloadpacket.__name__
    return name.removesuffix("_")


class Recorder:
    def __init__(self) -> None:
        self.graph = Graph()
        self.memory = Memory()
        self.input: Tensor | None = None
        self.function = ""  # The user's call that is under way, and its arguments.
        self.arguments: Sequence[Any] = ()
        self.reading: Unknown | None = None  # The first time that Python was given values...
        self.escape: Unknown | None = None  # ...the first since the input was made...
        self.branch: Unknown | None = None  # ...and the first `if` on them.
        self.sparse = SparseRules(self.graph)
        self.layers = Layers(self)

    def unknown(self, what: str, why: str = "") -> Unknown:
        module = f" in '{self.graph.scope}'" if self.graph.scope else ""
        return Unknown(f"{what}{module} at {users_line()}{why and ': '}{why}")

    def note_reading(self, what: str, is_real: bool = True) -> None:
        """Sizes such as `coords.max() + 96` are the caller's, if they come before the input."""
        unknown = self.unknown(what, "Python's own numbers cannot be followed")
        if self.input is not None:
            self.escape = self.escape or unknown
        if self.input is not None or is_real:
            self.reading = self.reading or unknown

    def note_size(self, what: str) -> None:
        """For a plain number, as `len` must give. Most go into a shape, where they do no harm."""
        self.reading = self.reading or self.unknown(what, "it may have become a constant")

    def note_branch(self, what: str) -> None:
        if self.input is not None:
            self.branch = self.branch or self.unknown(what, "what follows depends on the example")
            self.escape = self.escape or self.branch

    def note_sparse(self, features: Any, coords: Any, shape: Any) -> None:
        """The first sparse tensor is the input."""
        if self.input is not None:
            return
        if not (
            isinstance(features, Tensor) and features.ndim == 2 and features.is_floating_point()
        ):
            raise ValueError("export: the input's features must be a real [sites, channels] tensor")
        sites = sites_of(coords, shape)
        self.input = features
        step = self.graph.add("input", sites=sites, channels=features.shape[1])
        self.memory.add(features, Rows.of(step))
        if isinstance(coords, Tensor):
            self.memory.add(coords, sites)

    def has_rule(self, func: Any) -> bool:
        return op_name(func) in (*RULES, *VIEWS, *COPIES, *self.sparse.by_name)

    def run(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        name = op_name(func)
        if func.namespace == "skerry" and self.input is None:
            self._find_input(name, args)
        values = {id(tensor): self.memory.get(tensor) for tensor in tensors_in((args, kwargs))}
        traced = [value for value in values.values() if value and name not in _FACTORIES]
        result = func(*args, **kwargs)
        written = _written_by(func, args, kwargs)
        unknown = self._unknown_among(name, traced)
        if not traced:
            unknown = self._doubt_constant(func, args, bool(values))
        elif not tensors_in(result) and not written:
            if name not in ("is_pinned", "is_same_size"):
                self._note_scalar(tensors_in(args))
        elif unknown is None:
            try:
                self._record(
                    func, _replace(args, values), _replace(kwargs, values), result, written
                )
                return result
            except UnrecordableError as error:
                unknown = self.unknown(self._called(name), str(error))
        if unknown is not None:
            for tensor in written:
                self.memory.spoil(tensor, unknown)
            for tensor in tensors_in(result):
                self.memory.add_unknown(tensor, unknown)
        return result

    def _unknown_among(self, name: str, values: list[Value]) -> Unknown | None:
        unknowns = [value for value in values if isinstance(value, Unknown)]
        first = min(unknowns, key=lambda unknown: unknown.is_callers, default=None)
        if first and first.is_callers and len(unknowns) < len(values):
            return self.unknown(self._called(name), f"it uses {first.cause}")
        return first

    def _called(self, name: str) -> str:
        outer = self.function.strip("_")
        return name if outer in ("", name) or "." in outer else f"{outer} ({name})"

    def _find_input(self, name: str, args: Sequence[Any]) -> None:
        if name == "sparse_to_dense":
            self.note_sparse(*args[:3])
        elif name in self.sparse.by_name:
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
        if not self.reading or name not in TAKE_NUMBERS or self.function in _HAVE_OWN_NUMBERS:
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
        values = [value for value in map(self.memory.get, tensors) if value]
        if is_real or not all(isinstance(value, Unknown) and value.is_callers for value in values):
            self.note_reading(what, is_real)
        elif self.input is not None:  # Such as a batch size that is a tensor.
            self.note_size(what)

    def _record(
        self, func: Any, args: Any, kwargs: Any, result: Any, written: list[Tensor]
    ) -> None:
        name = op_name(func)
        doubt = self.branch or (self.reading if self._may_use_reading(name, args) else None)
        is_in_place = func.overloadpacket.__name__ != name
        if written and not (is_in_place and name in RULES and isinstance(args[0], Rows)):
            raise UnrecordableError("it writes into another tensor")
        found = self._values_for(func, args, kwargs, result)
        if doubt and name not in (*VIEWS, "detach", "alias"):
            found = doubt
        if written:
            return self._write(written[0], args[0], found)
        results = tensors_in(result)
        several = [*found] if isinstance(found, list | tuple) else [found]
        for number, tensor in enumerate(results):
            value = several[number] if number < len(several) else None
            is_view = func.is_view or name in ("_unsafe_view", "detach")
            if isinstance(value, Rows) and not is_view:
                if not tensor.is_floating_point():
                    raise UnrecordableError(f"it gives {tensor.dtype}")
                value = Rows.of(self.graph.gather(value), value.columns.shape)
            self.memory.add(tensor, value or self.unknown(f"result {number} of {name}"))

    def _values_for(self, func: Any, args: Any, kwargs: Any, result: Any) -> Any:
        name, first = op_name(func), args[0] if args else None
        if name in COPIES:
            is_cast = isinstance(first, Sites) and result.dtype not in (torch.int32, torch.int64)
            if is_cast or (isinstance(first, Dense) and not result.is_floating_point()):
                raise UnrecordableError(f"it gives {result.dtype}")
            return first
        if func.namespace == "skerry" and name in self.sparse.by_name:
            return self.sparse.by_name[name](self.graph, *args)
        if isinstance(first, Dense) and name in VIEWS:
            asked = list(leaves(self.arguments[1:]))
            return view_dense(self.graph, name, first, args[1:], result, asked)
        if any(isinstance(leaf, Sites) for leaf in leaves((args, kwargs))):
            raise UnrecordableError("it computes with coordinates")
        if any(isinstance(leaf, Dense) for leaf in leaves((args, kwargs))):
            raise UnrecordableError("a dense tensor can only be reshaped or permuted")
        if isinstance(first, Rows) and name in VIEWS and func._overloadname != "dtype":
            return view_rows(name, func, first, args[1:], result)
        takes_any_first = name in (*TAKE_NUMBERS, "addmm", "cat", "stack", "maximum", "minimum")
        if func.namespace != "aten" or name not in RULES:
            raise UnrecordableError("a network has no such step")
        if not isinstance(first, Rows) and not takes_any_first:
            raise UnrecordableError("only its first operand may depend on the input")
        if name == "copy" and not isinstance(args[1], Rows):
            raise UnrecordableError("it overwrites features with a constant")
        return RULES[name](self.graph, *args, **kwargs)

    def _write(self, tensor: Tensor, target: Rows, value: Value) -> None:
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
        self.memory.replace(tensor, before, after, self.unknown("a write to shared memory"))


def _replace(value: Any, values: dict[int, Value | None]) -> Any:
    if isinstance(value, dict):
        return {key: _replace(item, values) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_replace(item, values) for item in value]
    return (values[id(value)] or value) if isinstance(value, Tensor) else value


def _written_by(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Tensor]:
    parameters = func._schema.arguments
    given = {parameter.name: arg for parameter, arg in zip(parameters, args, strict=False)} | kwargs
    return tensors_in(
        [given.get(p.name) for p in parameters if p.alias_info and p.alias_info.is_write]
    )
