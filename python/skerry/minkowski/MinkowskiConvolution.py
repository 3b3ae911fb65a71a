"""MinkowskiEngine's convolutions."""

import math
from typing import Any

import torch
from torch import nn

from skerry.minkowski._window import Window
from skerry.minkowski.MinkowskiCommon import ConvolutionMode
from skerry.minkowski.MinkowskiKernelGenerator import KernelGenerator
from skerry.minkowski.MinkowskiSparseTensor import SparseTensor
from skerry.torch._bridge import untraced


class _Weighted(Window):
    def _set_weights(self, shape: tuple[int, ...], has_bias: bool) -> None:
        self.kernel = nn.Parameter(torch.empty(shape))
        self.bias = nn.Parameter(torch.empty(1, shape[-1])) if has_bias else None
        self.reset_parameters(self.is_transpose)

    in_channels: int
    out_channels: int

    def reset_parameters(self, is_transpose: bool = False) -> None:
        channels = self.out_channels if is_transpose else self.in_channels
        bound = 1 / math.sqrt(channels * self.kernel_generator.kernel_volume)
        for parameter in self.parameters(recurse=False):
            nn.init.uniform_(parameter, -bound, bound)

    def _bias(self) -> torch.Tensor | None:
        return None if self.bias is None else self.bias.flatten()

    def extra_repr(self) -> str:
        return f"in={self.in_channels}, out={self.out_channels}, {super().extra_repr()}"


class MinkowskiConvolutionBase(_Weighted):
    """`kernel` is [offsets, in, out], or [in, out] with one offset and no stride."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any = -1,
        stride: Any = 1,
        dilation: Any = 1,
        bias: bool = False,
        kernel_generator: KernelGenerator | None = None,
        expand_coordinates: bool = False,
        convolution_mode: ConvolutionMode = ConvolutionMode.DEFAULT,
        dimension: int | None = None,
    ) -> None:
        super().__init__()
        sizes = kernel_size, stride, dilation
        self._set_kernel(kernel_generator, sizes, expand_coordinates, dimension)
        self.in_channels, self.out_channels = in_channels, out_channels
        self.convolution_mode = convolution_mode
        kernel = self.kernel_generator
        self.use_mm = kernel.kernel_volume == 1 and kernel.requires_strided_coordinates
        offsets = () if self.use_mm else (kernel.kernel_volume,)
        self._set_weights((*offsets, in_channels, out_channels), bias)

    @untraced
    def forward(self, input: SparseTensor, coordinates: Any = None) -> SparseTensor:
        self._check(input, self.in_channels)
        if self.use_mm:
            key, book, weight = input.coordinate_key, input._sites.same_rows(), self.kernel[None]
        else:
            (key, book), weight = self._pair(input, coordinates), self.kernel
        features = input._rows.convolved(weight, book, self._bias(), self.training)
        return input._on(input._manager, key, features)


class MinkowskiConvolution(MinkowskiConvolutionBase):
    """The outputs are the input's sites, rounded down to multiples of the new tensor stride."""


class MinkowskiConvolutionTranspose(MinkowskiConvolutionBase):
    """The outputs are the manager's first sites of the new tensor stride, or else all in reach."""

    is_transpose = True


class MinkowskiGenerativeConvolutionTranspose(MinkowskiConvolutionBase):
    """The outputs are all the sites in reach."""

    is_transpose = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any = -1,
        stride: Any = 1,
        dilation: Any = 1,
        bias: bool = False,
        kernel_generator: KernelGenerator | None = None,
        convolution_mode: ConvolutionMode = ConvolutionMode.DEFAULT,
        dimension: int | None = None,
    ) -> None:
        sizes = in_channels, out_channels, kernel_size, stride, dilation
        super().__init__(*sizes, bias, kernel_generator, True, convolution_mode, dimension)


class MinkowskiChannelwiseConvolution(_Weighted):
    """`kernel` is [offsets, channels]."""

    def __init__(
        self,
        in_channels: int,
        kernel_size: Any = -1,
        stride: Any = 1,
        dilation: Any = 1,
        bias: bool = False,
        kernel_generator: KernelGenerator | None = None,
        dimension: int = -1,
    ) -> None:
        super().__init__()
        self._set_kernel(kernel_generator, (kernel_size, stride, dilation), False, dimension)
        self.in_channels = self.out_channels = in_channels
        self._set_weights((self.kernel_generator.kernel_volume, in_channels), bias)

    @untraced
    def forward(self, input: SparseTensor, coords: Any = None) -> SparseTensor:
        self._check(input, self.in_channels)
        key, book = self._pair(input, coords)
        weight, groups = self.kernel[:, None], self.in_channels
        features = input._rows.convolved(weight, book, self._bias(), False, groups)
        return input._on(input._manager, key, features)
