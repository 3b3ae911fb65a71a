"""Features at points whose coordinates are real numbers."""

from typing import TYPE_CHECKING, Any

import torch

from skerry.minkowski.MinkowskiCoordinateManager import (
    CoordinateManager,
    CoordinateMapKey,
    cells_of,
)
from skerry.minkowski.MinkowskiTensor import (
    POOLINGS,
    SparseTensorQuantizationMode,
    Tensor,
    merge_rows,
)
from skerry.torch._drop_in import (
    Features,
    SiteSet,
    find_sites,
    hooks,
    offsets_of,
    pool_rows,
    unique_sites,
    untraced,
    weighted_rows,
)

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
        if self._C is not None:
            hooks.tell("note_field", features, self._C, self._points)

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
        sites.check_stride("TensorField", steps)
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
        key, mode = coordinate_map_key, quantization_mode or self.quantization_mode
        if key is None:
            features, manager = self.F, self._manager
            with hooks.recording(None):
                key, maps = manager.field_to_sparse_insert_and_map(
                    self.coordinate_key, tensor_stride
                )
                merged = merge_rows(features, *maps, len(maps[0]), mode)
            sites, stride = manager.sites(key), key.get_tensor_stride()
            hooks.tell("note_merge", self, merged, sites, stride, POOLINGS.get(mode.name))
            return self._sparse_on(key, merged)
        inverse, count = self._find_in(key), len(self._manager.sites(key))
        rows = unique_sites(inverse[:, None])[0]
        merged = merge_rows(self.F, rows, inverse, count, mode)
        if mode == Mode.RANDOM_SUBSAMPLE:  # Some sites may have no point, and some points no site.
            merged = pool_rows(merged, inverse[rows], count).to(merged.dtype)
        return self._sparse_on(key, merged)

    @untraced
    def splat(self) -> "SparseTensor":
        """Shares each point's features among the corners of its cell."""
        steps = [1] * self.D
        corners = offsets_of([range(2)] * self.D, False)
        with hooks.recording(None):
            sites = SiteSet(cells_of(self._points, steps)).derive(offsets=corners)
            rows, points, weights = sites.corners(self._points, steps)
            features = weighted_rows(self.F, points, rows, weights, len(sites))
        hooks.tell("note_unrecordable", "TensorField.splat", features)
        return self._sparse_on(self._manager.add(sites, steps), features)
