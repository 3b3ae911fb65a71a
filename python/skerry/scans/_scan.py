"""What every format provides."""

import abc
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Records = NDArray[Any]  # One axis, and a named field for each of a point's values.
Labels = NDArray[np.uint8]

CHUNK_POINTS = 500_000


class Scan(abc.ABC):
    fields: list[str]
    count: int

    @abc.abstractmethod
    def chunks(self) -> Iterator[Records]:
        """The points in order, a part at a time."""

    @abc.abstractmethod
    def write(self, path: Path, suffix: str, field: str, labels: Labels) -> None:
        """A file of the same format, with all that this one has and the labels as `field`."""


def spans(count: int) -> Iterator[slice]:
    """At least one, so that a scan without points still shows its fields."""
    return (
        slice(start, min(start + CHUNK_POINTS, count))
        for start in range(0, max(count, 1), CHUNK_POINTS)
    )


def with_labels(chunks: Iterable[Records], field: str, labels: Labels) -> Records:
    """All of the points, with `field` added as a byte or overwritten in its own type."""
    result, done = None, 0
    for chunk in chunks:
        names = chunk.dtype.names or ()
        if result is None:
            types = [(name, chunk.dtype[name]) for name in names]
            result = np.empty(len(labels), types if field in names else [*types, (field, np.uint8)])
        for name in names:
            result[name][done : done + len(chunk)] = chunk[name]
        done += len(chunk)
    assert result is not None
    result[field] = labels
    return result
