"""The convolution."""

import math
from typing import Any

import torch
from torch import nn

from skerry.torchsparse._release import is_batch_last
from skerry.torchsparse.nn.functional.conv import by_name, check_generative, convolve
from skerry.torchsparse.tensor import SparseTensor
from skerry.torchsparse.utils import make_ntuple

__all__ = ["Conv3d"]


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
        check_generative("Conv3d", self.generative, self.transposed)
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
