"""ROS 1 bags: chunks of records, each with its index, and then a list of connections and chunks."""

import collections
import io
import shutil
import struct
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from skerry.recordings._compression import compress, decompress
from skerry.recordings._recording import Addition, Bytes, RecordingFile, Topic, topic_of

_MAGIC = b"#ROSBAG V2.0\n"
_MESSAGE, _BAG, _INDEX, _CHUNK, _CHUNK_INFO, _CONNECTION = (bytes([op]) for op in range(2, 8))
_U32, _U64, _PAIR = struct.Struct("<I"), struct.Struct("<Q"), struct.Struct("<II")
_DAMAGED = "it is cut short or damaged: `rosbag reindex` may mend it"

Fields = dict[bytes, bytes]


class _Record(NamedTuple):
    fields: Fields
    data: Bytes

    @property
    def op(self) -> bytes:
        return self.fields.get(b"op", b"")

    def number(self, name: bytes) -> int:
        if name not in self.fields:
            raise ValueError(_DAMAGED)
        return int.from_bytes(self.fields[name], "little")

    def write(self, file: BinaryIO) -> None:
        header = _joined(self.fields)
        file.writelines([_U32.pack(len(header)), header, _U32.pack(len(self.data)), self.data])


def _joined(fields: Fields) -> bytes:
    return b"".join(_U32.pack(len(k) + 1 + len(v)) + k + b"=" + v for k, v in fields.items())


def _sized(file: BinaryIO, stop: int) -> bytes:
    size = int.from_bytes(file.read(4), "little") if file.tell() + 4 <= stop else stop + 1
    if file.tell() + size > stop:
        raise ValueError(_DAMAGED)
    return file.read(size)


def _fields(data: Bytes) -> Fields:
    file, fields = io.BytesIO(data), {}
    while file.tell() < len(data):
        name, _, value = _sized(file, len(data)).partition(b"=")
        fields[name] = value
    return fields


def _records(file: BinaryIO, stop: int) -> Iterator[_Record]:
    while file.tell() < stop:
        yield _Record(_fields(_sized(file, stop)), _sized(file, stop))


def _contents(chunk: _Record) -> Iterator[_Record]:
    data = decompress(chunk.fields.get(b"compression", b"").decode(), chunk.data)
    if len(data) != chunk.number(b"size"):
        raise ValueError(_DAMAGED)
    return _records(io.BytesIO(data), len(data))


class Ros1Bag(RecordingFile):
    def __init__(self, path: Path) -> None:
        self.path, size = path, path.stat().st_size
        self._connections: dict[int, _Record] = {}
        counts: collections.Counter[int] = collections.Counter()
        with path.open("rb") as file:
            if file.read(len(_MAGIC)) != _MAGIC:
                raise ValueError("it is not a ROS 1 bag of version 2.0")
            self._header = next(_records(file, size), _Record({}, b""))
            self._start, self._stop = file.tell(), self._header.number(b"index_pos")
            if self._header.fields.get(b"encryptor"):
                raise ValueError("it is encrypted: `rosbag decrypt` gives a bag that can be read")
            if not self._start <= self._stop <= size:
                raise ValueError(_DAMAGED)
            file.seek(self._stop)
            chunks = 0
            for record in _records(file, size):
                if record.op == _CONNECTION:
                    self._connections[record.number(b"conn")] = record
                elif record.op == _CHUNK_INFO:
                    counts.update(dict(_PAIR.iter_unpack(record.data)))
                    chunks += 1
                else:
                    raise ValueError(_DAMAGED)
        expected = self._header.number(b"conn_count"), self._header.number(b"chunk_count")
        if (len(self._connections), chunks) != expected:
            raise ValueError(_DAMAGED)
        self.topics = collections.Counter()
        for number in self._connections:
            self.topics[self._topic(number)] += counts[number]

    def _topic(self, number: int) -> Topic:
        record = self._connections[number]
        names = record.fields.get(b"topic", b""), _fields(record.data).get(b"type", b"")
        name, kind = (each.decode(errors="replace") for each in names)
        return topic_of(name, kind, "ros1")

    def _numbers_of(self, topic: Topic) -> list[int]:
        """A connection for each node that published it."""
        return [number for number in self._connections if self._topic(number) == topic]

    def _body(self) -> Iterator[_Record]:
        with self.path.open("rb") as file:
            file.seek(self._start)
            yield from _records(file, self._stop)

    def messages(self, topic: Topic) -> Iterator[tuple[int, Bytes]]:
        numbers = self._numbers_of(topic)
        for chunk in (record for record in self._body() if record.op == _CHUNK):
            for record in _contents(chunk):
                if record.op == _MESSAGE and record.number(b"conn") in numbers:
                    seconds, nanoseconds = _PAIR.unpack(record.fields[b"time"])
                    yield seconds * 10**9 + nanoseconds, record.data

    def _connection_for(self, added: Addition) -> _Record:
        described = _fields(self._connections[self._numbers_of(added.source)[0]].data)
        if added.definition is not None:
            keys = (b"type", b"message_definition", b"md5sum")
            described = dict(zip(keys, map(str.encode, added.definition), strict=True))
        described |= {b"topic": added.name.encode(), b"callerid": b"/skerry"}
        number = _U32.pack(max(self._connections) + 1)
        fields = {b"op": _CONNECTION, b"conn": number, b"topic": added.name.encode()}
        return _Record(fields, _joined(described))

    def write(self, file: BinaryIO, added: Addition, scratch: Path) -> None:
        numbers, connection = self._numbers_of(added.source), self._connection_for(added)
        unannounced = [connection]  # `rosbag reindex` needs it ahead of its first message.

        def with_answers(chunk: _Record) -> Iterator[_Record]:
            for record in _contents(chunk):
                yield record
                if record.op == _MESSAGE and record.number(b"conn") in numbers:
                    yield from unannounced
                    unannounced.clear()
                    fields = record.fields | {b"conn": connection.fields[b"conn"]}
                    yield _Record(fields, added.answer(record.data))

        file.write(_MAGIC)
        self._header.write(file)
        with tempfile.TemporaryFile(dir=scratch) as infos:
            for record in self._body():
                if record.op == _CHUNK:
                    _write_chunk(file, record, with_answers(record)).write(infos)
                elif record.op != _INDEX:
                    record.write(file)
            changes = {b"index_pos": _U64.pack(file.tell())}
            changes[b"conn_count"] = _U32.pack(len(self._connections) + 1)
            for record in (*self._connections.values(), connection):
                record.write(file)
            infos.seek(0)
            shutil.copyfileobj(infos, file)
        file.seek(len(_MAGIC))
        _Record(self._header.fields | changes, self._header.data).write(file)
        file.seek(0, io.SEEK_END)


def _write_chunk(file: BinaryIO, old: _Record, records: Iterator[_Record]) -> _Record:
    """With its indexes. Gives its entry for the end of the bag."""
    body, start = io.BytesIO(), file.tell()
    places = collections.defaultdict(list)
    for record in records:
        if record.op == _MESSAGE:
            places[record.number(b"conn")].append(
                (*_PAIR.unpack(record.fields[b"time"]), body.tell())
            )
        record.write(body)
    if body.tell() == old.number(b"size"):
        old.write(file)
    else:
        data = compress(old.fields[b"compression"].decode(), body.getbuffer())
        _Record(old.fields | {b"size": _U32.pack(body.tell())}, data).write(file)
    version = {b"ver": _U32.pack(1)}
    for number, entries in places.items():
        fields = {b"op": _INDEX, b"conn": _U32.pack(number), b"count": _U32.pack(len(entries))}
        data = b"".join(struct.pack("<III", *entry) for entry in sorted(entries))
        _Record(fields | version, data).write(file)
    times = [entry[:2] for entries in places.values() for entry in entries] or [(0, 0)]
    fields = {b"op": _CHUNK_INFO, b"chunk_pos": _U64.pack(start), b"count": _U32.pack(len(places))}
    fields |= {b"start_time": _PAIR.pack(*min(times)), b"end_time": _PAIR.pack(*max(times))}
    counts = b"".join(_PAIR.pack(number, len(entries)) for number, entries in places.items())
    return _Record(fields | version, counts)
