"""`export`: the call's arguments, and its outputs."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

import skerry as sk
from skerry.torch._export.modes import listening, refuse_training
from skerry.torch._export.recorder import Recorder
from skerry.torch._export.values import Dense, Rows, Sites, Step, Unknown


def export(
    model: Callable[..., Any], /, *args: Any, outputs: Sequence[str] | None = None, **kwargs: Any
) -> sk.Network:
    """Records `model(*args, **kwargs)`, in eval mode, as a `Network` with a copy of its weights.

    The input is the first sparse tensor that the call is given or makes. The outputs are the
    returned tensors that depend on it: a lone one is 'output', and nested keys are joined with
    dots. `outputs` keeps only those named. What cannot be recorded is a `ValueError` that names the
    op and the model's line.
    """
    if not callable(model):
        raise TypeError(f"export: model must be callable, got {type(model).__name__}")
    if isinstance(model, nn.Module):
        refuse_training(model, "")
    model = getattr(model, "_orig_mod", model)  # What torch.compile wraps.
    recorder = Recorder()
    _mark_arguments(recorder, {**dict(enumerate(args)), **kwargs})
    with listening(recorder, model):
        returned = model(*args, **kwargs)
    if recorder.input is None:
        raise ValueError(
            "export: the call made no sparse tensor of Skerry's: if the model imports spconv, call "
            "skerry.spconv.install() before that, and likewise for the other drop-ins"
        )
    chosen = _choose(recorder, returned, [outputs] if isinstance(outputs, str) else outputs)
    graph, tensors = recorder.graph.write(recorder.input.dtype, chosen)
    device = str(recorder.input.device) if recorder.input.is_cuda else "cpu"
    return sk.Network.from_graph(graph, tensors, device)


def _is_sparse(value: Any) -> bool:
    is_spconvs = all(
        hasattr(value, name) for name in ("replace_feature", "indices", "spatial_shape")
    )
    return is_spconvs or hasattr(value, "_parts")


def _tensors_of(value: Any) -> tuple[Tensor, ...]:
    """The features come first."""
    if hasattr(value, "_parts"):
        return value.F, value.C
    return (value.features, value.indices) if _is_sparse(value) else (value,)


def _named_leaves(
    value: Any, name: str = "", above: tuple[int, ...] = ()
) -> Iterator[tuple[str, Any]]:
    if id(value) in above:
        return
    items: Any = ()
    if isinstance(value, Mapping):
        items = value.items()
    elif isinstance(value, list | tuple):
        items = zip(getattr(value, "_fields", range(len(value))), value, strict=True)
    elif dataclasses.is_dataclass(value):
        items = ((field.name, getattr(value, field.name)) for field in dataclasses.fields(value))
    elif isinstance(value, Tensor) or _is_sparse(value):
        yield name or "output", value
    for key, item in items:
        yield from _named_leaves(item, f"{name}.{key}" if name else str(key), (*above, id(value)))


def _mark_arguments(recorder: Recorder, arguments: dict[Any, Any]) -> None:
    given = list(_named_leaves(arguments))
    for name, value in given:
        unknown = Unknown(
            f"the call's argument {name}, other than through the first sparse tensor, which is a "
            "network's only input",
            is_callers=True,
        )
        for tensor in _tensors_of(value):
            if not isinstance(tensor, nn.Parameter):
                recorder.memory.spoil(tensor, unknown)
    for _, value in given:
        if hasattr(value, "_parts"):
            features, sites = value._parts()
            recorder.layers.note_input(features, sites)
            recorder.layers.note_coords(value.C, sites)
        elif _is_sparse(value):
            recorder.note_sparse(value.features, value.indices, value.spatial_shape)


def _as_output(recorder: Recorder, returned: Any) -> tuple[Step, str] | Unknown | None:
    """None stands for what does not depend on the input."""
    is_sparse = _is_sparse(returned)
    value = recorder.memory.get(_tensors_of(returned)[0])
    if value is None or (isinstance(value, Unknown) and value.is_callers):
        return None
    if is_sparse:
        value = recorder.layers.value_of_sparse(returned)
    if isinstance(value, Rows) and value.columns.ndim == 2:
        return recorder.graph.gather(value), "sparse" if is_sparse else "rows"
    if isinstance(value, Rows):
        return Unknown(f"a shape of {list(returned.shape)}, and features are [sites, channels]")
    if isinstance(value, Sites):
        is_inputs = value is recorder.graph.steps[0].sites
        return None if is_inputs else Unknown("bare coordinates: return their sparse tensor")
    return (value.step, "dense") if isinstance(value, Dense) else value


def _choose(
    recorder: Recorder, returned: Any, names: Sequence[str] | None
) -> dict[str, tuple[Step, str]]:
    found: dict[str, tuple[Step, str] | Unknown] = {}
    with torch.no_grad():
        for name, value in _named_leaves(returned):
            if output := _as_output(recorder, value):
                if name in found:
                    raise ValueError(f"export: two outputs are named '{name}'")
                found[name] = output
    if names is None:
        # Models return the dict that they were given, with the input still in it.
        first = (recorder.graph.steps[0], "rows")
        names = [name for name, output in found.items() if output != first] or list(found)
        if recorder.escape:
            raise ValueError(
                f"export: cannot record {recorder.escape.cause}. If some outputs do not depend on "
                "that, name them with outputs=[...]"
            )
    if missing := [name for name in names if name not in found]:
        raise ValueError(f"export: there is no output '{missing[0]}'; there are {list(found)}")
    if not names:
        cause = f", but for {recorder.escape.cause}" if recorder.escape else ""
        raise ValueError(f"export: no returned tensor depends on the input{cause}")
    sound = {name: output for name, output in found.items() if not isinstance(output, Unknown)}
    for name in names:
        if isinstance(output := found[name], Unknown):
            rest = [other for other in names if other in sound]
            hint = f". To leave it out, give outputs={rest}" if rest else ""
            raise ValueError(f"export: cannot record '{name}', which needs {output.cause}{hint}")
    return {name: output for name, output in sound.items() if name in names}
