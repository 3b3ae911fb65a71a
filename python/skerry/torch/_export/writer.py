"""Writes the steps that the outputs need, as docs/network-format.md describes."""

import dataclasses
import itertools
import json
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from skerry.torch._export.graph import Graph
from skerry.torch._export.values import Link, Operand, Result, Sites, Step


@dataclasses.dataclass(frozen=True)
class Output:
    step: Step
    kind: str
    row_shape: tuple[int, ...] | None = None  # Unless it is [channels].


def _maker_of(operand: Operand) -> Step | Link:
    return operand.link if isinstance(operand, Sites | Result) else operand


def needed_by(steps: Iterable[Step]) -> set[Step | Link]:
    needed: set[Step | Link] = set()
    waiting: list[Step | Link] = [*steps]
    while waiting:
        if (own := waiting.pop()) not in needed:
            needed.add(own)
            waiting += map(_maker_of, own.inputs)
    return needed


def write(
    graph: Graph, inputs: list[Step], outputs: dict[str, Output], dtype: torch.dtype
) -> tuple[str, dict[str, Tensor]]:
    """The JSON and the tensors. `inputs` are written even if no output needs them."""
    needed = needed_by([*inputs, *(output.step for output in outputs.values())])
    writer = _Writer()
    for step in graph.steps:
        if step in needed:
            if step.op == "input_rows" and step.sites.is_argument:
                # Arguments may share a list, and the one that it was named after may be unneeded.
                step.sites.link.fields["input"] = step.fields["input"]
            writer.add(step, _stem_of(step))
    entries = [
        {"name": name, "value": writer.names[output.step][0], "kind": output.kind}
        | ({} if output.row_shape is None else {"row_shape": output.row_shape})
        for name, output in outputs.items()
    ]
    name = str(dtype).removeprefix("torch.")
    whole = {"version": 2, "dtype": name, "steps": writer.steps, "outputs": entries}
    return json.dumps(whole, separators=(",", ":")), dict(writer.tensors.values())


def _stem_of(step: Step) -> str:
    """The module's own name goes to the step that has its parameters."""
    if step.op == "input_rows":
        return "input" if step.fields["input"] == "features" else str(step.fields["input"])
    if step.scope and any(isinstance(value, Tensor) for value in step.fields.values()):
        return step.scope
    return f"{step.scope}.{step.op}".lstrip(".")


class _Writer:
    def __init__(self) -> None:
        self.steps: list[dict[str, Any]] = []
        self.tensors: dict[int, tuple[str, Tensor]] = {}
        self.names: dict[Step | Link, list[str]] = {}  # Of the results.
        self._taken: set[str] = set()

    def _fresh(self, stem: str) -> str:
        names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
        name = next(name for name in names if name not in self._taken)
        self._taken.add(name)
        return name

    def add(self, step: Step | Link, stem: str) -> None:
        """A link is named after the first step that needs it."""
        name = self._fresh(stem) if isinstance(step, Step) else stem
        inputs = []
        for operand in step.inputs:
            if (maker := _maker_of(operand)) not in self.names:
                self.add(maker, name)
            inputs.append(self.names[maker][operand.number if isinstance(operand, Result) else 0])
        if step.op == "result":
            self.names[step] = inputs
            return
        entry: dict[str, Any] = {"name": name, "op": step.op, "inputs": inputs}
        for key, value in step.fields.items():
            if isinstance(value, Tensor):
                value = self.tensors.setdefault(id(value), (f"{name}.{key}", value))[0]
            entry[key] = value
        if step.op == "input_rows" and isinstance(step, Step):
            entry["channels"] = step.channels
        self.names[step] = [name]
        if isinstance(step, Link):
            results = [self._fresh(f"{name}/{step.op}") for _ in range(step.results)]
            entry["results"] = self.names[step] = results
        self.steps.append(entry)
