"""From one scan file to its labelled twin."""

import contextlib
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import skerry as sk
from skerry.scans._columns import Wanted, points_for
from skerry.scans._errors import naming
from skerry.scans._field import Field
from skerry.scans._npy import write_npy
from skerry.scans._options import Options
from skerry.scans._output import Sign, check_output, has_same_bytes, version_of, writing
from skerry.scans._pcd import write_pcd
from skerry.scans._place import check_place
from skerry.scans._ply import write_ply
from skerry.scans._read import SUFFIXES, Columns, Units, open_scan
from skerry.scans._scan import Column, Labels, Scan, find_field
from skerry.scans._tiles import TILE_SIZE, Progress, label_points, settings_of

LABELS_ALONE = ".u8"
_CONVERTERS = {".ply": write_ply, ".pcd": write_pcd, ".npy": write_npy}
_ALIKE = {(".las", ".laz"), (".laz", ".las"), (".bin", ".npy")}


def label_file(
    network: sk.Network,
    scan: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    field: str = "label",
    codes: Sequence[int] | None = None,
    overwrite: bool = False,
    columns: Columns = None,
    origin: Sequence[float] | None = None,
    units: Units | None = None,
    tile_size: int = TILE_SIZE,
    progress: Progress = float,
) -> Labels:
    """Writes the scan with its labels as `field`, and returns them as the classes' numbers.

    The output's extension is the scan's, or .ply, .pcd, .npy, or .u8 for the labels alone. Only
    with `overwrite` may the output exist, or `field` be one that the scan has. `codes` are written
    in place of the classes' numbers; the field `classification` takes the network's by default.
    `columns` is the width of a .bin file, or the names of a table's columns. `origin`, in the
    file's coordinates, is taken from x, y and z before the network sees them. `units` stand in for
    the file's coordinate system. Errors are `ValueError`s that name the file.
    """
    source, settings = Path(scan), settings_of(network)
    options = Options(field, codes, overwrite, columns, origin, units, tile_size)
    twin = Twin(network, source, Path(output), options)
    with naming(source):
        points = points_for(Wanted.by(settings), twin.scan, options)
        check_place(points, settings, origin)
        labels = label_points(network, points, tile_size, progress)
    del points
    twin.write(labels)
    return labels


class Twin:
    """A scan's labelled output. Making one checks all that can be checked before the work."""

    def __init__(
        self,
        network: sk.Network,
        source: Path,
        target: Path,
        options: Options,
        keeps_equal: bool = False,
    ) -> None:
        self._target, self._suffix = target, target.suffix.lower()
        self._overwrite, self._keeps_equal = options.overwrite, keeps_equal
        with naming(source):
            self._writer = Field(network, options.field, options.codes)
            self.version = version_of(source)
            self._is_alike = _check_formats(source, target, options.overwrite)
            self.scan = open_scan(source, options.columns)
            self._field = field = find_field(self.scan.fields, options.field) or options.field
            if self._suffix != LABELS_ALONE:
                if field in self.scan.fields and not options.overwrite:
                    raise ValueError(
                        f"it has a field '{field}': name another with --field, or give --overwrite"
                    )
                self._writer.check_room(self.scan, field)
            self.missing_companions = _companions(self.scan, target) if self._is_alike else {}
        for path in (target, *self.missing_companions):
            with naming(path):
                check_output(path, options.overwrite or (keeps_equal and path == target))

    def write(self, labels: Labels, sign: Sign | None = None) -> None:
        source, overwrite = self.scan.path, self._overwrite
        with naming(source):
            field = None if self._suffix == LABELS_ALONE else self._field
            values = self._writer.values(labels, self.scan, field)
        with naming(self._target), contextlib.ExitStack() as outputs:
            output = writing(self._target, overwrite, source, self._keeps_equal, sign)
            file = outputs.enter_context(output)
            _write(file, self.scan, self._suffix, self._is_alike, self._field, values)
            file.flush()  # A full disk shows now, before a companion is in place.
            for copy, original in self.missing_companions.items():
                with original.open("rb") as data:
                    output = writing(copy, overwrite, original, keeps_equal=True)
                    shutil.copyfileobj(data, outputs.enter_context(output))
            if version_of(source) != self.version:
                raise ValueError(f"{source} changed while it was being labelled")


def _check_formats(source: Path, target: Path, overwrite: bool) -> bool:
    """Whether the scan writes the output itself, with all that it has."""
    old, new = source.suffix.lower(), target.suffix.lower()
    if old not in SUFFIXES:
        raise ValueError(f"a scan's extension must be one of {', '.join(SUFFIXES)}")
    is_alike, others = old == new or (old, new) in _ALIKE, [*_CONVERTERS, LABELS_ALONE]
    if not is_alike and new not in others:
        raise ValueError(
            f"its output must be of its own format or {', '.join(others)}, got {target}"
        )
    if target.exists() and target.samefile(source):
        if old != new:
            raise ValueError(f"its output, {target}, is a link to it")
        if not overwrite:
            raise ValueError("its output would replace it: give --overwrite to allow that")
    return is_alike


def _companions(scan: Scan, target: Path) -> dict[Path, Path]:
    """The copies that the output still needs beside it, each with its original."""
    copies = {target.with_suffix(path.suffix): path for path in scan.companions()}
    return {
        copy: path
        for copy, path in copies.items()
        if not (copy.exists() and (copy.samefile(path) or has_same_bytes(copy, path)))
    }


def _write(
    file: BinaryIO, scan: Scan, suffix: str, is_alike: bool, field: str, values: Column
) -> None:
    if is_alike:
        scan.write(file, suffix, field, values)
    elif suffix == LABELS_ALONE:
        file.write(values.tobytes())
    else:
        _CONVERTERS[suffix](file, scan, field, values)
