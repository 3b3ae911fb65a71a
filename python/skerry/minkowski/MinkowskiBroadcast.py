"""From a row for each batch to a row for each site."""

from typing import Any

import torch

from skerry.minkowski._window import check_sparse
from skerry.minkowski.MinkowskiCommon import BroadcastMode, MinkowskiModuleBase
from skerry.minkowski.MinkowskiCoordinateManager import CoordinateManager, CoordinateMapKey
from skerry.minkowski.MinkowskiSparseTensor import SparseTensor
from skerry.torch._drop_in import untraced


class MinkowskiBroadcast(MinkowskiModuleBase):
    """Gives each site the row of its batch."""

    def _join(self, own: torch.Tensor, spread: torch.Tensor) -> torch.Tensor:
        return spread

    @untraced
    def forward(self, input: SparseTensor, input_glob: SparseTensor) -> SparseTensor:
        check_sparse(self, input, input_glob)
        batches = origin = input._manager.sites(input._manager.origin_of(input.coordinate_key))
        if not any(input_glob.tensor_stride):  # A global pool's rows say whose they are.
            batches = input_glob._sites
        if batches is not origin and not batches.covers(input._sites.batches()):
            raise ValueError(
                f"{type(self).__name__}: input_glob lacks some of the input's batches, since it "
                f"has only {batches.coords[:, 0].tolist()}"
            )
        if input_glob.shape[0] != len(batches):
            raise ValueError(
                f"{type(self).__name__}: input_glob must have a row for each of the {len(batches)} "
                f"batches, got {input_glob.shape[0]}"
            )
        spread = input._sites.broadcast(input_glob._rows.read(), batches)
        return input._like(self._join(input._rows.read(), spread))


class MinkowskiBroadcastAddition(MinkowskiBroadcast):
    operation_type = BroadcastMode.ELEMENTWISE_ADDITON

    def _join(self, own: torch.Tensor, spread: torch.Tensor) -> torch.Tensor:
        return own + spread


class MinkowskiBroadcastMultiplication(MinkowskiBroadcast):
    operation_type = BroadcastMode.ELEMENTWISE_MULTIPLICATION

    def _join(self, own: torch.Tensor, spread: torch.Tensor) -> torch.Tensor:
        return own * spread


class MinkowskiBroadcastConcatenation(MinkowskiBroadcast):
    def _join(self, own: torch.Tensor, spread: torch.Tensor) -> torch.Tensor:
        return torch.cat([own, spread], 1)


class MinkowskiBroadcastFunction:
    @staticmethod
    def apply(
        input_features: torch.Tensor,
        input_features_global: torch.Tensor,
        operation_type: BroadcastMode,
        in_coords_key: CoordinateMapKey,
        glob_coords_key: CoordinateMapKey,
        coords_manager: CoordinateManager,
    ) -> Any:
        x = SparseTensor._on(coords_manager, in_coords_key, input_features)
        pooled = SparseTensor._on(coords_manager, glob_coords_key, input_features_global)
        layers = MinkowskiBroadcastAddition, MinkowskiBroadcastMultiplication
        return layers[operation_type]()(x, pooled).F
