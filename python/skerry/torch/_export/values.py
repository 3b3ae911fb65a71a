"""What a tensor stands for in the graph that is being recorded."""

import dataclasses
import math
from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor

Fields = dict[str, Any]  # A `Tensor` among them goes into the file.
Factor = int | str  # A number of channels, or a name: "batch", "axis0" and so on.
Axes = list[list[Factor]]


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
    """Or a map, or a list of rows, which has no `shape`. A rulebook is recognised by `coords`."""

    link: Link
    count: int
    shape: tuple[int, ...] = ()
    coords: Tensor | None = None
    is_input: bool = False
    is_picked: bool = False  # By their values, as boxes are, so rounding may pick others.
    map_extents: tuple[Hashable, ...] = ()
    origin = INPUT

    @property
    def is_map(self) -> bool:
        return bool(self.map_extents)

    @property
    def extents(self) -> tuple[Hashable, ...]:
        """Axes with equal extents have equal sizes on every grid."""
        return self.map_extents or tuple((self, axis) for axis in range(len(self.shape)))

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
    """A tensor with every cell of a map, or of the grid of some sites.

    Each axis is a product of factors. `columns` has the tensor's shape for one cell of one batch
    item, and says which channel of the step each element is.
    """

    step: Step
    columns: Tensor
    axes: Axes
    batch_size: int  # The example's.
    origin = INPUT

    @staticmethod
    def of(step: Step, axes: Axes, batch_size: int) -> "Dense":
        shape = tuple(math.prod(f for f in axis if isinstance(f, int)) for axis in axes)
        return Dense(step, Rows.of(step, shape).columns, axes, batch_size)

    def with_step(self, step: Step) -> "Dense":
        """For a step that has the elements of a cell, in order."""
        return Dense.of(step, self.axes, self.batch_size)

    @property
    def rows(self) -> Rows:
        return Rows(self.step, self.columns[None])

    @property
    def sizes(self) -> dict[str, int]:
        """The example's, by name."""
        grid = {f"axis{axis}": size for axis, size in enumerate(self.step.sites.shape)}
        return {"batch": self.batch_size} | grid

    @property
    def extents(self) -> dict[str, Hashable]:
        return dict(zip(self.sizes, ("batch", *self.step.sites.extents), strict=True))

    @property
    def shape(self) -> tuple[int, ...]:
        sizes = self.sizes
        return tuple(
            math.prod(sizes[f] if isinstance(f, str) else f for f in axis) for axis in self.axes
        )


@dataclasses.dataclass(frozen=True, eq=False)
class BatchColumn:
    """Each site's batch index."""

    sites: Sites
    origin = INPUT


Value = Rows | Dense | Sites | BatchColumn | Unknown
