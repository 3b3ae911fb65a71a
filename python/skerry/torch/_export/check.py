"""Compares a network with its model on inputs of other sizes than the example's."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

import skerry as sk
from skerry.torch._bridge import placed_like, plain, to_torch
from skerry.torch._export.arguments import tensors_of
from skerry.torch._export.recording import Recording
from skerry.torch._export.values import Step

_INPUTS = 2

# Relative errors. If the model took the same steps, all that is left to find is what it did out of
# the recorder's sight, and rounding may add up over many layers. If it took others, they must give
# the same to a few roundings.
_WITH_THE_SAME_STEPS = {2: 0.5, 4: 0.02, 8: 1e-6}
_ROUNDINGS = 16


def check_other_sizes(
    network: sk.Network, example: Recording, calls: Iterable[Callable[[], Recording]]
) -> None:
    names = [output.name for output in network.outputs()]
    sizes = {example.recorder.sites.count}
    for call in calls:
        try:
            other = call()
        except Exception:  # The arguments were a guess, and the model has no result for them.
            continue
        if other.recorder.sites.count not in sizes:
            sizes.add(other.recorder.sites.count)
            _compare(network, names, example, other)
        if len(sizes) > _INPUTS:
            return


def _compare(network: sk.Network, names: list[str], example: Recording, other: Recording) -> None:
    recorder = other.recorder
    features, line = (
        recorder.given["features"],
        _first_difference(example.recorder.graph.steps, recorder.graph.steps),
    )
    rounding = torch.finfo(features.dtype).eps
    allowed = _ROUNDINGS * rounding if line else _WITH_THE_SAME_STEPS[features.dtype.itemsize]
    # A score at a mask's threshold may fall either way, and then the sites differ.
    may_lose_sites = not line and any(
        step.sites.link.op == "prune" for step in recorder.graph.steps
    )
    with placed_like(features):
        given = {own.name: plain(recorder.given[own.name]) for own in network.inputs()}
        outputs = network(
            **given, shape=recorder.sites.shape or None, batch_size=recorder.batch_size
        )
        for name in names:
            own = to_torch(getattr(outputs[name], "features", outputs[name]))
            right = tensors_of(other.returned[name])[0] if name in other.returned else None
            if right is not None and (
                _agree(own, right, allowed) if own.shape == right.shape else may_lose_sites
            ):
                continue
            cause = f"It goes another way at {line}" if line else "It does what export cannot see"
            raise ValueError(
                f"export: on an input of {recorder.sites.count} sites, where the example has "
                f"{example.recorder.sites.count}, the model's '{name}' is not the network's. "
                f"{cause}"
            )


def _agree(own: Tensor, right: Tensor, allowed: float) -> bool:
    own, right = own.double(), right.detach().to(own.device, torch.float64)
    counts = right.isfinite()
    own, right = (tensor.where(counts, 0) for tensor in (own, right))
    return bool(torch.dist(own, right) <= allowed * right.norm())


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
