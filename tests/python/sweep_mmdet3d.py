"""Converts the configs of an mmdetection3d checkout, and compares boxes on a scan not shown.

Weights are seeded. Without --full, each model gets a smaller range. With it, the command runs in a
process of its own, whose peak memory is printed.
"""

import argparse
import re
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import torch

from detector_weights import seed_weights
from skerry.convert._convert import convert, load_source
from skerry.convert._matching import is_among
from skerry.convert._source import Found, UnconvertibleError
from sweep_openpcdet import run_command, scan

FAMILIES = (
    "second",
    "pointpillars",
    "centerpoint",
    "dynamic_voxelization",
    "free_anchor",
    "regnet",
)
REFUSED = "dcn"


def seed(source, points, candidates=300):
    """An anchor head's outputs stand for its layers, level by level. The layers get the weights."""
    source.parts()
    scores, codes, head = source.scores, source.codes, source.head.module
    if hasattr(head, "conv_cls"):
        scores, codes = {"cls": head.conv_cls}, {"reg": head.conv_reg, "dir": head.conv_dir_cls}
    layers = SimpleNamespace(
        model=source.model, run=source.run, scores=scores, codes=codes, parts=list
    )
    seed_weights(layers, points, candidates)


def shrink(config, folder):
    """To a range that is no square, so that swapped axes show."""
    from mmengine import Config

    whole = Config.fromfile(config).to_dict()
    dx, dy, _ = whole["model"]["data_preprocessor"]["voxel_layer"]["voxel_size"]
    nx, ny = (160, 128) if dx > 0.15 else (320, 256)
    x0, y0, x1, y1 = (
        round(own, 4) for own in (-dx * 32, -dy * ny / 2, dx * (nx - 32), dy * ny / 2)
    )

    def shrunk(key, value):
        if isinstance(value, dict):
            return {own: shrunk(own, inner) for own, inner in value.items()}
        if key == "point_cloud_range":
            return [x0, y0, value[2], x1, y1, value[5]]
        if key == "ranges":
            return [shrunk("point_cloud_range", own) for own in value]
        if key in ("output_shape", "sparse_shape"):
            return [*value[:-2], ny, nx]
        if isinstance(value, list):
            return [x0, y0] if key == "pc_range" else [shrunk(None, own) for own in value]
        return value

    keys = [key for key in ("model", "test_dataloader", "class_names") if key in whole]
    (folder / "model.py").write_text(
        "".join(f"{key} = {shrunk(key, whole[key])}\n" for key in keys)
    )
    return folder / "model.py"


def check(config, folder, is_full):
    is_refused = re.search(REFUSED, config.name)
    config = config if is_full else shrink(config, folder)
    source = load_source(config)
    example, unseen = (scan(f"kitti_00000{n}.bin", source.scan["columns"]) for n in (0, 5))
    example.tofile(folder / "example.bin")
    if not is_refused:
        seed(source, example)
    torch.save({"state_dict": source.model.state_dict(), "meta": {}}, folder / "model.pth")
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
    parser.add_argument("-k", default="", metavar="REGEX", help="only configs with such a name")
    parser.add_argument("--full", action="store_true", help="keep each config's own range")
    options, failures = parser.parse_args(), 0
    sys.path.append(str(options.folder))
    for config in (
        own for name in FAMILIES for own in sorted(options.folder.glob(f"configs/{name}/*.py"))
    ):
        if not re.search(options.k, config.stem):
            continue
        with tempfile.TemporaryDirectory() as folder:
            try:
                is_right, outcome = check(config, Path(folder), options.full)
            except ValueError as error:
                is_refused = isinstance(error, UnconvertibleError)
                is_right, outcome = is_refused and re.search(REFUSED, config.name), str(error)
        failures += not is_right
        print(f"{'ok    ' if is_right else 'FAILED'} {config.stem}: {outcome}", flush=True)
    return failures > 0


if __name__ == "__main__":
    sys.exit(main())
