"""Writes an MCAP file's records as they come, and then the summary that indexes them."""

import collections
import struct
import zlib
from collections.abc import Iterable
from typing import BinaryIO

from skerry.recordings._compression import compress
from skerry.recordings._mcap_records import (
    FOOTER,
    FRAME,
    MAGIC,
    MESSAGE_FIELDS,
    Chunk,
    Cursor,
    Op,
    Record,
    sized,
)
from skerry.recordings._recording import Bytes
from skerry.scans._splice import BLOCK_BYTES


class McapWriter:
    """`described` are all schemas and channels. The chunks' entries wait in the file `spool`."""

    def __init__(self, file: BinaryIO, spool: BinaryIO, described: list[Record]) -> None:
        self._file, self._spool, self._checksum = file, spool, 0
        self._described = described
        self._indexes: dict[int, list[Record]] = {Op.ATTACHMENT_INDEX: [], Op.METADATA_INDEX: []}
        self._counts: collections.Counter[int] = collections.Counter()
        self._times: tuple[int, ...] = ()
        self._chunks = 0
        self._put(MAGIC)

    def _put(self, *parts: Bytes) -> None:
        for part in parts:
            self._file.write(part)
            self._checksum = zlib.crc32(part, self._checksum)

    def _note(self, record: Record) -> int | None:
        """Gives a message's time."""
        if record.op != Op.MESSAGE:
            return None
        time: int = Cursor(record.body).numbers(MESSAGE_FIELDS)[2]
        self._counts[record.id] += 1
        self._times = min((time, *self._times)), max((time, *self._times))
        return time

    def add(self, record: Record) -> None:
        self._note(record)
        entry = struct.pack("<QQ", self._file.tell(), FRAME.size + len(record.body))
        fields = Cursor(record.body)
        if record.op == Op.ATTACHMENT:
            times, names = fields.take(16), sized(fields.sized()) + sized(fields.sized())
            entry += bytes(times) + fields.take(8) + names
            self._indexes[Op.ATTACHMENT_INDEX].append(Record(Op.ATTACHMENT_INDEX, entry))
        elif record.op == Op.METADATA:
            entry += sized(fields.sized())
            self._indexes[Op.METADATA_INDEX].append(Record(Op.METADATA_INDEX, entry))
        self._put(*record.parts())

    def add_chunk(self, old: Chunk, records: Iterable[Record]) -> None:
        """`records` are those of `old`, and perhaps more."""
        data, places = bytearray(), collections.defaultdict(list)
        for record in records:
            if (time := self._note(record)) is not None:
                places[record.id].append((time, len(data)))
            for part in record.parts():
                data += part
        packed = (
            old.packed if len(data) == old.size else compress(old.compression, memoryview(data))
        )
        times = [time for entries in places.values() for time, _ in entries] or [0]
        span, start = struct.pack("<QQ", min(times), max(times)), self._file.tell()
        head = span + struct.pack("<QI", len(data), zlib.crc32(data)) + sized(old.compression)
        head += struct.pack("<Q", len(packed))
        self._put(FRAME.pack(Op.CHUNK, len(head) + len(packed)), head, packed)
        stop, offsets = self._file.tell(), b""
        for channel, entries in places.items():
            offsets += struct.pack("<HQ", channel, self._file.tell())
            index = b"".join(struct.pack("<QQ", *entry) for entry in sorted(entries))
            self._put(*Record(Op.MESSAGE_INDEX, struct.pack("<H", channel) + sized(index)).parts())
        entry = span + struct.pack("<QQ", start, stop - start) + sized(offsets)
        entry += struct.pack("<Q", self._file.tell() - stop) + sized(old.compression)
        entry += struct.pack("<QQ", len(packed), len(data))
        self._spool.writelines(Record(Op.CHUNK_INDEX, entry).parts())
        self._chunks += 1

    def finish(self) -> None:
        self._put(*Record(Op.DATA_END, struct.pack("<I", self._checksum)).parts())
        summary, self._checksum, offsets = self._file.tell(), 0, []
        groups: dict[int, list[Record]] = {
            op: [record for record in self._described if record.op == op]
            for op in (Op.SCHEMA, Op.CHANNEL)
        }
        groups |= self._indexes
        groups |= {Op.STATISTICS: [self._statistics(groups)], Op.CHUNK_INDEX: []}
        self._spool.seek(0)
        for op, records in groups.items():
            start = self._file.tell()
            self._put(*(part for record in records for part in record.parts()))
            while op == Op.CHUNK_INDEX and (block := self._spool.read(BLOCK_BYTES)):
                self._put(block)
            if size := self._file.tell() - start:
                offsets.append(Record(Op.SUMMARY_OFFSET, struct.pack("<BQQ", op, start, size)))
        footer = FOOTER.pack(Op.FOOTER, FOOTER.size - FRAME.size, summary, self._file.tell(), 0)
        self._put(*(part for record in offsets for part in record.parts()), footer[:-4])
        self._put(struct.pack("<I", self._checksum), MAGIC)

    def _statistics(self, groups: dict[int, list[Record]]) -> Record:
        counted = (Op.SCHEMA, Op.CHANNEL, Op.ATTACHMENT_INDEX, Op.METADATA_INDEX)
        totals = (self._counts.total(), *(len(groups[op]) for op in counted), self._chunks)
        each = b"".join(struct.pack("<HQ", c.id, self._counts[c.id]) for c in groups[Op.CHANNEL])
        body = struct.pack("<QHIIIIQQ", *totals, *(self._times or (0, 0))) + sized(each)
        return Record(Op.STATISTICS, body)
