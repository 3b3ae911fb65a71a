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
from skerry.scans._batch import Batch, plan
from skerry.scans._errors import naming, printable
from skerry.scans._field import Field
from skerry.scans._label import label_file
from skerry.scans._metres import UNITS, scaling
from skerry.scans._read import SUFFIXES, check_origin
from skerry.scans._tiles import TILE_SIZE, settings_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("scans", metavar="SCAN", nargs="+", type=Path, help=f"{', '.join(SUFFIXES)}, or a folder")
    add("-o", "--output", metavar="OUT", required=True, help="a file, or for many scans a folder")
    add("--field", default="label", help="the name of the labels in the output (label)")
    add("--codes", nargs="+", metavar="CODE", help="what is written for each class, as in 2,1,6")
    add("--overwrite", action="store_true", help="allow replacing a file, or a field of a scan")
    add("--columns", type=int, help="the float32 values per point in a .bin file (4)")
    add("--origin", type=float, nargs=3, metavar=("X", "Y", "Z"), help="taken from each point")
    add("--units", nargs="+", choices=UNITS, help="of x and y, and of z (the file's, or else m)")
    add("--tile-size", type=int, default=TILE_SIZE, help=f"voxels in a tile ({TILE_SIZE})")
    add("--device", help="cpu or cuda")
    add("--precision", choices=["float32", "bfloat16", "float16"], help="by default as stored")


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


def _settings(options: argparse.Namespace, network: sk.Network) -> dict[str, Any]:
    """The arguments of `label_file`. What would fail for every scan fails here, once."""
    names = ("field", "codes", "overwrite", "columns", "origin", "units", "tile_size")
    settings = {name: getattr(options, name) for name in names}
    if options.codes is not None:
        words = " ".join(options.codes).replace(",", " ").split()
        if not all(word.isdecimal() for word in words):
            raise ValueError(f"--codes must be whole numbers, got {' '.join(options.codes)}")
        settings["codes"] = [int(word) for word in words]
    if options.columns is not None and options.columns < 3:
        raise ValueError(f"--columns must be at least 3, got {options.columns}")
    if options.units is not None:
        scaling(options.units)
    check_origin(options.origin)
    Field(network, options.field, settings["codes"])
    return settings


def _label_all(network: sk.Network, batch: Batch, settings: dict[str, Any]) -> int:
    """Gives the number of scans that failed."""
    failures, classes = 0, settings_of(network).classes
    with _progress_bar(len(batch.outputs)) as bar:
        say = print if bar is None else bar.write
        if bar is not None:
            # Short of the whole, since the writing is still to come.
            settings["progress"] = lambda share: bar.update(0.9 * share)
        for number, (scan, output) in enumerate(batch.outputs.items(), 1):
            try:
                if batch.folder is not None:
                    with naming(output.parent):
                        output.parent.mkdir(parents=True, exist_ok=True)
                labels = label_file(network, scan, output, **settings)
                say(printable(f"{output}: {_summary(labels, classes)}"))
            except ValueError as error:
                failures += 1
                say(f"skerry: {error}", file=sys.stderr)
            if bar is not None:
                bar.update(number - bar.n)
    return failures


def run(options: argparse.Namespace) -> int:
    network = sk.Network.load(options.model, options.device, options.precision)
    with naming(options.model):
        settings_of(network)
    settings, batch = _settings(options, network), plan(options.scans, options.output)
    for path, reason in batch.left_out.items():
        print(printable(f"skerry: {path} is not labelled: {reason}"), file=sys.stderr)
    for path, reason in batch.unreadable.items():
        print(printable(f"skerry: {path}: {reason}"), file=sys.stderr)
    if not batch.outputs:
        raise ValueError(f"{options.scans[0]}: the folder has no scans")
    failures = _label_all(network, batch, settings)
    if failures and len(batch.outputs) > 1:
        print(f"skerry: {failures} of {len(batch.outputs)} scans failed", file=sys.stderr)
    return 1 if failures or batch.unreadable else 0
