"""What a tensor stands for in the graph that is being recorded."""

import dataclasses
from typing import Any

import torch
from torch import Tensor

Fields = dict[str, Any]  # A `Tensor` among them goes into the file.


class UnrecordableError(Exception):
    """Says why an op has no step. Its results become `Unknown`."""


@dataclasses.dataclass(frozen=True)
class Origin:
    """What of the call a value depends on."""

    arguments: frozenset[str] = frozenset()
    has_input: bool = False  # The first sparse tensor.

    def __or__(self, other: "Origin") -> "Origin":
        return Origin(self.arguments | other.arguments, self.has_input or other.has_input)


INPUT = Origin(has_input=True)


@dataclasses.dataclass(frozen=True)
class Unknown:
    """It depends on the call in a way that the graph lacks. Only an output's is an error."""

    cause: str
    origin: Origin = INPUT


@dataclasses.dataclass(eq=False)
class Link:
    """A step that gives sites, pairs or indices. It is written where it is first needed."""

    op: str
    inputs: "list[Operand]"
    fields: Fields = dataclasses.field(default_factory=dict)
    results: int = 1


@dataclasses.dataclass(frozen=True)
class Result:
    link: Link
    number: int


@dataclasses.dataclass(eq=False)
class Sites:
    """Or a list of rows, which has no `shape`. A rulebook is recognised by the `coords`."""

    link: Link
    count: int
    shape: tuple[int, ...] = ()
    coords: Tensor | None = None
    is_input: bool = False
    origin = INPUT

    @property
    def is_argument(self) -> bool:
        return self.link.op == "input_length" and not self.is_input


@dataclasses.dataclass(eq=False)
class Step:
    op: str
    inputs: "list[Operand]"
    sites: Sites
    channels: int
    fields: Fields
    dtype: torch.dtype | None  # None stands for features.
    origin: Origin
    scope: str
    line: str  # Of the model.


Operand = Step | Sites | Link | Result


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

    @property
    def origin(self) -> Origin:
        return self.step.origin

    @property
    def is_whole(self) -> bool:
        """Whether a row has the step's channels, in their order."""
        return self.columns.flatten().tolist() == list(range(self.step.channels))


@dataclasses.dataclass(frozen=True, eq=False)
class Dense:
    """Each axis is a product of factors: numbers of channels, "batch", "axis0" and so on."""

    step: Step
    axes: list[list[int | str]]
    sizes: dict[str, int]  # The example's.
    origin = INPUT


@dataclasses.dataclass(frozen=True, eq=False)
class BatchColumn:
    """Each site's batch index."""

    sites: Sites
    origin = INPUT


Value = Rows | Dense | Sites | BatchColumn | Unknown
