"""The part of a file that has its points."""

import abc
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from skerry.scans._scan import Column, Records, spans
from skerry.scans._splice import Splice, read_range


class Rows(abc.ABC):
    dtype: np.dtype[Any]

    @abc.abstractmethod
    def chunks(self) -> Iterator[Records]:
        """The points in order, a part at a time."""

    @abc.abstractmethod
    def write(self, splice: Splice, field: str, labels: Column) -> None:
        """Replaces these rows by their labelled twins."""


class BinaryRows(Rows):
    """Records of one size, one after another."""

    def __init__(self, path: Path, start: int, count: int, dtype: np.dtype[Any]) -> None:
        self._path, self._count, self.dtype = path, count, dtype
        self.start, self.stop = start, start + count * dtype.itemsize
        if (size := path.stat().st_size) < self.stop:
            found = max(size - start, 0) // max(dtype.itemsize, 1)
            raise ValueError(f"it is cut short: it has {found} of {count} points")

    def refuse_more_points(self, end: int) -> None:
        """A writer that was stopped leaves too low a count. Zeros up to `end` are only padding."""
        more, rest = divmod(end - self.stop, max(self.dtype.itemsize, 1))
        if more > 0 and not rest and any(read_range(self._path, self.stop, self.dtype.itemsize)):
            raise ValueError(
                f"its header has {self._count} points, and its data {self._count + more}"
            )

    def chunks(self) -> Iterator[Records]:
        with self._path.open("rb") as file:
            file.seek(self.start)
            for span in spans(self._count):
                yield np.fromfile(file, self.dtype, span.stop - span.start)

    def write(self, splice: Splice, field: str, labels: Column) -> None:
        with splice.replacing(self.start, self.stop) as file:
            for span, chunk in zip(spans(self._count), self.chunks(), strict=True):
                file.write(with_labels(chunk, field, labels[span]).view(np.uint8).data)


def with_labels(records: Records, field: str, labels: Column) -> Records:
    """The records with `field` overwritten in place, or else copied whole with one more byte."""
    if field in (records.dtype.names or ()):
        records[field] = labels
        return records
    whole = np.dtype((np.void, records.dtype.itemsize))
    longer = np.empty(len(records), [("record", whole), ("label", np.uint8)])
    longer["record"], longer["label"] = records.view(whole), labels
    return longer
