"""MinkowskiEngine's pools."""

from typing import Any

from torch import Tensor

import skerry.torch as skt
from skerry.minkowski._pairing import pair_keys
from skerry.minkowski._window import Window, check_sparse
from skerry.minkowski.MinkowskiCommon import MinkowskiModuleBase, PoolingMode
from skerry.minkowski.MinkowskiCoordinateManager import CoordinateManager, CoordinateMapKey
from skerry.minkowski.MinkowskiKernelGenerator import KernelGenerator
from skerry.minkowski.MinkowskiSparseTensor import SparseTensor
from skerry.minkowski.MinkowskiTensorField import TensorField
from skerry.torch._drop_in import hooks, pool_batches, take_rows, untraced


def _pooling(mode: PoolingMode) -> str:
    return PoolingMode(mode).name.split("_")[1].lower().replace("avg", "mean")


class MinkowskiPoolingBase(Window):
    pooling_mode = PoolingMode.LOCAL_SUM_POOLING

    def __init__(
        self,
        kernel_size: Any,
        stride: Any = 1,
        dilation: Any = 1,
        kernel_generator: KernelGenerator | None = None,
        is_transpose: bool = False,
        pooling_mode: PoolingMode = PoolingMode.LOCAL_AVG_POOLING,
        dimension: int | None = None,
    ) -> None:
        super().__init__()
        self.is_transpose, self.pooling_mode = is_transpose, pooling_mode
        self._set_kernel(kernel_generator, (kernel_size, stride, dilation), False, dimension)

    @untraced
    def forward(self, input: SparseTensor, coordinates: Any = None) -> SparseTensor:
        self._check(input)
        pairing = self._pair(input, coordinates, is_pool=True)
        features = pairing.pool(input._rows.read(), _pooling(self.pooling_mode))
        return input._on(input._manager, pairing.out_key, features)


class _OfOneMode(MinkowskiPoolingBase):
    def __init__(
        self,
        kernel_size: Any = -1,
        stride: Any = 1,
        dilation: Any = 1,
        kernel_generator: KernelGenerator | None = None,
        dimension: int | None = None,
    ) -> None:
        window = kernel_size, stride, dilation, kernel_generator
        super().__init__(*window, self.is_transpose, self.pooling_mode, dimension)


class MinkowskiSumPooling(_OfOneMode):
    pass


class MinkowskiAvgPooling(_OfOneMode):
    """It divides by the number of sites that are there."""

    pooling_mode = PoolingMode.LOCAL_AVG_POOLING


class MinkowskiMaxPooling(_OfOneMode):
    pooling_mode = PoolingMode.LOCAL_MAX_POOLING


class MinkowskiPoolingTranspose(_OfOneMode):
    """It sums, as MinkowskiEngine 0.5 does."""

    is_transpose = True

    def __init__(
        self,
        kernel_size: Any,
        stride: Any,
        dilation: Any = 1,
        kernel_generator: KernelGenerator | None = None,
        expand_coordinates: bool = False,
        dimension: int | None = None,
    ) -> None:
        expands = expand_coordinates or getattr(kernel_generator, "expand_coordinates", False)
        super().__init__(kernel_size, stride, dilation, kernel_generator, dimension)
        self.kernel_generator.expand_coordinates = expands


class MinkowskiAvgUnpooling(MinkowskiPoolingTranspose):
    """MinkowskiEngine 0.4's, which models still name: the mean of the coarse sites in reach."""

    pooling_mode = PoolingMode.LOCAL_AVG_POOLING


class MinkowskiGlobalPooling(MinkowskiModuleBase):
    """A row for each batch index of the manager's origin, ascending."""

    _default = PoolingMode.GLOBAL_AVG_POOLING_PYTORCH_INDEX

    def __init__(self, mode: PoolingMode | None = None) -> None:
        super().__init__()
        self.pooling_mode = self._default if mode is None else PoolingMode(mode)

    @untraced
    def forward(self, input: SparseTensor | TensorField, coordinates: Any = None) -> SparseTensor:
        if not isinstance(input, TensorField):
            check_sparse(self, input)
        manager, given = input._manager, getattr(coordinates, "coordinate_key", coordinates)
        if isinstance(input, TensorField):
            with hooks.recording(None):
                key = manager.origin_for(manager.field_batches(input.coordinate_key))
            rows = input._find_in(key)
        else:
            key = manager.origin_of(input.coordinate_key)
            rows = input._sites.batch_rows(manager.sites(key))
        if given is not None and key != given:
            raise ValueError(f"{type(self).__name__}: coordinates must be the manager's origin")
        pooling = _pooling(self.pooling_mode)
        features = pool_batches(input._rows.read(), rows, len(manager.sites(key)), pooling)
        if isinstance(input, TensorField):
            hooks.tell("note_field_pool", input, features, manager.sites(key), pooling)
        return SparseTensor._on(manager, key, features)


class MinkowskiGlobalSumPooling(MinkowskiGlobalPooling):
    _default = PoolingMode.GLOBAL_SUM_POOLING_PYTORCH_INDEX


class MinkowskiGlobalAvgPooling(MinkowskiGlobalPooling):
    pass


class MinkowskiGlobalMaxPooling(MinkowskiGlobalPooling):
    _default = PoolingMode.GLOBAL_MAX_POOLING_PYTORCH_INDEX


class MinkowskiLocalPoolingFunction:
    _is_transpose = False

    @classmethod
    @untraced
    def apply(
        cls,
        input_features: Tensor,
        pooling_mode: PoolingMode,
        kernel_generator: KernelGenerator,
        in_coordinate_map_key: CoordinateMapKey,
        out_coordinate_map_key: CoordinateMapKey | None,
        coordinate_manager: CoordinateManager,
    ) -> Tensor:
        keys = in_coordinate_map_key, out_coordinate_map_key
        pairing = pair_keys(coordinate_manager, *keys, kernel_generator, cls._is_transpose, True)
        return pairing.pool(input_features, "sum" if cls._is_transpose else _pooling(pooling_mode))


class MinkowskiLocalPoolingTransposeFunction(MinkowskiLocalPoolingFunction):
    """It sums in any mode, as MinkowskiEngine 0.5 does."""

    _is_transpose = True


class MinkowskiGlobalPoolingFunction:
    @staticmethod
    def apply(
        input_features: Tensor,
        pooling_mode: PoolingMode,
        in_coordinate_map_key: CoordinateMapKey,
        out_coordinate_map_key: CoordinateMapKey | None,
        coordinate_manager: CoordinateManager,
    ) -> Tensor:
        key = in_coordinate_map_key
        kind = SparseTensor if key in coordinate_manager._sets else TensorField
        x = kind(input_features, None, 1, key, coordinate_manager)
        return MinkowskiGlobalPooling(pooling_mode)(x)._named_by(out_coordinate_map_key)  # type: ignore[no-any-return]


class MinkowskiDirectMaxPoolingFunction:
    @staticmethod
    def apply(
        in_map: Tensor, out_map: Tensor, in_feat: Tensor, out_nrows: int, is_sorted: bool = False
    ) -> Tensor:
        return skt.pool_rows(take_rows(in_feat, in_map), out_map, out_nrows, "max")
