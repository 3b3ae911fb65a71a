"""Rules for the voxel encoders and the scatter. The scan settings make an encoder's input."""

import abc
from typing import Any

import torch
from torch import Tensor, nn

import skerry.spconv.pytorch as spconv
import skerry.torch as skt
from skerry.convert._source import State

_FROM_MEAN = ["x-mean", "y-mean", "z-mean"]
_FROM_CENTRE = ["x-centre", "y-centre", "z-centre"]


class Encoder(abc.ABC):
    rows: str
    fields: list[str]

    @abc.abstractmethod
    def __init__(self, module: Any, columns: list[str], voxels: Any) -> None:
        """`voxels` is the model's voxel layer."""

    def forward(self, features: Tensor, coords: Tensor, shape: list[int]) -> tuple[Tensor, Tensor]:
        """A row and a cell for each voxel."""
        return features, coords


class Means(Encoder):
    rows = "voxels"

    def __init__(self, module: Any, columns: list[str], voxels: Any) -> None:
        self.fields = columns[: getattr(module, "num_features", None)]


class PointLayers(Encoder):
    """Each layer works on points and pools them by voxel. The next one gets both."""

    rows = "points"

    def __init__(self, module: Any, columns: list[str], voxels: Any) -> None:
        self.module = module
        centred = _FROM_CENTRE * bool(module._with_voxel_center)
        distance = ["|xyz|"] * bool(module._with_distance)
        if centred and self.moves_the_points():
            columns, distance = centred + columns[3:], ["|xyz-centre|"] * len(distance)
        self.fields = columns + _FROM_MEAN * bool(module._with_cluster_center) + centred + distance
        self._shift = self._shift_of_centres(voxels) if centred else None

    def moves_the_points(self) -> bool:
        return False

    def _shift_of_centres(self, voxels: Any) -> Tensor | None:
        """An encoder has a range of its own, and trains as well if a config forgets to set it.

        Its centres are then off by a constant, which this matrix adds by way of a field of ones.
        """
        module, shifts = self.module, {}
        low, high = voxels.point_cloud_range[:3], voxels.point_cloud_range[3:]
        for axis, size, start, end in zip("xyz", voxels.voxel_size, low, high, strict=True):
            if round((end - start) / size) > 1 and abs(getattr(module, f"v{axis}") - size) > 1e-7:
                raise ValueError(f"its voxel_size is not the voxel layer's, {voxels.voxel_size}")
            shifts[f"{axis}-centre"] = start + size / 2 - getattr(module, f"{axis}_offset")
        if max(map(abs, shifts.values())) < 1e-6:
            return None
        column = torch.tensor([[shifts.get(field, 0.0)] for field in self.fields])
        self.fields.append("one")
        return torch.cat([torch.eye(len(column)), column], 1)

    def layers(self) -> list[tuple[nn.Module, str]]:
        """With the pooling that follows each."""
        module = self.module
        is_pillar = hasattr(module, "pfn_scatter")
        averages = (module.pfn_scatter if is_pillar else module.vfe_scatter).average_points
        layers = module.pfn_layers if is_pillar else module.vfe_layers
        return [(layer, "mean" if averages else "max") for layer in layers]

    def apply(self, layer: Any, features: Tensor) -> Tensor:
        result: Tensor = layer(features)
        return result

    def forward(self, features: Tensor, coords: Tensor, shape: list[int]) -> tuple[Tensor, Tensor]:
        merged = skt.merge_sites(spconv.SparseConvTensor(features, coords, shape, 1))
        if self._shift is not None:
            features = nn.functional.linear(features, self._shift)
        layers = self.layers()
        for number, (layer, pooling) in enumerate(layers, 1):
            each = self.apply(layer, features)
            features = merged.pool(each, pooling)
            if number < len(layers):
                features = torch.cat([each, merged.take(features)], 1)
        return features, merged.coords


class PaddedPointLayers(PointLayers):
    """The zeros that fill a voxel's empty places take part in its maximum."""

    rows = "padded_points"

    def moves_the_points(self) -> bool:
        """The legacy encoder subtracts the centre in place."""
        return bool(getattr(self.module, "legacy", False))

    def layers(self) -> list[tuple[nn.Module, str]]:
        layers = getattr(self.module, "pfn_layers", None) or self.module.vfe_layers
        if any(getattr(layer, "mode", "max") != "max" for layer in layers):
            raise ValueError("there is a rule only for mode='max'")
        return [(layer, "max") for layer in layers]

    def apply(self, layer: Any, features: Tensor) -> Tensor:
        result: Tensor = layer.norm(layer.linear(features)).relu()
        return result


ENCODERS: dict[str, type[Encoder]] = {
    "HardSimpleVFE": Means,
    "DynamicSimpleVFE": Means,
    "HardVFE": PaddedPointLayers,
    "PillarFeatureNet": PaddedPointLayers,
    "DynamicVFE": PointLayers,
    "DynamicPillarFeatureNet": PointLayers,
}


def scatter(module: Any, state: State) -> State:
    """For `PointPillarsScatter`."""
    if state["shape"][0] != 1:
        raise ValueError(f"the grid is {state['shape'][0]} voxels high, and so has no pillars")
    dense = spconv.SparseConvTensor(state["voxels"], state["cells"], state["shape"], 1).dense()
    return {"middle": dense.view(dense.shape[0], -1, module.ny, module.nx)}
