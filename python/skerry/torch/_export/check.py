"""Compares a network with its model on inputs of other sizes than the example's."""

import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

import skerry as sk
from skerry.torch._bridge import placed_like, plain, to_torch
from skerry.torch._export.arguments import tensors_of
from skerry.torch._export.record import Record
from skerry.torch._export.recording import Recording
from skerry.torch._export.values import Step
from skerry.torch._export.writer import Output

_INPUTS = 2
_PART = 2**20

# Relative errors. If the model took the same steps, all that is left to find is what it did out of
# the recorder's sight, and rounding may add up over many layers. If it took others, they must give
# the same to a few roundings.
_WITH_THE_SAME_STEPS = {2: 0.5, 4: 0.02, 8: 1e-6}
_ROUNDINGS = 16


def checked(
    network_for: Callable[[dict[str, Output]], sk.Network],
    example: Recording,
    outputs: dict[str, Output],
    calls: Iterable[Callable[[], Recording]],
) -> sk.Network:
    """The network, unless it differs from the model in one of the `calls`.

    A tie, or a score at a threshold, may pick other boxes. So where the model took the same steps,
    what it picked them by is compared in their place.
    """
    steps = [*example.recorder.graph.steps]
    picked = {name for name, output in outputs.items() if output.step.sites.is_picked}
    grounds = {
        f"what rows are picked by, {number}": output
        for number, output in enumerate(example.before_picks() if picked else [], 1)
    }
    network = network_for(outputs | grounds)
    sizes = {example.recorder.sites.count}

    def check(call: Callable[[], Recording]) -> None:
        """What the call holds goes before the next begins."""
        try:
            other = call()
        except Exception:  # The arguments were a guess, and the model has no result for them.
            return
        recorder = other.recorder
        if recorder.sites.count in sizes:
            return
        sizes.add(recorder.sites.count)
        line = _first_difference(steps, recorder.graph.steps)
        right = {name: other.returned.get(name) for name in outputs if line or name not in picked}
        if not line:
            right |= zip(grounds, (tensor for _, tensor in recorder.before_picks), strict=False)
        _compare(network, right, recorder, line, example.recorder.sites.count)

    for call in calls:
        check(call)
        if len(sizes) > _INPUTS:
            break
    return network_for(outputs) if grounds else network


def _compare(
    network: sk.Network, expected: dict[str, Any], recorder: Record, line: str, sites: int
) -> None:
    features = recorder.given["features"]
    rounding = torch.finfo(features.dtype).eps
    allowed = _ROUNDINGS * rounding if line else _WITH_THE_SAME_STEPS[features.dtype.itemsize]
    # A score at a mask's threshold may fall either way, and then the sites differ.
    may_lose_sites = not line and any(
        step.sites.link.op == "prune" for step in recorder.graph.steps
    )
    where = f"export: on an input of {recorder.sites.count} sites, where the example has {sites}"
    with placed_like(features):
        given = {own.name: plain(recorder.given[own.name]) for own in network.inputs()}
        try:
            outputs = network(
                **given, shape=recorder.sites.shape or None, batch_size=recorder.batch_size
            )
        except ValueError as error:
            raise ValueError(f"{where}, the model runs and the network does not: {error}") from None
        for name, value in expected.items():
            own = to_torch(getattr(outputs[name], "features", outputs[name]))
            right = None if value is None else tensors_of(value)[0]
            if right is not None and (
                _agree(own, right, allowed) if own.shape == right.shape else may_lose_sites
            ):
                continue
            cause = f"It goes another way at {line}" if line else "It does what export cannot see"
            raise ValueError(f"{where}, the model's '{name}' is not the network's. {cause}")


def _agree(own: Tensor, right: Tensor, allowed: float) -> bool:
    """In parts, since a map in float64 can be most of the process's memory."""
    error = size = 0.0
    parts = (tensor.detach().flatten().split(_PART) for tensor in (own, right))  # type: ignore[no-untyped-call]
    for ours, theirs in zip(*parts, strict=True):
        a, b = ours.double(), theirs.to(ours.device, torch.float64)
        a, b = (tensor.where(b.isfinite(), 0) for tensor in (a, b))
        error, size = math.hypot(error, torch.dist(a, b)), math.hypot(size, b.norm())
    return error <= allowed * size


def _is_same(a: Any, b: Any) -> bool:
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        return a.shape == b.shape and bool(a.isclose(b, 0, 0, equal_nan=True).all())
    return a == b if isinstance(a, int | float | str) else type(a) is type(b)


def _first_difference(first: list[Step], second: list[Step]) -> str:
    """The model's line where two records part, if they do."""
    for a, b in itertools.zip_longest(first, second):
        is_alike = a and b and a.op == b.op and a.fields.keys() == b.fields.keys()
        if not is_alike or not all(map(_is_same, a.fields.values(), b.fields.values())):
            return str((a or b).line)
    return ""
