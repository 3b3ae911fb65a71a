"""From one scan file to its labelled twin."""

import contextlib
import os
import re
import secrets
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import skerry as sk
from skerry.scans._arrays import NumpyScan, RawScan
from skerry.scans._clouds import PcdScan, PlyScan, write_pcd, write_ply
from skerry.scans._las import LasScan
from skerry.scans._scan import Labels, Scan, with_labels
from skerry.scans._tiles import TILE_SIZE, Progress, label_voxels, settings_of, voxelize

SUFFIXES = (".bin", ".npy", ".ply", ".pcd", ".las", ".laz")
_FROM_ANY = (".ply", ".pcd", ".npy", ".u8")


def label_file(
    network: sk.Network,
    scan: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    field: str = "label",
    overwrite: bool = False,
    columns: int | None = None,
    origin: Sequence[float] | None = None,
    tile_size: int = TILE_SIZE,
    progress: Progress = float,
) -> Labels:
    """Writes the scan with its labels as `field`, and returns them.

    The output's extension is the scan's, or .ply, .pcd, .npy, or .u8 for the labels alone. Only
    with `overwrite` may it be the scan itself, or `field` be one that the scan has. `columns` is
    the width of a .bin file. `origin` is taken from x, y and z before the network sees them. Errors
    are `ValueError`s that name the file.
    """
    source, target = Path(scan), Path(output)
    settings = settings_of(network)
    with _naming(source):
        _check_output(source, target, field, overwrite)
        opened = _open(source, columns)
        if field in opened.fields and target.suffix.lower() != ".u8" and not overwrite:
            raise ValueError(
                f"it has a field '{field}': name another with --field, or give --overwrite"
            )
        voxels = voxelize(network, _read(opened, settings.columns, origin), tile_size)
        if settings.bounds and opened.count > 0 and len(voxels.coords) == 0:
            raise ValueError(
                f"no point is within the model's bounds {settings.bounds}: give --origin"
            )
        labels = label_voxels(network, voxels, tile_size, progress)
        del voxels
    with _naming(target), _replacing(target) as partial:
        _write(
            opened,
            _format_of(source) == _format_of(target),
            partial,
            target.suffix.lower(),
            field,
            labels,
        )
    return labels


def read_points(
    scan: str | os.PathLike[str],
    fields: Sequence[str] | None = None,
    *,
    columns: int | None = None,
    origin: Sequence[float] | None = None,
) -> NDArray[Any]:
    """[points, fields], by default with all of them: in float32 if that loses nothing.

    For `Network.voxelize` and `Network.label`, give `network.scan.columns`. A file with an unknown
    extension is read as a .bin.
    """
    with _naming(Path(scan)):
        opened = _open(Path(scan), columns, is_raw_by_default=True)
        return _read(opened, opened.fields if fields is None else list(fields), origin)


@contextlib.contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise ValueError(
            f"{path}: this format needs {error.name}: pip install 'skerry[scans]'"
        ) from error
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror or error}") from error
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
    except Exception as error:  # Each library has its own, and lets others through.
        raise ValueError(f"{path}: {type(error).__name__}: {error}") from error


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    partial = path.with_name(f".skerry-{secrets.token_hex(4)}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _format_of(path: Path) -> str:
    return path.suffix.lower().replace(".laz", ".las")


def _check_output(source: Path, target: Path, field: str, overwrite: bool) -> None:
    if not re.fullmatch(r"[A-Za-z_]\w{0,31}", field, re.ASCII):
        raise ValueError(f"the field's name must be up to 32 letters, digits and _, got {field!r}")
    if _format_of(target) not in (_format_of(source), *_FROM_ANY):
        raise ValueError(
            f"its output must be of its own format or {', '.join(_FROM_ANY)}, got {target}"
        )
    if not target.parent.is_dir():
        raise ValueError(f"the folder of its output, {target.parent}, does not exist")
    if target.exists() and target.samefile(source) and not overwrite:
        raise ValueError("its output would replace it: give --overwrite to allow that")


def _open(path: Path, columns: int | None, is_raw_by_default: bool = False) -> Scan:
    if path.stat().st_size == 0:
        raise ValueError("the file is empty")
    if _format_of(path) == ".bin" or (is_raw_by_default and _format_of(path) not in SUFFIXES):
        return RawScan(path, columns)
    readers: dict[str, Any] = {".npy": NumpyScan, ".ply": PlyScan, ".pcd": PcdScan, ".las": LasScan}
    if _format_of(path) not in readers:
        raise ValueError(f"a scan's extension must be one of {', '.join(SUFFIXES)}")
    scan: Scan = readers[_format_of(path)](path)
    return scan


def _read(scan: Scan, wanted: list[str], origin: Sequence[float] | None) -> NDArray[Any]:
    by_lower_case = {name.lower(): name for name in scan.fields}
    names = [name if name in scan.fields else by_lower_case.get(name.lower()) for name in wanted]
    if None in names:
        missing, present = wanted[names.index(None)], ", ".join(scan.fields)
        raise ValueError(f"the field '{missing}' is needed, and the file has only {present}")
    points, done, fits_float32 = np.empty((scan.count, len(names))), 0, True
    for chunk in scan.chunks():
        part = points[done : (done := done + len(chunk))]
        for column, name in enumerate(names):
            part[:, column] = chunk[str(name)]
        part[:, :3] -= 0 if origin is None else origin
        with np.errstate(over="ignore"):
            fits_float32 = fits_float32 and np.array_equal(part, part.astype(np.float32), True)
    # The same numbers then fall into the same cells, whichever type the file gave them.
    return points.astype(np.float32) if fits_float32 else points


def _write(scan: Scan, is_alike: bool, path: Path, suffix: str, field: str, labels: Labels) -> None:
    if is_alike or (suffix == ".npy" and isinstance(scan, RawScan)):
        scan.write(path, suffix, field, labels)
    elif suffix == ".u8":
        path.write_bytes(labels.tobytes())
    elif suffix == ".npy":
        with path.open("wb") as file:
            np.save(file, with_labels(scan.chunks(), field, labels), allow_pickle=False)
    else:
        (write_ply if suffix == ".ply" else write_pcd)(
            path, with_labels(scan.chunks(), field, labels)
        )
