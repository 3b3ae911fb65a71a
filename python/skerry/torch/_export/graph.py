"""Builds steps, and writes those that the outputs need as docs/network-format.md describes."""

import json
import math
from collections.abc import Hashable, Iterable
from typing import Any

import torch
from torch import Tensor

from skerry.torch._export.memory import identity_of
from skerry.torch._export.values import Rows, Sites, Step, UnrecordableError


class Graph:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.scope = ""
        self._copies: dict[Hashable, Tensor] = {}

    def add(
        self,
        op: str,
        *inputs: Step,
        sites: Sites | None = None,
        channels: int | None = None,
        **fields: Any,
    ) -> Step:
        if sites is None and any(step.sites is not inputs[0].sites for step in inputs):
            raise UnrecordableError("its operands are on different sites")
        if any(isinstance(value, float) and not math.isfinite(value) for value in fields.values()):
            raise UnrecordableError("a parameter is not finite")
        given = {key: self._keep(value) for key, value in fields.items() if value is not None}
        width = max(step.channels for step in inputs) if channels is None else channels
        self.steps.append(Step(op, [*inputs], sites or inputs[0].sites, width, given, self.scope))
        return self.steps[-1]

    def _keep(self, value: Any) -> Any:
        """A copy, since the model may go on to change it. A module called twice gets one copy."""
        if not isinstance(value, Tensor):
            return value
        key = identity_of(value)
        if key not in self._copies:
            self._copies[key] = value.detach().cpu().clone(memory_format=torch.contiguous_format)
        return self._copies[key]

    def gather(self, rows: Rows) -> Step:
        """A step whose channels are the elements of a row, in order."""
        indices = rows.columns.flatten().tolist()
        if indices == list(range(rows.step.channels)):
            return rows.step
        if not indices:
            raise UnrecordableError("an operand has no channels")
        return self.add("columns", rows.step, channels=len(indices), indices=indices)

    def apply(self, op: str, rows: Rows, **fields: Any) -> Rows:
        return Rows.of(self.add(op, self.gather(rows), **fields), rows.columns.shape)

    def write(self, dtype: torch.dtype, outputs: dict[str, tuple[Step, str]]) -> tuple[str, Any]:
        """The JSON and the tensors."""
        needed = {step for step, _ in outputs.values()}
        for step in reversed(self.steps):
            if step in needed:
                needed.update(step.inputs)
        first, *rest = [self.steps[0], *(step for step in self.steps[1:] if step in needed)]
        names = {first: "input"}
        taken = {"input"}
        tensors: dict[int, tuple[str, Tensor]] = {}
        steps, sets = [], _NamedSites(first.sites)
        for step in rest:
            name = names[step] = next(name for name in _names_for(step) if name not in taken)
            taken.add(name)
            fields = {
                key: tensors.setdefault(id(value), (f"{name}.{key}", value))[0]
                if isinstance(value, Tensor)
                else sets.naming(value)
                for key, value in step.fields.items()
            }
            inputs = [names[source] for source in step.inputs]
            steps.append({"name": name, "op": step.op, "inputs": inputs, **fields})
        shape = first.sites.shape
        graph = {
            "input": {
                "dtype": str(dtype).removeprefix("torch."),
                **({"shape": shape} if any(shape) else {"axes": len(shape)}),
                "channels": first.channels,
            },
            **({"sites": sets.entries} if sets.entries else {}),
            "steps": steps,
            "outputs": [
                {"name": name, "step": names[step], "kind": kind}
                for name, (step, kind) in outputs.items()
            ],
        }
        return json.dumps(graph, separators=(",", ":")), dict(tensors.values())


class _NamedSites:
    """The entries of "sites", for those that some step is put onto."""

    def __init__(self, first: Sites) -> None:
        self.entries: list[dict[str, Any]] = []
        self._names = {first: "input"}

    def naming(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self.naming(item) for key, item in value.items()}
        if not isinstance(value, Sites):
            return value
        if value not in self._names:
            if value.derivation is None:
                raise ValueError("export: cannot record sites that come from a global pool's")
            sources = [self.naming(source) for source in value.derivation[0]]
            self._names[value] = f"sites{len(self._names)}"
            self.entries.append(
                {"name": self._names[value], "from": sources, **value.derivation[1]}
            )
        return self._names[value]


def _names_for(step: Step) -> Iterable[str]:
    """The module's own name goes to the step that has its parameters."""
    if step.scope and any(isinstance(value, Tensor) for value in step.fields.values()):
        yield step.scope
    name = f"{step.scope}.{step.op}".lstrip(".")
    yield name
    yield from (f"{name}_{number}" for number in range(2, 2**31))
