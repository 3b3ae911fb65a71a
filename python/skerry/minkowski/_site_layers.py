"""Layers that move features between sets of sites without a window."""

import functools
import operator
from typing import Any

import torch

from skerry.minkowski._window import check_sparse
from skerry.minkowski.MinkowskiCommon import MinkowskiModuleBase
from skerry.minkowski.MinkowskiSparseTensor import SparseTensor
from skerry.torch._bridge import untraced
from skerry.torch._pool import take_rows, weighted_rows
from skerry.torch._sites import SiteSet


class MinkowskiBroadcast(MinkowskiModuleBase):
    """Gives each site the row of its batch."""

    def _join(self, own: torch.Tensor, spread: torch.Tensor) -> torch.Tensor:
        return spread

    @untraced
    def forward(self, input: SparseTensor, input_glob: SparseTensor) -> SparseTensor:
        check_sparse(self, input, input_glob)
        batches = input._manager.sites(input._manager.origin())
        if input_glob.shape[0] != len(batches):
            raise ValueError(
                f"{type(self).__name__}: input_glob must have a row for each of the {len(batches)} "
                f"batches, got {input_glob.shape[0]}"
            )
        spread = input._sites.broadcast(input_glob._rows.read(), batches)
        return input._like(self._join(input._rows.read(), spread))


class MinkowskiBroadcastAddition(MinkowskiBroadcast):
    def _join(self, own: torch.Tensor, spread: torch.Tensor) -> torch.Tensor:
        return own + spread


class MinkowskiBroadcastMultiplication(MinkowskiBroadcast):
    def _join(self, own: torch.Tensor, spread: torch.Tensor) -> torch.Tensor:
        return own * spread


class MinkowskiBroadcastConcatenation(MinkowskiBroadcast):
    def _join(self, own: torch.Tensor, spread: torch.Tensor) -> torch.Tensor:
        return torch.cat([own, spread], 1)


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
        kept = SiteSet(input._sites.coords.index_select(0, rows))
        key = input._manager.add(kept, input.tensor_stride, "pruned")
        return input._on(input._manager, key, take_rows(input._rows.read(), rows))


class MinkowskiUnion(MinkowskiModuleBase):
    """The sum on the sites that any input has, ascending."""

    @untraced
    def forward(self, *inputs: SparseTensor) -> SparseTensor:
        check_sparse(self, *inputs)
        if len(inputs) < 2 or any(x._manager is not inputs[0]._manager for x in inputs):
            raise ValueError("MinkowskiUnion: it takes two or more tensors that share a manager")
        key = inputs[0]._manager.union([x.coordinate_key for x in inputs])
        terms = (x._spread_onto(key, x._rows.read()) for x in inputs)
        return SparseTensor._on(inputs[0]._manager, key, functools.reduce(operator.add, terms))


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
