"""MinkowskiEngine's sparse tensor."""

import operator
import warnings
from collections.abc import Callable
from typing import Any

import torch

import skerry.torch as skt
from skerry.minkowski import MinkowskiTensorField
from skerry.minkowski.MinkowskiCommon import convert_to_int_list
from skerry.minkowski.MinkowskiCoordinateManager import CoordinateManager, CoordinateMapKey
from skerry.minkowski.MinkowskiTensor import SparseTensorQuantizationMode, Tensor, merge_rows
from skerry.torch._drop_in import Features, SiteSet, hooks, take_rows, untraced, weighted_rows

Mode = SparseTensorQuantizationMode


class SparseTensor(Tensor):
    """Rows keep their order. Of repeated coordinates the first stays, unless they are pooled."""

    unique_index: torch.Tensor
    inverse_mapping: torch.Tensor

    @untraced
    def __init__(
        self,
        features: torch.Tensor,
        coordinates: torch.Tensor | None = None,
        tensor_stride: Any = 1,
        coordinate_map_key: CoordinateMapKey | None = None,
        coordinate_manager: CoordinateManager | None = None,
        quantization_mode: Mode = Mode.RANDOM_SUBSAMPLE,
        allocator_type: object = None,
        minkowski_algorithm: object = None,
        requires_grad: bool | None = None,
        device: Any = None,
    ) -> None:
        key, self.quantization_mode = coordinate_map_key, Mode(quantization_mode)
        features, coordinates = self._start(features, coordinates, key, coordinate_manager, device)
        sources = features, coordinates
        if coordinates is not None:
            if coordinates.is_floating_point():
                warnings.warn("coordinates implicitly converted to torch.IntTensor", stacklevel=3)
            key, maps = self._manager.insert_and_map(coordinates, tensor_stride)
            self.unique_index, self.inverse_mapping = maps
            if len(maps[0]) < len(maps[1]):
                features = merge_rows(features, *maps, len(maps[0]), self.quantization_mode)
            else:
                # MinkowskiEngine copies too, so that a layer in place leaves the caller's alone.
                features = features.clone()
        assert key is not None
        if convert_to_int_list(tensor_stride, self.D) not in (
            [1] * self.D,
            key.get_tensor_stride(),
        ):
            raise ValueError(
                f"SparseTensor: tensor_stride is {tensor_stride}, but it has the {key}"
            )
        self.coordinate_key = key
        if requires_grad is not None:
            features.requires_grad_(requires_grad)
        self._rows = Features(features)
        hooks.tell("note_input", features, self._sites, *sources)

    @staticmethod
    def _on(
        manager: CoordinateManager, key: CoordinateMapKey, features: Features | torch.Tensor
    ) -> "SparseTensor":
        result = object.__new__(SparseTensor)
        result._manager, result.coordinate_key = manager, key
        result.quantization_mode = Mode.RANDOM_SUBSAMPLE
        return result._like(features)

    @property
    def _sites(self) -> SiteSet:
        return self._manager.sites(self.coordinate_key)

    def _parts(self) -> tuple[torch.Tensor, SiteSet]:
        return self.F, self._sites

    @property
    def coordinate_map_key(self) -> CoordinateMapKey:
        return self.coordinate_key

    @untraced
    def _coordinates(self) -> torch.Tensor:
        if self._C is None:
            self._C = self._sites.hand_out()
        return self._sites.shown(self._C)

    @untraced
    def _rows_by_batch(self) -> list[torch.Tensor]:
        return self._manager.origin_map(self.coordinate_key)[1]

    def _named_by(self, key: CoordinateMapKey | None) -> torch.Tensor:
        """For the library's functions, which give the features and set the caller's key."""
        if key is not None and not key.is_key_set():
            key.set_key(self.coordinate_key.get_key())
        elif key is not None and not torch.equal(
            self._manager.sites(key).coords, self._sites.coords
        ):
            raise ValueError(f"MinkowskiEngine: the output's sites are not those of the {key}")
        return self.F

    def _spread_onto(self, key: CoordinateMapKey, features: torch.Tensor) -> torch.Tensor:
        """With zeros on the sites that this tensor lacks."""
        return self._sites.spread(features, self._manager.sites(key))

    def _combine(self, other: Any, function: Callable[..., Any]) -> "SparseTensor":
        shares = isinstance(other, SparseTensor) and other._manager is self._manager
        if not shares or other.coordinate_key == self.coordinate_key:
            return super()._combine(other, function)
        key = self._manager.union([self.coordinate_key, other.coordinate_key])
        left, right = self._spread_onto(key, self.F), other._spread_onto(key, other.F)
        if function not in (operator.add, operator.sub):
            # A site that the other lacks keeps its value.
            is_there = other._spread_onto(key, torch.ones_like(other.F[:, :1]))
            right = right + (1 - is_there if is_there.is_floating_point() else is_there == 0)
        return self._on(self._manager, key, function(left, right))

    def _cells(self, low: torch.Tensor | None, contracts: bool) -> torch.Tensor:
        if contracts:
            self._sites.check_stride("SparseTensor: to contract the stride", self.tensor_stride)
        sites = self.C.long()
        steps = sites.new_tensor([1, *(max(step, 1) for step in self.tensor_stride)])
        if low is None:
            return sites // steps if contracts else sites
        shift = torch.nn.functional.pad(low.flatten().to(sites), (1, 0))
        if (shift % steps).any():
            raise ValueError(
                f"SparseTensor: the lowest coordinate {low.flatten().tolist()} must be a multiple "
                f"of the tensor stride {self.tensor_stride}"
            )
        return (sites - shift) // steps if contracts else sites - shift

    @untraced
    def dense(
        self, shape: Any = None, min_coordinate: Any = None, contract_stride: bool = True
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """[batch, channels, *sizes], the lowest coordinate, and the tensor stride.

        Without `min_coordinate` the result starts at 0, as in MinkowskiEngine.
        """
        origin = min_coordinate
        if origin is not None:
            origin = torch.as_tensor(origin).expand(1, self.D)
        features = self.F
        with hooks.recording(None):
            grid, low = self._dense(features, shape, origin, contract_stride)
        stride = [max(step, 1) if contract_stride else 1 for step in self.tensor_stride]
        hooks.tell("note_dense", self, grid, shape, origin, stride)
        if origin is None:
            hooks.tell("note_unrecordable", "the lowest coordinate", low)
        return grid, low, torch.tensor(self.tensor_stride, dtype=torch.int32)

    def _dense(
        self, features: torch.Tensor, shape: Any, low: torch.Tensor | None, contracts: bool
    ) -> tuple[torch.Tensor, torch.Tensor]:
        if len(self) == 0 and shape is None:
            raise ValueError("SparseTensor.dense: a tensor without sites needs a shape")
        cells = self._cells(low, contracts)
        if low is None:
            low = self.C[:, 1:].amin(0, keepdim=True) if len(self) else self.C.new_zeros(self.D)
            if (low < 0).any():
                raise ValueError(
                    f"SparseTensor.dense: the lowest coordinate {low.flatten().tolist()} has a "
                    "negative value: give min_coordinate"
                )
        batch, *sizes = (cells.amax(0) + 1).tolist() if shape is None else (shape[0], *shape[2:])
        return skt.sparse_to_dense(features, cells, sizes, batch), low

    @untraced
    def sparse(
        self, min_coords: Any = None, max_coords: Any = None, contract_coords: bool = True
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """A sparse COO tensor [batch, *sizes, channels], the lowest coordinate, and the stride."""
        steps = torch.tensor(self.tensor_stride, dtype=torch.int32)
        unit = steps.clamp(min=1) if contract_coords else 1
        low = self.C[:, 1:].amin(0).cpu() if min_coords is None else min_coords.flatten().cpu()
        cells = self._cells(low, contract_coords)
        sizes = (cells.amax(0) + 1).tolist()
        if max_coords is not None:
            sizes[1:] = ((max_coords.flatten().cpu().long() - low) // unit + 1).tolist()
        coo = torch.sparse_coo_tensor(
            cells.T, self.F, [*sizes, self.shape[1]], check_invariants=True
        )
        return coo, low[None] // unit, steps

    @untraced
    def features_at_coordinates(self, query_coordinates: torch.Tensor) -> torch.Tensor:
        """Multilinear interpolation, in which an absent site counts as 0."""
        corners = self._sites.corners(query_coordinates, self.tensor_stride)
        return weighted_rows(self.F, *corners, len(query_coordinates))

    def interpolate(self, X: "MinkowskiTensorField.TensorField") -> Tensor:
        return X._like(self.features_at_coordinates(X._points))

    @untraced
    def slice(self, X: Tensor) -> Tensor:
        """A field that gives each point of `X` the features of its site."""
        if isinstance(X, MinkowskiTensorField.TensorField):
            features = self.F
            with hooks.recording(None):
                sliced = take_rows(features, X.inverse_mapping(self.coordinate_key))
            hooks.tell("note_slice", self, X, sliced)
            return X._like(sliced)
        self._check_same_key("slice", X)
        assert isinstance(X, SparseTensor)
        features, points = take_rows(self.F, X.inverse_mapping), self.C[X.inverse_mapping]
        return MinkowskiTensorField.TensorField(features, points, coordinate_manager=self._manager)

    def cat_slice(self, X: Tensor) -> Tensor:
        sliced = self.slice(X)
        return sliced._like(torch.cat([sliced.F, X.F], 1))


def _get_coordinate_map_key(
    input: SparseTensor,
    coordinates: Any = None,
    tensor_stride: Any = 1,
    expand_coordinates: bool = False,
) -> CoordinateMapKey:
    """The key of the output sites that a layer is given. Without any, it is not set yet."""
    if coordinates is None or expand_coordinates:
        return CoordinateMapKey(input.D + 1)
    if isinstance(coordinates, torch.Tensor):
        given = coordinates.to(input.device)
        return input._manager.insert_and_map(given, tensor_stride or 1, "given")[0]
    if isinstance(coordinates, SparseTensor) and coordinates._manager is not input._manager:
        raise ValueError("MinkowskiEngine: coordinates has another manager than the input")
    key = getattr(coordinates, "coordinate_map_key", coordinates)
    if not isinstance(key, CoordinateMapKey):
        raise TypeError(
            "MinkowskiEngine: coordinates must be a tensor, a SparseTensor or a key, got "
            f"{type(coordinates).__name__}"
        )
    return key
