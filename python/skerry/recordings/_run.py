"""From a recording to its twin with one more topic."""

import dataclasses
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import skerry as sk
from skerry.recordings._clouds import check_ages, column_of, field_of, size_of, tidied, with_labels
from skerry.recordings._markers import MARKERS, markers_of
from skerry.recordings._messages import Codec
from skerry.recordings._read import SUFFIXES, choose_topic, is_same_name, open_recording
from skerry.recordings._recording import Addition, Bytes, Recording, Topic
from skerry.scans._errors import naming
from skerry.scans._field import Field, codes_in
from skerry.scans._output import version_of
from skerry.scans._place import check_place
from skerry.scans._scan import AXES
from skerry.scans._tiles import Progress, grid_of

_MAX_MISPLACED = 50  # A sensor may see nothing at first, but not for this many clouds.


@dataclasses.dataclass
class Summary:
    topic: str
    output_topic: str
    clouds: int = 0
    boxes: int | None = None  # None if the points were labelled.

    def __str__(self) -> str:
        found = "their labels" if self.boxes is None else f"{self.boxes} boxes"
        return f"{self.clouds} clouds of {self.topic}, with {found} on {self.output_topic}"


def run_recording(
    network: sk.Network,
    recording: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    topic: str | None = None,
    output_topic: str | None = None,
    field: str = "label",
    codes: Sequence[int] | None = None,
    overwrite: bool = False,
    progress: Progress = float,
) -> Summary:
    """Writes the recording with one more topic: labelled clouds, or a detector's boxes as markers.

    The output is of the recording's kind. `topic` is needed only if several have clouds. The new
    topic is by default the old one's name with /labelled or /boxes. `field`, `codes` and
    `overwrite` are as in `skerry.scans.label_file`. Errors are `ValueError`s that name the file.
    """
    source, target = Path(recording), Path(output)
    with naming(source):
        opened = open_recording(source)
        versions = list(map(version_of, opened.files()))
        _check_kind(source, target, overwrite)
        chosen = choose_topic(opened, topic)
        ending = "boxes" if network.is_detector else "labelled"
        summary = Summary(chosen.name, _new_name(opened, chosen, output_topic, ending))
        codec = Codec(chosen.encoding, opened.is_before_humble)
        model = _Model(network, codec, summary, field, codes, overwrite)
    with naming(target):
        opened.check_target(target, overwrite)

    def answer(data: Bytes) -> Bytes:
        summary.clouds += 1
        try:
            result = codec.encode(model(tidied(codec.decode_cloud(data))))
        except ValueError as error:
            raise ValueError(f"cloud {summary.clouds} of {chosen.name}: {error}") from error
        if summary.clouds <= opened.topics[chosen]:
            progress(1 / opened.topics[chosen])
        return result

    definition = codec.definition(MARKERS) if network.is_detector else None
    try:
        with opened.saving(
            target, overwrite, Addition(chosen, summary.output_topic, definition, answer)
        ):
            model.refuse_misplaced(1)
            if list(map(version_of, opened.files())) != versions:
                raise ValueError("it changed while it was being read")
    except Exception as error:
        with naming(target if isinstance(error, OSError) else source):
            raise
    return summary


def _check_kind(source: Path, target: Path, overwrite: bool) -> None:
    suffix = target.suffix.lower()
    if source.is_dir() and suffix in SUFFIXES and suffix != source.suffix.lower():
        raise ValueError(f"it is a folder, and so is its output, got {target}")
    if not source.is_dir() and suffix != source.suffix.lower():
        raise ValueError(f"its output must be a {source.suffix} file too, got {target}")
    if target.exists() and target.samefile(source) and not overwrite:
        raise ValueError("its output would replace it: give --overwrite to allow that")


def _new_name(recording: Recording, source: Topic, given: str | None, ending: str) -> str:
    if given is not None and not re.fullmatch(r"/?[A-Za-z]\w*(/[A-Za-z_]\w*)*", given, re.ASCII):
        raise ValueError(f"--output-topic must be a name such as /points/{ending}, got {given!r}")
    name = f"{source.name.rstrip('/')}/{ending}" if given is None else f"/{given.lstrip('/')}"
    if any(is_same_name(topic.name, name) for topic in recording.topics):
        raise ValueError(f"it has a topic {name}: name another with --output-topic")
    return name


def _on_host(tensor: sk.Tensor) -> NDArray[Any]:
    return np.asarray(sk.asarray(tensor, device="cpu"))


class _Model:
    """From a cloud to the message that answers it."""

    def __init__(
        self,
        network: sk.Network,
        codec: Codec,
        summary: Summary,
        field: str,
        codes: Sequence[int] | None,
        overwrite: bool,
    ) -> None:
        self._network, self._settings, self._codec = network, grid_of(network), codec
        self._summary, self._field, self._overwrite = summary, field, overwrite
        self._is_placed, self._misplaced = False, 0
        if not network.is_detector:
            Field(network, field, codes)  # Checks the name.
            written, self._codes = (
                codes_in(network, field, codes),
                np.full(256, sk.UNLABELLED, "u1"),
            )
            self._codes[: len(written)] = written
        elif codes is not None:
            raise ValueError("--codes is for labels, and the model finds boxes")
        else:
            summary.boxes = 0

    def __call__(self, cloud: Any) -> Any:
        if size_of(cloud):  # An empty cloud often has no fields either.
            check_ages(cloud, self._settings.used_columns)
        result = self._markers(cloud) if self._network.is_detector else self._labelled(cloud)
        if size_of(cloud) and not self._is_placed:
            self._note_place(cloud)
        return result

    def _labelled(self, cloud: Any) -> Any:
        if (old := field_of(cloud, self._field)) is not None and not self._overwrite:
            raise ValueError(
                f"it has a field '{old.name}': name another with --field, or give --overwrite"
            )
        labels = _on_host(self._network.label(cloud)) if size_of(cloud) else np.empty(0, np.uint8)
        return with_labels(self._codec, cloud, self._field, self._codes[labels])

    def _markers(self, cloud: Any) -> Any:
        nothing = np.empty((0, len(self._settings.columns)), np.float32)
        found = self._network.detect(
            cloud if size_of(cloud) else sk.asarray(nothing, device=self._network.device)
        )
        self._summary.boxes = (self._summary.boxes or 0) + len(found)
        boxes, scores, labels = map(_on_host, (found.boxes, found.scores, found.labels))
        return markers_of(self._codec, cloud.header, boxes, scores, labels, self._settings.classes)

    def _note_place(self, cloud: Any) -> None:
        points = np.column_stack([column_of(cloud, field_of(cloud, axis)) for axis in AXES])
        if len(points := points[np.isfinite(points).all(axis=1)].astype(np.float64)):
            try:
                check_place(points, self._settings, None)
                self._is_placed = True
            except ValueError:
                self._misplaced += 1
                self._frame = cloud.header.frame_id
        self.refuse_misplaced(_MAX_MISPLACED)

    def refuse_misplaced(self, limit: int) -> None:
        if not self._is_placed and self._misplaced >= limit:
            raise ValueError(
                f"its clouds, in the frame '{self._frame}', lie far from where the model expects "
                "points: it needs them in metres, in the frame of the sensor or the vehicle"
            )
