"""The SQLite files of ROS 2 bags. A copy of the database gets new rows."""

import collections
import contextlib
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from skerry.recordings._recording import Addition, Bytes, RecordingFile, Topic, topic_of
from skerry.scans._splice import BLOCK_BYTES, read_range


@contextlib.contextmanager
def _connected(path: Path, mode: str) -> Iterator[sqlite3.Connection]:
    try:
        uri = f"{path.absolute().as_uri()}?{mode}"
        with contextlib.closing(sqlite3.connect(uri, uri=True)) as database:
            database.row_factory = sqlite3.Row
            yield database
    except sqlite3.Error as error:
        raise ValueError(f"SQLite reports: {error}") from error


class SqliteFile(RecordingFile):
    def __init__(self, path: Path) -> None:
        self.path = path
        if read_range(path, 0, 16) != b"SQLite format 3\0":
            raise ValueError("it is not an SQLite file")
        for log in (Path(f"{path.resolve()}-{kind}") for kind in ("wal", "journal")):
            if log.exists() and any(read_range(log, 0, 8)):
                raise ValueError(
                    f"some of its messages are still in {log.name}: once its recorder has stopped, "
                    f"`sqlite3 {path.name} VACUUM` takes them in"
                )
        with self._reading() as database:
            # SQLite reads what is missing of the last page as zeros.
            if path.stat().st_size % database.execute("PRAGMA page_size").fetchone()[0]:
                raise ValueError("it is cut short")
            self._tables = {row[0] for row in database.execute("SELECT name FROM sqlite_master")}
            if not self._tables >= {"topics", "messages"}:
                raise ValueError("it is an SQLite file, but not of a ROS 2 bag")
            self._rows = [dict(row) for row in database.execute("SELECT * FROM topics ORDER BY id")]
            counts = dict(database.execute("SELECT topic_id, count(*) FROM messages GROUP BY 1"))
        self.is_before_humble = "schema" not in self._tables
        self.topics = collections.Counter()
        for row in self._rows:
            self.topics[_topic(row)] += counts.get(row["id"], 0)

    def _reading(self) -> contextlib.AbstractContextManager[sqlite3.Connection]:
        return _connected(self.path, "immutable=1")  # Or SQLite may leave files beside it.

    def messages(self, topic: Topic) -> Iterator[tuple[int, Bytes]]:
        ids = [row["id"] for row in self._rows if _topic(row) == topic]
        # Only the numbers are sorted, so that a database without an index needs no more memory.
        wanted = f"topic_id IN ({', '.join('?' * len(ids))}) ORDER BY timestamp, id"
        with self._reading() as database:
            for number, time in database.execute(
                f"SELECT id, timestamp FROM messages WHERE {wanted}", ids
            ):
                query = database.execute("SELECT data FROM messages WHERE id = ?", [number])
                yield time, query.fetchone()[0]

    def write(self, file: BinaryIO, added: Addition, scratch: Path) -> None:
        with tempfile.NamedTemporaryFile(dir=scratch, prefix=".skerry-", suffix=".partial") as copy:
            self.write_to(Path(copy.name), added)
            shutil.copyfileobj(copy, file, BLOCK_BYTES)

    def write_to(self, path: Path, added: Addition) -> None:
        shutil.copyfile(self.path, path)
        # A file of a split bag lacks a topic that began in a later one.
        if (source := next((r for r in self._rows if _topic(r) == added.source), None)) is None:
            return
        with _connected(path, "mode=rw") as database:
            database.execute("PRAGMA journal_mode = OFF")  # After an error the copy is removed.
            number = self._add_topic(database, source, added)
            for time, data in self.messages(added.source):
                row = {"topic_id": number, "timestamp": time, "data": added.answer(data)}
                _insert(database, "messages", row)
            database.commit()

    def _add_topic(
        self, database: sqlite3.Connection, source: dict[str, Any], added: Addition
    ) -> int:
        number: int = self._rows[-1]["id"] + 1
        row = source | {"id": number, "name": added.name}
        if (definition := added.definition) is not None:
            digest = {"type_description_hash": definition.digest}
            row |= {"type": definition.name, "offered_qos_profiles": ""} | digest
            known = "SELECT 1 FROM message_definitions WHERE topic_type = ?"
            if (
                "message_definitions" in self._tables
                and not database.execute(known, [definition.name]).fetchone()
            ):
                described = {"topic_type": definition.name, "encoding": "ros2msg"}
                described["encoded_message_definition"] = definition.text
                _insert(database, "message_definitions", described | digest)
        _insert(database, "topics", {column: row[column] for column in source})
        return number


def _topic(row: dict[str, Any]) -> Topic:
    return topic_of(row["name"], row["type"], row["serialization_format"])


def _insert(database: sqlite3.Connection, table: str, row: dict[str, Any]) -> None:
    columns = ", ".join('"{}"'.format(column.replace('"', '""')) for column in row)
    marks = ", ".join("?" * len(row))
    database.execute(f"INSERT INTO {table} ({columns}) VALUES ({marks})", list(row.values()))
