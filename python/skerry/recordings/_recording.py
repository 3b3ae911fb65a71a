"""What every kind of recording provides.

rosbags decodes and encodes the messages. The files around them are copied here, record by record:
its readers hold an index of every message, and its writers drop what it does not know.
"""

import abc
import collections
import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from skerry.scans._output import check_output, writing

Bytes = bytes | memoryview


class Topic(NamedTuple):
    name: str
    type: str  # As ROS 2 spells it: sensor_msgs/msg/PointCloud2.
    encoding: str  # ros1, cdr, or one that is only copied.


def topic_of(name: str, kind: str, encoding: str) -> Topic:
    return Topic(name, kind.replace("/", "/msg/") if kind.count("/") == 1 else kind, encoding)


class Definition(NamedTuple):
    name: str  # As the recording's version of ROS spells it.
    text: str
    digest: str


@dataclasses.dataclass
class Addition:
    """A new topic, with one message for each of `source`, at the same time."""

    source: Topic
    name: str
    definition: Definition | None  # None for the source's type, latching and quality of service.
    answer: Callable[[Bytes], Bytes]


class Recording(abc.ABC):
    path: Path
    topics: collections.Counter[Topic]  # With the number of messages.
    is_before_humble = False  # ROS 2 Humble changed the layout of markers.

    @abc.abstractmethod
    def messages(self, topic: Topic) -> Iterator[tuple[int, Bytes]]:
        """Each with the nanosecond at which it was recorded."""

    @abc.abstractmethod
    def check_target(self, target: Path, overwrite: bool) -> None:
        """Refuses what `saving` would, before any work is done."""

    @abc.abstractmethod
    def saving(
        self, target: Path, overwrite: bool, added: Addition
    ) -> contextlib.AbstractContextManager[None]:
        """Writes the copy on entry. It gets its name on exit, unless there was an error."""

    def files(self) -> list[Path]:
        return [self.path]


class RecordingFile(Recording):
    @abc.abstractmethod
    def write(self, file: BinaryIO, added: Addition, scratch: Path) -> None:
        """All of this file, with the new topic. `scratch` is a folder for temporary files."""

    def write_to(self, path: Path, added: Addition) -> None:
        with path.open("wb") as file:
            self.write(file, added, path.parent)

    def check_target(self, target: Path, overwrite: bool) -> None:
        check_output(target, overwrite)

    @contextlib.contextmanager
    def saving(self, target: Path, overwrite: bool, added: Addition) -> Iterator[None]:
        with writing(target, overwrite, self.path) as file:
            self.write(file, added, target.resolve().parent)
            yield
