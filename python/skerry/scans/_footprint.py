"""Where a file's points lie, in cells, and which other points are within a network's reach."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import skerry as sk
from skerry.scans._scan import spans
from skerry.scans._tiles import settings_of

Cells = NDArray[np.float64]  # [3, points]: whole numbers along x, y and z.
Box = NDArray[np.float64]  # [2, 3]: the lowest cell and the highest.
Blocks = NDArray[np.int64]

NOWHERE = np.array([[np.inf] * 3, [-np.inf] * 3])
LAST_CELL = 2.0**52  # Past this, float64 no longer tells cells apart.

_NARROWEST_BLOCK = 128  # Cells. It keeps a footprint to some thousand blocks.
_BLOCK_ROW = 2**31 + 11  # Far blocks may share a number, which only widens a margin.
_AROUND = np.array([x * _BLOCK_ROW + y for x in (-1, 0, 1) for y in (-1, 0, 1)])


@dataclasses.dataclass(frozen=True)
class Footprint:
    """A box alone would not do: one stray point, or a slanting strip, makes it cover the survey."""

    box: Box
    blocks: Blocks  # Squares seen from above, each at least a reach wide.

    def meets(self, other: "Footprint") -> bool:
        return bool(overlap(self.box, other.box) and np.isin(self.blocks, other.blocks).any())


def overlap(boxes: NDArray[np.float64], box: Box) -> Any:
    return ((boxes[..., 0, :] <= box[1]) & (boxes[..., 1, :] >= box[0])).all(axis=-1)


def box_around(cells: Cells) -> Box:
    return np.array([cells.min(axis=1), cells.max(axis=1)]) if cells.size else NOWHERE


def joined(boxes: Sequence[Box] | NDArray[np.float64]) -> Box:
    every = np.array([NOWHERE, *boxes])
    return np.array([every[:, 0].min(axis=0), every[:, 1].max(axis=0)])


def is_inside(cells: Cells, box: Box) -> NDArray[np.bool_]:
    return np.asarray(((cells >= box[0, :, None]) & (cells <= box[1, :, None])).all(axis=0))


class Grid:
    def __init__(self, network: sk.Network) -> None:
        settings = settings_of(network)
        try:
            if len(settings.axes) != 3 or settings.max_voxels:
                raise ValueError("it takes only the first voxels, or pillars")
            if settings.from_corner or settings.centre_rows or settings.centre != "none":
                raise ValueError("it measures from the middle or the corner of the whole scan")
            order = slice(None, None, -1 if settings.axes == "zyx" else 1)
            self.reach, self.stride = np.array([network.reach, network.stride], float)[:, order]
        except ValueError as error:
            raise ValueError(
                f"--survey needs a network whose labels depend only on nearby points ({error}): "
                "merge the files into one, or label each alone"
            ) from None
        self._voxel_size = np.array(settings.voxel_size)
        self.has_bounds = settings.bounds is not None
        # With bounds, the network's cells start elsewhere than these, and are found in float32.
        self._margin = self.reach + (3 if self.has_bounds else 0)
        self._block = max(*self._margin[:2], _NARROWEST_BLOCK)

    def cells(self, points: NDArray[Any]) -> Cells:
        with np.errstate(over="ignore"):
            cells = np.divide(points[:, :3].T, self._voxel_size[:, None], order="C")
        return np.asarray(np.floor(cells, out=cells))

    def cells_in_parts(self, points: NDArray[Any]) -> Iterator[Cells]:
        """Less those of points that have none."""
        for span in spans(len(points)):
            cells = self.cells(points[span])
            has_cell = (np.abs(cells) < LAST_CELL).all(axis=0)
            yield cells if has_cell.all() else cells[:, has_cell]

    def footprint(self, points: NDArray[Any]) -> Footprint:
        boxes, blocks = [], []
        for cells in self.cells_in_parts(points):
            boxes.append(box_around(cells))
            blocks.append(np.unique(self._blocks(cells)))
        return Footprint(joined(boxes), np.unique(np.concatenate(blocks)))

    def surroundings(self, footprint: Footprint) -> Footprint:
        """All that can change a label within the footprint."""
        blocks = np.unique(footprint.blocks[:, None] + _AROUND)
        return Footprint(footprint.box + np.array([-self._margin, self._margin]), blocks)

    def within(self, points: NDArray[Any], footprints: Sequence[Footprint]) -> NDArray[Any]:
        """The points in any of the footprints, in their order."""
        is_kept = np.zeros(len(points), bool)
        for span in spans(len(points)):
            cells = self.cells(points[span])
            for footprint in footprints:
                rows = np.flatnonzero(is_inside(cells, footprint.box))
                is_kept[span][rows[np.isin(self._blocks(cells[:, rows]), footprint.blocks)]] = True
        return points[is_kept]

    def _blocks(self, cells: Cells) -> Blocks:
        x, y = np.floor(cells[:2] / self._block).astype(np.int64)
        return np.asarray(x * _BLOCK_ROW + y)
