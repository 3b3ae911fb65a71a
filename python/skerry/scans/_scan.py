"""What every format provides."""

import abc
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from skerry.scans._metres import System

Records = NDArray[Any]  # One axis, and a named field for each of a point's values.
Labels = NDArray[np.uint8]
Column = NDArray[Any]  # A value for each point.
Positions = NDArray[np.float64]  # [points, 3]
ToMetres = Callable[[Positions], Positions]

AXES = ("x", "y", "z")
CHUNK_POINTS = 500_000
MAX_VALUES = 65_535  # In one point. A LAS record has no more bytes than that.


class Scan(abc.ABC):
    path: Path
    count: int
    dtype: np.dtype[Any]  # A named field for each of a point's values.
    anchor: Positions | None = None  # Points whose place chooses the map, if degrees need one.

    @property
    def fields(self) -> list[str]:
        return list(self.dtype.names or ())

    @abc.abstractmethod
    def chunks(self, fields: Sequence[str]) -> Iterator[Records]:
        """The points in order, a part at a time, with at least these fields."""

    @abc.abstractmethod
    def write(self, file: BinaryIO, suffix: str, field: str, labels: Column) -> None:
        """This file's bytes, with the labels as `field`: a new one, or one to overwrite."""

    def holds(self, field: str, values: Column) -> bool:
        """Whether `write` would store these values exactly."""
        return field not in self.fields or is_exact(values, self.dtype[field])

    def system(self) -> "System | None":
        """The file's coordinate system, if it has one."""
        return None

    def to_metres(self, sample: Positions) -> ToMetres | None:
        """By the file's coordinate system, if it has one. `sample` shows where the points are."""
        return None

    def companions(self) -> list[Path]:
        """The files that belong to this one, and that readers find by its name."""
        return []


def spans(count: int) -> Iterator[slice]:
    """At least one, so that a scan without points still shows its fields."""
    return (
        slice(start, min(start + CHUNK_POINTS, count))
        for start in range(0, max(count, 1), CHUNK_POINTS)
    )


def is_exact(values: Column, dtype: np.dtype[Any]) -> bool:
    """Whether the values are the same after a round trip through a type of plain numbers."""
    if dtype.kind not in "biuf":
        return False
    with np.errstate(invalid="ignore", over="ignore"):
        stored = values.astype(dtype)
        is_same = (stored == values) & (stored.astype(values.dtype) == values)
    return bool((is_same | (np.isnan(stored) & np.isnan(values))).all())


def find_field(fields: Sequence[str], wanted: str) -> str | None:
    """The field of that name, or else the first that differs only in case."""
    alike = (name for name in fields if name.lower() == wanted.lower())
    return wanted if wanted in fields else next(alike, None)


def distinct(names: Iterable[str]) -> list[str]:
    """The names, with a number after any that has been used."""
    found: dict[str, None] = {}
    for place, name in enumerate(names):
        while name in found:
            name = f"{name}_{place}"
        found[name] = None
    return list(found)


def check_width(values: int) -> None:
    if values > MAX_VALUES:
        raise ValueError(f"its points have {values} values each, and the limit is {MAX_VALUES}")


class Value(NamedTuple):
    """One of a point's numbers: a field may have several."""

    field: str
    place: tuple[Any, ...]

    def of(self, records: Records) -> Column:
        column: Column = records[self.field][self.place]
        return column


def single_values(dtype: np.dtype[Any]) -> dict[str, Value]:
    values = {}
    for field in dtype.names or ():
        shape = dtype[field].shape
        for number, index in enumerate(np.ndindex(shape)):
            values[f"{field}__{number:04}" if shape else field] = Value(field, (..., *index))
    return values
