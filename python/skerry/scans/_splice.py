"""Copies a file with a few ranges replaced, so that every other byte stays as it was."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

BLOCK_BYTES = 1 << 20


class Splice:
    """Ranges are those of the source, and are replaced in the order in which they lie there."""

    def __init__(self, source: BinaryIO, target: BinaryIO) -> None:
        self._source, self._target = source, target
        self._shifts = [(0, 0)]  # From each place in the source on, how far its bytes move.

    @contextlib.contextmanager
    def replacing(self, start: int, stop: int) -> Iterator[BinaryIO]:
        for place in range(self._source.tell(), start, BLOCK_BYTES):
            self._target.write(self._source.read(min(BLOCK_BYTES, start - place)))
        yield self._target
        self._source.seek(stop)
        self._shifts.append((stop, self._target.tell() - stop))

    def replace(self, start: int, stop: int, data: bytes) -> None:
        with self.replacing(start, stop) as target:
            target.write(data)

    def moved(self, place: int) -> int:
        """Where a byte of the source is in the target."""
        return place + next(shift for stop, shift in reversed(self._shifts) if stop <= place)


@contextlib.contextmanager
def splicing(path: Path, target: BinaryIO) -> Iterator[Splice]:
    with path.open("rb") as source:
        yield Splice(source, target)
        shutil.copyfileobj(source, target, BLOCK_BYTES)


def read_range(path: Path, start: int, size: int) -> bytes:
    """Fewer bytes if the file ends first, whatever a header has claimed."""
    left = path.stat().st_size - start
    if min(start, left) < 0:
        return b""
    with path.open("rb") as file:
        file.seek(start)
        return file.read(min(size, left))
