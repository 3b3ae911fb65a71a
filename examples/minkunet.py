"""MinkUNet34C, written for MinkowskiEngine's interface. `me` is that library, or Skerry's."""

import importlib
from types import ModuleType
from typing import Any

from torch import nn

DEPTHS = (2, 3, 4, 6, 2, 2, 2, 2)
WIDTHS = (32, 64, 128, 256, 256, 128, 96, 96)


class MinkUNet(nn.Module):
    def __init__(
        self,
        me: ModuleType,
        channels: int = 3,
        classes: int = 20,
        depths: tuple[int, ...] = DEPTHS,
        widths: tuple[int, ...] = WIDTHS,
    ) -> None:
        super().__init__()
        self.cat = me.cat
        block = importlib.import_module(f"{me.__name__}.modules.resnet_block").BasicBlock

        def layer(kind: Any, before: int, after: int, *window: int) -> list[nn.Module]:
            return [kind(before, after, *window, dimension=3), me.MinkowskiBatchNorm(after)]

        def unit(*arguments: Any) -> nn.Module:
            return nn.Sequential(*layer(*arguments), me.MinkowskiReLU(inplace=True))

        def stage(before: int, after: int, depth: int) -> nn.Module:
            skip = None
            if before != after:
                skip = nn.Sequential(*layer(me.MinkowskiConvolution, before, after, 1))
            rest = (block(after, after, dimension=3) for _ in range(depth - 1))
            return nn.Sequential(block(before, after, downsample=skip, dimension=3), *rest)

        width, levels, skips = widths[0], len(widths) // 2, []
        self.stem = unit(me.MinkowskiConvolution, channels, width, 5)
        self.downs, self.ups, self.stages = nn.ModuleList(), nn.ModuleList(), nn.ModuleList()
        for after, depth in zip(widths[:levels], depths, strict=False):
            skips.append(width)
            down = unit(me.MinkowskiConvolution, width, width, 2, 2)
            self.downs.append(nn.Sequential(down, stage(width, after, depth)))
            width = after
        for after, depth in zip(widths[levels:], depths[levels:], strict=True):
            self.ups.append(unit(me.MinkowskiConvolutionTranspose, width, after, 2, 2))
            self.stages.append(stage(after + skips.pop(), after, depth))
            width = after
        self.head = me.MinkowskiConvolution(width, classes, 1, bias=True, dimension=3)

    def forward(self, x: Any) -> Any:
        x, skips = self.stem(x), []
        for down in self.downs:
            skips.append(x)
            x = down(x)
        for up, stage in zip(self.ups, self.stages, strict=True):
            x = stage(self.cat(up(x), skips.pop()))
        return self.head(x)
