"""Trains and runs the detectors of a plain OpenPCDet checkout, on the drop-ins.

    python sweep_openpcdet_exec.py FOLDER [CONFIG ...] [--full]

Each model takes a step of the checkout's own training loop, and then finds boxes from its saved
checkpoint. The first for KITTI also goes through `skerry exec demo.py`, with a mock viewer.
"""

import argparse
import copy
import logging
import os
import subprocess
import sys
import tempfile
import traceback
import warnings
from pathlib import Path

import numpy as np

import skerry as sk

FAMILIES = ("SECONDNet", "PointPillar", "CenterPoint", "PillarNet", "VoxelNeXt")
FAMILIES += ("PVRCNN", "PVRCNNPlusPlus", "VoxelRCNN")
# DSVT needs a compiled op. That PillarNet reads a key that its own head never sets, and the
# double flip is for inference alone.
LEFT_OUT = ("dsvt", "kitti_models/pillarnet", "doubleflip")
CELLS = 192  # Along x and y, unless the size is full.
VIEWER = """
from unittest.mock import MagicMock
geometry, utility, visualization = MagicMock(), MagicMock(), MagicMock()
geometry.LineSet.create_from_oriented_bounding_box = lambda box: MagicMock(lines=[[0, 1]])
window = visualization.Visualizer()
window.run = lambda: print("boxes drawn:", geometry.OrientedBoundingBox.call_count)
"""


def read_config(path, is_full):
    from pcdet.config import cfg, cfg_from_yaml_file

    config = cfg_from_yaml_file(path, type(cfg)())
    data = config.DATA_CONFIG
    data.DATA_AUGMENTOR.DISABLE_AUG_LIST = ["gt_sampling"]  # It reads the data set.
    sizes = [step.VOXEL_SIZE for step in data.DATA_PROCESSOR if "VOXEL_SIZE" in step]
    if sizes and not is_full:
        (dx, dy, _), (_, _, low, _, _, high) = sizes[0], data.POINT_CLOUD_RANGE
        x, y = dx * CELLS / 2, dy * CELLS / 2
        data.POINT_CLOUD_RANGE = [-x, -y, low, x, y, high]
    return config


def scene(config):
    """A flat ground, and an object of each class filled with points."""
    random, data = np.random.default_rng(0), config.DATA_CONFIG
    names = np.array(config.CLASS_NAMES)
    centres = random.uniform([1, -2, -0.5], [4, 2, 0], (len(names), 3))
    boxes = np.hstack([centres, np.tile([3, 1.5, 1.5, 0, 0, 0], (len(names), 1))])
    objects = (centres + random.uniform(-0.5, 0.5, (100, 1, 3)) * boxes[0, 3:6]).reshape(-1, 3)
    points = np.vstack([objects, random.uniform([-9, -9, -1.3], [9, 9, -1.2], (3000, 3))])
    rest = np.zeros((len(points), len(data.POINT_FEATURE_ENCODING.src_feature_list) - 3))
    has_speed = data.get("PRED_VELOCITY") or data.get("TRAIN_WITH_SPEED")
    return {
        "points": np.hstack([points, rest]).astype(np.float32),
        "gt_boxes": boxes[:, : 9 if has_speed else 7].astype(np.float32),
        "gt_names": names,
    }


def train_and_detect(config, checkpoint):
    import torch
    import tqdm
    from pcdet.datasets import DatasetTemplate
    from pcdet.models import build_network, load_data_to_gpu, model_fn_decorator
    from train_utils.optimization import build_optimizer, build_scheduler
    from train_utils.train_utils import checkpoint_state, save_checkpoint, train_one_epoch

    def build(training):
        data = DatasetTemplate(config.DATA_CONFIG, config.CLASS_NAMES, training, Path())
        sample = scene(config) if training else {"points": scene(config)["points"]}
        model = build_network(copy.deepcopy(config.MODEL), len(config.CLASS_NAMES), data).cuda()
        return model, data.collate_batch([data.prepare_data(sample)])

    model, batch = build(training=True)
    before = {name: weight.detach().clone() for name, weight in model.named_parameters()}
    settings = config.OPTIMIZATION
    optimizer = build_optimizer(model, settings)
    schedule = build_scheduler(optimizer, 10, 1, -1, settings)[0]
    bar = tqdm.tqdm(disable=True)
    # As rank 1 it draws no progress bar.
    train_one_epoch(
        model, optimizer, [batch], model_fn_decorator(), schedule, 0, settings, 1, bar, 1, None
    )
    name, first = next(iter(model.named_parameters()))
    assert first.grad.abs().max() > 0, f"{name} has no gradient"
    assert not torch.equal(first, before[name]), f"{name} has not moved"
    assert all(weight.isfinite().all() for weight in model.parameters()), "a weight is not finite"
    for weight in model.dense_head.parameters():
        if weight.ndim == 1:
            weight.data.clamp_(min=0)  # So that some scores pass.
    save_checkpoint(checkpoint_state(model, optimizer, 1, 1), checkpoint.with_suffix(""))

    model, batch = build(training=False)
    model.load_params_from_file(checkpoint, logging.getLogger("sweep"))
    load_data_to_gpu(batch)
    with torch.no_grad():
        boxes = model.eval()(batch)[0][0]["pred_boxes"]
    assert len(boxes), "no box"
    assert boxes.isfinite().all(), "a box is not finite"
    return f"trained, {len(boxes)} boxes"


def demo(path, config, folder):
    (folder / "open3d.py").write_text(VIEWER)
    np.save(folder / "scan.npy", scene(config)["points"])
    options = [
        "--cfg_file",
        path,
        "--ckpt",
        folder / "model.pth",
        "--data_path",
        folder,
        "--ext",
        ".npy",
    ]
    paths = os.pathsep.join([os.environ["PYTHONPATH"], str(folder)])
    done = subprocess.run(
        [sys.executable, "-m", "skerry", "exec", "demo.py", *options],
        env=os.environ | {"PYTHONPATH": paths, "SKERRY_DROP_INS": ""},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()[-1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("configs", nargs="*", help="from tools/; by default all that fit")
    parser.add_argument("--full", action="store_true", help="keep each config's range")
    options = parser.parse_args()
    os.chdir(options.folder / "tools")
    sys.path[:0] = [".", ".."]
    warnings.simplefilter("ignore")
    np.random.seed(0)  # For the augmentations.
    sk.install()
    failures, wants_demo = 0, True
    for path in options.configs or sorted(map(str, Path("cfgs").glob("*_models/*.yaml"))):
        try:
            config = read_config(path, options.full)
        except FileNotFoundError as error:
            print(f"{path}: OpenPCDet cannot read it: {error}")
            continue
        fits = config.MODEL.NAME in FAMILIES and not any(part in path for part in LEFT_OUT)
        if not fits and not options.configs:
            continue
        with tempfile.TemporaryDirectory() as folder:
            try:
                result = train_and_detect(config, Path(folder, "model.pth"))
                if wants_demo and "kitti" in path:  # The viewer has three colours.
                    wants_demo = False
                    result += f"; demo.py: {demo(path, config, Path(folder))}"
            except Exception:
                failures, result = failures + 1, f"FAILED\n{traceback.format_exc(-3)}"
        print(f"{path}: {result}", flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
