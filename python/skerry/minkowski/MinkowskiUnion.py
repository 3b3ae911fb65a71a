"""Sums of tensors whose sites differ."""

import functools
import operator
from typing import Any

import torch

from skerry.minkowski._window import check_sparse
from skerry.minkowski.MinkowskiCommon import MinkowskiModuleBase
from skerry.minkowski.MinkowskiCoordinateManager import CoordinateManager, CoordinateMapKey
from skerry.minkowski.MinkowskiSparseTensor import SparseTensor
from skerry.torch._drop_in import untraced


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


class MinkowskiUnionFunction:
    @staticmethod
    def apply(
        in_coords_keys: list[CoordinateMapKey],
        out_coords_key: CoordinateMapKey,
        coordinate_manager: CoordinateManager,
        *in_feats: torch.Tensor,
    ) -> Any:
        terms = zip(in_coords_keys, in_feats, strict=True)
        total = MinkowskiUnion()(*(SparseTensor._on(coordinate_manager, *term) for term in terms))
        return total._named_by(out_coords_key)
