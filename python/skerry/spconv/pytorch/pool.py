"""spconv's pools."""

from collections.abc import Hashable

from torch import Tensor

import skerry.torch as skt
from skerry.spconv.core import ConvAlgo
from skerry.spconv.pytorch._window import Sizes, Window
from skerry.spconv.pytorch.core import SparseConvTensor
from skerry.spconv.pytorch.modules import SparseModule
from skerry.torch._bridge import untraced
from skerry.torch._export import hooks
from skerry.torch._sites import pool_batches


class _Pool(Window):
    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        indice_key: Hashable = None,
        algo: ConvAlgo | None = None,
        record_voxel_count: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        self._count_voxels(record_voxel_count)
        stride = kernel_size if stride is None else stride
        self._set_window(self.ndim, indice_key, kernel_size, stride, padding, dilation)
        self.algo = algo or ConvAlgo.Native


class SparseMaxPool(_Pool):
    """As in spconv, a negative maximum becomes 0."""

    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        self._check_input(input)
        book, out = self._pair(input)
        return out.replace_feature(skt.sparse_max_pool(input.features, book).relu())


class SparseAvgPool(_Pool):
    """It divides by the number of sites that are there."""

    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        self._check_input(input)
        book, out = self._pair(input)
        return out.replace_feature(skt.sparse_avg_pool(input.features, book))


class SparseGlobalMaxOrAvgPool(SparseModule):
    """Gives a plain [batch size, channels] tensor."""

    def __init__(self, is_mean: bool, name: str | None = None) -> None:
        super().__init__(name)
        self.is_mean = is_mean

    @untraced
    def forward(self, input: SparseConvTensor) -> Tensor:
        with hooks.recording(None):
            batches, count = input.indices[:, 0].to(input.features.device), int(input.batch_size)
        return pool_batches(input.features, batches, count, "mean" if self.is_mean else "max")


class SparseGlobalAvgPool(SparseGlobalMaxOrAvgPool):
    def __init__(self, name: str | None = None) -> None:
        super().__init__(True, name)


class SparseGlobalMaxPool(SparseGlobalMaxOrAvgPool):
    def __init__(self, name: str | None = None) -> None:
        super().__init__(False, name)


class SparseAvgPool1d(SparseAvgPool):
    ndim = 1


class SparseAvgPool2d(SparseAvgPool):
    ndim = 2


class SparseAvgPool3d(SparseAvgPool):
    ndim = 3


class SparseAvgPool4d(SparseAvgPool):
    ndim = 4


class SparseMaxPool1d(SparseMaxPool):
    ndim = 1


class SparseMaxPool2d(SparseMaxPool):
    ndim = 2


class SparseMaxPool3d(SparseMaxPool):
    ndim = 3


class SparseMaxPool4d(SparseMaxPool):
    ndim = 4
