"""An encoder that gives the result of each stage."""

import itertools
from collections.abc import Sequence
from typing import Any

from torch import nn

from skerry.torchsparse.backbones.modules import SparseConvBlock, SparseResBlock


class SparseResNet(nn.ModuleList):
    """Each of `blocks` is a stage's depth, channels, kernel size and stride."""

    def __init__(
        self,
        blocks: Sequence[tuple[int, int, Any, Any]],
        *,
        in_channels: int = 4,
        width_multiplier: float = 1.0,
    ) -> None:
        super().__init__()
        self.blocks, self.in_channels, self.width_multiplier = blocks, in_channels, width_multiplier
        widths = [in_channels, *(int(stage[1] * width_multiplier) for stage in blocks)]
        for (depth, _, size, stride), (before, width) in zip(
            blocks, itertools.pairwise(widths), strict=True
        ):
            rest = (SparseResBlock(width, width, size) for _ in range(depth - 1))
            self.append(nn.Sequential(SparseConvBlock(before, width, size, stride), *rest))

    def forward(self, x: Any) -> list[Any]:
        return [x := stage(x) for stage in self]


class SparseResNet21D(SparseResNet):
    def __init__(self, **options: Any) -> None:
        halving = [(3, width, 3, 2) for width in (32, 64, 128)]
        super().__init__([(3, 16, 3, 1), *halving, (1, 128, (1, 3, 1), (1, 2, 1))], **options)
