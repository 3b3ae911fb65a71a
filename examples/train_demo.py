"""Trains the model of `make demo` on simulated streets, and saves it as a Network."""

import argparse
import math
import pathlib
from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from tqdm import tqdm

import skerry as sk
import skerry.spconv.pytorch as spconv
import towns
from street_unet import StreetUNet, to_network

Scan = tuple[NDArray[np.float32], NDArray[np.uint8]]

RECENT_SCANS = 64
STEPS_PER_SCAN = 4  # Simulating a scan takes longer than a step.


def view_of(scan: Scan, rng: np.random.Generator) -> Scan:
    """Half of the scan, turned, mirrored, scaled and moved at random."""
    points, labels = scan
    turn, cut = rng.uniform(0, 2 * np.pi, 2)
    kept = points[:, 0] * np.cos(cut) + points[:, 1] * np.sin(cut) > 0
    cos, sin, side = np.cos(turn), np.sin(turn), rng.choice([-1, 1])
    matrix = np.array([[cos, sin, 0], [-sin * side, cos * side, 0], [*rng.normal(0, 0.02, 2), 1]])
    moved = points[kept] @ matrix.T * rng.uniform(0.88, 1.12) + rng.uniform(0, 4, 3)
    return moved.astype(np.float32), labels[kept]


def batches(reader: sk.Network, seed: int) -> Iterator[tuple[spconv.SparseConvTensor, Tensor]]:
    """Two views, and for each of their voxels the share of its points in each class."""
    rng = np.random.default_rng(seed)
    recent = [towns.simulate(int(rng.integers(2**62))) for _ in range(STEPS_PER_SCAN)]
    while True:
        recent = [*recent[1 - RECENT_SCANS :], towns.simulate(int(rng.integers(2**62)))]
        for _ in range(STEPS_PER_SCAN):
            features, coords, shapes, shares = [], [], [], []
            for batch, chosen in enumerate(rng.choice(len(recent), 2, replace=False)):
                points, labels = view_of(recent[chosen], rng)
                voxels = reader.voxelize(points)
                counts = np.zeros((voxels.counts.shape[0], len(towns.CLASSES)), np.float32)
                np.add.at(counts, (np.asarray(voxels.point_to_voxel), labels), 1)
                features.append(np.asarray(voxels.features))
                coords.append(np.asarray(voxels.coords) + np.array([batch, 0, 0, 0], np.int32))
                shapes.append(voxels.shape)
                shares.append(counts / counts.sum(axis=1, keepdims=True))
            x, sites, y = (torch.from_numpy(np.concatenate(p)) for p in (features, coords, shares))
            yield spconv.SparseConvTensor(x, sites, np.max(shapes, axis=0), 2), y


def train(steps: int, seed: int) -> sk.Network:
    torch.manual_seed(seed)
    model = StreetUNet()
    data = batches(to_network(model), seed)
    optimizer = torch.optim.AdamW(model.train().parameters(), 6e-3, weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min(step / 100 + 0.01, (1 + math.cos(math.pi * step / steps)) / 2)
    )
    progress = tqdm(range(steps), "training", mininterval=2)
    for _ in progress:
        x, shares = next(data)
        loss = torch.nn.functional.cross_entropy(model(x), shares, label_smoothing=0.02)
        optimizer.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        schedule.step()
        progress.set_postfix(loss=f"{loss.item():.3f}", refresh=False)
    return to_network(model)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=pathlib.Path, help="the .safetensors file to write")
    parser.add_argument("--steps", type=int, default=6000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.steps < 1 or not options.output.parent.is_dir():
        parser.error("--steps must be positive, and the output's folder must exist")
    train(options.steps, options.seed).save(options.output)


if __name__ == "__main__":
    main()
