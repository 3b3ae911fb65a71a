"""What a tensor stands for in the graph that is being recorded."""

import dataclasses
import inspect
import pathlib
from types import FrameType
from typing import Any

import torch
from torch import Tensor

import skerry

_LIBRARIES = tuple(f"{pathlib.Path(str(module.__file__)).parent}/" for module in (torch, skerry))

Window = dict[str, Any]


class UnrecordableError(Exception):
    """Says why an op has no step. Its results become `Unknown`."""


@dataclasses.dataclass(frozen=True)
class Unknown:
    """It depends on the input in a way that the graph lacks. Only an output's is an error."""

    cause: str
    is_callers: bool = False  # It comes from the call's arguments, and not from the input.


def users_frame() -> FrameType:
    frame = inspect.currentframe()
    assert frame is not None
    while frame.f_back and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame = frame.f_back
    return frame


def users_line() -> str:
    found = inspect.getframeinfo(users_frame())
    code = f" ({found.code_context[0].strip()})" if found.code_context else ""
    return f"{found.filename}:{found.lineno}{code}"


@dataclasses.dataclass(eq=False)
class Sites:
    """With the example's coordinates, by which a rulebook is recognised."""

    coords: Tensor
    shape: tuple[int, ...]
    source: "Sites | None" = None
    window: Window | None = None
    derivation: "tuple[list[Sites], dict[str, Any]] | None" = None  # On a grid without an edge.


@dataclasses.dataclass(eq=False)
class Step:
    op: str
    inputs: list["Step"]
    sites: Sites
    channels: int
    fields: dict[str, Any]  # A `Tensor` among them goes into the file.
    scope: str


@dataclasses.dataclass(frozen=True, eq=False)
class Rows:
    """A tensor whose first axis runs over the sites.

    `columns` has its shape but for one row, and says which channel of the step each element is.
    A view of the tensor is then the same view of `columns`.
    """

    step: Step
    columns: Tensor

    @staticmethod
    def of(step: Step, shape: tuple[int, ...] | None = None) -> "Rows":
        return Rows(step, torch.arange(step.channels, device="cpu").view(shape or (1, -1)))


@dataclasses.dataclass(frozen=True, eq=False)
class Dense:
    """Each axis is a product of factors: numbers of channels, "batch", "axis0" and so on."""

    step: Step
    axes: list[list[int | str]]
    sizes: dict[str, int]  # The example's.


Value = Rows | Dense | Sites | Unknown
