"""A plan as a tensor, since registered ops take nothing else and autograd saves tensors.

A handle is a CPU tensor whose storage keeps its plan alive. Its value finds the plan, so a copy of
it works for as long as it lives. Its length carries one of the plan's sizes, which gives tracing
the shape of a result; stride 0 makes that free.

To `torch.compile` a handle is an input like any other, so one graph serves every plan of a size,
and after the first change of size, every plan. PyTorch's opaque objects would make each size a
constant of the graph, or unknown to it.
"""

import copy
import itertools
import os
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.lib.stride_tricks import as_strided

from skerry._core import add_getter

Plan = TypeVar("Plan")

_plans: dict[int, object] = {}
_by_address: dict[int, object] = {}  # Quicker than reading the value, which a copy needs.
# From a random start, so that a handle from another process finds nothing here.
_numbers = itertools.count(int.from_bytes(os.urandom(7), "little"))


def register_plan(kind: type[Plan], *sizes: Callable[[Plan], int]) -> None:
    """Gives each plan of this kind a handle for each of the sizes that ops' results depend on."""
    made: weakref.WeakKeyDictionary[Plan, tuple[torch.Tensor, ...]] = weakref.WeakKeyDictionary()

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def handles(plan: Plan) -> tuple[torch.Tensor, ...]:
        if plan not in made:
            made.setdefault(plan, _make_handles(plan, [size(plan) for size in sizes]))
        return made[plan]

    # Dynamo would trace into a Python property, but reads a built-in one anew on each call.
    add_getter(kind, "_torch_handles", handles)


def _make_handles(plan: object, sizes: list[int]) -> tuple[torch.Tensor, ...]:
    number = next(_numbers)
    storage = np.array([number], dtype=np.int64)
    # `plan` keeps its handles, so they keep a copy of it, or neither would ever be freed.
    kept = copy.copy(plan)
    for known, key in ((_plans, number), (_by_address, storage.ctypes.data)):
        known[key] = kept
        weakref.finalize(storage, known.pop, key).atexit = False
    with torch.inference_mode(False):
        views = (as_strided(storage, (size + 1,), (0,)) for size in sizes)
        return tuple(map(torch.from_dlpack, views))  # type: ignore[attr-defined]


def handle_of(op: str, name: str, plan: Any, kind: type, size: int = 0) -> torch.Tensor:
    """The handle that carries the registered size number `size`. `name` is `plan`'s in `op`."""
    if not isinstance(plan, kind):
        raise TypeError(f"{op}: {name} must be a {kind.__name__}, got {type(plan).__name__}")
    handle: torch.Tensor = plan._torch_handles[size]  # type: ignore[attr-defined]
    return handle


def plan_of(handle: torch.Tensor, kind: type[Plan]) -> Plan:
    """For the body of an op."""
    plan = _by_address.get(handle.data_ptr())
    plan = _plans.get(int(handle[0])) if plan is None else plan
    if not isinstance(plan, kind):
        raise ValueError(f"skerry: the handle's {kind.__name__} is gone, or was another process's")
    return plan


def size_of(handle: torch.Tensor) -> int:
    """For the fake of an op."""
    return handle.shape[0] - 1
