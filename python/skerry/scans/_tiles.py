"""Labels points that are in the host's memory."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray

import skerry as sk
from skerry._core import TILE_SIZE

__all__ = ["TILE_SIZE", "Progress", "grid_of", "label_points", "settings_of"]

Progress = Callable[[float], object]


def label_points(
    network: sk.Network, points: ArrayLike, tile_size: int = TILE_SIZE, progress: Progress = float
) -> NDArray[np.uint8]:
    """`network.label(points)` on the network's device, from and to NumPy's arrays."""
    given = sk.asarray(np.asarray(points), device=network.device)
    labels = network.label(given, tile_size=tile_size, progress=progress)
    return np.asarray(sk.asarray(labels, device="cpu"))


def grid_of(network: sk.Network) -> sk.ScanSettings:
    if network.scan is None:
        raise ValueError("the network has no voxel grid: save it after Network.with_scan(...)")
    return network.scan


def settings_of(network: sk.Network) -> sk.ScanSettings:
    """Those of a network that labels points."""
    if not (settings := grid_of(network)).output:
        raise ValueError("no output of the network has class scores on the input's sites")
    return settings
