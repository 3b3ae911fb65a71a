"""Features at points whose coordinates are real numbers."""

from typing import TYPE_CHECKING, Any

import torch

from skerry.minkowski.MinkowskiCommon import convert_to_int_list
from skerry.minkowski.MinkowskiCoordinateManager import (
    CoordinateManager,
    CoordinateMapKey,
    cells_of,
)
from skerry.minkowski.MinkowskiTensor import SparseTensorQuantizationMode, Tensor, merge_rows
from skerry.torch._bridge import untraced
from skerry.torch._export import hooks
from skerry.torch._features import Features
from skerry.torch._pool import weighted_rows
from skerry.torch._sites import SiteSet, find_sites, offsets_of

if TYPE_CHECKING:
    from skerry.minkowski.MinkowskiSparseTensor import SparseTensor

Mode = SparseTensorQuantizationMode


class TensorField(Tensor):
    @untraced
    def __init__(
        self,
        features: torch.Tensor,
        coordinates: torch.Tensor | None = None,
        tensor_stride: Any = 1,
        coordinate_field_map_key: CoordinateMapKey | None = None,
        coordinate_manager: CoordinateManager | None = None,
        quantization_mode: Mode = Mode.UNWEIGHTED_AVERAGE,
        allocator_type: object = None,
        minkowski_algorithm: object = None,
        requires_grad: bool | None = None,
        device: Any = None,
    ) -> None:
        key, self.quantization_mode = coordinate_field_map_key, Mode(quantization_mode)
        features, self._C = self._start(features, coordinates, key, coordinate_manager, device)
        if self._C is not None:
            key = self._manager.insert_field(self._C, tensor_stride)
        assert key is not None
        self.coordinate_key = key
        if requires_grad is not None:
            features.requires_grad_(requires_grad)
        self._rows = Features(features)

    @property
    def coordinate_field_map_key(self) -> CoordinateMapKey:
        return self.coordinate_key

    @property
    def _points(self) -> torch.Tensor:
        return self._manager._fields[self.coordinate_key]

    @untraced
    def _coordinates(self) -> torch.Tensor:
        if self._C is None:
            self._C = self._manager.get_coordinate_field(self.coordinate_key)
        return self._C

    @untraced
    def _rows_by_batch(self) -> list[torch.Tensor]:
        return self._manager.origin_field_map(self.coordinate_key)[1]

    def _find_in(self, key: CoordinateMapKey) -> torch.Tensor:
        """The row of each point's site, or -1."""
        sites, steps = self._manager.sites(key), key.get_tensor_stride()
        with hooks.recording(None):
            cells = cells_of(self._points, [max(step, 1) for step in steps])
            columns = None if any(steps) else 1  # A global pool's sites are the batches.
            return find_sites(sites.coords[:, :columns], cells[:, :columns])

    @untraced
    def inverse_mapping(self, sparse_tensor_map_key: CoordinateMapKey) -> torch.Tensor:
        """The row of each point's site."""
        rows = self._find_in(sparse_tensor_map_key)
        if bool((rows < 0).any()):
            raise ValueError(f"TensorField: some points have no site in {sparse_tensor_map_key}")
        return rows

    def _sparse_on(self, key: CoordinateMapKey, features: torch.Tensor) -> "SparseTensor":
        from skerry.minkowski.MinkowskiSparseTensor import SparseTensor  # It imports this module.

        return SparseTensor(features, coordinate_map_key=key, coordinate_manager=self._manager)

    @untraced
    def sparse(
        self,
        tensor_stride: Any = 1,
        coordinate_map_key: CoordinateMapKey | None = None,
        quantization_mode: Mode | None = None,
    ) -> "SparseTensor":
        key, rows = coordinate_map_key, None
        if key is None:
            steps = convert_to_int_list(tensor_stride, self.D)
            key, (rows, inverse) = self._manager.insert_and_map(
                cells_of(self._points, steps), steps
            )
        else:
            inverse = self._find_in(key)
        mode = quantization_mode or self.quantization_mode
        return self._sparse_on(
            key, merge_rows(self.F, rows, inverse, self._manager.size(key), mode)
        )

    @untraced
    def splat(self) -> "SparseTensor":
        """Shares each point's features among the corners of its cell."""
        steps = [1] * self.D
        corners = offsets_of([range(2)] * self.D, False)
        sites = SiteSet(cells_of(self._points, steps)).derive(offsets=corners)
        rows, points, weights = sites.corners(self._points, steps)
        features = weighted_rows(self.F, points, rows, weights, len(sites))
        return self._sparse_on(self._manager.add(sites, steps), features)
