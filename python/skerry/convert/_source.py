"""What `convert` needs to know of a model, whichever project it comes from."""

import abc
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

Points = NDArray[np.float32]
State = dict[str, Any]
Rule = TypeVar("Rule")


class Found(NamedTuple):
    """One scan's boxes in any order, with centres for z and labels from 0."""

    boxes: Tensor
    scores: Tensor
    labels: Tensor


@dataclasses.dataclass(frozen=True)
class Part:
    """A stage of the model, in a form that `export` can follow."""

    name: str
    call: Callable[[State], State]
    has_rule: bool = False  # Then `call` stands in for the module's own Python.


class UnconvertibleError(ValueError):
    def __init__(self, part: str, why: str, before: list[str] | None = None) -> None:
        known = f". These parts before it can: {', '.join(before)}" if before else ""
        super().__init__(f"{part} cannot be converted: {why}{known}")
        self.part, self.why = part, why


class Source(abc.ABC):
    """A model that its own project has built from a config."""

    model: nn.Module
    scan: dict[
        str, Any
    ]  # For `Network.with_scan`, with `columns` as the project's scans have them.
    notes: list[str]  # What the user should know about the network's input.
    trunk: list[nn.Module]  # The costly modules before the heads.
    # The heads' last modules. Each gives a map or a sparse tensor, once for a scan.
    scores: dict[str, nn.Module]  # Class logits.
    codes: dict[str, nn.Module]  # All else that a box is made of.

    @abc.abstractmethod
    def run(self, points: Points) -> Found:
        """The project's own pipeline, from reading the points to its post-processing."""

    @abc.abstractmethod
    def parts(self) -> list[Part]:
        """Called once, when the model has its weights. It may set `scores` and `codes`.

        The first part gets the `features`, `coords` and `shape` that `scan` makes. The last gives
        the results of `scores` and `codes`, by their names.
        """

    @abc.abstractmethod
    def decode(self, raw: State) -> Any:
        """The `Detections` for what the last part gave."""


def refused(name: str, why: str) -> Part:
    """It fails in its turn, when the parts before it have been tried."""

    def refuse(_: State) -> State:
        raise UnconvertibleError(name, why)

    return Part(name, refuse)


def rule_for(module: object, rules: Mapping[str, Rule]) -> Rule | None:
    """A subclass gets its base's rule. If it does something else, the comparison refuses it."""
    names = (kind.__name__ for kind in type(module).__mro__)
    return next((rules[name] for name in names if name in rules), None)
