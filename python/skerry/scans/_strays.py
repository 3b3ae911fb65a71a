"""The grid that one run over a whole survey would have, by the rule of src/scan/placement.cc.

It matters only if some points lie so far from the rest that no grid holds them all.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from skerry.scans._footprint import LAST_CELL, NOWHERE, Box, Cells, Grid, box_around, joined

SAMPLE_SIZE = 4096
_LONGEST_AXIS, _LARGEST_VOLUME = 2.0**29, 2.0**62
_RADII = 2.0 ** np.arange(28, -1, -1)


def grid_around(grid: Grid, box: Box) -> Box | None:
    """None if it would be too large."""
    low, high = np.where(np.isfinite(box), box, 0)
    start = np.floor((low - grid.reach) / grid.stride) * grid.stride
    size = np.ceil((high + grid.reach + 1) / grid.stride) * grid.stride - start
    fits = size.max() <= _LONGEST_AXIS and size.prod() < _LARGEST_VOLUME
    return np.array([start, start + size - 1]) if fits else None


def sample_of(grid: Grid, first: int, step: int, points: NDArray[Any]) -> Cells:
    """A file's part of every `step`th point of the survey, in which its own start at `first`."""
    cells = grid.cells(points[-first % step :: step])
    return cells[:, (np.abs(cells) < LAST_CELL).all(axis=0)]


def middle_of(sample: Cells) -> Cells:
    half = sample.shape[1] // 2
    return np.sort(sample)[:, half : half + 1] if sample.size else np.zeros((3, 1))


def boxes_by_radius(grid: Grid, middle: Cells, points: NDArray[Any]) -> NDArray[np.float64]:
    """For each radius, the box of the points that are within it of the middle."""
    boxes = np.array([NOWHERE] * len(_RADII))
    for cells in grid.cells_in_parts(points):
        distances = np.abs(cells - middle).max(axis=0)
        for box, radius in zip(boxes, _RADII, strict=True):
            if not (is_near := distances <= radius).all():
                cells, distances = cells[:, is_near], distances[is_near]
            box[:] = joined([box, box_around(cells)])
    return boxes


def grid_of_most(grid: Grid, sample: Cells, boxes: list[NDArray[np.float64]]) -> Box:
    """`boxes` has each file's `boxes_by_radius`."""
    distances = np.abs(sample - middle_of(sample)).max(axis=0)
    for number, radius in enumerate(_RADII):
        if (distances <= radius).sum() <= len(distances) // 2:
            break
        if (found := grid_around(grid, joined([each[number] for each in boxes]))) is not None:
            return found
    raise ValueError(
        "the files are no survey: a grid has 2^29 cells on an axis and 2^62 in all, and no such "
        "grid holds most of their points"
    )
