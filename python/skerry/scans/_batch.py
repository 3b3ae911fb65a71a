"""Which scans a command names, and where the output of each goes."""

import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path

from skerry.scans._label import LABELS_ALONE
from skerry.scans._read import SUFFIXES


@dataclasses.dataclass
class Batch:
    outputs: dict[Path, Path] = dataclasses.field(default_factory=dict)  # By scan.
    folder: Path | None = None  # Unless the one output was named.
    left_out: dict[Path, str] = dataclasses.field(default_factory=dict)  # With the reason.
    unreadable: dict[Path, str] = dataclasses.field(default_factory=dict)


def plan(given: list[Path], output: str) -> Batch:
    batch, target = Batch(), Path(output)
    names: dict[Path, Path] = {}
    for path in given:
        if path.is_dir():
            for scan in _scans_in(path, target, batch, []):
                names.setdefault(scan, scan.relative_to(path))
        else:
            names.setdefault(path, Path(path.name))
    is_file_name = target.suffix.lower() in (*SUFFIXES, LABELS_ALONE) or target.exists()
    is_file_name = is_file_name or (target.suffix != "" and list(names) == given[:1])
    if target.is_dir() or output.endswith("/") or not is_file_name:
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
        if not is_folder and path.suffix.lower() in SUFFIXES:
            yield path
        elif not is_folder:
            batch.left_out[path] = "its format is not read"
        elif output.is_dir() and path.samefile(output):
            batch.left_out[path] = "it is the folder of the outputs"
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
