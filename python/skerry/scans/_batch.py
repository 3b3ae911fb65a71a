"""Which scans a command names, and where the output of each goes."""

import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path

from skerry import recordings
from skerry.recordings import is_recording
from skerry.scans._box_files import BOX_FORMATS
from skerry.scans._label import LABELS_ALONE
from skerry.scans._read import FOLDER_SUFFIXES, SUFFIXES
from skerry.scans._receipt import RECEIPT_SUFFIX

_OUTPUT_SUFFIXES = (*SUFFIXES, *recordings.SUFFIXES, *BOX_FORMATS, LABELS_ALONE)


@dataclasses.dataclass
class Batch:
    outputs: dict[Path, Path] = dataclasses.field(default_factory=dict)  # By scan.
    folder: Path | None = None  # Unless the one output was named.
    left_out: dict[Path, str] = dataclasses.field(default_factory=dict)  # With the reason.
    unreadable: dict[Path, str] = dataclasses.field(default_factory=dict)


def plan(given: list[Path], output: str, box_suffix: str | None) -> Batch:
    """In a folder an output has its scan's name, with `box_suffix` if it holds boxes."""
    batch, target = Batch(), Path(output)
    names: dict[Path, Path] = {}
    for path in given:
        if path.is_dir() and not is_recording(path):
            for scan in _scans_in(path, target, batch, []):
                names.setdefault(scan, scan.relative_to(path))
        else:
            names.setdefault(path, Path(os.path.basename(os.path.abspath(path))))
    if box_suffix is not None:
        names = {s: n if is_recording(s) else n.with_suffix(box_suffix) for s, n in names.items()}
    is_alone = list(names) == given[:1]
    is_file_name = target.suffix.lower() in _OUTPUT_SUFFIXES or target.exists()
    # A ROS 2 bag is a folder, whose name needs no extension.
    is_file_name = is_file_name or (is_alone and (target.suffix != "" or given[0].is_dir()))
    is_folder = target.is_dir() and not is_recording(target)
    if is_folder or output.endswith("/") or not is_file_name:
        batch.folder = target
    elif len(names) > 1:
        raise ValueError(f"{len(names)} scans need a folder as the output, got {output}")
    _assign(
        batch, {scan: target / name if batch.folder else target for scan, name in names.items()}
    )
    return batch


def _scans_in(folder: Path, output: Path, batch: Batch, above: list[Path]) -> Iterator[Path]:
    above = [*above, folder.resolve()]
    try:
        paths = {path: path.is_dir() for path in sorted(folder.iterdir())}
    except OSError as error:
        batch.unreadable[folder] = str(error.strerror)
        return
    for path, is_folder in paths.items():
        suffix = "" if is_folder else path.suffix.lower()
        if is_folder and output.is_dir() and os.path.realpath(path) == os.path.realpath(output):
            batch.left_out[path] = "it is the folder of the outputs"
        elif suffix in FOLDER_SUFFIXES or is_recording(path):
            yield path
        elif suffix in SUFFIXES:
            batch.left_out[path] = f"a {suffix} file is read only if it is named itself"
        elif not is_folder:
            if suffix != RECEIPT_SUFFIX:
                batch.left_out[path] = "its format is not read"
        elif any(each.is_relative_to(path.resolve()) for each in above):
            batch.left_out[path] = "it is a link to a folder above it"
        else:
            yield from _scans_in(path, output, batch, above)


def _assign(batch: Batch, outputs: dict[Path, Path]) -> None:
    """No scan's output may be another's, or another scan."""
    scans = {os.path.realpath(scan): scan for scan in outputs}
    owners: dict[str, Path] = {}
    for scan, output in outputs.items():
        source, target = os.path.realpath(scan), os.path.realpath(output)
        if target in scans and target != source:
            raise ValueError(f"the output of {scan} would replace the scan {scans[target]}")
        if (owner := owners.setdefault(target, scan)) == scan:
            batch.outputs[scan] = output
        elif os.path.realpath(owner) == source:
            batch.left_out[scan] = f"it is the same file as {owner}"
        else:
            raise ValueError(f"{owner} and {scan} would have the same output")
