"""Converts the segmentors of a Pointcept checkout, and compares scores on an unseen scan.

Weights are seeded. Of configs with the same model and transforms, the first is taken. With --full,
the command runs in a process of its own, whose peak memory is printed.
"""

import argparse
import os
import re
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import torch

import skerry as sk
from skerry.convert._convert import convert
from skerry.convert._pointcept.segmentor import InFloat32, build
from skerry.convert._source import UnconvertibleError
from sweep_openpcdet import run_command

BACKBONES = "PT-v3m1|PT-v3m2|LitePT-v1|OACNNs|SpUNet-v1m1"
REFUSED = "PPT-|enable_rpe|RandomScale"


def scan(number, columns, count):
    """A real scan, with made-up colours and normals. For a room it is shrunk."""
    path = Path(os.environ["SKERRY_DATA"]) / f"points/kitti_00000{number}.bin"
    points = np.fromfile(path, "<f4").reshape(-1, 4)
    points = points[np.sort(np.abs(points[:, :2] - 5).max(1).argsort(kind="stable")[:count])]
    random, is_room = np.random.default_rng(number), "red" in columns
    values = dict(zip("xyz", points.T[:3] * (0.3 if is_room else 1), strict=True))
    values |= {"intensity": points[:, 3]}
    values |= {name: random.integers(0, 256, count) for name in ("red", "green", "blue")}
    values |= {name: random.uniform(-1, 1, count) for name in ("nx", "ny", "nz")}
    return np.column_stack([values[name] for name in columns]).astype("<f4")


def write_ply(path, points, columns):
    lines = ["ply", "format binary_little_endian 1.0", f"element vertex {len(points)}"]
    lines += [*(f"property float {name}" for name in columns), "end_header", ""]
    path.write_bytes("\n".join(lines).encode() + points.tobytes())


@torch.no_grad()
def seed_weights(model, given):
    """Norms get a scale, a shift and the scan's statistics."""
    for module in model.modules():
        if isinstance(module, torch.nn.LayerNorm | torch.nn.BatchNorm1d):
            module.weight.uniform_(0.7, 1.3)
            module.bias.normal_(0, 0.2)
        if isinstance(module, torch.nn.BatchNorm1d):
            module.train().momentum = 1.0
    model(dict(given))
    model.eval()


@torch.no_grad()
def check(config, folder, is_full):
    torch.manual_seed(0)
    model, pipeline, _ = build(config)
    example, unseen = scan(0, pipeline.columns, 20_000), scan(5, pipeline.columns, 7_000)
    pipeline.fit_units(example)
    seed_weights(model, pipeline.input_for(example[::5]))
    weights = {f"module.{name}": own for name, own in model.state_dict().items()}
    torch.save({"state_dict": weights, "epoch": 1}, folder / "model.pth")
    write_ply(folder / "example.ply", example, pipeline.columns)
    paths, start = (config, folder / "model.pth", folder / "example.ply"), time.monotonic()
    most_bytes = 2e9 + paths[1].stat().st_size
    network, peak = run_command(*paths, most_bytes) if is_full else (convert(*paths)[0], "")
    seconds, given = time.monotonic() - start, pipeline.input_for(unseen)
    with InFloat32():
        right = model(dict(given))["seg_logits"]
    coords = torch.nn.functional.pad(given["grid_coord"], (1, 0)).int()
    error = (torch.from_dlpack(network(given["feat"], coords)["seg_logits"]) - right).abs().max()
    error /= right.abs().max()
    labels = np.asarray(network.label(unseen))
    size = sum(own.nbytes for own in weights.values()) / 1e9
    outcome = f"error {error:.1e}; converted in {seconds:.0f} s{peak}; the model has {size:.2f} GB"
    return error < 1e-4 and labels.max() < right.shape[1], outcome


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the checkout")
    parser.add_argument("-k", default="", metavar="REGEX", help="only configs with such a path")
    parser.add_argument("--full", action="store_true", help="measure each conversion's memory")
    options, failures, seen = parser.parse_args(), 0, set()
    warnings.simplefilter("ignore")
    sk.install()
    sys.path.insert(0, str(options.folder))
    from pointcept.utils.config import Config

    for config in sorted(options.folder.glob("configs/*/semseg-*.py")):
        name = f"{config.parent.name}/{config.stem}"
        if not re.search(options.k, name) or not re.search(BACKBONES, config.read_text()):
            continue
        own = Config.fromfile(str(config))
        transforms = (own.data.get("val") or {}).get("transform") or []
        kind = repr((own.model.type, own.model.backbone, [step["type"] for step in transforms]))
        if kind in seen or not transforms:
            continue
        seen.add(kind)
        with tempfile.TemporaryDirectory() as folder:
            try:
                is_right, outcome = check(config, Path(folder), options.full)
            except ValueError as error:
                outcome = str(error)
                is_right = isinstance(error, UnconvertibleError) and re.search(REFUSED, outcome)
        failures += not is_right
        print(f"{'ok    ' if is_right else 'FAILED'} {name}: {outcome}", flush=True)
    return failures > 0


if __name__ == "__main__":
    sys.exit(main())
