"""PLY: a header of text, and then each element's rows, in text or binary."""

import dataclasses
import mmap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from skerry.scans._convert import Narrowing, labelled_records, labelled_type
from skerry.scans._rows import BinaryRows, Rows
from skerry.scans._scan import Column, Records, Scan, distinct
from skerry.scans._splice import Splice, splicing
from skerry.scans._text import Header, TextRows, encode

_NAMES = {
    **{"i1": "char", "u1": "uchar", "i2": "short", "u2": "ushort"},
    **{"i4": "int", "u4": "uint", "f4": "float", "f8": "double"},
}
# Each type has a second name, such as float32. Some writers add int64 and uint64.
_CODES = {name: code for code, name in _NAMES.items()} | {
    np.dtype(code).name: code for code in (*_NAMES, "i8", "u8")
}
_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}


@dataclasses.dataclass
class _Property:
    name: str
    dtype: np.dtype[Any]  # For a list, that of its length.
    item_size: int  # 0 unless it is a list.


@dataclasses.dataclass
class _Element:
    name: str
    count: int
    last_line: int
    properties: list[_Property] = dataclasses.field(default_factory=list)

    @property
    def dtype(self) -> np.dtype[Any]:
        """A row, less the items of its lists."""
        names = distinct(each.name for each in self.properties)
        return np.dtype([(n, each.dtype) for n, each in zip(names, self.properties, strict=True)])

    @property
    def has_lists(self) -> bool:
        return any(each.item_size for each in self.properties)

    def find_words(self, words: list[str]) -> list[int]:
        """Where each property starts in a row of text."""
        places = [0]
        for each in self.properties:
            items = int("".join(words[places[-1] :][:1])) if each.item_size else 0
            places.append(places[-1] + 1 + max(items, 0))
        if places.pop() != len(words):
            raise ValueError("its lists have other lengths than it says")
        return places

    def find_bytes(self, path: Path, start: int) -> NDArray[np.int64]:
        """Where each property of each binary row starts, and last where the rows end."""
        places = np.empty(self.count * len(self.properties) + 1, np.int64)
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            for i in range(len(places) - 1):
                each = self.properties[i % len(self.properties)]
                places[i], start = start, start + each.dtype.itemsize
                if each.item_size:
                    order: Any = "big" if each.dtype.str[0] == ">" else "little"
                    start += each.item_size * int.from_bytes(data[places[i] : start], order)
                if start > len(data):
                    raise ValueError(f"it is cut short within its element '{self.name}'")
        places[-1] = start
        return places


class _RowsWithLists(Rows):
    """Binary rows that differ in length."""

    def __init__(self, path: Path, start: int, element: _Element) -> None:
        self._path, self.dtype = path, element.dtype
        self._places, self._width = element.find_bytes(path, start), len(element.properties)

    def _bytes_of(self, number: int) -> NDArray[np.int64]:
        starts = self._places[:-1][number :: self._width]
        return starts[:, None] + np.arange(self.dtype[number].itemsize)

    def chunks(self) -> Iterator[Records]:
        places = np.hstack([self._bytes_of(number) for number in range(self._width)])
        yield np.fromfile(self._path, np.uint8)[places].view(self.dtype).ravel()

    def write(self, splice: Splice, field: str, labels: Column) -> None:
        start, stop = int(self._places[0]), int(self._places[-1])
        data = np.fromfile(self._path, np.uint8, stop - start, offset=start)
        if field in (names := self.dtype.names or ()):
            stored = labels.astype(self.dtype[field]).view(np.uint8)
            data[self._bytes_of(names.index(field)).ravel() - start] = stored
        else:
            data = np.insert(data, self._places[self._width :: self._width] - start, labels)
        splice.replace(start, stop, data.tobytes())


class PlyScan(Scan):
    def __init__(self, path: Path) -> None:
        self.path, self._header = path, Header(path, "PLY", "end_header")
        order, elements = _parse(self._header)
        names = [element.name for element in elements]
        if "vertex" not in names:
            raise ValueError(f"it has no 'vertex' element, only {names}")
        place = names.index("vertex")
        before, vertex, after = elements[:place], elements[place], elements[place + 1 :]
        self._vertex, self.count = vertex, vertex.count
        open_rows = self._open_text if order == "=" else self._open_binary
        self._rows = open_rows(before, vertex, after)
        pairs = zip(vertex.dtype.names or (), vertex.properties, strict=True)
        self.dtype = np.dtype(
            [(name, object if each.item_size else self._rows.dtype[name]) for name, each in pairs]
        )

    def _open_text(self, before: list[_Element], vertex: _Element, after: list[_Element]) -> Rows:
        first, last = (sum(e.count for e in side if e.properties) for side in (before, after))
        places = vertex.find_words if vertex.has_lists else None
        return TextRows(self.path, self._header, self.count, vertex.dtype, first, last, places)

    def _open_binary(self, before: list[_Element], vertex: _Element, after: list[_Element]) -> Rows:
        start, size = self._header.size, self.path.stat().st_size
        least = start
        for element in (*before, vertex, *after):
            if (least := least + element.count * element.dtype.itemsize) > size:
                raise ValueError(
                    f"it is cut short: {size} bytes cannot hold the {element.count} rows of its "
                    f"element '{element.name}'"
                )
        for element in before:
            if element.has_lists:
                start = int(element.find_bytes(self.path, start)[-1])
            else:
                start += element.count * element.dtype.itemsize
        if vertex.has_lists:
            return _RowsWithLists(self.path, start, vertex)
        rows = BinaryRows(self.path, start, self.count, vertex.dtype)
        if not any(element.count for element in after):
            rows.refuse_more_points(size)
        return rows

    def chunks(self, fields: Sequence[str]) -> Iterator[Records]:
        return self._rows.chunks()

    def write(self, file: BinaryIO, suffix: str, field: str, labels: Column) -> None:
        with splicing(self.path, file) as splice:
            if field not in self.fields:
                lines = self._header.lines[: self._vertex.last_line + 1]
                place, end = len(encode("".join(lines))), lines[-1][len(lines[-1].rstrip("\r\n")) :]
                splice.replace(place, place, encode(f"property uchar {field}{end}"))
            self._rows.write(splice, field, labels)


def _parse(header: Header) -> tuple[str, list[_Element]]:
    """The byte order, which is '=' for text, and the elements."""
    lines = [(number, words) for number, words in enumerate(header.words[:-1]) if words]
    if not lines or lines[0][1] != ["ply"]:
        raise ValueError("it is not a PLY file: its first line is not 'ply'")
    order, elements = "", list[_Element]()
    for number, words in lines[1:]:
        match words:
            case ["comment" | "obj_info", *_]:
                continue
            case ["format", name, _] if name in _ORDERS:
                order = _ORDERS[name]
                continue
            case ["element", name, count] if order and count.isdecimal():
                elements.append(_Element(name, int(count), number))
                continue
            case ["property", "list", kind, item, name] if {kind, item} <= _CODES.keys():
                item_size = np.dtype(_CODES[item]).itemsize
            case ["property", kind, name] if kind in _CODES:
                item_size = 0
            case _:
                raise header.error(number, "is not what a PLY header can have there")
        if not elements:
            raise header.error(number, "comes before any element")
        elements[-1].properties.append(_Property(name, np.dtype(order + _CODES[kind]), item_size))
        elements[-1].last_line = number
    return order, elements


def write_ply(file: BinaryIO, scan: Scan, field: str, labels: Column) -> None:
    narrow = Narrowing(labelled_type(scan, field), list(_NAMES), "PLY")
    lines = ["ply", "format binary_little_endian 1.0", f"element vertex {scan.count}"]
    lines += [f"property {_NAMES[code[1:]]} {name}" for name, code in narrow.columns.items()]
    file.write(encode("\n".join([*lines, "end_header\n"])))
    for records in labelled_records(scan, field, labels):
        file.write(narrow(records).tobytes())
