"""The records of an MCAP file: an opcode, a length, and fields that later versions may add to."""

import enum
import struct
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

from skerry.recordings._compression import decompress
from skerry.recordings._recording import Bytes

MAGIC = b"\x89MCAP0\r\n"
DAMAGED = "it is cut short or damaged: `mcap recover` may mend it"
FRAME = struct.Struct("<BQ")
FOOTER = struct.Struct("<BQQQI")  # With its frame.
MESSAGE_FIELDS = "HIQQ"  # The channel, a sequence number, when it was recorded and when published.


class Op(enum.IntEnum):
    HEADER = 1
    FOOTER = 2
    SCHEMA = 3
    CHANNEL = 4
    MESSAGE = 5
    CHUNK = 6
    MESSAGE_INDEX = 7
    CHUNK_INDEX = 8
    ATTACHMENT = 9
    ATTACHMENT_INDEX = 10
    STATISTICS = 11
    METADATA = 12
    METADATA_INDEX = 13
    SUMMARY_OFFSET = 14
    DATA_END = 15


class Record(NamedTuple):
    op: int
    body: Bytes

    def parts(self) -> tuple[Bytes, Bytes]:
        return FRAME.pack(self.op, len(self.body)), self.body

    @property
    def id(self) -> int:
        """Of a schema or a channel, or of a message's channel."""
        return int.from_bytes(self.body[:2], "little")


class Cursor:
    """Takes fields from the front of some bytes."""

    def __init__(self, data: Bytes) -> None:
        self.rest = memoryview(data)

    def take(self, size: int) -> memoryview:
        if size > len(self.rest):
            raise ValueError(DAMAGED)
        taken, self.rest = self.rest[:size], self.rest[size:]
        return taken

    def numbers(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(f"<{layout}", self.take(struct.calcsize(f"<{layout}")))

    def sized(self, layout: str = "I") -> memoryview:
        return self.take(*self.numbers(layout))

    def text(self) -> str:
        return str(self.sized(), "utf-8", "replace")


def sized(data: Bytes | str) -> bytes:
    data = data.encode() if isinstance(data, str) else data
    return struct.pack("<I", len(data)) + data


def read_records(file: BinaryIO, stop: int) -> Iterator[Record]:
    while file.tell() < stop:
        op, size = Cursor(file.read(FRAME.size)).numbers("BQ")
        if file.tell() + size > stop or op == 0:
            raise ValueError(DAMAGED)
        yield Record(op, file.read(size))


class Chunk:
    def __init__(self, record: Record) -> None:
        fields = Cursor(record.body)
        _, _, self.size, checksum = fields.numbers("QQQI")
        self.compression, self.packed = fields.text(), fields.sized("Q")
        self._data = decompress(self.compression, self.packed)
        if len(self._data) != self.size or (checksum and checksum != zlib.crc32(self._data)):
            raise ValueError("a chunk of its messages is damaged: it fails its checksum")

    def __iter__(self) -> Iterator[Record]:
        records = Cursor(self._data)
        while records.rest:
            yield Record(records.numbers("B")[0], records.sized("Q"))
