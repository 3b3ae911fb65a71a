"""What spconv's two voxel generators share."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import skerry as sk


class _Cells(NamedTuple):
    shape: list[int]
    point_to_voxel: sk.Tensor
    counts: sk.Tensor
    coords: sk.Tensor


class VoxelGrid:
    def __init__(
        self,
        vsize_xyz: Sequence[float],
        coors_range_xyz: Sequence[float],
        num_point_features: int,
        max_num_voxels: int,
        max_num_points_per_voxel: int,
    ) -> None:
        self._size, self._bounds = np.array(vsize_xyz), np.array(coors_range_xyz)
        self.num_point_features = num_point_features
        self.max_num_voxels = max_num_voxels
        self.max_num_points_per_voxel = max_num_points_per_voxel
        if not 1 <= len(self._size) <= 4 or self._bounds.shape != (2 * len(self._size),):
            raise ValueError(
                f"{type(self).__name__}: vsize_xyz must have 1 to 4 sizes, and coors_range_xyz two "
                f"bounds for each, got {list(vsize_xyz)} and {list(coors_range_xyz)}"
            )
        self.ndim = len(self._size)
        no_points = np.empty((0, num_point_features), np.float32)
        self.grid_size = list(self._voxelize(no_points).shape)

    def _voxelize(self, points: Any) -> "sk.Voxels | _Cells":
        if points.ndim != 2 or points.shape[1] != self.num_point_features:
            raise ValueError(
                f"{type(self).__name__}: points must have num_point_features="
                f"{self.num_point_features} columns, got shape {list(points.shape)}"
            )
        # spconv keeps a point whatever its other columns hold, and names its voxel even if that is
        # full. So the subclasses apply that cap.
        places = points[:, : self.ndim]
        if self.ndim == 3:
            return sk.voxelize(places, self._size, self._bounds, max_voxels=self.max_num_voxels)
        on_device = sk.asarray(places)
        cells = self._group(np.asarray(sk.asarray(on_device, device="cpu")))
        return _Cells(cells[0], *(sk.asarray(own, device=on_device.device) for own in cells[1:]))

    def _group(self, places: NDArray[Any]) -> tuple[Any, ...]:
        """`sk.voxelize` is for three axes."""
        low, high = self._bounds.astype(places.dtype).reshape(2, -1)
        size = self._size.astype(places.dtype)
        shape = np.floor((high - low) / size + 0.5).astype(np.int64)
        if shape.max() >= 2**31:
            raise ValueError(
                f"{type(self).__name__}: the grid must fit int32, got {shape.tolist()}"
            )
        cells = np.floor((places - low) / size)
        inside = np.flatnonzero(((cells >= 0) & (cells < shape)).all(1))
        sites = np.pad(cells[inside, ::-1].astype(np.int32), ((0, 0), (1, 0)))
        rows, inverse = map(np.asarray, sk.unique_sites(sites))
        rows = rows[: self.max_num_voxels]
        owners = np.full(len(places), -1, np.int32)
        owners[inside] = np.where(inverse < len(rows), inverse, -1)
        counts = np.bincount(owners[owners >= 0], minlength=len(rows)).astype(np.int32)
        return shape[::-1].tolist(), owners, counts, sites[rows]
