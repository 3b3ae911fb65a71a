"""Blocks, with the names of TorchSparse's checkpoints."""

from typing import Any

from torch import nn

from skerry.torchsparse.nn import BatchNorm, Conv3d, ReLU
from skerry.torchsparse.utils import make_ntuple


def normed(in_channels: int, out_channels: int, *window: Any, **options: Any) -> list[nn.Module]:
    return [Conv3d(in_channels, out_channels, *window, **options), BatchNorm(out_channels)]


class SparseConvBlock(nn.Sequential):
    _is_transposed = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        dilation: int = 1,
    ) -> None:
        sizes = in_channels, out_channels, kernel_size, stride
        super().__init__(
            *normed(*sizes, dilation=dilation, transposed=self._is_transposed), ReLU(True)
        )


class SparseConvTransposeBlock(SparseConvBlock):
    _is_transposed = True


class SparseResBlock(nn.Module):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        dilation: int = 1,
    ) -> None:
        super().__init__()
        first = SparseConvBlock(in_channels, out_channels, kernel_size, stride, dilation)
        self.main = nn.Sequential(
            *first, *normed(out_channels, out_channels, kernel_size, dilation=dilation)
        )
        is_same = in_channels == out_channels and max(make_ntuple(stride, 3)) == 1
        self.shortcut = (
            nn.Identity()
            if is_same
            else nn.Sequential(*normed(in_channels, out_channels, 1, stride))
        )
        self.relu = ReLU(True)

    def forward(self, x: Any) -> Any:
        return self.relu(self.main(x) + self.shortcut(x))
