"""MinkowskiEngine's pools."""

from typing import Any

import skerry.torch as skt
from skerry.minkowski._window import Window, check_sparse
from skerry.minkowski.MinkowskiCommon import MinkowskiModuleBase, PoolingMode
from skerry.minkowski.MinkowskiKernelGenerator import KernelGenerator
from skerry.minkowski.MinkowskiSparseTensor import SparseTensor
from skerry.minkowski.MinkowskiTensorField import TensorField
from skerry.torch._bridge import untraced
from skerry.torch._sites import pool_batches

_POOLS = {"SUM": skt.sparse_sum_pool, "AVG": skt.sparse_avg_pool, "MAX": skt.sparse_max_pool}


class MinkowskiPoolingBase(Window):
    pooling_mode = PoolingMode.LOCAL_SUM_POOLING

    def __init__(
        self,
        kernel_size: Any = -1,
        stride: Any = 1,
        dilation: Any = 1,
        kernel_generator: KernelGenerator | None = None,
        dimension: int | None = None,
    ) -> None:
        super().__init__()
        self._set_kernel(kernel_generator, (kernel_size, stride, dilation), False, dimension)

    @untraced
    def forward(self, input: SparseTensor, coordinates: Any = None) -> SparseTensor:
        self._check(input)
        key, book = self._pair(input, coordinates, is_pool=True)
        pool = _POOLS[self.pooling_mode.name.split("_")[1]]
        return input._on(input._manager, key, pool(input._rows.read(), book))


class MinkowskiSumPooling(MinkowskiPoolingBase):
    pass


class MinkowskiAvgPooling(MinkowskiPoolingBase):
    """It divides by the number of sites that are there."""

    pooling_mode = PoolingMode.LOCAL_AVG_POOLING


class MinkowskiMaxPooling(MinkowskiPoolingBase):
    pooling_mode = PoolingMode.LOCAL_MAX_POOLING


class MinkowskiPoolingTranspose(MinkowskiPoolingBase):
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
        expands = kernel_generator.expand_coordinates if kernel_generator else expand_coordinates
        super().__init__(kernel_size, stride, dilation, kernel_generator, dimension)
        self.kernel_generator.expand_coordinates = expands


class MinkowskiAvgUnpooling(MinkowskiPoolingTranspose):
    """MinkowskiEngine 0.4's, which models still name: the mean of the coarse sites in reach."""

    pooling_mode = PoolingMode.LOCAL_AVG_POOLING


class MinkowskiGlobalPooling(MinkowskiModuleBase):
    """A row for each batch index that has sites, ascending."""

    _default = PoolingMode.GLOBAL_AVG_POOLING_PYTORCH_INDEX

    def __init__(self, mode: PoolingMode | None = None) -> None:
        super().__init__()
        self.pooling_mode = self._default if mode is None else PoolingMode(mode)

    @untraced
    def forward(self, input: SparseTensor | TensorField, coordinates: Any = None) -> SparseTensor:
        if not isinstance(input, TensorField):
            check_sparse(self, input)
        manager = input._manager
        key = manager.origin()
        if getattr(coordinates, "coordinate_key", coordinates) not in (None, key):
            raise ValueError(f"{type(self).__name__}: coordinates must be the manager's origin")
        batches = manager.sites(key)
        is_field = isinstance(input, TensorField)
        rows = input._find_in(key) if is_field else input._sites.batch_rows(batches)  # type: ignore[union-attr]
        pooling = self.pooling_mode.name.split("_")[1].lower().replace("avg", "mean")
        features = pool_batches(input._rows.read(), rows, len(batches), pooling)
        return SparseTensor._on(manager, key, features)


class MinkowskiGlobalSumPooling(MinkowskiGlobalPooling):
    _default = PoolingMode.GLOBAL_SUM_POOLING_PYTORCH_INDEX


class MinkowskiGlobalAvgPooling(MinkowskiGlobalPooling):
    pass


class MinkowskiGlobalMaxPooling(MinkowskiGlobalPooling):
    _default = PoolingMode.GLOBAL_MAX_POOLING_PYTORCH_INDEX
