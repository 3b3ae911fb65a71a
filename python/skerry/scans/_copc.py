"""Cloud-optimised LAZ, whose index gives the place of each chunk in the file."""

from collections.abc import Callable
from typing import BinaryIO

import numpy as np

from skerry.scans._las_layout import Layout
from skerry.scans._laz import Table
from skerry.scans._scan import CHUNK_POINTS

INFO, HIERARCHY = (b"copc", 1), (b"copc", 1000)

_ROOT_PAGE = slice(40, 48)  # In the info.
_ENTRY = np.dtype([("key", "V16"), ("start", "<u8"), ("size", "<i4"), ("points", "<i4")])
_PAGE = -1  # The points of an entry that leads to more entries.


def batches_of(table: Table) -> list[list[int]]:
    """The points of each chunk, in groups that are worth compressing side by side."""
    batches, held = list[list[int]](), CHUNK_POINTS
    for count, _ in table:
        if count and held >= CHUNK_POINTS:
            batches.append([])
            held = 0
        if count:
            batches[-1].append(count)
        held += count
    return batches


def places_of(points_start: int, table: Table) -> list[tuple[int, int]]:
    """The start and the size of each chunk that has points."""
    places, start = [], points_start + 8
    for count, size in table:
        places += [(start, size)] if count else []
        start += size
    return places


def update_index(
    file: BinaryIO, layout: Layout, chunks: dict[int, tuple[int, int]], moved: Callable[[int], int]
) -> None:
    """`chunks` has each chunk's new start and size, by its old start."""
    for record in layout.find(INFO, HIERARCHY):
        data = bytearray(layout.data_of(record))
        if record.kind == INFO:
            root = moved(int.from_bytes(data[_ROOT_PAGE], "little"))
            data[_ROOT_PAGE] = root.to_bytes(8, "little")
        else:
            for entry in np.frombuffer(data, _ENTRY, len(data) // _ENTRY.itemsize):
                start = int(entry["start"])
                if entry["points"] == _PAGE:
                    entry["start"] = moved(start)
                elif entry["points"] > 0:
                    if start not in chunks:
                        raise ValueError("its COPC index does not match its chunks: write a .las")
                    entry["start"], entry["size"] = chunks[start]
        file.seek(moved(record.data_start))
        file.write(data)
