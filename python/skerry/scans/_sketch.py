"""Points as seen from above, in little memory. Sketches of files add up to that of their survey."""

import dataclasses
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from skerry.scans._footprint import joined
from skerry.scans._scan import Labels, spans

_MOST_PIXELS = 1600  # Along a side.
_FINEST_PIXEL = 2.0**-10  # Metres.
_FARTHEST = 1e12


@dataclasses.dataclass(frozen=True)
class Sketch:
    """Pixels are a power of two wide, and lie on one lattice whatever the order of the files."""

    pixel: float
    view: NDArray[np.float64]  # [2, 3]: the lowest corner and the highest, in metres.
    places: NDArray[np.int64]  # [2, marks]: x and y in pixels.
    marks: NDArray[np.int64]  # Of the highest point there: millimetres of height, then its label.
    boxes: NDArray[np.float64]  # [boxes, 8]: seven numbers, and the label.

    @property
    def labels(self) -> NDArray[np.int64]:
        return self.marks & 255

    @property
    def heights(self) -> NDArray[np.float64]:
        return (self.marks >> 8) / 1000

    def __add__(self, other: "Sketch") -> "Sketch":
        view = joined([self.view, other.view])
        pixel = _pixel_for(view)
        places = np.hstack([each.places // round(pixel / each.pixel) for each in (self, other)])
        highest = _highest(places, np.concatenate([self.marks, other.marks]))
        return Sketch(pixel, view, *highest, np.vstack([self.boxes, other.boxes]))


def sketch_of(points: NDArray[Any], labels: Labels, boxes: NDArray[Any] | None = None) -> Sketch:
    boxes = np.empty((0, 8)) if boxes is None else boxes
    radii = np.hypot(boxes[:, 3:4], boxes[:, 4:5]) / 2
    corners = np.stack([boxes[:, :3] - radii, boxes[:, :3] + radii], axis=1)
    view = joined([_view_of(points), *corners[(np.abs(corners) < _FARTHEST).all(axis=(1, 2))]])
    pixel = _pixel_for(view)
    places, marks = np.empty((2, 0), np.int64), np.empty(0, np.int64)
    for span in spans(len(points)):
        x, y, z = points[span, :3].astype(float).T
        shown = (x >= view[0, 0]) & (x <= view[1, 0]) & (y >= view[0, 1]) & (y <= view[1, 1])
        shown &= np.abs(z) < _FARTHEST
        new_places = np.floor(np.array([x[shown], y[shown]]) / pixel).astype(np.int64)
        new_marks = (z[shown] * 1000).astype(np.int64) << 8 | labels[span][shown]
        places, marks = _highest(np.hstack([places, new_places]), np.hstack([marks, new_marks]))
    return Sketch(pixel, view, places, marks, boxes)


def _view_of(points: NDArray[Any]) -> NDArray[np.float64]:
    """Around all points but strays, which would shrink the rest to a dot."""
    sample = points[:: len(points) // 20_000 + 1, :3].astype(float)
    sample = sample[(np.abs(sample) < _FARTHEST).all(axis=1)]
    # Scanners write points without a return as zeros.
    sample = sample[sample.any(axis=1)] if sample.any() else sample
    if len(sample) == 0:
        return joined([])
    low, high = (np.quantile(sample[:, :2], q, axis=0, method="nearest") for q in (0.01, 0.99))
    room, boxes = max(high - low) / 2, []
    for span in spans(len(points)):
        part = points[span, :3].astype(float)
        is_near = ((part[:, :2] >= low - room) & (part[:, :2] <= high + room)).all(axis=1)
        if len(part := part[is_near & (np.abs(part[:, 2]) < _FARTHEST)]):
            boxes.append(np.array([part.min(axis=0), part.max(axis=0)]))
    return joined(boxes)


def _pixel_for(view: NDArray[np.float64]) -> float:
    side = max(*(view[1, :2] - view[0, :2]), _FINEST_PIXEL * _MOST_PIXELS)
    return 2.0 ** math.ceil(math.log2(side / _MOST_PIXELS))


def _highest(
    places: NDArray[np.int64], marks: NDArray[np.int64]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    if len(marks) == 0:
        return places, marks
    corner, nothing = places.min(axis=1, keepdims=True), np.iinfo(np.int64).min
    x, y = places - corner
    tops = np.full((x.max() + 1, y.max() + 1), nothing)
    np.maximum.at(tops.reshape(-1), x * tops.shape[1] + y, marks)
    return np.array(np.nonzero(tops != nothing)) + corner, tops[tops != nothing]
