"""PCD: a header of text, and then rows of text, binary rows, or compressed columns."""

import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from skerry.scans._convert import Narrowing, labelled_records, labelled_type
from skerry.scans._rows import BinaryRows, Rows
from skerry.scans._scan import Column, Records, Scan, check_width, distinct, spans
from skerry.scans._splice import Splice, read_range, splicing
from skerry.scans._text import Header, TextRows, data_of, encode, with_word

_CODES = ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8"]
_PADDING = "_"  # PCL's name for the gaps in its structs.
_SIZES = struct.Struct("<II")  # Compressed, and plain.
_LZF_BEST_RATIO = 88


class _CompressedColumns(Rows):
    """All values of each field in turn, as one block of LZF."""

    def __init__(self, path: Path, start: int, count: int, dtype: np.dtype[Any]) -> None:
        import lzf

        self._count, self.dtype = count, dtype
        sizes = read_range(path, start, _SIZES.size)
        packed, plain = _SIZES.unpack(sizes.ljust(_SIZES.size, b"\0"))
        self._start, self._stop = start, start + _SIZES.size + packed
        if self._stop > path.stat().st_size:
            raise ValueError("it is cut short within its compressed points")
        if plain != count * dtype.itemsize:
            found = plain / max(dtype.itemsize, 1)
            raise ValueError(f"its header has {count} points, and its data {found:.10g}")
        try:
            block = read_range(path, start + _SIZES.size, packed)
            self._data = lzf.decompress(block, min(plain, _LZF_BEST_RATIO * packed)) or b""
        except ValueError:
            self._data = b""
        if len(self._data) != plain:
            raise ValueError("its compressed points are damaged")

    def _column(self, data: bytes | bytearray, name: str) -> Column:
        fields: Any = self.dtype.fields
        dtype, offset = fields[name]
        return np.frombuffer(data, dtype, self._count, offset * self._count)

    def chunks(self) -> Iterator[Records]:
        for span in spans(self._count):
            records = np.empty(span.stop - span.start, self.dtype)
            for name in self.dtype.names or ():
                records[name] = self._column(self._data, name)[span]
            yield records

    def write(self, splice: Splice, field: str, labels: Column) -> None:
        import lzf

        if field in (self.dtype.names or ()):
            self._column(edited := bytearray(self._data), field)[:] = labels
            data = bytes(edited)
        else:
            data = self._data + labels.tobytes()
        if (room := len(data) + len(data) // 16 + 64) >= 2**32:  # Noise grows a little.
            raise ValueError("with its labels it would pass the 4 GiB that compressed PCD holds")
        block = lzf.compress(data, room)
        with splice.replacing(self._start, self._stop) as file:
            file.writelines([_SIZES.pack(len(block), len(data)), block])


class PcdScan(Scan):
    def __init__(self, path: Path) -> None:
        self.path, self._header = path, Header(path, "PCD", "DATA")
        self._lines = {words[0]: n for n, words in enumerate(self._header.words) if words}
        if "POINTS" in self._lines:
            self.count = self._integers("POINTS", 1)[0]
        else:
            self.count = self._integers("WIDTH", 1)[0] * self._integers("HEIGHT", 1, "1")[0]
        given = self._words("FIELDS")
        names = distinct(given)
        stored = dict(zip(names, self._types(len(names)), strict=True))
        real = [name for name, word in zip(names, given, strict=True) if word != _PADDING]
        self._rows = self._open(stored, real)
        self.dtype = np.dtype([(name, self._rows.dtype[name]) for name in real])

    def _words(self, key: str, count: int | None = None, default: str = "") -> list[str]:
        if key not in self._lines:
            if not default:
                raise ValueError(f"its header has no {key} line")
            return [default] * (count or 1)
        words = data_of(self._header.lines[self._lines[key]]).split()[1:]
        if count not in (None, len(words)):
            raise self._header.error(self._lines[key], f"must have {count} after its first word")
        return words

    def _integers(self, key: str, count: int, default: str = "") -> list[int]:
        words = self._words(key, count, default)
        if not all(word.isdecimal() for word in words):
            raise self._header.error(self._lines[key], "must have whole numbers")
        return [int(word) for word in words]

    def _types(self, fields: int) -> Iterator[np.dtype[Any]]:
        counts = self._integers("COUNT", fields, "1")
        check_width(sum(counts))
        kinds, sizes = self._words("TYPE", fields), self._integers("SIZE", fields)
        for kind, size, count in zip(kinds, sizes, counts, strict=True):
            if (code := f"{kind.lower()}{size}") not in _CODES:
                raise ValueError(f"its header has TYPE {kind} with SIZE {size}, which PCD has not")
            yield np.dtype((f"<{code}", () if count == 1 else (count,)))

    def _open(self, stored: dict[str, np.dtype[Any]], real: list[str]) -> Rows:
        dtype, start = np.dtype(list(stored.items())), self._header.size
        encoding = self._words("DATA", 1)[0].lower()
        if encoding == "ascii":
            return TextRows(self.path, self._header, self.count, dtype)
        if encoding == "binary_compressed" and self.count > 0:
            # PCL leaves the gaps out of the columns, and other writers do not.
            plain = int.from_bytes(read_range(self.path, start + 4, 4), "little")
            if plain != self.count * dtype.itemsize:
                dtype = np.dtype([(name, stored[name]) for name in real])
            return _CompressedColumns(self.path, start, self.count, dtype)
        if encoding not in ("binary", "binary_compressed"):
            raise self._header.error(self._lines["DATA"], "names no encoding of PCD")
        rows = BinaryRows(self.path, start, self.count, dtype)
        rows.refuse_more_points(self.path.stat().st_size)
        return rows

    def chunks(self, fields: Sequence[str]) -> Iterator[Records]:
        return self._rows.chunks()

    def write(self, file: BinaryIO, suffix: str, field: str, labels: Column) -> None:
        lines = self._header.lines.copy()
        for key, word in {"FIELDS": field, "SIZE": "1", "TYPE": "U", "COUNT": "1"}.items():
            if key in self._lines and field not in self.fields:
                lines[self._lines[key]] = with_word(lines[self._lines[key]], word)
        with splicing(self.path, file) as splice:
            splice.replace(0, self._header.size, encode("".join(lines)))
            self._rows.write(splice, field, labels)


def write_pcd(file: BinaryIO, scan: Scan, field: str, labels: Column) -> None:
    narrow = Narrowing(labelled_type(scan, field), _CODES, "PCD")
    header = {
        "VERSION": "0.7",
        "FIELDS": " ".join(narrow.columns),
        "SIZE": " ".join(code[2] for code in narrow.columns.values()),
        "TYPE": " ".join(code[1].upper() for code in narrow.columns.values()),
        "COUNT": " ".join("1" * len(narrow.columns)),
        "WIDTH": scan.count,
        "HEIGHT": 1,
        "VIEWPOINT": "0 0 0 1 0 0 0",
        "POINTS": scan.count,
        "DATA": "binary",
    }
    file.write(encode("".join(f"{key} {value}\n" for key, value in header.items())))
    for records in labelled_records(scan, field, labels):
        file.write(narrow(records).tobytes())
