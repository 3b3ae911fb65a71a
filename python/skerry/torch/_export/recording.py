"""One recorded call: its arguments, and its outputs."""

import contextlib
import dataclasses
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn

from skerry.torch._export.arguments import copied, is_field, is_sparse, named_tensors, tensors_of
from skerry.torch._export.dense_views import output_of
from skerry.torch._export.modes import listening
from skerry.torch._export.record import Namespace
from skerry.torch._export.recorder import Recorder
from skerry.torch._export.sizes import following_len
from skerry.torch._export.values import Dense, Rows, Sites, Step, Unknown, UnrecordableError
from skerry.torch._export.writer import Output, needed_by

Arguments = tuple[tuple[Any, ...], dict[str, Any]]

# A further input is given by keyword, or is a tensor of an ONNX model, beside these.
_RESERVED = {"features", "coords", "shape", "batch_size", "capacity", "runs", "network"}


@dataclasses.dataclass
class Recording:
    recorder: Recorder
    returned: dict[str, Any]  # The tensors that depend on the input...
    outputs: dict[str, Output | Unknown]  # ...and what each is.

    def choose(self, names: Sequence[str] | None) -> dict[str, Output]:
        """By default all of them. Raises unless each can be recorded."""
        recorder, found = self.recorder, self.outputs
        escape = recorder.escape or recorder.constant_argument()
        self._check_choices({recorder.sites.count})
        if names is None:
            # Models return the dict that they were given, with the input still in it.
            given = [Output(step, "rows") for step in (recorder.input, recorder.points) if step]
            names = [name for name, output in found.items() if output not in given] or list(found)
            if escape:
                raise ValueError(
                    f"export: cannot record {escape.cause}. If some outputs do not depend on "
                    "that, name them with outputs=[...]"
                )
        if missing := [name for name in names if name not in found]:
            raise ValueError(f"export: there is no output '{missing[0]}'; there are {list(found)}")
        if not names:
            cause = f", but for {escape.cause}" if escape else ""
            raise ValueError(f"export: no returned tensor depends on the input{cause}")
        sound = {name: output for name, output in found.items() if isinstance(output, Output)}
        for name in names:
            if isinstance(output := found[name], Unknown):
                rest = [other for other in names if other in sound]
                hint = f". To leave it out, give outputs={rest}" if rest else ""
                raise ValueError(
                    f"export: cannot record '{name}', which needs {output.cause}{hint}"
                )
        chosen = {name: output for name, output in sound.items() if name in names}
        needed = needed_by(output.step for output in chosen.values())
        if read := recorder.constant_argument(needed):
            raise ValueError(f"export: cannot record {read.cause}")
        self._check_choices(
            {s.sites.count for s in needed if isinstance(s, Step) and s.op == "input_rows"}
        )
        return chosen

    def before_picks(self) -> list[Output]:
        """The tensors by which rows were picked."""
        graph = self.recorder.graph
        return [
            Output(output_of(graph, value), "dense")
            if isinstance(value, Dense)
            else Output(graph.exact(value), "rows", tuple(tensor.shape[1:]))
            for value, tensor in self.recorder.before_picks
        ]

    def _check_choices(self, lengths: set[int]) -> None:
        if choice := self.recorder.choice_by_length(lengths):
            raise ValueError(f"export: cannot record {choice.cause}")


def _call(
    recorder: Recorder, model: Callable[..., Any], arguments: Arguments, use_len: list[Namespace]
) -> Any:
    _mark_arguments(recorder, _by_name(model, arguments))
    with following_len(use_len), listening(recorder, model):
        return model(*arguments[0], **arguments[1])


def record(model: Callable[..., Any], arguments: Arguments, use_len: list[Namespace]) -> Recording:
    """`use_len` has the modules that are known to call `len` on a traced tensor."""
    recorder = Recorder()
    returned = _call(recorder, model, arguments, use_len)
    if recorder.input is None:
        raise ValueError(
            "export: the call made no sparse tensor of Skerry's: if the model imports spconv, call "
            "skerry.spconv.install() before that, and likewise for the other drop-ins"
        )
    recording = Recording(recorder, {}, {})
    with torch.no_grad():
        for name, value in named_tensors(returned):
            if output := _as_output(recorder, value):
                if name in recording.outputs:
                    raise ValueError(f"export: two outputs are named '{name}'")
                recording.returned[name], recording.outputs[name] = value, output
    return recording


class _InputMade(BaseException):
    """No model catches it."""


class _UpToInput(Recorder):
    def note_sparse(self, features: Any, coords: Any, shape: Any) -> None:
        super().note_sparse(features, coords, shape)
        raise _InputMade

    def note_field(self, features: Any, coords: Any, points: Any) -> None:
        super().note_field(features, coords, points)
        raise _InputMade


def _up_to_input(model: Callable[..., Any], arguments: Arguments) -> Recorder:
    recorder = _UpToInput()
    with contextlib.suppress(_InputMade):
        _call(recorder, model, arguments, [])
    return recorder


def input_of(model: Callable[..., Any], arguments: Arguments) -> Sites:
    return _up_to_input(model, arguments).sites


def goes_into_input(
    name: str, model: Callable[..., Any], arguments: Arguments, example: Recorder
) -> bool:
    """For an argument that passes through Python, as batch offsets do. It is found by trying."""
    for step in (1, -1):
        other = copied(arguments)
        tensor = _by_name(model, other)[name]
        tensor.copy_(~tensor if tensor.dtype == torch.bool else tensor + step)
        with contextlib.suppress(Exception):  # Then the input cannot be made with any other.
            own = _up_to_input(model, other)
            if own.sites.shape == example.sites.shape and all(
                torch.equal(own.given[key], example.given[key]) for key in ("features", "coords")
            ):
                return False
    return True


def _by_name(model: Callable[..., Any], arguments: Arguments) -> dict[str, Any]:
    """A tensor inside a container goes by its own key, where no other has that."""
    try:
        signature = inspect.signature(model.forward if isinstance(model, nn.Module) else model)
        bound = dict(signature.bind(*arguments[0], **arguments[1]).arguments)
    except (TypeError, ValueError):
        bound = {"args": arguments[0], **arguments[1]}
    given = dict(named_tensors(bound, opens_objects=True))
    keys = [path.rpartition(".")[2] for path in given]
    names = [
        key if key.isidentifier() and keys.count(key) == 1 else path
        for path, key in zip(given, keys, strict=True)
    ]
    return {
        f"{name}_" if name in _RESERVED else name: value
        for name, value in zip(names, given.values(), strict=True)
    }


def _mark_arguments(recorder: Recorder, given: dict[str, Any]) -> None:
    for name, value in given.items():
        for tensor, suffix in zip(tensors_of(value), ("", ".coords"), strict=False):
            if not isinstance(tensor, nn.Parameter):
                recorder.add_argument(name + suffix, tensor)
    for value in given.values():
        if is_field(value):
            recorder.note_field(value.F, value.C, value._points)
        elif hasattr(value, "_parts"):
            features, sites = value._parts()
            recorder.layers.note_input(features, sites)
            recorder.layers.note_coords(value.C, sites)
        elif is_sparse(value):
            recorder.note_sparse(value.features, value.indices, value.spatial_shape)


def _as_output(recorder: Recorder, returned: Any) -> Output | Unknown | None:
    """None stands for what does not depend on the input."""
    tensor = tensors_of(returned)[0]
    value = recorder.memory.get(tensor)
    if value is None or not value.origin.has_input:
        return None
    if is_sparse(returned):
        value = recorder.layers.value_of_sparse(returned)
    if isinstance(value, Rows):
        if not tensor.is_floating_point() and tensor.dtype != value.step.dtype:
            return Unknown(f"an output of {tensor.dtype}, and a network's integers are int64")
        shape = None if tensor.ndim == 2 else tuple(tensor.shape[1:])
        try:
            step = (
                value.step
                if value.is_whole and value.step is recorder.points
                else recorder.graph.exact(value)
            )
        except UnrecordableError as error:
            return Unknown(f"a view of which {error}")
        return Output(step, "sparse" if is_sparse(returned) else "rows", shape)
    if isinstance(value, Dense):
        if not tensor.is_floating_point():
            return Unknown(f"a dense output of {tensor.dtype}, and a network's are real")
        try:
            return Output(output_of(recorder.graph, value), "dense")
        except UnrecordableError as error:
            return Unknown(f"a view of which {error}")
    if isinstance(value, Unknown):
        return value
    sites = value if isinstance(value, Sites) else value.sites
    return None if sites.is_input else Unknown("bare coordinates: return their sparse tensor")
