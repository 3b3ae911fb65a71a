"""Checks the layers' settings, and puts them as a network's steps have them."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

Numbers = float | Sequence[float]
Limits = int | Sequence[int] | None

MAX_LABELS = 1 << 16
_MAX_LIMIT = 2**31 - 1


@dataclasses.dataclass(frozen=True)
class Settings:
    layer: str

    def refuse(self, name: str, wanted: str, value: object) -> ValueError:
        return ValueError(f"{self.layer}: {name} must be {wanted}, got {value!r}")

    def numbers(
        self, name: str, value: Any, count: int | None = None, least: float = -math.inf
    ) -> list[float]:
        given = np.atleast_1d(value.tolist() if hasattr(value, "tolist") else value)
        if given.dtype.kind not in "fiu" or given.ndim != 1 or len(given) != (count or len(given)):
            wanted = {None: "a number or a list", 1: "one number"}.get(count, f"{count} numbers")
            raise self.refuse(name, wanted, value)
        if not (len(given) and np.isfinite(given).all() and (given >= least).all()):
            wanted = "finite" if least == -math.inf else f"finite, and {least} or more"
            raise self.refuse(name, wanted, value)
        return [float(number) for number in given]

    def integers(self, name: str, value: Any, count: int | None, least: int) -> list[int] | None:
        if value is None:
            return None
        numbers = self.numbers(name, value, count, least)
        if not all(number.is_integer() for number in numbers):
            raise self.refuse(name, "whole", value)
        return [min(int(number), _MAX_LIMIT) for number in numbers]

    def limit(self, name: str, value: int | None) -> int | None:
        given = self.integers(name, value, 1, 0)
        return None if given is None else given[0]

    def labels(self, value: Sequence[int] | None) -> list[int] | None:
        labels = self.integers("labels", value, None, 0)
        if labels and max(labels) >= MAX_LABELS:
            raise self.refuse("labels", f"below {MAX_LABELS}", value)
        return labels

    def choice(self, name: str, value: str, *choices: str) -> str:
        if value not in choices:
            raise self.refuse(name, f"one of {', '.join(choices)}", value)
        return value

    def min_scores(
        self, threshold: Numbers | None, strict: bool, count: int | None = None
    ) -> list[float] | None:
        """The lowest float32 scores that pass, as PyTorch compares them with a number."""
        if threshold is None:
            return None
        lowest = np.array(self.numbers("score_threshold", threshold, count), np.float32)
        passing = np.nextafter(lowest, np.float32(np.inf)) if strict else lowest
        return self.numbers("score_threshold", passing)

    def center_range(self, value: Sequence[float] | None) -> list[float] | None:
        """Rounded as the boxes are, so that a centre on a bound is inside."""
        if value is None:
            return None
        bounds = np.array(self.numbers("center_range", value, 6), np.float32)
        return self.numbers("center_range", bounds)

    def check_covers(self, name: str, values: Sequence[Any] | None, label: int) -> None:
        if values is not None and 1 < len(values) <= label:
            raise self.refuse(name, f"one number, or have an entry for label {label}", values)
