"""Converts the configs of an OpenPCDet checkout, and compares boxes on a scan that was not shown.

Weights are seeded. Without --full, each model gets a smaller range. With it, the command runs in a
process of its own, whose peak memory is printed.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import yaml

import skerry as sk
from detector_weights import seed_weights
from skerry.convert._convert import convert, load_source
from skerry.convert._matching import is_among
from skerry.convert._source import Found, UnconvertibleError

FAMILIES = {"SECONDNet", "PointPillar", "CenterPoint", "PillarNet", "VoxelNeXt"}
REFUSED = "doubleflip|dsvt"
BROKEN = "kitti_models/pillarnet"  # It reads a key that its own head never sets.


def scan(name, columns):
    """A real scan, with made-up values in the columns that KITTI lacks."""
    points = np.fromfile(Path(os.environ["SKERRY_DATA"]) / "points" / name, "<f4").reshape(-1, 4)
    more = np.random.default_rng(0).integers(0, 10, (len(points), len(columns) - 4)) * 0.05
    return np.hstack([points, more], dtype="<f4")


def shrink(config, folder):
    """To a range that is no square, so that swapped axes show."""
    own, whole = yaml.safe_load(config.read_text()), load_source(config).scan
    (dx, dy, _), bounds = whole["voxel_size"], whole["bounds"]
    nx, ny = (160, 128) if dx > 0.15 else (448, 384) if "voxelnext" in config.name else (320, 256)
    limits = [-dx * 32, -dy * ny / 2, bounds[2], dx * (nx - 32), dy * ny / 2, bounds[5]]
    own["DATA_CONFIG"]["POINT_CLOUD_RANGE"] = [round(limit, 4) for limit in limits]
    (folder / "model.yaml").write_text(yaml.safe_dump(own, sort_keys=False))
    return folder / "model.yaml"


def run_command(config, weights, example, most_bytes=2e9):
    output = weights.with_suffix(".safetensors")
    command = ["convert", config, weights, "--example", example, "-o", output]
    # A child's peak starts at its parent's, so a small process stands between them.
    between = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True); "
    between += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    done = subprocess.run(
        [sys.executable, "-c", between, sys.executable, "-m", "skerry", *command],
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise ValueError(done.stderr)
    if (peak := int(done.stdout.split()[-1]) * 1024) > most_bytes:
        raise ValueError(f"converting took {peak / 1e9:.2f} GB")
    return sk.Network.load(output), f", peak {peak / 1e9:.2f} GB"


def check(config, folder, is_full):
    config = config if is_full else shrink(config, folder)
    source = load_source(config)
    example, unseen = (scan(f"kitti_00000{n}.bin", source.scan["columns"]) for n in (0, 5))
    example.tofile(folder / "example.bin")
    if not re.search(REFUSED, config.read_text(), re.I):
        seed_weights(source, example)
    stored = {"model_state": source.model.state_dict(), "epoch": 1}
    torch.save(stored, folder / "model.pth", _use_new_zipfile_serialization=False)
    given, start = (config, folder / "model.pth", folder / "example.bin"), time.monotonic()
    network, peak = run_command(*given) if is_full else (convert(*given)[0], "")
    seconds, found = time.monotonic() - start, network.detect(unseen)
    own = Found(*map(torch.from_dlpack, (found.boxes, found.scores, found.labels)))
    with torch.no_grad():
        right = source.run(unseen)
    shared = int(is_among(right, own, 5e-3).sum())
    # Empty cells tie, and PyTorch breaks ties in its own way.
    is_right = shared >= 0.98 * max(len(right.scores), len(own.scores), 1)
    counts = f"{shared} of {len(right.scores)} boxes, among {len(own.scores)}"
    return is_right, f"{counts}; converted in {seconds:.0f} s{peak}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the checkout")
    parser.add_argument("-k", default="", metavar="REGEX", help="only configs with such a path")
    parser.add_argument("--full", action="store_true", help="keep each config's own range")
    options, failures = parser.parse_args(), 0
    for config in sorted(options.folder.glob("tools/cfgs/*_models/*.yaml")):
        name = f"{config.parent.name}/{config.stem}"
        family = yaml.safe_load(config.read_text())["MODEL"]["NAME"]
        if family not in FAMILIES or name == BROKEN or not re.search(options.k, name):
            continue
        with tempfile.TemporaryDirectory() as folder:
            try:
                is_right, outcome = check(config, Path(folder), options.full)
            except ValueError as error:
                is_named = isinstance(error, UnconvertibleError) or "compiled op" in str(error)
                is_right, outcome = is_named and re.search(REFUSED, name), str(error)
        failures += not is_right
        print(f"{'ok    ' if is_right else 'FAILED'} {name}: {outcome}", flush=True)
    return failures > 0


if __name__ == "__main__":
    sys.exit(main())
