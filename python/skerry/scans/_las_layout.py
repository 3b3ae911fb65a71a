"""Where the parts of a LAS file lie: its header, its variable-length records and its points."""

import dataclasses
import struct
from pathlib import Path
from typing import Any

import numpy as np

from skerry.scans._splice import read_range

# What is read or rewritten of the header. Older versions end before the last fields.
_HEADER_FIELDS = {
    "encoding": ("<u2", 6),
    "version": ("2u1", 24),
    "header_size": ("<u2", 94),
    "points_start": ("<u4", 96),
    "records": ("<u4", 100),
    "point_format": ("u1", 104),
    "point_size": ("<u2", 105),
    "old_count": ("<u4", 107),
    "scales": ("(3,)<f8", 131),
    "offsets": ("(3,)<f8", 155),
    "waveforms_start": ("<u8", 227),
    "extended_start": ("<u8", 235),
    "extended_records": ("<u4", 243),
    "count": ("<u8", 247),
}
_HEADER = np.dtype(_HEADER_FIELDS)  # type: ignore[call-overload]
_KNOWN_BYTES = {0: 227, 1: 227, 2: 227, 3: 235}  # By minor version.
_RECORD, _EXTENDED_RECORD = struct.Struct("<H16sHH32s"), struct.Struct("<H16sHQ32s")

COMPRESSED = 0x80  # In the point format.
EXTERNAL_WAVEFORMS, USES_WKT = 0x4, 0x10  # In the encoding.

Kind = tuple[bytes, int]  # A record's user and number.


@dataclasses.dataclass(frozen=True)
class Record:
    kind: Kind
    start: int
    data_start: int
    stop: int


class Layout:
    def __init__(self, path: Path) -> None:
        self.path, self.size = path, path.stat().st_size
        start = read_range(path, 0, _HEADER.itemsize)
        if not start.startswith(b"LASF"):
            raise ValueError("it is not a LAS file: it does not start with LASF")
        if len(start) < _KNOWN_BYTES[0]:
            raise ValueError("it is cut short within its header")
        header = _unpack(start)
        major, minor = header["version"].tolist()
        if major != 1 or header["header_size"] < _KNOWN_BYTES[0]:
            raise ValueError(
                f"its header, of {header['header_size']} bytes and version {major}.{minor}, is "
                "not one of LAS 1"
            )
        self._known = start[: min(int(header["header_size"]), _KNOWN_BYTES.get(minor, len(start)))]
        self.header = header = _unpack(self._known)
        self.count = max(int(header["count"]), int(header["old_count"]))
        self.points_start = int(header["points_start"])
        if not header["header_size"] <= self.points_start <= self.size:
            raise ValueError(
                f"it is cut short or damaged: its points start at byte {self.points_start} of "
                f"{self.size}"
            )
        # Some writers still count a record that they have dropped.
        self.records = self._walk(_RECORD, "header_size", "records", self.points_start, spare=1)
        self.records_stop = self.records[-1].stop if self.records else int(header["header_size"])
        self.extended = self._walk(
            _EXTENDED_RECORD, "extended_start", "extended_records", self.size
        )

    def _walk(
        self, head: struct.Struct, first: str, number: str, end: int, spare: int = 0
    ) -> list[Record]:
        start, count = int(self.header[first]), int(self.header[number])
        records: list[Record] = []
        with self.path.open("rb") as file:
            while (
                len(records) < count
                and start + head.size * max(count - spare - len(records), 1) <= end
            ):
                file.seek(start)
                _, user, record_id, size, _ = head.unpack(file.read(head.size))
                kind = user.partition(b"\0")[0], record_id
                records.append(Record(kind, start, start + head.size, start + head.size + size))
                start = records[-1].stop
        if len(records) < count - spare or (records and start > end):
            raise ValueError(
                f"its header claims {count} variable-length records, which do not fit before byte "
                f"{end}: it is cut short or damaged"
            )
        return records

    def find(self, *kinds: Kind) -> list[Record]:
        return [record for record in (*self.records, *self.extended) if record.kind in kinds]

    def data_of(self, record: Record) -> bytes:
        return read_range(self.path, record.data_start, record.stop - record.data_start)

    def first_data(self, *kinds: Kind) -> bytes:
        """Of the first record of the first of these kinds that the file has."""
        return next((self.data_of(record) for kind in kinds for record in self.find(kind)), b"")

    def next_part(self, place: int) -> int:
        """Where the waveforms or the extended records start after `place`, or else the end."""
        starts = [int(self.header["waveforms_start"]), *(record.start for record in self.extended)]
        return min([self.size, *(start for start in starts if start >= place)])

    def packed_header(self, **changes: int) -> bytes:
        """The start of the header, with these fields changed."""
        data = bytearray(self._known.ljust(_HEADER.itemsize, b"\0"))
        for name, value in changes.items():
            np.frombuffer(data, _HEADER)[name] = value
        return bytes(data[: len(self._known)])

    def packed_record(self, kind: Kind, description: bytes, data: bytes) -> bytes:
        """A variable-length record, with the description that the file has for its kind."""
        reserved = 0xAABB if self.header["version"][1] == 0 else 0
        user, record_id = kind
        for old in [record for record in self.records if record.kind == kind][:1]:
            head = read_range(self.path, old.start, _RECORD.size)
            reserved, user, _, _, description = _RECORD.unpack(head)
        return _RECORD.pack(reserved, user, record_id, len(data), description) + data


def _unpack(header: bytes) -> Any:
    return np.frombuffer(header.ljust(_HEADER.itemsize, b"\0"), _HEADER)[0]
