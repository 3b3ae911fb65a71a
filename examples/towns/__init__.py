"""Labelled LiDAR scans of random streets: town centres, suburbs, country roads and motorways."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from towns.layout import build_street
from towns.sensor import scan
from towns.solids import CLASSES

__all__ = ["CLASSES", "Street", "simulate", "simulate_with_boxes"]


class Street(NamedTuple):
    points: NDArray[np.float32]  # x, y, z, in metres from the sensor.
    labels: NDArray[np.uint8]  # Each point's index into `CLASSES`.
    boxes: NDArray[np.float32]  # x, y, z, length, width, height, heading; of hidden vehicles too.


def simulate_with_boxes(seed: int) -> Street:
    rng = np.random.default_rng(seed)
    ground, solids, vehicles = build_street(rng)
    points, labels, eye = scan(rng, ground, solids)
    boxes = np.array([(*box.centre, *box.size, box.yaw) for box in vehicles], np.float32)
    boxes = boxes.reshape(-1, 7)
    boxes[:, 2] -= eye
    return Street(points, labels, boxes)


def simulate(seed: int) -> tuple[NDArray[np.float32], NDArray[np.uint8]]:
    """The x, y, z of each return, in metres from the sensor, and its index into `CLASSES`."""
    street = simulate_with_boxes(seed)
    return street.points, street.labels
