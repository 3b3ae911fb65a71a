"""Labelled LiDAR scans of random streets: town centres, suburbs, country roads and motorways."""

import numpy as np
from numpy.typing import NDArray

from towns.layout import build_street
from towns.sensor import scan
from towns.solids import CLASSES

__all__ = ["CLASSES", "simulate"]


def simulate(seed: int) -> tuple[NDArray[np.float32], NDArray[np.uint8]]:
    """The x, y, z of each return, in metres from the sensor, and its index into `CLASSES`."""
    rng = np.random.default_rng(seed)
    return scan(rng, *build_street(rng))
