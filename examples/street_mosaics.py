"""What the detector learns from: squares cut from simulated streets, and laid side by side.

Most of a scan is empty or plainly no vehicle, so squares around vehicles and around things that
could pass for one teach more in the same time. Side by side, few of their cells see any padding.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import skerry as sk
import towns
from street_detector import CELL_SIZE, CODE_SIZES
from towns.solids import GROUND, VEHICLE, Floats, waves

CELLS = 18  # Along a square's side.
SQUARES = 3  # Along a mosaic's side.
SIDE = CELLS * CELL_SIZE

RECENT_STREETS = 160
MOSAICS_PER_STREET = 16  # Simulating a street takes as long as several steps.
MIN_POINTS = 8  # A vehicle with fewer counts as hidden.

# Points lie on a vehicle's skin, so a box needs a margin to hold them. Its floor clears the road.
MARGIN = np.array([0, 0, 0.1, 0.3, 0.3, 0.06, 0], np.float32)


class Mosaic(NamedTuple):
    points: NDArray[np.float32]
    scores: NDArray[np.float32]  # [y, x]: 1 at a vehicle's centre, and less towards its outline.
    codes: NDArray[np.float32]  # [y, x, code]: the box of the cells with a score.


def _from_centres(places: Floats, boxes: Floats) -> tuple[Floats, Floats]:
    """[places, boxes]: how far each place is along each box and across it."""
    x, y = places[:, :1] - boxes[:, 0], places[:, 1:2] - boxes[:, 1]
    cos, sin = np.cos(boxes[:, 6]), np.sin(boxes[:, 6])
    return np.abs(x * cos + y * sin), np.abs(y * cos - x * sin)


def _visible(street: towns.Street) -> NDArray[np.float32]:
    boxes = street.boxes
    along, across = _from_centres(street.points[street.labels == VEHICLE], boxes)
    inside = (along < boxes[:, 3] / 2 + 0.1) & (across < boxes[:, 4] / 2 + 0.1)
    return np.asarray(boxes[inside.sum(0) >= MIN_POINTS])


def _one_per_cell(points: Floats, size: float) -> NDArray[np.intp]:
    voxels = sk.voxelize(points, size)
    rows = np.empty(voxels.counts.shape[0], np.intp)
    rows[np.asarray(voxels.point_to_voxel)] = np.arange(len(points))
    return rows


class _Source:
    """A street, thinned as published scans often are, with the places that are worth a square."""

    def __init__(self, rng: np.random.Generator) -> None:
        points, labels, boxes = towns.simulate_with_boxes(int(rng.integers(2**62)))
        kept = _one_per_cell(points, rng.uniform(0.03, 0.1))
        kept = kept[np.argsort(points[kept, 0], kind="stable")]
        self.points, self.labels = points[kept], labels[kept]
        self.xs = self.points[:, 0].copy()
        self.boxes = _visible(towns.Street(self.points, self.labels, boxes))
        clutter = points[(labels != GROUND) & (labels != VEHICLE) & (points[:, 2] < 0)]
        self.clutter = clutter[_one_per_cell(clutter, 1)]

    def square(self, rng: np.random.Generator) -> towns.Street:
        """Turned, mirrored, tilted, scaled and thinned at random, with its corner at zero."""
        places = self.boxes if len(self.boxes) and rng.random() < 0.6 else self.clutter
        near = places[rng.integers(len(places)), :2] + rng.uniform(-4, 4, 2)
        middle = np.array([*near, 0], np.float32)
        turn, mirror = rng.uniform(0, 2 * np.pi), rng.choice([-1, 1])
        cos, sin = np.cos(turn), np.sin(turn)
        scale, rise = rng.uniform(0.92, 1.08), rng.uniform(0.9, 1.1)
        tilt = rng.normal(0, 0.012, 2)
        rows = [[cos, -sin, 0], [sin * mirror, cos * mirror, 0], [*tilt, rise]]
        matrix = (np.array(rows).T * scale).astype(np.float32)
        shift = np.array([SIDE / 2, SIDE / 2, rng.normal(0, 0.2)], np.float32) - middle @ matrix

        strip = slice(
            *np.searchsorted(self.xs, middle[0] + np.array([-0.8, 0.8], np.float32) * SIDE)
        )
        points = self.points[strip] @ matrix + shift
        x, y = points[:, 0], points[:, 1]
        kept = np.flatnonzero((x > 0) & (x < SIDE) & (y > 0) & (y < SIDE))
        kept = kept[rng.random(len(kept)) < rng.uniform(0.4, 1.3)]
        boxes = self.boxes.copy()
        boxes[:, :3] = boxes[:, :3] @ matrix + shift
        boxes[:, 3:6] *= (scale, scale, scale * rise)
        boxes[:, 6] = (boxes[:, 6] + turn) * mirror
        return towns.Street(points[kept], self.labels[strip][kept], boxes)


def _targets(boxes: Floats) -> tuple[Floats, Floats]:
    """Every cell under a vehicle learns its box, so that any of them may have the best score."""
    if not len(boxes):
        return np.zeros((CELLS, CELLS)), np.zeros((CELLS, CELLS, sum(CODE_SIZES)))
    cells = np.indices((CELLS, CELLS))[::-1].reshape(2, -1).T
    along, across = _from_centres((cells + 0.5) * CELL_SIZE, boxes)
    distances = (along / boxes[:, 3] * 2) ** 2 + (across / boxes[:, 4] * 2) ** 2
    scores = np.clip(1.4 - 1.2 * distances.min(1), 0, 1)
    own = boxes[distances.argmin(1)]
    twice = 2 * own[:, 6]
    codes = own[:, :2] / CELL_SIZE - cells, own[:, 2], np.log(own[:, 3:6])
    table = np.column_stack([*codes, np.cos(twice), np.sin(twice)])
    return scores.reshape(CELLS, CELLS), table.reshape(CELLS, CELLS, -1)


def _roughened(points: NDArray[np.float32], rng: np.random.Generator) -> NDArray[np.float32]:
    """Real things are less regular than simulated ones, and have patches that give no return."""
    points = points[waves(rng, points.T, rng.uniform(1, 3)) < rng.uniform(0.8, 2.5)]
    for axis in range(3):
        points[:, axis] += rng.uniform(0, 0.05) * waves(rng, points.T, rng.uniform(1, 4))
    return points


def _mosaic(sources: list[_Source], rng: np.random.Generator) -> Mosaic:
    points = []
    scores = np.empty((SQUARES * CELLS, SQUARES * CELLS), np.float32)
    codes = np.empty((*scores.shape, sum(CODE_SIZES)), np.float32)
    for y, x in itertools.product(range(SQUARES), repeat=2):
        square = sources[rng.integers(len(sources))].square(rng)
        points.append(square.points + np.array([x * SIDE, y * SIDE, 0], np.float32))
        cells = np.s_[y * CELLS : (y + 1) * CELLS, x * CELLS : (x + 1) * CELLS]
        scores[cells], codes[cells] = _targets(_visible(square) + MARGIN)
    return Mosaic(_roughened(np.concatenate(points), rng), scores, codes)


def mosaics(seed: int) -> Iterator[Mosaic]:
    rng = np.random.default_rng(seed)
    recent = [_Source(rng) for _ in range(2)]
    while True:
        recent = [*recent[1 - RECENT_STREETS :], _Source(rng)]
        for _ in range(MOSAICS_PER_STREET):
            yield _mosaic(recent, rng)
