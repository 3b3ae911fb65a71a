"""Residual blocks that weigh their channels by each batch's mean."""

from typing import Any

from torch import nn

from skerry.minkowski.MinkowskiBroadcast import MinkowskiBroadcastMultiplication
from skerry.minkowski.MinkowskiNonlinearity import MinkowskiReLU, MinkowskiSigmoid
from skerry.minkowski.MinkowskiOps import MinkowskiLinear
from skerry.minkowski.MinkowskiPooling import MinkowskiGlobalPooling
from skerry.minkowski.modules.resnet_block import BasicBlock, Bottleneck


class SELayer(nn.Module):
    def __init__(self, channel: int, reduction: int = 16, D: int = -1) -> None:
        super().__init__()
        narrow = channel // reduction
        squeeze, excite = MinkowskiLinear(channel, narrow), MinkowskiLinear(narrow, channel)
        self.fc = nn.Sequential(squeeze, MinkowskiReLU(True), excite, MinkowskiSigmoid())
        self.pooling = MinkowskiGlobalPooling()
        self.broadcast_mul = MinkowskiBroadcastMultiplication()

    def forward(self, x: Any) -> Any:
        return self.broadcast_mul(x, self.fc(self.pooling(x)))


class SEBasicBlock(BasicBlock):
    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: Any = 1,
        dilation: Any = 1,
        downsample: nn.Module | None = None,
        reduction: int = 16,
        D: int = -1,
    ) -> None:
        super().__init__(inplanes, planes, stride, dilation, downsample, dimension=D)
        self.se = SELayer(planes, reduction)

    def _branch(self, x: Any) -> Any:
        return self.se(super()._branch(x))


class SEBottleneck(Bottleneck):
    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: Any = 1,
        dilation: Any = 1,
        downsample: nn.Module | None = None,
        D: int = 3,
        reduction: int = 16,
    ) -> None:
        super().__init__(inplanes, planes, stride, dilation, downsample, dimension=D)
        self.se = SELayer(planes * self.expansion, reduction)

    def _branch(self, x: Any) -> Any:
        return self.se(super()._branch(x))
