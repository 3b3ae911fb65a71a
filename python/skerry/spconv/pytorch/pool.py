"""spconv's pools."""

import math
from collections.abc import Hashable

import torch
from torch import Tensor

from skerry.spconv.core import ConvAlgo
from skerry.spconv.pytorch._sliding import is_past_edge
from skerry.spconv.pytorch._window import Sizes, Window
from skerry.spconv.pytorch.core import SparseConvTensor
from skerry.spconv.pytorch.modules import SparseModule
from skerry.torch._drop_in import POOLS, hooks, pool_batches, untraced


class _Pool(Window):
    def __init__(
        self,
        ndim: int,
        kernel_size: Sizes = 3,
        stride: Sizes | None = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        indice_key: Hashable = None,
        subm: bool = False,
        algo: ConvAlgo | None = None,
        record_voxel_count: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        self.subm, self.algo = subm, algo or ConvAlgo.Native
        self._count_voxels(record_voxel_count)
        stride = kernel_size if stride is None else stride
        self._set_window(ndim, indice_key, kernel_size, stride, padding, dilation)
        if subm and math.prod(self.kernel_size) % 2 == 0:
            raise self._error(f"with subm, kernel_size must be odd, got {kernel_size}")

    def _pool(self, x: SparseConvTensor, pooling: str) -> SparseConvTensor:
        self._check_input(x)
        if not self._is_listed(x):
            return self._pool_by_search(x, pooling)
        book, out = self._pair(x)
        return out.replace_feature(POOLS[pooling](x.features, book))

    @untraced
    def _is_listed(self, x: SparseConvTensor) -> bool:
        return self._sliding.box.is_listed(x.indices)

    @untraced
    def _pool_by_search(self, x: SparseConvTensor, pooling: str) -> SparseConvTensor:
        with hooks.recording(None):
            out, indices = x.shadow_copy(), x.indices.to(x.features.device)
            if indices.dtype not in (torch.int32, torch.int64):
                raise TypeError(
                    f"{type(self).__name__}: indices must be int32 or int64, got {indices.dtype}"
                )
            if is_past_edge(indices, x.spatial_shape):
                self._warn_of_edge(out)
            keyed, box = self._claim_key(out, indices), self._sliding.box
            if min(keyed.out_shape) < 1:
                raise self._error(f"the window gives no output on spatial_shape {x.spatial_shape}")
            onto = keyed.sites
            if not self.subm:
                onto = box.coarse_sites(onto, keyed.out_shape)
                out.indices, out.spatial_shape = onto.coords, [*keyed.out_shape]
            self._note_voxels(len(onto))
        if not self.subm:
            hooks.tell("note_unrecordable", "the sites of so large a pool", out.indices)
        return out.replace_feature(box.pool_by_search(x.features, keyed.sites, onto, pooling))


class SparseMaxPool(_Pool):
    """As in spconv, a negative maximum becomes 0."""

    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        out = self._pool(input, "max")
        return out._map_features(Tensor.relu) if out.features.dtype.is_signed else out


class SparseAvgPool(_Pool):
    """It divides by the number of sites that are there."""

    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        return self._pool(input, "mean")


class _WithAxes(_Pool):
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
        window = kernel_size, stride, padding, dilation
        super().__init__(self.ndim, *window, indice_key, False, algo, record_voxel_count, name)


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


class SparseAvgPool1d(_WithAxes, SparseAvgPool):
    ndim = 1


class SparseAvgPool2d(_WithAxes, SparseAvgPool):
    ndim = 2


class SparseAvgPool3d(_WithAxes, SparseAvgPool):
    ndim = 3


class SparseAvgPool4d(_WithAxes, SparseAvgPool):
    ndim = 4


class SparseMaxPool1d(_WithAxes, SparseMaxPool):
    ndim = 1


class SparseMaxPool2d(_WithAxes, SparseMaxPool):
    ndim = 2


class SparseMaxPool3d(_WithAxes, SparseMaxPool):
    ndim = 3


class SparseMaxPool4d(_WithAxes, SparseMaxPool):
    ndim = 4
