"""All that `skerry run` does with one file, in the command's own process or on a worker."""

import collections
import contextlib
import dataclasses
import functools
from pathlib import Path

import numpy as np

import skerry as sk
from skerry.recordings import is_recording, run_recording
from skerry.scans import _receipt
from skerry.scans._columns import Wanted, points_for
from skerry.scans._detect import write_boxes
from skerry.scans._errors import naming, printable
from skerry.scans._label import Twin
from skerry.scans._margins import Neighbourhood, Points
from skerry.scans._model import Model
from skerry.scans._options import Options
from skerry.scans._output import Sign, version_of
from skerry.scans._place import check_place
from skerry.scans._read import open_scan
from skerry.scans._scan import Labels, spans
from skerry.scans._sketch import Sketch, sketch_of
from skerry.scans._tiles import Progress, label_points, settings_of
from skerry.scans._truth import Confusion, Truth

_CHANGES = {
    "output": "it is not whole, or was changed after it was written",
    "model": "it came from another model, device, precision or release",
    "options": "it was made with other options",
    "input": "its input has changed",
    "neighbours": "its neighbours in the survey have changed",
}


@dataclasses.dataclass(frozen=True)
class Run:
    """What all the files of a command share."""

    model: Model
    options: Options
    finds_boxes: bool
    makes_folders: bool
    resumes: bool
    is_on_cluster: bool
    draws: bool
    truth: Truth | None


@dataclasses.dataclass(frozen=True)
class Outcome:
    summary: str
    sketch: Sketch | None = None
    confusion: Confusion | None = None


SKIPPED = Outcome("done before")


def version_if_any(path: Path) -> tuple[int, ...] | None:
    with contextlib.suppress(OSError):
        return version_of(path)
    return None


@dataclasses.dataclass(frozen=True)
class Job:
    run: Run
    source: Path
    target: Path
    target_at_start: tuple[int, ...] | None
    neighbourhood: Neighbourhood | None = None

    def __call__(self, *rims: Points | None, progress: Progress = float) -> Outcome:
        if self.run.makes_folders:
            with naming(self.target.parent):
                self.target.parent.mkdir(parents=True, exist_ok=True)
        network, sources = self.run.model.load(), self._sources()
        if self._is_done(sources):
            return SKIPPED
        # A hidden file beside the output is only for those who may well resume.
        may_add_file = self.run.resumes or self.run.is_on_cluster
        sign = functools.partial(_receipt.sign, self.target, sources, may_add_file)
        if is_recording(self.source):
            return self._play(network, sign, progress)
        if self.run.finds_boxes:
            return self._detect(network, sign)
        return self._label(network, sign, rims, progress)

    def is_done(self) -> bool:
        return self.target.exists() and self._is_done(self._sources())

    def _resumes(self) -> bool:
        """A worker may have died after it wrote the output, and before it said so."""
        is_retry = self.run.is_on_cluster and version_if_any(self.target) != self.target_at_start
        return (self.run.resumes or is_retry) and self.target.exists()

    def _sources(self) -> _receipt.Sources:
        run, files = self.run, [self.source]
        with naming(self.source):
            version_of(self.source)
            if self.source.suffix.lower() in (".las", ".laz"):
                files += open_scan(self.source, None).companions()
            # A pipe or a device is refused later, and must not be read here.
            digest = _receipt.digest_of_files(p for p in files if p.is_file() or p.is_dir())
        name = self.source.name if run.finds_boxes else None  # A file of boxes has it.
        options = run.options.shaping(is_recording(self.source))
        return {
            "model": run.model.digest,
            "options": _receipt.digest_of([options, name, self.target.suffix]),
            "input": digest,
            "neighbours": self.neighbourhood.digest if self.neighbourhood else "",
        }

    def _is_done(self, sources: _receipt.Sources) -> bool:
        """An output without a receipt is made again, and kept if its bytes are the same."""
        if not self._resumes():
            return False
        run, is_scan = self.run, not is_recording(self.source)
        with naming(self.target):
            if is_in_place := self.target.samefile(self.source):
                if run.finds_boxes and is_scan:  # That is refused.
                    return False
                sources = {name: digest for name, digest in sources.items() if name != "input"}
            changes = _receipt.changes(self.target, sources)
            if changes and not run.options.overwrite:
                raise ValueError(f"{_CHANGES[changes[0]]}: give --overwrite to replace it")
            was_replaced = is_in_place and version_if_any(self.target) != self.target_at_start
            if was_replaced and changes != []:
                raise ValueError("it has changed since the run began")
        if changes != [] or is_in_place or not is_scan:
            return changes == []
        if run.draws or run.truth is not None:  # Those need the results themselves.
            return False
        return run.finds_boxes or not self._twin(run.model.load()).missing_companions

    def _twin(self, network: sk.Network) -> Twin:
        return Twin(network, self.source, self.target, self.run.options, self._resumes())

    def _label(
        self, network: sk.Network, sign: Sign, rims: tuple[Points | None, ...], progress: Progress
    ) -> Outcome:
        options, truth, settings = self.run.options, self.run.truth, settings_of(network)
        twin = self._twin(network)
        with naming(self.source):
            if truth is not None:
                truth.field_in(twin.scan)
            if self.neighbourhood is None:
                points, own = points_for(Wanted.by(settings), twin.scan, options), slice(None)
                check_place(points, settings, options.origin)
            else:
                points, own = self.neighbourhood.gather(rims)
            labels = label_points(network, points, options.tile_size, progress)[own]
            sketch = sketch_of(points[own], labels) if self.run.draws else None
            blocks = _about_blocks(settings, len(points), options.tile_size)
            del points
            confusion = None if truth is None else truth.compare(twin.scan, labels)
        twin.write(labels, sign)
        return Outcome(_count_labels(labels, settings.classes) + blocks, sketch, confusion)

    def _detect(self, network: sk.Network, sign: Sign) -> Outcome:
        options, sketch = self.run.options, None
        found = write_boxes(network, self.source, self.target, options, self._resumes(), sign)
        if self.run.draws:
            boxes = np.column_stack([found.boxes[:, :7], found.labels])
            sketch = sketch_of(found.points, np.zeros(len(found.points), np.uint8), boxes)
        counts = collections.Counter(row[0] for row in found.table.rows).most_common()
        total = f"{len(found.labels)} {'box' if len(found.labels) == 1 else 'boxes'}"
        kinds = ", ".join(f"{count} {name}" for name, count in counts)
        return Outcome(printable(f"{total}: {kinds}".removesuffix(": ")), sketch)

    def _play(self, network: sk.Network, sign: Sign, progress: Progress) -> Outcome:
        options = self.run.options
        flags: dict[str, object] = {"--origin": options.origin, "--units": options.units}
        flags |= {"--columns": options.columns, "--truth": self.run.truth}
        if given := [
            flag for flag, value in (flags | {"--preview": self.run.draws}).items() if value
        ]:
            raise ValueError(printable(f"{self.source}: {given[0]} does not apply to a recording"))
        done = run_recording(
            network,
            self.source,
            self.target,
            topic=options.topic,
            output_topic=options.output_topic,
            field=options.field,
            codes=options.codes,
            overwrite=options.overwrite,
            progress=progress,
        )
        with naming(self.target):
            sign(self.target)
        return Outcome(str(done))


def _count_labels(labels: Labels, classes: list[str]) -> str:
    names = dict(enumerate(classes)) | {sk.UNLABELLED: f"unlabelled ({sk.UNLABELLED})"}
    totals = np.sum([np.bincount(labels[span], minlength=256) for span in spans(len(labels))], 0)
    counts = [f"{totals[n]} {names.get(n, f'of class {n}')}" for n in totals.nonzero()[0]]
    return f"{len(labels)} points: {', '.join(counts)}".removesuffix(": ")


def _about_blocks(settings: sk.ScanSettings, points: int, tile_size: int) -> str:
    if settings.block_margin is None or points <= tile_size:
        return ""
    margin = settings.block_margin * settings.voxel_size[0]
    return (
        f". The network's reach is the whole scan, so past {tile_size:,} voxels it labels blocks "
        f"of that size, which overlap by {margin:g} m"
    )
