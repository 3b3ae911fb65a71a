"""MinkowskiEngine's convolutions."""

import math
from typing import Any

import torch
from torch import nn

import skerry.torch as skt
from skerry.minkowski._pairing import pair_keys
from skerry.minkowski._window import Window
from skerry.minkowski.MinkowskiCommon import ConvolutionMode
from skerry.minkowski.MinkowskiCoordinateManager import CoordinateManager, CoordinateMapKey
from skerry.minkowski.MinkowskiKernelGenerator import KernelGenerator
from skerry.minkowski.MinkowskiSparseTensor import SparseTensor
from skerry.torch._drop_in import untraced


class _Weighted(Window):
    def _set_weights(self, shape: tuple[int, ...], has_bias: bool) -> None:
        self.kernel_generator.check_listable()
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
        is_transpose: bool = False,
        expand_coordinates: bool = False,
        convolution_mode: ConvolutionMode = ConvolutionMode.DEFAULT,
        dimension: int | None = None,
    ) -> None:
        super().__init__()
        sizes = kernel_size, stride, dilation
        self._set_kernel(kernel_generator, sizes, expand_coordinates, dimension)
        self.in_channels, self.out_channels = in_channels, out_channels
        self.is_transpose, self.convolution_mode = is_transpose, convolution_mode
        kernel = self.kernel_generator
        self.use_mm = kernel.kernel_volume == 1 and kernel.requires_strided_coordinates
        offsets = () if self.use_mm else (kernel.kernel_volume,)
        self._set_weights((*offsets, in_channels, out_channels), bias)

    @untraced
    def forward(self, input: SparseTensor, coordinates: Any = None) -> SparseTensor:
        self._check(input, self.in_channels)
        weight = self.kernel[None] if self.use_mm else self.kernel
        if self.use_mm and coordinates is None:
            key, book = input.coordinate_key, input._sites.same_rows()
        else:
            pairing = self._pair(input, coordinates)
            key, book = pairing.out_key, pairing.rulebook()
        features = input._rows.convolved(weight, book, self._bias(), self.training)
        return input._on(input._manager, key, features)


class _Directed(MinkowskiConvolutionBase):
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
        start = in_channels, out_channels, kernel_size, stride, dilation, bias, kernel_generator
        super().__init__(*start, self.is_transpose, expand_coordinates, convolution_mode, dimension)


class MinkowskiConvolution(_Directed):
    """The outputs are the input's sites, rounded down to multiples of the new tensor stride."""


class MinkowskiConvolutionTranspose(_Directed):
    """The outputs are the manager's first sites of the new tensor stride, or else all in reach."""

    is_transpose = True


class MinkowskiGenerativeConvolutionTranspose(_Directed):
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
        pairing = self._pair(input, coords)
        weight, groups = self.kernel[:, None], self.in_channels
        features = input._rows.convolved(weight, pairing.rulebook(), self._bias(), False, groups)
        return input._on(input._manager, pairing.out_key, features)


class MinkowskiConvolutionFunction:
    """As the library's other functions, it is only `apply`, and sets an output key that is not."""

    _is_transpose = False

    @classmethod
    @untraced
    def apply(
        cls,
        input_features: torch.Tensor,
        kernel_weights: torch.Tensor,
        kernel_generator: KernelGenerator,
        convolution_mode: ConvolutionMode,
        in_coordinate_map_key: CoordinateMapKey,
        out_coordinate_map_key: CoordinateMapKey | None,
        coordinate_manager: CoordinateManager,
    ) -> torch.Tensor:
        keys = in_coordinate_map_key, out_coordinate_map_key
        pairing = pair_keys(coordinate_manager, *keys, kernel_generator, cls._is_transpose, False)
        return skt.sparse_conv(input_features, kernel_weights, pairing.rulebook())


class MinkowskiConvolutionTransposeFunction(MinkowskiConvolutionFunction):
    _is_transpose = True
