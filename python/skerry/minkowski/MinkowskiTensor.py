"""What sparse tensors and tensor fields share."""

import enum
import operator
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from skerry.minkowski.MinkowskiCoordinateManager import CoordinateManager, CoordinateMapKey
from skerry.torch._drop_in import Features, pool_rows, take_rows, untraced

Self = TypeVar("Self", bound="Tensor")


COORDINATE_MANAGER_DIFFERENT_ERROR = "the tensors must share a coordinate manager"
COORDINATE_KEY_DIFFERENT_ERROR = "the tensors must have the same coordinate_map_key"


class SparseTensorOperationMode(enum.Enum):
    SEPARATE_COORDINATE_MANAGER = 0
    SHARE_COORDINATE_MANAGER = 1


class SparseTensorQuantizationMode(enum.Enum):
    RANDOM_SUBSAMPLE = 0
    UNWEIGHTED_AVERAGE = 1
    UNWEIGHTED_SUM = 2
    NO_QUANTIZATION = 3
    MAX_POOL = 4
    SPLAT_LINEAR_INTERPOLATION = 5


_mode = SparseTensorOperationMode.SEPARATE_COORDINATE_MANAGER
_shared: CoordinateManager | None = None


def set_sparse_tensor_operation_mode(operation_mode: SparseTensorOperationMode) -> None:
    global _mode
    _mode = SparseTensorOperationMode(operation_mode)


def sparse_tensor_operation_mode() -> SparseTensorOperationMode:
    return _mode


def global_coordinate_manager() -> CoordinateManager | None:
    return _shared


def set_global_coordinate_manager(coordinate_manager: CoordinateManager | None) -> None:
    global _shared
    _shared = coordinate_manager


def clear_global_coordinate_manager() -> None:
    set_global_coordinate_manager(None)


POOLINGS = {"UNWEIGHTED_AVERAGE": "mean", "UNWEIGHTED_SUM": "sum", "MAX_POOL": "max"}


def merge_rows(
    features: torch.Tensor,
    rows: torch.Tensor,
    inverse: torch.Tensor,
    count: int,
    mode: SparseTensorQuantizationMode,
) -> torch.Tensor:
    """One row for each of `count` sites. `rows` are their first; `inverse` has each row's site."""
    if mode.name in POOLINGS:
        return pool_rows(features, inverse, count, POOLINGS[mode.name])
    if mode.name != "RANDOM_SUBSAMPLE":
        raise ValueError(f"MinkowskiEngine: these repeated coordinates cannot be merged by {mode}")
    return take_rows(features, rows)


class Tensor:
    _rows: Features
    _C: torch.Tensor | None = None
    _manager: CoordinateManager
    coordinate_key: CoordinateMapKey
    quantization_mode: SparseTensorQuantizationMode

    def _start(
        self,
        features: torch.Tensor,
        coordinates: torch.Tensor | None,
        key: CoordinateMapKey | None,
        manager: CoordinateManager | None,
        device: Any,
    ) -> tuple[torch.Tensor, torch.Tensor | None]:
        """Checks the arguments, chooses the manager, and gives the two tensors on the device."""
        name = type(self).__name__
        if not isinstance(features, torch.Tensor) or features.ndim != 2:
            got = list(features.shape) if isinstance(features, torch.Tensor) else type(features)
            raise ValueError(f"{name}: features must be a [rows, channels] torch.Tensor, got {got}")
        if (coordinates is None) == (key is None) or (key is not None and manager is None):
            raise ValueError(f"{name}: give either coordinates, or a key and its manager")
        if coordinates is not None:
            if not isinstance(coordinates, torch.Tensor):
                raise TypeError(f"{name}: coordinates must be a tensor, got {type(coordinates)}")
            if coordinates.ndim != 2 or coordinates.shape[0] != features.shape[0]:
                raise ValueError(
                    f"{name}: coordinates must have a row for each of the {features.shape[0]} rows "
                    f"of features, got shape {list(coordinates.shape)}"
                )
            coordinates = coordinates.to(features.device if device is None else device)
            shares = manager is None and _mode == SparseTensorOperationMode.SHARE_COORDINATE_MANAGER
            manager = manager or (_shared if shares else None)
            manager = manager or CoordinateManager(coordinates.shape[1] - 1)
            if shares:
                set_global_coordinate_manager(manager)
        assert manager is not None
        self._manager = manager
        return features if device is None else features.to(device), coordinates

    def _like(self: Self, features: "Features | torch.Tensor") -> Self:
        """On the same sites. A plain tensor is taken to be known to the model."""
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__)
        twin._rows = features if isinstance(features, Features) else Features(features)
        twin._C = None
        return twin

    def _check_same_key(self, op: str, other: Any) -> None:
        if not isinstance(other, Tensor) or other._manager is not self._manager:
            raise ValueError(f"{op}: {COORDINATE_MANAGER_DIFFERENT_ERROR}")
        if type(other) is not type(self) or other.coordinate_key != self.coordinate_key:
            raise ValueError(
                f"{op}: {COORDINATE_KEY_DIFFERENT_ERROR}, got "
                f"{self.coordinate_key} and {other.coordinate_key}"
            )

    def _combine(self: Self, other: Any, function: Callable[..., Any]) -> Self:
        if not isinstance(other, Tensor):
            return self._like(function(self.F, other))
        self._check_same_key(function.__name__, other)
        if function is operator.add:
            return self._like(self._rows.plus(other._rows))
        return self._like(function(self.F, other.F))

    def _update(self: Self, other: Any, function: Callable[..., Any]) -> Self:
        self._check_same_key(function.__name__, other)
        if function is operator.iadd:
            self._rows.plus(other._rows, in_place=True)
        else:
            function(self.F, other.F)
        return self

    @untraced
    def __add__(self: Self, other: Any) -> Self:
        return self._combine(other, operator.add)

    @untraced
    def __sub__(self: Self, other: Any) -> Self:
        return self._combine(other, operator.sub)

    @untraced
    def __mul__(self: Self, other: Any) -> Self:
        return self._combine(other, operator.mul)

    @untraced
    def __truediv__(self: Self, other: Any) -> Self:
        return self._combine(other, operator.truediv)

    @untraced
    def __pow__(self: Self, power: Any) -> Self:
        return self._combine(power, operator.pow)

    @untraced
    def __iadd__(self: Self, other: Any) -> Self:
        return self._update(other, operator.iadd)

    @untraced
    def __isub__(self: Self, other: Any) -> Self:
        return self._update(other, operator.isub)

    @untraced
    def __imul__(self: Self, other: Any) -> Self:
        return self._update(other, operator.imul)

    @property
    def F(self) -> torch.Tensor:
        return self._rows.expose()

    features = F

    @property
    def _F(self) -> torch.Tensor:
        return self.F

    @_F.setter
    def _F(self, features: torch.Tensor) -> None:
        self._rows = Features(features)

    @property
    def C(self) -> torch.Tensor:
        return self._coordinates()

    coordinates = C

    def _coordinates(self) -> torch.Tensor:
        raise NotImplementedError

    @property
    def coordinate_manager(self) -> CoordinateManager:
        return self._manager

    @property
    def tensor_stride(self) -> list[int]:
        return self.coordinate_key.get_tensor_stride()

    @property
    def D(self) -> int:
        return self._manager.D

    dimension = _D = D

    def _rows_by_batch(self) -> list[torch.Tensor]:
        raise NotImplementedError

    @property
    def decomposition_permutations(self) -> list[torch.Tensor]:
        return self._rows_by_batch()

    _batchwise_row_indices = decomposition_permutations

    @property
    def decomposed_coordinates(self) -> list[torch.Tensor]:
        return [self.C[rows, 1:] for rows in self._rows_by_batch()]

    @property
    def decomposed_features(self) -> list[torch.Tensor]:
        return [self.F[rows] for rows in self._rows_by_batch()]

    @property
    def decomposed_coordinates_and_features(self) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
        return self.decomposed_coordinates, self.decomposed_features

    def coordinates_at(self, batch_index: int) -> torch.Tensor:
        return self.C[self._rows_by_batch()[batch_index], 1:]

    def features_at(self, batch_index: int) -> torch.Tensor:
        return self.F[self._rows_by_batch()[batch_index]]

    def coordinates_and_features_at(self, batch_index: int) -> tuple[torch.Tensor, torch.Tensor]:
        return self.coordinates_at(batch_index), self.features_at(batch_index)

    @property
    def requires_grad(self) -> bool:
        return self.F.requires_grad

    def requires_grad_(self, requires_grad: bool = True) -> None:
        self.F.requires_grad_(requires_grad)

    # As in MinkowskiEngine, these three change the tensor that they return.

    def float(self: Self) -> Self:
        self._F = self.F.float()
        return self

    def double(self: Self) -> Self:
        self._F = self.F.double()
        return self

    def detach(self: Self) -> Self:
        self._F = self.F.detach()
        return self

    def __len__(self) -> int:
        return len(self._rows.like)

    def size(self) -> torch.Size:
        return self.shape

    @property
    def shape(self) -> torch.Size:
        return self._rows.like.shape

    @property
    def device(self) -> torch.device:
        return self._rows.like.device

    @property
    def dtype(self) -> torch.dtype:
        return self._rows.like.dtype

    def get_device(self) -> int:
        return self._rows.like.get_device()

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(\n  coordinates={self.C}\n  features={self.F}\n  "
            f"{self.coordinate_key}\n  spatial dimension={self.D})"
        )
