"""From a path to a recording, and to the one topic of its clouds."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from skerry.recordings._clouds import tidied
from skerry.recordings._folder import METADATA, BagFolder
from skerry.recordings._mcap import McapFile
from skerry.recordings._messages import CLOUD, ENCODINGS, Codec
from skerry.recordings._recording import Recording, Topic
from skerry.recordings._ros1 import Ros1Bag
from skerry.recordings._sqlite import SqliteFile
from skerry.scans._errors import naming

_READERS: dict[str, Callable[[Path], Recording]] = {
    ".bag": Ros1Bag,
    ".mcap": McapFile,
    ".db3": SqliteFile,
}
SUFFIXES = tuple(_READERS)


def is_recording(path: str | os.PathLike[str]) -> bool:
    """Whether it is a .bag, .mcap or .db3 file, or the folder of a ROS 2 bag."""
    if not os.path.isdir(path):
        return Path(path).suffix.lower() in SUFFIXES
    try:
        with Path(path, METADATA).open("rb") as file:  # Data sets use that name too.
            return b"rosbag2_bagfile_information" in file.read(1 << 16)
    except OSError:
        return False


def read_clouds(
    recording: str | os.PathLike[str], topic: str | None = None
) -> Iterator[tuple[int, Any]]:
    """Each `PointCloud2` of a topic, after the nanosecond at which it was recorded.

    `Network.label` and `Network.detect` take such a message as it is. `topic` is needed only if
    several have clouds.
    """
    with naming(Path(recording)):
        opened = open_recording(Path(recording))
        chosen = choose_topic(opened, topic)
        codec = Codec(chosen.encoding, opened.is_before_humble)
        for time, data in opened.messages(chosen):
            yield time, tidied(codec.decode_cloud(data))


def open_recording(path: Path) -> Recording:
    import rosbags  # noqa: F401  # Named ahead of the packages that come with it.

    if path.is_dir():
        if not (path / METADATA).exists():
            raise ValueError(f"it has no {METADATA}: `ros2 bag reindex` makes one")
        return BagFolder(path)
    if path.stat().st_size == 0 or not path.is_file():
        raise ValueError("the file is empty" if path.is_file() else "it is not a regular file")
    if (reader := _READERS.get(path.suffix.lower())) is None:
        raise ValueError(f"a recording's extension must be one of {', '.join(SUFFIXES)}")
    return reader(path)


def is_same_name(one: str, other: str) -> bool:
    return one.lstrip("/") == other.lstrip("/")


def choose_topic(recording: Recording, wanted: str | None) -> Topic:
    counts = recording.topics
    clouds = [topic for topic in counts if topic.type == CLOUD and counts[topic]]
    listed = ", ".join(f"{topic.name} ({counts[topic]})" for topic in clouds)
    if wanted is not None:
        named = [topic for topic in counts if is_same_name(topic.name, wanted)]
        if not (clouds := [topic for topic in clouds if topic in named]):
            cause = f"it has no topic {wanted}"
            if named:
                kind = "no messages" if named[0].type == CLOUD else f"{named[0].type}, not {CLOUD}"
                cause = f"its topic {wanted} has {kind}"
            raise ValueError(f"{cause}: clouds are on {listed or 'none of its topics'}")
        clouds = [topic for topic in clouds if topic.name == wanted] or clouds
    if not clouds:
        kinds = sorted({topic.type or "untyped ones" for topic in counts if counts[topic]})
        others = f", only {', '.join(kinds[:12])}{' and more' * (len(kinds) > 12)}" if kinds else ""
        raise ValueError(f"it has no PointCloud2 messages{others}")
    if len(clouds) > 1:
        raise ValueError(f"several topics have clouds: choose with --topic among {listed}")
    if clouds[0].encoding not in ENCODINGS:
        raise ValueError(f"its clouds are encoded as '{clouds[0].encoding}', not as ROS 1 or CDR")
    return clouds[0]
