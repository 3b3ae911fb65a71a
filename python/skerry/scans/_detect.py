"""From one scan file to the file of its boxes."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import skerry as sk
from skerry.scans._box_files import BOX_FORMATS, BoxTable
from skerry.scans._box_places import in_own_coordinates
from skerry.scans._detector_points import detector_points, open_for_detector
from skerry.scans._errors import naming
from skerry.scans._options import Options
from skerry.scans._output import Sign, check_output, version_of, writing
from skerry.scans._place import check_place
from skerry.scans._read import SUFFIXES, Columns, Units
from skerry.scans._tiles import grid_of

_BOX_COLUMNS = ("x", "y", "z", "length", "width", "height", "heading")


def detect_file(
    network: sk.Network,
    scan: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    columns: Columns = None,
    origin: Sequence[float] | None = None,
    units: Units | None = None,
) -> list[dict[str, Any]]:
    """Writes the scan's boxes as .json or .csv, and returns them as the JSON file has them.

    They are in the file's own coordinates and units. The other arguments are `label_file`'s.
    """
    options = Options(overwrite=overwrite, columns=columns, origin=origin, units=units)
    table = write_boxes(network, Path(scan), Path(output), options).table
    return [dict(zip(table.columns, row, strict=True)) for row in table.rows]


@dataclasses.dataclass(frozen=True)
class Found:
    table: BoxTable
    points: NDArray[Any]  # As the network saw them, and so are the boxes.
    boxes: NDArray[np.float32]
    labels: NDArray[np.int64]


def write_boxes(
    network: sk.Network,
    source: Path,
    target: Path,
    options: Options,
    keeps_equal: bool = False,
    sign: Sign | None = None,
) -> Found:
    settings = grid_of(network)
    with naming(source):
        version = version_of(source)
        _check_formats(source, target)
        scan = open_for_detector(source, settings.columns, options.columns)
    with naming(target):
        check_output(target, options.overwrite or keeps_equal)
    with naming(source):
        points = detector_points(
            scan, settings.columns, settings.used_columns, options.origin, options.units
        )
        check_place(points, settings, options.origin)
        found = network.detect(sk.asarray(points, device=network.device))
        boxes, scores, labels = (
            np.asarray(sk.asarray(part, device="cpu"))
            for part in (found.boxes, found.scores, found.labels)
        )
        own = in_own_coordinates(boxes, scan, options)
    names, rows = dict(enumerate(settings.classes)), []
    for label, score, box in zip(labels.tolist(), scores, own.tolist(), strict=True):
        rows.append([names.get(label, f"class {label}"), label, float(str(score)), *box])
    table = BoxTable(source.name, settings.classes, _columns(boxes.shape[1]), rows)
    with naming(target), writing(target, options.overwrite, source, keeps_equal, sign) as file:
        file.write(BOX_FORMATS[target.suffix.lower()](table))
        if version_of(source) != version:
            raise ValueError(f"{source} changed while it was being read")
    return Found(table, points, boxes, labels)


def _columns(width: int) -> list[str]:
    named = [*_BOX_COLUMNS, *(("vx", "vy") if width >= 9 else ())]
    return ["class", "label", "score", *named, *(f"value{n}" for n in range(len(named), width))]


def _check_formats(source: Path, target: Path) -> None:
    if source.suffix.lower() not in SUFFIXES:
        raise ValueError(f"a scan's extension must be one of {', '.join(SUFFIXES)}")
    if target.suffix.lower() not in BOX_FORMATS:
        raise ValueError(f"its boxes must go into a .json or .csv file, got {target}")
    if target.exists() and target.samefile(source):
        raise ValueError("its boxes would replace it: name another output")
