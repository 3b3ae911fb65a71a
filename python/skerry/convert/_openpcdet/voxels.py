"""Rules for what works on coordinates: voxel encoders, the scatter and VoxelNeXt's backbone."""

import dataclasses
import functools
import operator
from collections.abc import Callable
from typing import Any

import torch

import skerry.spconv.pytorch as spconv
import skerry.torch as skt
from skerry.convert._source import State

_FROM_MEAN = ["x-mean", "y-mean", "z-mean"]
_FROM_CENTRE = ["x-centre", "y-centre", "z-centre"]


@dataclasses.dataclass(frozen=True)
class Encoder:
    """The scan settings make its input, so only its layers are left to record."""

    rows: str
    axes: str
    is_dynamic: bool
    order: Callable[[list[str]], list[str]] = lambda own: [*own, *_FROM_MEAN, *_FROM_CENTRE]

    def fields(self, module: Any, columns: list[str]) -> list[str]:
        if self.rows == "voxels":
            return columns
        own = columns if module.use_absolute_xyz else columns[3:]
        return self.order(own) + ["|xyz|"] * bool(module.with_distance)

    def forward(self, module: Any, grid: list[int] | None, state: State) -> State:
        """`grid` is the sparse backbone's, which may be a cell higher than the voxels'."""
        features, coords, shape = state["features"], state["coords"], grid or state["shape"]
        if self.rows != "voxels":
            merged = skt.merge_sites(spconv.SparseConvTensor(features, coords, shape, 1))
            for layer in module.pfn_layers:
                each = layer.linear(features)
                each = (layer.norm(each) if layer.use_norm else each).relu()
                features = merged.pool(each, "max")
                if not layer.last_vfe:
                    features = torch.cat([each, merged.take(features)], 1)
            coords = merged.coords
        return {
            **dict.fromkeys(["voxel_features", "pillar_features"], features),
            **dict.fromkeys(["voxel_coords", "pillar_coords"], coords),
            "shape": shape,
            "batch_size": 1,
        }


ENCODERS = {
    "MeanVFE": Encoder("voxels", "zyx", is_dynamic=False),
    "DynamicMeanVFE": Encoder("voxels", "zyx", is_dynamic=True),
    "PillarVFE": Encoder("padded_points", "zyx", is_dynamic=False),
    "DynamicVoxelVFE": Encoder("points", "zyx", is_dynamic=True),
    "DynamicPillarVFE": Encoder("points", "yx", is_dynamic=True),
    "DynamicPillarVFESimple2D": Encoder("points", "yx", True, lambda own: [*_FROM_CENTRE, *own]),
}


def _scatter(_: Any, state: State) -> State:
    shape = state["shape"]
    pillars = spconv.SparseConvTensor(state["pillar_features"], state["voxel_coords"], shape, 1)
    dense = pillars.dense()
    return state | {"spatial_features": dense.view(dense.shape[0], -1, *shape[-2:])}


def _voxelnext(module: Any, state: State, is_flat: bool = False) -> State:
    """Its three coarsest levels are summed onto the ground plan of the finest of them."""
    features, coords = state["voxel_features"], state["voxel_coords"]
    x = spconv.SparseConvTensor(features, coords, module.sparse_shape, 1)
    levels = [x if is_flat else module.conv_input(x)]
    for number in range(1, 7):
        levels.append(getattr(module, f"conv{number}")(levels[-1]))
    merged = skt.merge_sites(levels[4:], scales=[1, 2, 4], axes=None if is_flat else [1, 2])
    pooled = (merged.pool(own.features, "sum", part=i) for i, own in enumerate(levels[4:]))
    x = spconv.SparseConvTensor(
        functools.reduce(operator.add, pooled), merged.coords, merged.shape, 1
    )
    return state | {"encoded_spconv_tensor": module.shared_conv(module.conv_out(x))}


RULES: dict[str, Callable[[Any, State], State]] = {
    "PointPillarScatter": _scatter,
    "PointPillarScatter3d": _scatter,
    "VoxelResBackBone8xVoxelNeXt": _voxelnext,
    "VoxelResBackBone8xVoxelNeXt2D": functools.partial(_voxelnext, is_flat=True),
}
