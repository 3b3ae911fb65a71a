"""SECOND's backbone and SpUNet, written against spconv's API.

Each takes the module to build from: `spconv.pytorch` or `skerry.spconv.pytorch`. Their state_dict
keys are those of OpenPCDet's VoxelBackBone8x and of Pointcept's SpUNet-v1m1.
"""

from collections import OrderedDict
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

# KITTI, as SECOND sees it. The grid has one more layer along z than the bounds hold.
SECOND_VOXEL = (0.05, 0.05, 0.1)
SECOND_BOUNDS = (0, -40, -3, 70.4, 40, 1)
SECOND_SHAPE = (41, 1600, 1408)


def _norm(channels: int) -> nn.Module:
    return nn.BatchNorm1d(channels, eps=1e-3, momentum=0.01)


def _unit(spconv: ModuleType, conv: Any) -> Any:
    return spconv.SparseSequential(conv, _norm(conv.out_channels), nn.ReLU())


class Second(nn.Module):
    """Takes a SparseConvTensor of `SECOND_SHAPE`, and gives one of 128 channels in 2x200x176."""

    def __init__(self, spconv: ModuleType, in_channels: int = 4) -> None:
        super().__init__()

        def same(before: int, width: int, level: int) -> Any:
            conv = spconv.SubMConv3d(before, width, 3, bias=False, indice_key=f"subm{level}")
            return _unit(spconv, conv)

        def stage(before: int, width: int, level: int, padding: tuple[int, ...]) -> Any:
            down = _unit(spconv, spconv.SparseConv3d(before, width, 3, 2, padding, bias=False))
            return spconv.SparseSequential(down, *(same(width, width, level) for _ in range(2)))

        self.conv_input = same(in_channels, 16, 1)
        self.conv1 = spconv.SparseSequential(same(16, 16, 1))
        self.conv2 = stage(16, 32, 2, (1, 1, 1))
        self.conv3 = stage(32, 64, 3, (1, 1, 1))
        self.conv4 = stage(64, 64, 4, (0, 1, 1))
        last = spconv.SparseConv3d(64, 128, (3, 1, 1), (2, 1, 1), bias=False)
        self.conv_out = _unit(spconv, last)

    def forward(self, x: Any) -> Any:
        for stage in self.children():
            x = stage(x)
        return x


def residual_block(spconv: ModuleType, before: int, width: int, key: str) -> nn.Module:
    class Residual(spconv.SparseModule):  # type: ignore[misc, name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.proj = spconv.SparseSequential()
            if before != width:
                self.proj.add(spconv.SubMConv3d(before, width, 1, bias=False))
                self.proj.add(_norm(width))
            self.conv1 = spconv.SubMConv3d(before, width, 3, bias=False, indice_key=key)
            self.bn1 = _norm(width)
            self.conv2 = spconv.SubMConv3d(width, width, 3, bias=False, indice_key=key)
            self.bn2 = _norm(width)

        def forward(self, x: Any) -> Any:
            y = self.conv1(x)
            y = self.conv2(y.replace_feature(self.bn1(y.features).relu()))
            return y.replace_feature((self.bn2(y.features) + self.proj(x).features).relu())

    return Residual()


class SpUNet(nn.Module):
    """Takes a SparseConvTensor, and gives the scores of each class for each of its rows.

    `widths` and `depths` list the stages in the order in which they run: down, then up.
    """

    def __init__(
        self,
        spconv: ModuleType,
        in_channels: int = 6,
        num_classes: int = 20,
        stem_width: int = 32,
        widths: tuple[int, ...] = (32, 64, 128, 256, 256, 128, 96, 96),
        depths: tuple[int, ...] = (2, 3, 4, 6, 2, 2, 2, 2),
    ) -> None:
        super().__init__()

        def blocks(before: int, stage: int, level: int) -> Any:
            inputs = [before] + [widths[stage]] * (depths[stage] - 1)
            named = OrderedDict(
                (f"block{index}", residual_block(spconv, width, widths[stage], f"subm{level}"))
                for index, width in enumerate(inputs)
            )
            return spconv.SparseSequential(named)

        stem = spconv.SubMConv3d(in_channels, stem_width, 5, bias=False, indice_key="stem")
        self.conv_input = _unit(spconv, stem)
        self.down, self.up, self.enc, self.dec = (nn.ModuleList() for _ in range(4))
        for level, skip in enumerate((stem_width, *widths[: len(widths) // 2 - 1])):
            key, back = f"spconv{level + 1}", -1 - level
            down = spconv.SparseConv3d(skip, widths[level], 2, 2, bias=False, indice_key=key)
            up = spconv.SparseInverseConv3d(widths[back - 1], widths[back], 2, key, bias=False)
            self.down.append(_unit(spconv, down))
            self.enc.append(blocks(widths[level], level, level + 1))
            self.up.append(_unit(spconv, up))
            self.dec.append(blocks(widths[back] + skip, back, level))
        self.final = spconv.SubMConv3d(widths[-1], num_classes, 1)

    def forward(self, x: Any) -> Tensor:
        x = self.conv_input(x)
        skips = []
        for down, encode in zip(self.down, self.enc, strict=True):
            skips.append(x.features)
            x = encode(down(x))
        for up, decode in zip(reversed(self.up), reversed(self.dec), strict=True):
            x = up(x)
            x = decode(x.replace_feature(torch.cat([x.features, skips.pop()], dim=1)))
        scores: Tensor = self.final(x).features
        return scores
