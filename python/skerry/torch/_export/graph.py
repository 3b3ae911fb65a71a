"""The steps that have been recorded."""

import functools
import math
import operator
from collections.abc import Hashable
from typing import Any, cast
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from skerry.torch._export.frames import users_line
from skerry.torch._export.memory import identity_of
from skerry.torch._export.values import (
    Link,
    Operand,
    Origin,
    Result,
    Rows,
    Sites,
    Step,
    UnrecordableError,
)

# A model is recorded several times, and each record would otherwise hold all of its weights.
_live_copies: "WeakValueDictionary[Hashable, Tensor]" = WeakValueDictionary()


def _copy_of(value: Tensor, key: Hashable) -> Tensor:
    copy = _live_copies.get(key)
    if copy is None or not torch.equal(copy, value):  # The key misses a write through `.data`.
        copy = _live_copies[key] = value.clone(memory_format=torch.contiguous_format)
    return copy


class Graph:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.scope = ""
        self._copies: dict[Hashable, Tensor] = {}

    def add(
        self,
        op: str,
        *inputs: Operand,
        sites: Sites | None = None,
        channels: int | None = None,
        gives: torch.dtype | None = None,
        **fields: Any,
    ) -> Step:
        """By default it is on its inputs' sites, as wide as the widest, and gives features."""
        steps = [step for step in inputs if isinstance(step, Step)]
        if sites is None and any(step.sites is not steps[0].sites for step in steps):
            steps = self._on_same_rows(steps)
            inputs = (*steps,)
        if any(isinstance(value, float) and not math.isfinite(value) for value in fields.values()):
            raise UnrecordableError("a parameter is not finite")
        given = {key: self._keep(value) for key, value in fields.items() if value is not None}
        width = max(step.channels for step in steps) if channels is None else channels
        on = sites or steps[0].sites
        # Rows that were moved onto sites depend on where those are.
        start = Origin(has_input=not steps or on is not steps[0].sites)
        origin = functools.reduce(operator.or_, (step.origin for step in steps), start)
        step = Step(op, [*inputs], on, width, given, gives, origin, self.scope, users_line())
        self.steps.append(step)
        return step

    def result(
        self, link: Link, number: int, on: Sites, channels: int, gives: torch.dtype | None = None
    ) -> Step:
        """Rows among the results of a link. No step of their own is written."""
        return self.add("result", Result(link, number), sites=on, channels=channels, gives=gives)

    def _on_same_rows(self, steps: list[Step]) -> list[Step]:
        """An argument's rows go with another's, or with a global pool's, if there are as many."""
        onto = min((step.sites for step in steps), key=lambda sites: sites.is_argument)
        for own in dict.fromkeys(step.sites for step in steps if step.sites is not onto):
            is_item_list = onto.is_argument or onto.link.op == "batch_sites"
            if not (own.is_argument and is_item_list and own.count == onto.count):
                raise UnrecordableError("its operands are on different sites")
            if onto.is_argument:
                self.move(own, onto)
        return [
            step
            if step.sites is onto
            else self.take(Rows.of(step), Link("batch_index", [onto, step.sites]), onto).step
            for step in steps
        ]

    def move(self, argument: Sites, onto: Sites) -> None:
        """From here on, and in all that is recorded, its rows are those of `onto`."""
        for step in self.steps:
            if step.sites is argument:
                step.sites = onto
                if step.op == "input_rows":  # Other steps may name the list that it began with.
                    cast(Sites, step.inputs[0]).link = onto.link

    def _keep(self, value: Any) -> Any:
        """A copy, since the model may go on to change it. A module called twice gets one copy."""
        if not isinstance(value, Tensor):
            return value
        key = identity_of(value)
        if key not in self._copies:
            self._copies[key] = _copy_of(value.detach().cpu(), key)
        return self._copies[key]

    def gather(self, rows: Rows) -> Step:
        """A step whose features are the elements of a row, in order."""
        step = rows.step if rows.step.dtype is None else self.add("cast", rows.step)
        if rows.is_whole:
            return step
        if not (indices := rows.columns.flatten().tolist()):
            raise UnrecordableError("an operand has no channels")
        return self.add("columns", step, channels=len(indices), indices=indices)

    def exact(self, rows: Rows) -> Step:
        """The same, and masks and integers stay what they are."""
        is_part_of_reals = rows.step.dtype == torch.float32 and not rows.is_whole
        if rows.step.dtype in (None, torch.float64) or is_part_of_reals:
            return self.gather(rows)
        if not rows.is_whole:
            raise UnrecordableError(f"it chooses among the channels of {rows.step.dtype}")
        return rows.step

    def apply(self, op: str, rows: Rows, **fields: Any) -> Rows:
        return Rows.of(self.add(op, self.gather(rows), **fields), rows.columns.shape)

    def take(self, rows: Rows, index: Operand, onto: Sites) -> Rows:
        step = self.exact(rows)
        taken = self.add("take", step, index, sites=onto, gives=step.dtype)
        return Rows.of(taken, rows.columns.shape)

    def repeat_onto(self, rows: Rows, onto: Sites) -> Rows:
        """For an argument with one row, which PyTorch broadcasts."""
        own = rows.step.sites
        if not own.is_argument or own.count != 1 or (onto.is_argument and onto.count == 1):
            return rows
        return self.take(rows, Link("first_index", [onto, own]), onto)
