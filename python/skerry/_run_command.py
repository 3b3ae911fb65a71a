"""`skerry run`: many scans, of which some may fail."""

import argparse
import contextlib
import importlib.util
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import skerry as sk
from skerry.scans._label import SUFFIXES, label_file
from skerry.scans._tiles import TILE_SIZE, settings_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("scans", metavar="SCAN", nargs="+", type=Path, help=f"{', '.join(SUFFIXES)}, or a folder")
    add("-o", "--output", metavar="OUT", required=True, help="a file, or for many scans a folder")
    add("--field", default="label", help="the name of the labels in the output (label)")
    add("--overwrite", action="store_true", help="allow replacing a scan, or a field that it has")
    add("--columns", type=int, help="the float32 values per point in a .bin file (4)")
    add("--origin", type=float, nargs=3, metavar=("X", "Y", "Z"), help="taken from each point")
    add("--tile-size", type=int, default=TILE_SIZE, help=f"voxels in a tile ({TILE_SIZE})")
    add("--device", help="cpu or cuda")
    add("--precision", choices=["float32", "bfloat16", "float16"], help="by default as stored")


def _plan(given: list[Path], output: str) -> list[tuple[Path, Path]]:
    """Each scan with its output."""
    scans: list[Path] = []
    for path in dict.fromkeys(given):
        inside = sorted(path.iterdir()) if path.is_dir() else None
        scans += [path] if inside is None else [p for p in inside if p.suffix.lower() in SUFFIXES]
    if not scans:
        raise ValueError(f"{given[0]}: the folder has no scans")
    folder = Path(output)
    if not (folder.is_dir() or output.endswith("/")):
        if folder.suffix.lower() in (*SUFFIXES, ".u8") or folder.exists():
            if len(scans) > 1:
                raise ValueError(f"{len(scans)} scans need a folder as the output, got {output}")
            return [(scans[0], folder)]
        if len(scans) == 1 and folder.suffix and not given[0].is_dir():
            return [(scans[0], folder)]
    owners: dict[str, Path] = {}
    for scan in scans:
        if owners.setdefault(scan.name, scan) != scan:
            raise ValueError(f"{owners[scan.name]} and {scan} would have the same output")
    folder.mkdir(parents=True, exist_ok=True)
    return [(scan, folder / scan.name) for scan in owners.values()]


@contextlib.contextmanager
def _progress_bar(scans: int) -> Iterator[Any]:
    if importlib.util.find_spec("tqdm") is None:
        yield None
        return
    from tqdm import tqdm

    layout = "{percentage:3.0f}%|{bar}| {n:.1f}/{total} scans [{elapsed}<{remaining}]"
    with tqdm(total=scans, bar_format=layout, delay=0 if scans > 1 else 2, leave=scans > 1) as bar:
        yield bar


def _summary(labels: Any, classes: list[str]) -> str:
    names = dict(enumerate(classes)) | {sk.UNLABELLED: f"unlabelled ({sk.UNLABELLED})"}
    found = zip(*np.unique(labels, return_counts=True), strict=True)
    counts = [f"{count} {names.get(label, f'of class {label}')}" for label, count in found]
    return f"{len(labels)} points: {', '.join(counts)}".removesuffix(": ")


def run(options: argparse.Namespace) -> int:
    network = sk.Network.load(options.model, options.device, options.precision)
    try:
        classes = settings_of(network).classes
    except ValueError as error:
        raise ValueError(f"{options.model}: {error}") from None
    if options.columns is not None and options.columns < 3:
        raise ValueError(f"--columns must be at least 3, got {options.columns}")
    names = ("field", "overwrite", "columns", "origin", "tile_size")
    settings = {name: getattr(options, name) for name in names}
    jobs, failures = _plan(options.scans, options.output), 0
    with _progress_bar(len(jobs)) as bar:
        say = print if bar is None else bar.write
        for number, (scan, output) in enumerate(jobs, 1):
            if bar is not None:
                # Short of the whole, since the writing is still to come.
                settings["progress"] = lambda share: bar.update(0.9 * share)
            try:
                say(f"{output}: {_summary(label_file(network, scan, output, **settings), classes)}")
            except ValueError as error:
                failures += 1
                say(f"skerry: {error}", file=sys.stderr)
            if bar is not None:
                bar.update(number - bar.n)
    if failures and len(jobs) > 1:
        print(f"skerry: {failures} of {len(jobs)} scans failed", file=sys.stderr)
    return 1 if failures else 0
