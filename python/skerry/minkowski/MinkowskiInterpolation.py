"""Features between the sites."""

from typing import Any

import torch

from skerry.minkowski._window import check_sparse
from skerry.minkowski.MinkowskiCommon import MinkowskiModuleBase
from skerry.minkowski.MinkowskiCoordinateManager import CoordinateManager, CoordinateMapKey
from skerry.minkowski.MinkowskiSparseTensor import SparseTensor
from skerry.torch._drop_in import untraced, weighted_rows


class MinkowskiInterpolation(MinkowskiModuleBase):
    def __init__(self, return_kernel_map: bool = False, return_weights: bool = False) -> None:
        super().__init__()
        self.return_kernel_map, self.return_weights = return_kernel_map, return_weights

    @untraced
    def forward(self, input: SparseTensor, tfield: torch.Tensor) -> Any:
        check_sparse(self, input)
        rows, points, weights = input._sites.corners(tfield, input.tensor_stride)
        features = weighted_rows(input._rows.read(), rows, points, weights, len(tfield))
        found = rows >= 0
        maps = [(rows[found], points[found])] if self.return_kernel_map else []
        extras = [*maps, weights[found]] if self.return_weights else maps
        return (features, *extras) if extras else features


class MinkowskiInterpolationFunction:
    @staticmethod
    def apply(
        input_features: torch.Tensor,
        tfield: torch.Tensor,
        in_coordinate_map_key: CoordinateMapKey,
        coordinate_manager: CoordinateManager,
    ) -> tuple[torch.Tensor, ...]:
        x = SparseTensor._on(coordinate_manager, in_coordinate_map_key, input_features)
        features, maps, weights = MinkowskiInterpolation(True, True)(x, tfield)
        return features, *maps, weights
