"""Trains a small sparse U-Net on simulated street scans, then colours a real scan with it."""

import argparse
import itertools
import math
import sys
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from torch import Tensor, nn
from tqdm import trange

import skerry as sk
import skerry.torch as skt
from scan_file import read_scan
from towns import CLASSES, simulate

VOXEL_SIZE = 0.2
BOUNDS = (-51.2, -51.2, -4.0, 51.2, 51.2, 4.0)
WIDTHS = (16, 32, 48, 64)
STEPS_PER_SCAN = 4  # A scan takes longer to simulate than to learn from.
COLOURS = np.array(
    [(95, 100, 115), (60, 160, 255), (245, 205, 90), (80, 200, 110), (255, 70, 70)], np.uint8
)

Points = NDArray[np.float32]


class Conv(nn.Module):
    """A sparse convolution, batch normalisation and ReLU."""

    def __init__(self, kernel: int, in_channels: int, out_channels: int) -> None:
        super().__init__()
        shape = (kernel, kernel, kernel, in_channels, out_channels)
        self.weight = nn.Parameter(torch.randn(shape) / math.sqrt(kernel**3 * in_channels))
        self.norm = nn.BatchNorm1d(out_channels)

    def forward(self, features: Tensor, book: sk.Rulebook) -> Tensor:
        return torch.relu_(self.norm(skt.sparse_conv(features, self.weight, book)))


class Level(nn.Module):
    """One resolution of the U, with all the coarser ones inside it."""

    def __init__(self, in_channels: int, widths: tuple[int, ...]) -> None:
        super().__init__()
        width, *coarser = widths
        self.enter = Conv(3, in_channels, width)
        self.leave = Conv(3, width, width)
        self.inner = Level(coarser[0], tuple(coarser)) if coarser else None
        if coarser:
            self.down = Conv(2, width, coarser[0])
            self.up = Conv(2, coarser[0], width)

    def forward(self, features: Tensor, coords: sk.Tensor, shape: tuple[int, ...]) -> Tensor:
        same = sk.Rulebook.submanifold(coords, shape, kernel_size=3)
        features = self.enter(features, same)
        if self.inner is not None:
            down = sk.Rulebook.regular(coords, shape, kernel_size=2, stride=2)
            coarse = self.inner(self.down(features, down), down.out_coords, down.out_shape)
            features = features + self.up(coarse, down.inverse())
        result: Tensor = self.leave(features, same)
        return result


class Segmenter(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.u_net = Level(4, WIDTHS)
        self.head = nn.Linear(WIDTHS[0], len(CLASSES))

    def forward(self, points: Points) -> tuple[Tensor, NDArray[np.bool_]]:
        """The class scores of the points within the bounds, and which points those are."""
        voxels = sk.voxelize(points, VOXEL_SIZE, BOUNDS)
        x, y, z = torch.from_dlpack(voxels.features).T[:3]  # type: ignore[attr-defined]
        # Shape alone, since a real sensor's intensities are not the simulator's.
        within_cell = torch.remainder(z, VOXEL_SIZE) / VOXEL_SIZE
        features = torch.stack([torch.ones_like(z), z / 2, torch.hypot(x, y) / 30, within_cell], 1)
        scores = self.head(self.u_net(features, voxels.coords, voxels.shape))
        rows = np.asarray(voxels.point_to_voxel)
        return scores.index_select(0, torch.from_numpy(rows[rows >= 0])), rows >= 0


def train(steps: int) -> Segmenter:
    torch.manual_seed(0)
    model = Segmenter()
    optimiser = torch.optim.AdamW(model.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 8e-3, total_steps=steps + 1)
    rarity = torch.tensor([1.0, 2.0, 2.0, 1.5, 3.0])
    progress, random, scans = trange(steps, desc="training"), np.random.default_rng(0), []
    for step in progress:
        if step % STEPS_PER_SCAN == 0:
            scans.append(simulate(seed=step))
        points, labels = scans[random.integers(max(len(scans) - 16, 0), len(scans))]
        angle = random.uniform(0, math.tau)
        cos, sin = math.cos(angle), math.sin(angle)
        scores, kept = model(points @ np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]], "f4"))
        loss = nn.functional.cross_entropy(scores, torch.from_numpy(labels[kept]).long(), rarity)
        optimiser.zero_grad()
        torch.autograd.backward(loss)
        optimiser.step()
        schedule.step()
        progress.set_postfix(loss=f"{loss.item():.3f}", refresh=False)
    return model.eval()


@torch.inference_mode()
def predict(model: Segmenter, points: Points) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    scores, kept = model(points)
    return scores.argmax(1).numpy(), kept


def intersection_over_union(model: Segmenter, seeds: range) -> NDArray[np.float64]:
    """For each class, over the points of all the scans."""
    confusion = np.zeros((len(CLASSES), len(CLASSES)))
    for seed in seeds:
        points, labels = simulate(seed)
        predicted, kept = predict(model, points)
        np.add.at(confusion, (labels[kept], predicted), 1)
    hits = np.diag(confusion)
    return np.asarray(hits / (confusion.sum(0) + confusion.sum(1) - hits))


def draw(points: Points, classes: NDArray[np.int64]) -> Image.Image:
    """The 70 m around the sensor from above, with ahead upwards."""
    size, pixels_per_metre = 1120, 16
    picture = np.full((size + 1, size + 1, 3), 14, np.uint8)
    places = np.floor(size / 2 - pixels_per_metre * points[:, :2]).astype(int)
    visible = ((places >= 0) & (places < size)).all(axis=1)
    # In the order of the classes, so the ground lies under the rest.
    for label, down, right in itertools.product(range(len(CLASSES)), (0, 1), (0, 1)):
        rows, columns = places[visible & (classes == label)].T
        picture[rows + down, columns + right] = COLOURS[label]
    image = Image.fromarray(picture)
    for index, name in enumerate(CLASSES):
        colour = tuple(COLOURS[index].tolist())
        ImageDraw.Draw(image).text((12, 8 + 26 * index), name, colour, font_size=22)
    return image


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scan", nargs="?", type=Path, help="a KITTI .bin or nuScenes .pcd.bin")
    parser.add_argument("--columns", type=int, help="float32 values per point, for other files")
    parser.add_argument("--steps", type=int, default=600, help="of training")
    parser.add_argument("--picture", type=Path, default=Path("build/segmentation.png"))
    args = parser.parse_args()
    if args.steps < 1 or (args.columns is not None and args.columns < 3):
        parser.error("--steps must be at least 1, and --columns at least 3")

    unseen = range(args.steps, args.steps + 10)
    try:  # Before the training, so that a mistake costs no waiting.
        points = read_scan(args.scan, args.columns) if args.scan else simulate(unseen[0])[0]
        if sk.voxelize(points, VOXEL_SIZE, BOUNDS).counts.size == 0:
            raise ValueError(f"{args.scan}: no point lies within the bounds {BOUNDS}")
        args.picture.parent.mkdir(parents=True, exist_ok=True)
    except (OSError, ValueError) as error:
        sys.exit(f"segment_scan: {error}")

    model = train(args.steps)
    scores = intersection_over_union(model, unseen)
    print(f"IoU on {len(unseen)} unseen simulated scans:")
    for name, score in [*zip(CLASSES, scores, strict=True), ("mean", scores.mean())]:
        print(f"  {name:<11}{score:7.1%}")
    classes, kept = predict(model, points)
    draw(points[kept], classes).save(args.picture, "PNG")
    print(f"picture of {args.scan or 'a simulated scan'}: {args.picture}")


if __name__ == "__main__":
    main()
