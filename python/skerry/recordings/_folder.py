"""ROS 2 bags: a folder with metadata.yaml, and one file of messages or several."""

import collections
import contextlib
import copy
import io
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from skerry.recordings._compression import zstd
from skerry.recordings._mcap import McapFile
from skerry.recordings._recording import Addition, Bytes, Recording, RecordingFile, Topic, topic_of
from skerry.recordings._sqlite import SqliteFile
from skerry.scans._output import _unwinding_on_signals
from skerry.scans._splice import BLOCK_BYTES

METADATA = "metadata.yaml"
_STORAGES: dict[str, Callable[[Path], RecordingFile]] = {"sqlite3": SqliteFile, "mcap": McapFile}
_HUMBLE, _QOS_AS_LIST, _NEWEST = 5, 9, 9  # Versions of the metadata.


def _yaml() -> Any:
    """Keeps the order, the quotes and the comments of what it has read."""
    from ruamel.yaml import YAML

    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, 1 << 20
    yaml.indent(mapping=2, sequence=4, offset=2)
    return yaml


def _topic(entry: Any) -> Topic:
    described = entry["topic_metadata"]
    return topic_of(*(str(described[key]) for key in ("name", "type", "serialization_format")))


class BagFolder(Recording):
    def __init__(self, path: Path) -> None:
        from ruamel.yaml.error import YAMLError

        self.path, self.topics = path, collections.Counter()
        try:
            self._document = _yaml().load((path / METADATA).read_bytes())
            about = self._document["rosbag2_bagfile_information"]
            self._names = [PurePosixPath(name).name for name in about["relative_file_paths"]]
            for entry in about["topics_with_message_count"]:
                self.topics[_topic(entry)] += int(entry["message_count"])
            version, storage = int(about["version"]), str(about["storage_identifier"])
        except (YAMLError, KeyError, TypeError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else "it cannot be read"
            raise ValueError(f"its {METADATA} is damaged: {cause}") from error
        if version > _NEWEST:
            raise ValueError(f"it is a bag of version {version}, and the newest known is {_NEWEST}")
        if storage not in _STORAGES:
            raise ValueError(f"it is stored as '{storage}', and only sqlite3 and mcap are read")
        self._open, self.is_before_humble = _STORAGES[storage], version < _HUMBLE
        mode = str(about.get("compression_mode") or "none").lower()
        if mode != "none" and (name := about.get("compression_format")) != "zstd":
            raise ValueError(f"it is compressed with '{name}', and only zstd is read")
        self._is_packed = mode == "file"
        if absent := [name for name in self._names if not (path / name).is_file()]:
            raise ValueError(f"its {METADATA} lists {absent[0]}, which is not there")

    def files(self) -> list[Path]:
        return [self.path / name for name in (METADATA, *self._names)]

    @contextlib.contextmanager
    def _part(self, name: str, scratch: Path | None) -> Iterator[RecordingFile]:
        with contextlib.ExitStack() as stack:
            path = self.path / name
            try:
                if self._is_packed:
                    plain = stack.enter_context(tempfile.NamedTemporaryFile(dir=scratch))
                    shutil.copyfileobj(stack.enter_context(zstd().open(path)), plain, BLOCK_BYTES)
                    plain.flush()
                    path = Path(plain.name)
                yield self._open(path)
            except (ValueError, EOFError, zstd().ZstdError) as error:
                raise ValueError(f"{name}: {error}") from error

    def messages(self, topic: Topic) -> Iterator[tuple[int, Bytes]]:
        for name in self._names:
            with self._part(name, None) as part:
                yield from part.messages(topic)

    def check_target(self, target: Path, overwrite: bool) -> None:
        if not target.parent.is_dir():
            raise ValueError(f"its folder, {target.parent}, does not exist")
        if self.path.resolve() in target.resolve().parents:
            raise ValueError(f"it would be inside the bag {self.path}")
        if not os.path.lexists(target) or (target.is_dir() and not any(target.iterdir())):
            return
        if not overwrite:
            raise ValueError("it exists: give --overwrite to replace it")
        if not (target / METADATA).is_file():
            raise ValueError("it exists, and is not a ROS 2 bag")
        replaced = BagFolder(target).files()
        for path in target.rglob("*"):
            if path not in replaced and not os.path.lexists(self.path / path.relative_to(target)):
                raise ValueError(f"replacing it would remove {path}, which is no part of the bag")

    @contextlib.contextmanager
    def saving(self, target: Path, overwrite: bool, added: Addition) -> Iterator[None]:
        final = target.resolve()  # A symbolic link stays one.
        with (
            _unwinding_on_signals(),
            tempfile.TemporaryDirectory(".partial", ".skerry-", final.parent) as scratch,
        ):
            bag, old = Path(scratch, "new"), Path(scratch, "old")
            bag.mkdir(self.path.stat().st_mode & 0o077 | 0o700)
            self._write(bag, final.name, added)
            yield
            self.check_target(target, overwrite)
            try:
                if overwrite and final.exists():
                    shutil.copymode(final, bag)
                    for path in filter(Path.is_file, bag.iterdir()):
                        with path.open("rb") as file:  # Or a power cut could leave neither bag.
                            os.fsync(file.fileno())
                    final.rename(old)
                bag.rename(final)
            finally:
                if old.exists() and not final.exists():
                    old.rename(final)

    def _write(self, bag: Path, name: str, added: Addition) -> None:
        for path in self.files():
            (bag / path.name).touch(path.stat().st_mode & 0o066 | 0o600)
        for path in set(self.path.iterdir()) - set(self.files()):  # Calibrations and notes.
            if path.is_dir() and not path.is_symlink():
                shutil.copytree(path, bag / path.name, symlinks=True)
            elif not path.name.endswith(
                tuple(f"{n}-{end}" for n in self._names for end in ("wal", "shm"))
            ):
                shutil.copy2(path, bag / path.name, follow_symlinks=False)
        counts = {each: self._write_part(each, bag, added) for each in self._names}
        text = io.StringIO()
        _yaml().dump(self._metadata(name, added, counts), text)
        (bag / METADATA).write_text(text.getvalue(), "utf-8")

    def _write_part(self, name: str, bag: Path, added: Addition) -> int:
        """Gives the number of new messages."""
        with self._part(name, bag.parent) as part:
            part.write_to(bag.parent / "plain" if self._is_packed else bag / name, added)
        if self._is_packed:
            with (bag.parent / "plain").open("rb") as plain, zstd().open(bag / name, "wb") as file:
                shutil.copyfileobj(plain, file, BLOCK_BYTES)
        return part.topics[added.source]

    def _metadata(self, name: str, added: Addition, counts: dict[str, int]) -> Any:
        document = copy.deepcopy(self._document)
        about = document["rosbag2_bagfile_information"]
        entries = about["topics_with_message_count"]
        source = next(entry for entry in entries if _topic(entry) == added.source)
        described = copy.deepcopy(dict(source["topic_metadata"])) | {"name": added.name}
        if (definition := added.definition) is not None:
            changes: dict[str, Any] = {
                "type": definition.name,
                "type_description_hash": definition.digest,
            }
            changes["offered_qos_profiles"] = [] if about["version"] >= _QOS_AS_LIST else ""
            described = {key: changes.get(key, value) for key, value in described.items()}
        entries.append({"topic_metadata": described, "message_count": sum(counts.values())})
        about["message_count"] += sum(counts.values())
        for entry in about.get("files") or []:
            entry["message_count"] += counts.get(PurePosixPath(entry["path"]).name, 0)
        if about["version"] < 4:  # Those paths start with the bag's own name.
            paths = about["relative_file_paths"]
            paths[:] = [f"{name}/{PurePosixPath(p).name}" if "/" in p else p for p in paths]
        return document
