"""From one scan file to its labelled twin."""

import contextlib
import filecmp
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

import skerry as sk
from skerry.scans._errors import naming
from skerry.scans._field import Field
from skerry.scans._npy import write_npy
from skerry.scans._output import check_output, writing
from skerry.scans._pcd import write_pcd
from skerry.scans._ply import write_ply
from skerry.scans._read import SUFFIXES, Units, open_scan, points_of
from skerry.scans._scan import AXES, Column, Labels, Scan, find_field, spans
from skerry.scans._tiles import TILE_SIZE, Progress, label_points, settings_of

LABELS_ALONE = ".u8"
_CONVERTERS = {".ply": write_ply, ".pcd": write_pcd, ".npy": write_npy}
_ALIKE = {(".las", ".laz"), (".laz", ".las"), (".bin", ".npy")}

# Metres from zero to the nearest points. A sensor's own frame has zero in their midst.
_FAR = 100


def label_file(
    network: sk.Network,
    scan: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    field: str = "label",
    codes: Sequence[int] | None = None,
    overwrite: bool = False,
    columns: int | None = None,
    origin: Sequence[float] | None = None,
    units: Units | None = None,
    tile_size: int = TILE_SIZE,
    progress: Progress = float,
) -> Labels:
    """Writes the scan with its labels as `field`, and returns them as the classes' numbers.

    The output's extension is the scan's, or .ply, .pcd, .npy, or .u8 for the labels alone. Only
    with `overwrite` may the output exist, or `field` be one that the scan has. `codes` are written
    in place of the classes' numbers; the field `classification` takes the network's by default.
    `columns` is the width of a .bin file. `origin`, in the file's coordinates, is taken from x, y
    and z before the network sees them. `units` stand in for the file's coordinate system. Errors
    are `ValueError`s that name the file.
    """
    source, target, settings = Path(scan), Path(output), settings_of(network)
    suffix = target.suffix.lower()
    with naming(source):
        writer, version = Field(network, field, codes), _version_of(source)
        is_alike = _check_formats(source, target, overwrite)
        opened = open_scan(source, columns)
        field = find_field(opened.fields, field) or field
        if suffix != LABELS_ALONE:
            if field in opened.fields and not overwrite:
                raise ValueError(
                    f"it has a field '{field}': name another with --field, or give --overwrite"
                )
            writer.check_room(opened, field)
        companions = _companions(opened, target) if is_alike else {}
    for path in (target, *companions):
        with naming(path):
            check_output(path, overwrite)
    with naming(source):
        points = points_of(opened, settings.columns, origin, units)
        _check_place(points, settings, origin)
        labels = label_points(network, points, tile_size, progress)
        del points
        values = writer.values(labels, opened, None if suffix == LABELS_ALONE else field)
    with naming(target), contextlib.ExitStack() as outputs:
        file = outputs.enter_context(writing(target, overwrite, source))
        _write(file, opened, suffix, is_alike, field, values)
        for copy, original in companions.items():
            with original.open("rb") as data:
                shutil.copyfileobj(data, outputs.enter_context(writing(copy, overwrite, original)))
        if _version_of(source) != version:
            raise ValueError(f"{source} changed while it was being labelled")
    return labels


def _version_of(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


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
        if not (copy.exists() and (copy.samefile(path) or filecmp.cmp(copy, path, shallow=False)))
    }


def _check_place(
    points: NDArray[Any], settings: sk.ScanSettings, origin: Sequence[float] | None
) -> None:
    """Refuses points that lie where the network's labels would mean nothing."""
    if settings.bounds:
        low, high = np.array(settings.bounds, points.dtype).reshape(2, 3)
        parts = (points[span, :3] for span in spans(len(points)))
        if len(points) and not any(((p >= low) & (p < high)).all(axis=1).any() for p in parts):
            raise ValueError(
                f"no point is within the model's bounds {settings.bounds}: give --origin"
            )
    elif origin is None:
        for column, name in enumerate(settings.columns):
            if name.lower() in AXES and name in settings.fields:
                _refuse_far(name, points[:: len(points) // 10_000 + 1, column])


def _refuse_far(axis: str, values: Column) -> None:
    values = values[np.isfinite(values)]
    # Scanners write points without a return as zeros, and those say nothing of where they stood.
    if len(values := values[values != 0]) == 0:
        return
    low, high = np.quantile(values, [0.01, 0.99])
    if (distance := max(low, -high)) > _FAR:
        raise ValueError(
            f"the model reads {axis} as a field, and the points lie {distance:.0f} m from zero: "
            "give --origin X Y Z, the place in the file's coordinates that is the model's zero"
        )


def _write(
    file: BinaryIO, scan: Scan, suffix: str, is_alike: bool, field: str, values: Column
) -> None:
    if is_alike:
        scan.write(file, suffix, field, values)
    elif suffix == LABELS_ALONE:
        file.write(values.tobytes())
    else:
        _CONVERTERS[suffix](file, scan, field, values)
