"""The voxel generator for PyTorch tensors."""

from collections.abc import Sequence

import torch
from torch import Tensor

from skerry.spconv._options import refuse
from skerry.spconv._voxel_grid import VoxelGrid
from skerry.torch._drop_in import placed_like, plain, to_torch

__all__ = ["PointToVoxel", "gather_features_by_pc_voxel_id"]


class PointToVoxel(VoxelGrid):
    """Runs on the device of the points."""

    def __init__(
        self,
        vsize_xyz: Sequence[float],
        coors_range_xyz: Sequence[float],
        num_point_features: int,
        max_num_voxels: int,
        max_num_points_per_voxel: int,
        device: torch.device | str = "cpu",
    ) -> None:
        super().__init__(
            vsize_xyz, coors_range_xyz, num_point_features, max_num_voxels, max_num_points_per_voxel
        )
        self.device = torch.device(device)

    def __call__(
        self, pc: Tensor, clear_voxels: bool = True, empty_mean: bool = False
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Each voxel's points, padded with zeros; its z, y, x; and how many points it kept."""
        return self.generate_voxel_with_id(pc, clear_voxels, empty_mean)[:3]

    def generate_voxel_with_id(
        self, pc: Tensor, clear_voxels: bool = True, empty_mean: bool = False
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The same, and each point's voxel, or -1 if it has none."""
        refuse(self, empty_mean=(empty_mean, False))
        cloud = plain(pc)
        with placed_like(cloud):
            voxels = self._voxelize(cloud if cloud.dtype == torch.float32 else cloud.double())
            owners, counts, coords = map(
                to_torch, (voxels.point_to_voxel, voxels.counts, voxels.coords)
            )
        kept = owners >= 0
        by_voxel = cloud[kept][owners[kept].argsort(stable=True)]
        places = torch.arange(self.max_num_points_per_voxel, device=pc.device)
        filled = places < counts[:, None]
        padded = cloud.new_zeros(*filled.shape, self.num_point_features)
        padded[filled] = by_voxel[((counts.cumsum(0) - counts)[:, None] + places)[filled]]
        return padded, coords[:, 1:].contiguous(), counts.clamp(max=len(places)), owners.long()


def gather_features_by_pc_voxel_id(
    seg_res_features: Tensor, pc_voxel_id: Tensor, invalid_value: float = 0
) -> Tensor:
    """For each point, its voxel's row of `seg_res_features`, or else `invalid_value`."""
    last_row = seg_res_features.new_full((1, *seg_res_features.shape[1:]), invalid_value)
    return torch.cat([seg_res_features, last_row])[pc_voxel_id.to(last_row.device)]
