"""The voxel generator for NumPy arrays. It needs no PyTorch.

`VoxelGenerator` must not be here: OpenPCDet takes it as the sign of spconv 1.
"""

import numpy as np

from skerry.spconv._cumm.tensorview import Tensor
from skerry.spconv._voxel_grid import VoxelGrid

__all__ = ["Point2VoxelCPU1d", "Point2VoxelCPU2d", "Point2VoxelCPU3d", "Point2VoxelCPU4d"]


class Point2VoxelCPU3d(VoxelGrid):
    def point_to_voxel(
        self, points: Tensor, clear_voxels: bool = True
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Each voxel's points, padded with zeros; its z, y, x; and how many points it kept.

        Voxels and their points are in order of arrival. The results are always new arrays.
        """
        cloud = points if isinstance(points, np.ndarray) else points.numpy_view()
        voxels = self._voxelize(cloud if cloud.dtype == np.float32 else cloud.astype(np.float64))
        owners, counts = np.asarray(voxels.point_to_voxel), np.asarray(voxels.counts)
        kept = np.flatnonzero(owners >= 0)
        by_voxel = kept[owners[kept].argsort(kind="stable")]
        places = np.arange(self.max_num_points_per_voxel)
        filled = places < counts[:, None]
        padded = np.zeros((*filled.shape, self.num_point_features), cloud.dtype)
        padded[filled] = cloud[by_voxel[((counts.cumsum() - counts)[:, None] + places)[filled]]]
        cells = np.asarray(voxels.coords)[:, 1:].copy()
        return Tensor(padded), Tensor(cells), Tensor(counts.clip(max=len(places)))


Point2VoxelCPU1d = Point2VoxelCPU2d = Point2VoxelCPU4d = Point2VoxelCPU3d
