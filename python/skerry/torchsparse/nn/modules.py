"""TorchSparse's layers."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from skerry.torch._bridge import untraced
from skerry.torch._features import can_fuse
from skerry.torch._sites import standardised
from skerry.torchsparse._release import is_batch_last
from skerry.torchsparse.nn import functional
from skerry.torchsparse.nn.functional.conv import by_name, convolve
from skerry.torchsparse.nn.utils import fapply
from skerry.torchsparse.tensor import SparseTensor
from skerry.torchsparse.utils import make_ntuple


class Conv3d(nn.Module):
    """Up to 2.0, `dilation`, `bias`, `transposed` and `config` follow the stride. In 2.1 those are
    `padding`, `dilation`, `bias`, `transposed`, `generative` and `config`.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any = 3,
        stride: Any = 1,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__()
        names: tuple[str, ...] = ("dilation", "bias", "transposed", "config")
        if not is_batch_last():
            names = ("padding", "dilation", "bias", "transposed", "generative", "config")
        options = by_name("Conv3d", names, args, **kwargs)
        self.in_channels, self.out_channels = in_channels, out_channels
        self.kernel_size, self.stride = make_ntuple(kernel_size, 3), make_ntuple(stride, 3)
        axes = zip(
            self.kernel_size, self.stride, make_ntuple(options.get("padding", 0), 3), strict=True
        )
        self.padding = tuple(k // 2 if k % 2 == 1 and s == 1 else p for k, s, p in axes)
        self.dilation, self._config = options.get("dilation", 1), options.get("config")
        self.transposed = options.get("transposed", False)
        self.generative = options.get("generative", False)
        if self.generative and not self.transposed:
            raise ValueError("Conv3d: generative=True needs transposed=True")
        self.kernel_volume = math.prod(self.kernel_size)
        is_matrix = self.kernel_volume == 1 and (is_batch_last() or max(self.stride) == 1)
        offsets = () if is_matrix else (self.kernel_volume,)
        self.kernel = nn.Parameter(torch.empty(*offsets, in_channels, out_channels))
        self.bias = nn.Parameter(torch.empty(out_channels)) if options.get("bias") else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        channels = self.out_channels if self.transposed else self.in_channels
        bound = 1 / math.sqrt(channels * self.kernel_volume)
        for parameter in self.parameters(recurse=False):
            nn.init.uniform_(parameter, -bound, bound)

    def forward(self, input: SparseTensor) -> SparseTensor:
        window = self.stride, self.padding, self.dilation
        modes: Any = self._config, self.transposed, self.generative, self.training
        return convolve(input, self.kernel, self.kernel_size, self.bias, *window, *modes)

    def extra_repr(self) -> str:
        names = ("kernel_size", "stride", "transposed")
        sizes = ", ".join(f"{name}={getattr(self, name)}" for name in names)
        return f"{self.in_channels}, {self.out_channels}, {sizes}, bias={self.bias is not None}"


class _OnFeatures(nn.Module):
    """Makes the PyTorch module that follows it among a class's bases take sparse tensors."""

    def forward(self, input: Any) -> Any:
        return fapply(input, super().forward)


class BatchNorm(_OnFeatures, nn.BatchNorm1d):
    @untraced
    def forward(self, input: Any) -> Any:
        if can_fuse(input._rows.like, self):
            return input._like(input._rows.normalised(self))
        return super().forward(input)


class GroupNorm(nn.GroupNorm):
    """Over each batch's sites."""

    @untraced
    def forward(self, input: Any) -> Any:
        sites, group = input._sites(), self.num_channels // self.num_groups
        plain = standardised(input._rows.read(), sites, sites.batches(), self.eps, group)
        return input._like(plain * self.weight + self.bias if self.affine else plain)


class InstanceNorm(_OnFeatures, nn.InstanceNorm1d):
    pass


class ReLU(nn.ReLU):
    def forward(self, input: Any) -> Any:
        return functional.relu(input, self.inplace)


class LeakyReLU(_OnFeatures, nn.LeakyReLU):
    pass


class SiLU(_OnFeatures, nn.SiLU):
    pass


class GlobalAvgPool(nn.Module):
    def forward(self, input: SparseTensor) -> Tensor:
        return functional.global_avg_pool(input)


class GlobalMaxPool(nn.Module):
    def forward(self, input: SparseTensor) -> Tensor:
        return functional.global_max_pool(input)


class SparseCrop(nn.Module):
    def __init__(
        self, coords_min: Sequence[int] | None = None, coords_max: Sequence[int] | None = None
    ) -> None:
        super().__init__()
        self.coords_min, self.coords_max = coords_min, coords_max

    def forward(self, input: SparseTensor) -> SparseTensor:
        return functional.spcrop(input, self.coords_min, self.coords_max)
