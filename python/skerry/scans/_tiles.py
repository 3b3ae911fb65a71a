"""Labels a scan of any size in bounded memory, with the labels of one run over all of it.

The points become voxels a share at a time, and then the voxels are labelled a tile at a time. All
tiles keep the coordinates of one grid, so each level's cells lie as they do in the untiled run.
"""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

import skerry as sk
from skerry.scans._scan import Labels, spans

TILE_SIZE = 300_000

Progress = Callable[[float], object]
Rows = NDArray[np.int32]


@dataclasses.dataclass
class Voxels:
    features: NDArray[Any]
    coords: NDArray[np.int32]  # Without the batch.
    shape: list[int]
    point_to_voxel: Rows


def label_points(network: sk.Network, points: ArrayLike, tile_size: int = TILE_SIZE) -> Labels:
    """`network.label(points)`, in tiles of about `tile_size` voxels."""
    return label_voxels(network, voxelize(network, np.asarray(points), tile_size), tile_size)


def settings_of(network: sk.Network) -> sk.ScanSettings:
    if network.scan is None:
        raise ValueError("the network has no voxel grid: save it after Network.with_scan(...)")
    if not network.scan.output:
        raise ValueError("no output of the network has class scores on the input's sites")
    return network.scan


def _to_host(tensor: sk.Tensor) -> NDArray[Any]:
    return np.asarray(sk.asarray(tensor, device="cpu"))


def _shares(scan: sk.ScanSettings, points: NDArray[Any], count: int) -> Iterator[Any]:
    """The rows of each of `count` shares of the points. A cell's points are all in one."""
    if count == 1:
        yield slice(None)
        return
    dtype = points.dtype if scan.bounds else np.float64
    origin = np.array(scan.bounds[:3] if scan.bounds else (0, 0, 0), dtype)
    share = np.empty(len(points), np.uint8)
    for span in spans(len(points)):
        with np.errstate(invalid="ignore", over="ignore"):
            cells = np.floor((points[span, :3] - origin) / np.array(scan.voxel_size, dtype))
            share[span] = cells.astype(np.int64) @ (1, 263, 65537) % count
    yield from (np.flatnonzero(share == number) for number in range(count))


def voxelize(network: sk.Network, points: NDArray[Any], tile_size: int) -> Voxels:
    scan = settings_of(network)
    if tile_size < 1:
        raise ValueError(f"tile_size must be at least 1, got {tile_size}")
    order = slice(None, None, -1 if scan.axes == "zyx" else 1)
    # Rows that stay unused are never touched, and so take no memory.
    real = np.float64 if network.dtype == sk.float64 else np.float32
    features = np.empty((len(points), network.in_channels), real)
    coords = np.empty((len(points), 3), np.int32)
    point_to_voxel = np.empty(len(points), np.int32)
    grids, done = [], 0
    for rows in _shares(scan, points, min(len(points) // (3 * tile_size) + 1, 251)):
        part = network.voxelize(sk.asarray(points[rows], device=network.device))
        span, found = slice(done, done + part.counts.shape[0]), _to_host(part.point_to_voxel)
        point_to_voxel[rows] = np.where(found < 0, -1, found + done)
        features[span], coords[span] = _to_host(part.features), _to_host(part.coords)[:, 1:]
        corner = np.rint(np.divide(part.origin, scan.voxel_size)).astype(np.int64)[order]
        if span.stop > done:
            grids.append((span, corner, corner + part.shape))
        done = span.stop
    if not grids:
        return Voxels(features[:0], coords[:0], [], point_to_voxel)
    low, high = np.min([g[1] for g in grids], axis=0), np.max([g[2] for g in grids], axis=0)
    if (high - low).max() >= 2**31:
        raise ValueError("the points lie over 2^31 cells apart: remove those that are far out")
    for span, corner, _ in grids:
        coords[span] += corner - low
    return Voxels(features[:done], coords[:done], (high - low).tolist(), point_to_voxel)


def _tiles(coords: NDArray[np.int32], reach: Any, size: int) -> Iterator[tuple[Rows, Any]]:
    """The rows of each tile with its margin, and which of those are its own."""
    waiting = [(np.arange(len(coords), dtype=np.int32), coords.min(0), coords.max(0))]
    while waiting:
        rows, low, high = waiting.pop()
        # A tile much narrower than its margin would only repeat its neighbours' work.
        slack = high - low - np.maximum(reach, 1)
        if len(rows) <= size or slack.max() <= 0:
            sites = coords[rows]
            yield rows, ((sites >= low) & (sites <= high)).all(axis=1)
            continue
        axis = int(slack.argmax())
        along, middle = coords[:, axis][rows], (int(low[axis]) + int(high[axis])) // 2
        is_axis = np.arange(3) == axis
        for near, box in (
            (along <= middle + reach[axis], (low, np.where(is_axis, middle, high))),
            (along > middle - reach[axis], (np.where(is_axis, middle + 1, low), high)),
        ):
            if near.any():
                waiting.append((rows[near], *box))


def label_voxels(
    network: sk.Network, voxels: Voxels, tile_size: int, progress: Progress = float
) -> Labels:
    """The labels of the points. `progress` is given each share of the work as it is done."""
    count = len(voxels.coords)
    # The last is for the points that have no voxel.
    labels = np.full(count + 1, sk.UNLABELLED, np.uint8)
    reach = network.reach if count > tile_size else (0, 0, 0)
    for rows, is_own in _tiles(voxels.coords, reach, tile_size) if count else ():
        if not is_own.any():
            continue
        given = voxels.features[rows], np.pad(voxels.coords[rows], ((0, 0), (1, 0)))
        features, coords = (sk.asarray(array, device=network.device) for array in given)
        output = network(features, coords, voxels.shape, 1)[settings_of(network).output]
        scores = _to_host(sk.astype(getattr(output, "features", output), sk.float64))[is_own]
        has_nan = np.isnan(scores).any(axis=1)
        labels[rows[is_own]] = np.where(has_nan, sk.UNLABELLED, scores.argmax(axis=1))
        progress(len(scores) / count)
    return labels[voxels.point_to_voxel]
