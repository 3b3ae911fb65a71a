"""Scans that are plain arrays: raw rows of float32, and NumPy's files."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.lib.recfunctions import unstructured_to_structured
from numpy.typing import NDArray

from skerry.scans._scan import Labels, Records, Scan, spans, with_labels

_SIGNATURES = {b"ply": "PLY", b"LASF": "LAS", b"\x93NUMPY": "NumPy", b"PK\x03\x04": "ZIP"}


def _column_names(count: int) -> list[str]:
    return ["x", "y", "z", "intensity", *(f"column{i}" for i in range(4, count))][:count]


class _Table(Scan):
    """Its labels are one more column, unless its array has named fields."""

    def _open(self) -> NDArray[Any]:
        raise NotImplementedError

    def _parts(self) -> Iterator[NDArray[Any]]:
        # Mapped anew for each part, or the whole file would come to count as this process's memory.
        for span in spans(self.count):
            array = self._open()
            yield np.array(
                array.reshape(-1, *array.shape[array.ndim - (not array.dtype.names) :])[span]
            )

    def chunks(self) -> Iterator[Records]:
        for part in self._parts():
            yield part if part.dtype.names else unstructured_to_structured(part, names=self.fields)

    def write(self, path: Path, suffix: str, field: str, labels: Labels) -> None:
        array = self._open()
        with path.open("wb") as file:
            if array.dtype.names:
                return np.save(file, with_labels(self.chunks(), field, labels).reshape(array.shape))
            dtype = array.dtype if np.can_cast(np.uint8, array.dtype) else np.dtype(np.int16)
            place = self.fields.index(field) if field in self.fields else len(self.fields)
            shape = (*array.shape[:-1], max(place + 1, len(self.fields)))
            if suffix == ".npy":
                header = {
                    "descr": npy.dtype_to_descr(dtype),
                    "fortran_order": False,
                    "shape": shape,
                }
                npy.write_array_header_1_0(file, header)
            for span, part in zip(spans(self.count), self._parts(), strict=True):
                columns = [part[:, :place], labels[span, None], part[:, place + 1 :]]
                file.write(np.hstack(columns).astype(dtype).tobytes())


class NumpyScan(_Table):
    def __init__(self, path: Path) -> None:
        self._path = path
        array = self._open()
        if not array.dtype.names and (array.ndim < 2 or array.dtype.kind not in "fiu"):
            raise ValueError(
                f"it must hold numbers of shape [points, columns], got {array.dtype} {array.shape}"
            )
        if array.ndim == 2 and not array.dtype.names and array.shape[0] < 9 and array.shape[1] > 64:
            raise ValueError(
                f"its shape is {array.shape}, and the points must be the rows: transpose it"
            )
        self.fields = list(array.dtype.names or _column_names(array.shape[-1]))
        self.count = math.prod(array.shape if array.dtype.names else array.shape[:-1])

    def _open(self) -> NDArray[Any]:
        return npy.open_memmap(self._path, "r")


class RawScan(_Table):
    """The format has no header, so only its numbers can show that a file is something else."""

    def __init__(self, path: Path, columns: int | None) -> None:
        self._path, size = path, path.stat().st_size
        self._columns = columns or (5 if path.name.lower().endswith(".pcd.bin") else 4)
        with path.open("rb") as file:
            start = file.read(1 << 22)
        _refuse_other_formats(start)
        values = np.frombuffer(start, "<f4", len(start) // 4)
        _refuse_other_numbers(values, self._columns)
        if columns is None and (likelier := _likelier_width(values, self._columns, size // 4)):
            raise ValueError(
                f"its rows seem to have {likelier} columns, not {self._columns}: "
                "say which with --columns"
            )
        self.count, rest = divmod(size, 4 * self._columns)
        if rest:
            raise ValueError(
                f"{size} bytes are not whole rows of {self._columns} float32: the file is cut "
                "short, or needs --columns"
            )
        self.fields = _column_names(self._columns)

    def _open(self) -> NDArray[Any]:
        return np.memmap(self._path, "<f4", "r", shape=(self.count, self._columns))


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
        is_absurd = (np.isfinite(sizes) & (sizes > 1e7)) | ((sizes > 0) & (sizes < 1e-18))
    if is_absurd.any(axis=1).sum() > len(sizes) // 20 + 1:
        raise ValueError("it is not a scan: as rows of float32 it has no plausible coordinates")


def _likelier_width(values: NDArray[np.float32], width: int, total: int) -> int | None:
    """Values a whole row apart are alike, so the true width has the smallest steps."""

    def distance(step: int) -> float:
        with np.errstate(invalid="ignore", over="ignore"):
            gaps = np.abs(values[step:] - values[:-step])
        return float(gaps[np.isfinite(gaps)].sum(dtype=np.float64)) / len(gaps)

    # Few values are weak evidence: they need a wider margin, and must make whole rows.
    is_short = total < 1024
    margin = max(0.5, 0.95 - 2 / math.sqrt(max(total, 1))) if is_short else 0.9
    best = width
    for other in range(3, 9):
        fits = not is_short or (total % other == 0 and total >= 2 * max(other, width))
        if fits and other % best != 0 and distance(other) < margin * distance(best):
            best = other
    return None if best == width else best
