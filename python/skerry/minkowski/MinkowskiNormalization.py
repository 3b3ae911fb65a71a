"""MinkowskiEngine's norms."""

from typing import Any

import torch
from torch import nn

from skerry.minkowski._window import check_sparse
from skerry.minkowski.MinkowskiCommon import MinkowskiModuleBase
from skerry.minkowski.MinkowskiCoordinateManager import CoordinateManager, CoordinateMapKey
from skerry.minkowski.MinkowskiSparseTensor import SparseTensor
from skerry.minkowski.MinkowskiTensor import Self
from skerry.torch._drop_in import can_fuse, is_watched, standardised, untraced


class MinkowskiBatchNorm(nn.Module):
    bn: Any

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
    ) -> None:
        super().__init__()
        self.bn = nn.BatchNorm1d(num_features, eps, momentum, affine, track_running_stats)

    @untraced
    def forward(self, input: Self) -> Self:
        norm = self.bn
        if (
            type(norm) is nn.BatchNorm1d
            and not is_watched(norm)
            and can_fuse(input._rows.like, norm)
        ):
            return input._like(input._rows.normalised(norm))
        return input._like(norm(input.F))


class MinkowskiSyncBatchNorm(MinkowskiBatchNorm):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: Any = None,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats)
        self.bn = nn.SyncBatchNorm.convert_sync_batchnorm(self.bn, process_group)  # type: ignore[no-untyped-call]

    @classmethod
    def convert_sync_batchnorm(cls, module: nn.Module, process_group: Any = None) -> nn.Module:
        if isinstance(module, MinkowskiBatchNorm):
            synced = cls(module.bn.num_features).train(module.training)
            synced.bn = nn.SyncBatchNorm.convert_sync_batchnorm(module.bn, process_group)  # type: ignore[no-untyped-call]
            return synced
        for name, child in module.named_children():
            module.add_module(name, cls.convert_sync_batchnorm(child, process_group))
        return module


class MinkowskiInstanceNorm(MinkowskiModuleBase):
    """Normalises each channel over the sites of each batch. FCGF gives 0.4's `dimension`."""

    eps = 1e-8

    def __init__(self, num_features: int, dimension: int | None = None) -> None:
        super().__init__()
        self.num_features = num_features
        self.weight = nn.Parameter(torch.ones(1, num_features))
        self.bias = nn.Parameter(torch.zeros(1, num_features))

    def reset_parameters(self) -> None:
        nn.init.ones_(self.weight)
        nn.init.zeros_(self.bias)

    @untraced
    def forward(self, input: SparseTensor) -> SparseTensor:
        check_sparse(self, input)
        batches = input._manager.sites(input._manager.origin_of(input.coordinate_key))
        plain = standardised(input._rows.read(), input._sites, batches, self.eps)
        return input._like(plain * self.weight + self.bias)


class MinkowskiStableInstanceNorm(MinkowskiInstanceNorm):
    eps = 1e-6


class MinkowskiInstanceNormFunction:
    @staticmethod
    @untraced
    def apply(
        in_feat: torch.Tensor,
        in_coords_key: CoordinateMapKey,
        glob_coords_key: CoordinateMapKey | None,
        coords_manager: CoordinateManager,
        gpooling_mode: object = None,
    ) -> torch.Tensor:
        origin = coords_manager.origin_of(in_coords_key)
        if glob_coords_key is not None and not glob_coords_key.is_key_set():
            glob_coords_key.set_key(origin.get_key())
        sites, batches = map(coords_manager.sites, (in_coords_key, origin))
        return standardised(in_feat, sites, batches, MinkowskiInstanceNorm.eps)
