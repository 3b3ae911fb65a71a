"""Leaving sites out."""

from typing import Any

import torch

from skerry.minkowski._window import check_sparse
from skerry.minkowski.MinkowskiCommon import MinkowskiModuleBase
from skerry.minkowski.MinkowskiCoordinateManager import CoordinateManager, CoordinateMapKey
from skerry.minkowski.MinkowskiSparseTensor import SparseTensor
from skerry.torch._drop_in import take_rows, untraced


class MinkowskiPruning(MinkowskiModuleBase):
    """Keeps the rows where `mask` is true, in their order."""

    @untraced
    def forward(self, input: SparseTensor, mask: torch.Tensor) -> SparseTensor:
        check_sparse(self, input)
        if mask.dtype not in (torch.bool, torch.uint8) or mask.numel() != input.shape[0]:
            raise ValueError(
                f"MinkowskiPruning: mask must have a bool for each of the {input.shape[0]} rows, "
                f"got {mask.dtype} {list(mask.shape)}"
            )
        rows = mask.to(input.device).flatten().nonzero()[:, 0]
        key = input._manager.add(input._sites.select(rows), input.tensor_stride, "pruned")
        return input._on(input._manager, key, take_rows(input._rows.read(), rows))


class MinkowskiPruningFunction:
    @staticmethod
    def apply(
        in_feat: torch.Tensor,
        mask: torch.Tensor,
        in_coords_key: CoordinateMapKey,
        out_coords_key: CoordinateMapKey | None,
        coords_manager: CoordinateManager,
    ) -> Any:
        x = SparseTensor._on(coords_manager, in_coords_key, in_feat)
        return MinkowskiPruning()(x, mask)._named_by(out_coords_key)
