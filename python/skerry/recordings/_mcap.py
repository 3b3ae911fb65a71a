"""MCAP files, with messages of ROS 1, of ROS 2 or of anything else."""

import collections
import struct
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from skerry.recordings._mcap_records import (
    DAMAGED,
    FOOTER,
    MAGIC,
    MESSAGE_FIELDS,
    Chunk,
    Cursor,
    Op,
    Record,
    read_records,
    sized,
)
from skerry.recordings._mcap_writer import McapWriter
from skerry.recordings._recording import Addition, Bytes, RecordingFile, Topic, topic_of
from skerry.scans._splice import read_range


class McapFile(RecordingFile):
    def __init__(self, path: Path) -> None:
        self.path = path
        if read_range(path, 0, len(MAGIC)) != MAGIC:
            raise ValueError("it is not an MCAP file")
        self._stop = path.stat().st_size - len(MAGIC) - FOOTER.size
        ending = read_range(path, self._stop, FOOTER.size + len(MAGIC))
        if self._stop < len(MAGIC) or ending[0] != Op.FOOTER or not ending.endswith(MAGIC):
            raise ValueError(DAMAGED)
        self._described: dict[int, dict[int, Record]] = {Op.SCHEMA: {}, Op.CHANNEL: {}}
        if (counts := self._read_summary(FOOTER.unpack_from(ending)[2])) is None:
            counts = collections.Counter()
            for record in self._unpacked():
                self._describe(record)
                counts[record.id] += record.op == Op.MESSAGE
        self.topics = collections.Counter()
        for channel in self._described[Op.CHANNEL].values():
            self.topics[self._topic(channel)] += counts.get(channel.id, 0)

    def _describe(self, record: Record) -> None:
        if record.op in self._described:
            self._described[record.op][record.id] = Record(record.op, bytes(record.body))

    def _read_summary(self, start: int) -> dict[int, int] | None:
        """Gives each channel's number of messages, unless the summary leaves something out."""
        counts, totals = {}, (-1, -1, -1)
        with self.path.open("rb") as file:
            file.seek(min(start or self._stop, self._stop))
            for record in read_records(file, self._stop):
                self._describe(record)
                if record.op == Op.STATISTICS:
                    fields = Cursor(record.body)
                    totals = fields.numbers("QHIIIIQQ")[:3]
                    counts = dict(struct.iter_unpack("<HQ", fields.sized()))
                elif record.op > max(Op):
                    raise ValueError(
                        f"its summary has a record of the unknown kind {record.op:#x}, whose "
                        "offsets into the file could not be kept right"
                    )
        found = (sum(counts.values()), *map(len, self._described.values()))
        return counts if found == totals else None

    def _topic(self, channel: Record) -> Topic:
        fields = Cursor(channel.body)
        schema = self._described[Op.SCHEMA].get(fields.numbers("HH")[1])
        kind = "" if schema is None else Cursor(schema.body[2:]).text()
        return topic_of(fields.text(), kind, fields.text())

    def _channels_of(self, topic: Topic) -> dict[int, Record]:
        return {n: c for n, c in self._described[Op.CHANNEL].items() if self._topic(c) == topic}

    def _data(self) -> Iterator[Record]:
        with self.path.open("rb") as file:
            checksum = zlib.crc32(file.read(len(MAGIC)))
            for record in read_records(file, self._stop):
                if record.op == Op.DATA_END:
                    if Cursor(record.body).numbers("I")[0] not in (0, checksum):
                        raise ValueError("it is damaged: it fails its checksum")
                    return
                for part in record.parts():
                    checksum = zlib.crc32(part, checksum)
                yield record

    def _unpacked(self) -> Iterator[Record]:
        for record in self._data():
            yield from Chunk(record) if record.op == Op.CHUNK else [record]

    def messages(self, topic: Topic) -> Iterator[tuple[int, Bytes]]:
        channels = self._channels_of(topic)
        for record in self._unpacked():
            if record.op == Op.MESSAGE and record.id in channels:
                fields = Cursor(record.body)
                yield fields.numbers(MESSAGE_FIELDS)[2], fields.rest

    def _unused_id(self, op: int) -> bytes:
        free = (n for n in range(1, 1 << 16) if n not in self._described[op])
        if (number := next(free, None)) is None:
            raise ValueError("it has all the channels or schemas that MCAP allows")
        return struct.pack("<H", number)

    def _announcement(self, added: Addition, source: Record) -> list[Record]:
        """The new topic's schema, unless it has the source's, and its channel."""
        fields, records = Cursor(source.body[2:]), []
        schema, _, encoding = bytes(fields.take(2)), fields.text(), fields.text()
        settings: Bytes = fields.sized()
        if (definition := added.definition) is not None:
            schema, is_ros1 = self._unused_id(Op.SCHEMA), encoding == "ros1"
            texts = definition.name, "ros1msg" if is_ros1 else "ros2msg", definition.text
            records.append(Record(Op.SCHEMA, schema + b"".join(map(sized, texts))))
            keys = ["md5sum"] if is_ros1 else ["offered_qos_profiles", "", "topic_type_hash"]
            settings = b"".join(map(sized, [*keys, definition.digest]))
        texts_and_settings = b"".join(map(sized, (added.name, encoding, settings)))
        return [
            *records,
            Record(Op.CHANNEL, self._unused_id(Op.CHANNEL) + schema + texts_and_settings),
        ]

    def write(self, file: BinaryIO, added: Addition, scratch: Path) -> None:
        channels = self._channels_of(added.source)
        # A file of a split bag lacks a topic that began in a later one.
        unannounced = self._announcement(added, next(iter(channels.values()))) if channels else []
        described = [r for group in self._described.values() for r in group.values()] + unannounced

        def with_answers(records: Iterable[Record]) -> Iterator[Record]:
            for record in records:
                yield record
                if record.op == Op.MESSAGE and record.id in channels:
                    yield from unannounced
                    unannounced.clear()
                    fields = Cursor(record.body)
                    _, *stamps = fields.numbers(MESSAGE_FIELDS)
                    head = struct.pack(f"<{MESSAGE_FIELDS}", described[-1].id, *stamps)
                    yield Record(Op.MESSAGE, head + added.answer(fields.rest))

        with tempfile.TemporaryFile(dir=scratch) as spool:
            writer = McapWriter(file, spool, described)
            for record in self._data():
                if record.op == Op.CHUNK:
                    chunk = Chunk(record)
                    writer.add_chunk(chunk, with_answers(chunk))
                elif record.op != Op.MESSAGE_INDEX:
                    for each in with_answers([record]):
                        writer.add(each)
            writer.finish()
