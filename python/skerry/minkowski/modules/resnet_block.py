"""Residual blocks, with the names of MinkowskiEngine's checkpoints."""

from typing import Any

from torch import nn

from skerry.minkowski.MinkowskiConvolution import MinkowskiConvolution
from skerry.minkowski.MinkowskiNonlinearity import MinkowskiReLU
from skerry.minkowski.MinkowskiNormalization import MinkowskiBatchNorm


class _Residual(nn.Module):
    """`conv1`, `norm1`, `conv2` and so on, with a ReLU between the layers and after the sum."""

    expansion = 1
    _kernel_sizes: tuple[int, ...]

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: Any = 1,
        dilation: Any = 1,
        downsample: nn.Module | None = None,
        bn_momentum: float = 0.1,
        dimension: int = -1,
    ) -> None:
        super().__init__()
        depth, strided = len(self._kernel_sizes), self._kernel_sizes.index(3) + 1
        widths = [inplanes, *[planes] * (depth - 1), planes * self.expansion]
        for number, size in enumerate(self._kernel_sizes, 1):
            window = size, stride if number == strided else 1, dilation if size > 1 else 1
            width = widths[number]
            conv = MinkowskiConvolution(widths[number - 1], width, *window, dimension=dimension)
            self.add_module(f"conv{number}", conv)
            self.add_module(f"norm{number}", MinkowskiBatchNorm(width, momentum=bn_momentum))
        self.relu = MinkowskiReLU(inplace=True)
        self.downsample = downsample

    def _branch(self, x: Any) -> Any:
        for number in range(1, len(self._kernel_sizes) + 1):
            x = getattr(self, f"conv{number}")(self.relu(x) if number > 1 else x)
            x = getattr(self, f"norm{number}")(x)
        return x

    def forward(self, x: Any) -> Any:
        total = self._branch(x)
        total += x if self.downsample is None else self.downsample(x)
        return self.relu(total)


class BasicBlock(_Residual):
    _kernel_sizes = (3, 3)


class Bottleneck(_Residual):
    expansion = 4
    _kernel_sizes = (1, 3, 1)
