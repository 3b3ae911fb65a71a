"""Trains, validates and tests models of a plain Pointcept checkout with its own tools/train.py.

The rooms are made up, and are stored as Pointcept prepares ScanNet's.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

CONFIGS = (
    "scannet/semseg-pt-v3m1-0-base",
    "sonata/semseg-sonata-v1m1-0a-scannet-lin",
    "sonata/semseg-sonata-v1m1-0c-scannet-ft",
    "scannet/semseg-litept-v1m1-0-small",
    "scannet/semseg-oacnns-v1m1-0-base",
    "scannet/semseg-spunet-v1m1-0-base",
    "scannet/semseg-pt-v2m2-0-base",
    "scannet/semseg-pt-v2m1-0-origin",
)
# Added to a config, through Pointcept's own way of deriving one from another.
SETTINGS = """
_base_ = [{base!r}]
save_path, enable_wandb, seed = {folder!r} + "/run", False, 0
epoch, eval_epoch, batch_size, num_worker, mix_prob = 1, 1, 2, 1, 0
scheduler = dict(pct_start=0.3)
data = dict(
    train=dict(data_root={folder!r}),
    val=dict(data_root={folder!r}),
    test=dict(data_root={folder!r}, test_cfg=dict(aug_transform=[[]])),
)
"""


def write_rooms(folder):
    """A floor and a wall."""
    random = np.random.default_rng(0)
    for room in ("train/0", "train/1", "train/2", "train/3", "val/4"):
        coord, is_wall = random.uniform(0, 2, (1500, 3)), random.integers(0, 2, 1500)
        coord[np.arange(1500), 2 - 2 * is_wall] = 0
        fields = {"coord": coord, "color": random.uniform(0, 255, (1500, 3))}
        fields |= {"normal": np.eye(3)[2 - 2 * is_wall], "segment20": is_wall}
        (folder / room).mkdir(parents=True)
        for name, values in fields.items():
            np.save(folder / room / name, values)


def train(checkout, config, folder):
    write_rooms(folder)
    base = str(checkout / "configs" / f"{config}.py")
    (folder / "config.py").write_text(SETTINGS.format(base=base, folder=str(folder)))
    command = ["exec", "tools/train.py", "--config-file", folder / "config.py"]
    done = subprocess.run(
        [sys.executable, "-m", "skerry", *command], cwd=checkout, capture_output=True, text=True
    )
    if done.returncode:
        return False, done.stderr[-2000:]
    log = (folder / "run/train.log").read_text()
    losses = [*map(float, re.findall(r"Train: .* loss: (\S+)", log))]
    results = re.findall(r"Val result: mIoU/mAcc/allAcc (\S+)", log)
    is_right = len(losses) == 2 and np.isfinite(losses).all() and len(results) == 2
    return is_right, f"losses {losses}; validated and tested: {results}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the checkout")
    parser.add_argument("configs", nargs="*", default=CONFIGS, help="from configs/, without .py")
    options, failures = parser.parse_args(), 0
    for config in options.configs:
        with tempfile.TemporaryDirectory() as folder:
            is_right, outcome = train(options.folder.resolve(), config, Path(folder))
        failures += not is_right
        print(f"{'ok    ' if is_right else 'FAILED'} {config}: {outcome}", flush=True)
    return failures > 0


if __name__ == "__main__":
    sys.exit(main())
