"""`export`."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from torch import nn

import skerry as sk
from skerry.torch._export.arguments import copied, other_sizes
from skerry.torch._export.check import checked
from skerry.torch._export.grid import a_little, grid_fields, moved
from skerry.torch._export.modes import refuse_training
from skerry.torch._export.record import Namespace, Record
from skerry.torch._export.recording import goes_into_input, input_of, record
from skerry.torch._export.writer import Output, write
from skerry.torch._internals import uncompiled


def export(
    model: Callable[..., Any], /, *args: Any, outputs: Sequence[str] | None = None, **kwargs: Any
) -> sk.Network:
    """Records `model(*args, **kwargs)`, in eval mode, as a `Network` with a copy of its weights.

    The input is the first sparse tensor that the call is given or makes. Any other tensor among
    the arguments that an output needs is a further input, with its argument's name. The outputs
    are the returned tensors that depend on the input: a lone one is 'output', and nested keys are
    joined with dots. `outputs` keeps only those named. What cannot be recorded is a `ValueError`
    that names the op and the model's line. The model is called a few more times, to compare it
    with the network on inputs of other sizes.
    """
    if not callable(model):
        raise TypeError(f"export: model must be callable, got {type(model).__name__}")
    if isinstance(model, nn.Module):
        refuse_training(model, "")
    model = uncompiled(model)
    untouched = copied((args, kwargs))
    use_len: list[Namespace] = []
    example = record(model, (args, kwargs), use_len)
    if use_len := example.recorder.use_len:
        example = record(model, copied(untouched), use_len)
    recorder = example.recorder
    for name in recorder.read_early - recorder.made_input:
        if goes_into_input(name, model, untouched, recorder):
            recorder.made_input.add(name)
    chosen = example.choose([outputs] if isinstance(outputs, str) else outputs)
    recorder.sites.link.fields |= grid_fields(
        recorder.sites, untouched, functools.partial(input_of, model)
    )
    _fix_grid(recorder)
    others = other_sizes(untouched, recorder.sites.count)
    if recorder.points is None and (recorder.read_early or "margin" in recorder.sites.link.fields):
        # An extent is a plain number, so only other coordinates show a formula with it.
        first = itertools.islice(other_sizes(untouched, recorder.sites.count), 1)
        others = itertools.chain((moved(recorder.sites, own, a_little) for own in first), others)
    calls = (functools.partial(record, model, other, use_len) for other in others)
    return checked(functools.partial(_network, recorder), example, chosen, calls)


def _fix_grid(recorder: Record) -> None:
    fields = recorder.sites.link.fields
    if recorder.fixed_grid and any(recorder.sites.shape):
        if "margin" in fields or "needs_shape" in fields:
            raise ValueError(
                f"export: cannot record {recorder.fixed_grid.cause}: it holds on one grid, and the "
                "model's grid follows its coordinates"
            )
        fields["fixed_shape"] = True


def _network(recorder: Record, outputs: dict[str, Output]) -> sk.Network:
    features = recorder.given["features"]
    inputs = [step for step in (recorder.input, recorder.points) if step]
    graph, tensors = write(recorder.graph, inputs, outputs, features.dtype)
    return sk.Network.from_graph(
        graph, tensors, str(features.device) if features.is_cuda else "cpu"
    )
