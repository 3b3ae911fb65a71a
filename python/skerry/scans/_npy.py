"""NumPy's files: an array of named fields, or of numbers with a column for each field."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from skerry.scans._column_names import filled
from skerry.scans._convert import labelled_records, labelled_type
from skerry.scans._rows import BinaryRows
from skerry.scans._scan import Column, Records, Scan, check_width, spans
from skerry.scans._splice import Splice, read_range, splicing


def columns_type(dtype: np.dtype[Any], count: int, given: Sequence[str] | None) -> np.dtype[Any]:
    """A row of plain numbers, as a record."""
    check_width(count)
    if given is not None and len(given) != count:
        raise ValueError(f"it has {count} columns, and --columns names {len(given)}")
    names = filled(given or ["x", "y", "z", "intensity"][:count], count)
    return np.dtype([(name, dtype) for name in names])


def write_columns(splice: Splice, rows: BinaryRows, field: str, labels: Column) -> None:
    """Rows of plain numbers, whose new column has the type of the others."""
    if field in (names := rows.dtype.names or ()):
        return rows.write(splice, field, labels)
    dtype = rows.dtype[0]
    with splice.replacing(rows.start, rows.stop) as file:
        for span, chunk in zip(spans(len(labels)), rows.chunks(), strict=True):
            columns = chunk.view(dtype).reshape(-1, len(names))
            file.write(np.hstack([columns, labels[span, None]], dtype=dtype, casting="unsafe").data)


def npy_header(descr: object, shape: tuple[int, ...], is_fortran: bool = False) -> bytes:
    text = repr({"descr": descr, "fortran_order": is_fortran, "shape": shape}).encode()
    version, width = (1, 2) if text.isascii() and len(text) < 65_000 else (3, 4)
    text += b" " * (-(npy.MAGIC_LEN + width + len(text) + 1) % 64) + b"\n"
    return npy.magic(version, 0) + len(text).to_bytes(width, "little") + text


class NumpyScan(Scan):
    def __init__(self, path: Path, names: Sequence[str] | None) -> None:
        self.path, array = path, _map(path)
        self._is_plain, self._shape = not array.dtype.names, array.shape
        self._is_fortran = not array.flags.c_contiguous
        self.dtype = array.dtype
        if self._is_plain:
            _check_columns(array)
            self.dtype = columns_type(array.dtype, array.shape[-1], names)
        check_width(sum(math.prod(self.dtype[name].shape) for name in self.fields))
        self._grid = array.shape[:-1] if self._is_plain else array.shape
        self.count = math.prod(self._grid)
        self._rows = BinaryRows(path, array.offset, self.count, self.dtype)

    def chunks(self, fields: Sequence[str]) -> Iterator[Records]:
        if not self._is_fortran:
            yield from self._rows.chunks()
            return
        # Mapped anew for each part, or the whole file would come to count as this process's memory.
        for span in spans(self.count):
            part = _map(self.path)[np.unravel_index(np.arange(span.start, span.stop), self._grid)]
            yield np.ascontiguousarray(part).view(self.dtype).ravel()

    def holds(self, field: str, values: Column) -> bool:
        return super().holds(self.fields[0] if self._is_plain else field, values)

    def write(self, file: BinaryIO, suffix: str, field: str, labels: Column) -> None:
        rows, is_new = self._rows, field not in self.fields
        if self._is_fortran:
            labels = labels.reshape(self._grid).ravel("F")
        with splicing(self.path, file) as splice:
            if is_new:
                splice.replace(0, rows.start, self._longer_header(field))
            if not self._is_plain:
                rows.write(splice, field, labels)
            elif self._is_fortran:  # Each column is then in one piece.
                column = labels.astype(self.dtype[0]).tobytes()
                start = rows.start + [*self.fields, field].index(field) * len(column)
                splice.replace(start, start if is_new else start + len(column), column)
            else:
                write_columns(splice, rows, field, labels)

    def _longer_header(self, field: str) -> bytes:
        if self._is_plain:
            shape = (*self._grid, len(self.fields) + 1)
            return npy_header(self.dtype[0].str, shape, self._is_fortran)
        return npy_header([*self.dtype.descr, (field, "|u1")], self._shape, self._is_fortran)


def _map(path: Path) -> np.memmap[Any, Any]:
    if read_range(path, 0, len(npy.MAGIC_PREFIX)) != npy.MAGIC_PREFIX:
        raise ValueError("it is not a NumPy file: it does not start as one")
    try:
        with np.errstate(over="raise"):
            array: np.memmap[Any, Any] = npy.open_memmap(path, "r")
    except (ValueError, ArithmeticError) as error:
        if isinstance(error, ValueError) and not str(error).startswith("mmap"):
            raise
        raise ValueError("it is cut short: its header's shape needs more bytes") from None
    return array


def _check_columns(array: NDArray[Any]) -> None:
    if array.ndim < 2 or array.dtype.kind not in "fiu" or array.shape[-1] == 0:
        raise ValueError(
            f"it must hold numbers of shape [points, columns], got {array.dtype} {array.shape}"
        )
    if array.ndim == 2 and array.shape[0] < 9 and array.shape[1] > 64:
        raise ValueError(
            f"its shape is {array.shape}, and the points must be the rows: transpose it"
        )


def write_npy(file: BinaryIO, scan: Scan, field: str, labels: Column) -> None:
    file.write(npy_header(labelled_type(scan, field).descr, (scan.count,)))
    for records in labelled_records(scan, field, labels):
        file.write(records.tobytes())
