"""Raw rows of float32, as KITTI and nuScenes store their scans."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from skerry.scans._npy import columns_type, npy_header, write_columns
from skerry.scans._rows import BinaryRows
from skerry.scans._scan import Column, Records, Scan
from skerry.scans._splice import splicing

_SIGNATURES = {b"ply": "PLY", b"LASF": "LAS", b"\x93NUMPY": "NumPy", b"PK\x03\x04": "ZIP"}
_ABSURD = 1e7  # Metres.


class RawScan(Scan):
    """The format has no header, so only its numbers can show that a file is something else."""

    def __init__(self, path: Path, columns: int | None, names: Sequence[str] | None) -> None:
        self.path, size = path, path.stat().st_size
        width = columns or (5 if path.name.lower().endswith(".pcd.bin") else 4)
        with path.open("rb") as file:
            start = file.read(1 << 22)
        _refuse_other_formats(start)
        values = np.frombuffer(start, "<f4", len(start) // 4)
        _refuse_other_numbers(values, width)
        if columns is None and (likelier := _likelier_width(values, width, size // 4)):
            raise ValueError(
                f"its rows seem to have {likelier} columns, not {width}: say which with --columns"
            )
        self.count, rest = divmod(size, 4 * width)
        if rest:
            raise ValueError(
                f"{size} bytes are not whole rows of {width} float32: the file is cut "
                "short, or needs --columns"
            )
        self.dtype = columns_type(np.dtype("<f4"), width, names)
        self._rows = BinaryRows(path, 0, self.count, self.dtype)

    def chunks(self, fields: Sequence[str]) -> Iterator[Records]:
        return self._rows.chunks()

    def write(self, file: BinaryIO, suffix: str, field: str, labels: Column) -> None:
        if suffix == ".npy":
            file.write(npy_header("<f4", (self.count, len({*self.fields, field}))))
        with splicing(self.path, file) as splice:
            write_columns(splice, self._rows, field, labels)


def _refuse_other_formats(start: bytes) -> None:
    kinds = [kind for signature, kind in _SIGNATURES.items() if start.startswith(signature)]
    if start.startswith((b"# .PCD", b"VERSION")) or b"\nFIELDS " in start[:65536]:
        kinds.append("PCD")
    if not kinds and all(32 <= byte < 127 or byte in b"\t\r\n" for byte in start[3:4096]):
        kinds.append("text")
    if kinds:
        raise ValueError(f"it is a {kinds[0]} file, not raw rows of float32")


def _refuse_other_numbers(values: NDArray[np.float32], width: int) -> None:
    """Other data read as float32 is mostly huge or tiny. NaN is how sensors say "no return"."""
    sizes = np.abs(values[: len(values) // width * width].reshape(-1, width)[:, :3])
    with np.errstate(invalid="ignore"):
        is_absurd = (np.isfinite(sizes) & (sizes > _ABSURD)) | ((sizes > 0) & (sizes < 1e-18))
    if is_absurd.any(axis=1).sum() > len(sizes) // 20 + 1:
        raise ValueError("it is not a scan: as rows of float32 it has no plausible coordinates")


def _likelier_width(values: NDArray[np.float32], width: int, total: int) -> int | None:
    """Values a whole row apart are alike, so the true width has the smallest steps."""

    def distance(step: int) -> float:
        with np.errstate(invalid="ignore", over="ignore"):
            gaps = np.abs(values[step:] - values[:-step])
        # A stray point must not outweigh all the others.
        return float(np.minimum(gaps[gaps < _ABSURD], 1e3).sum(dtype=np.float64)) / len(gaps)

    # Few values are weak evidence: they need a wider margin, and must make whole rows.
    is_short = total < 1024
    margin = max(0.5, 0.95 - 2 / math.sqrt(max(total, 1))) if is_short else 0.9
    best = width
    for other in range(3, 9):
        fits = not is_short or (total % other == 0 and total >= 2 * max(other, width))
        if fits and other % best != 0 and distance(other) < margin * distance(best):
            best = other
    return None if best == width else best
