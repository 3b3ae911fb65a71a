"""A U-Net that gives the result of each stage."""

from typing import Any

from torch import nn

from skerry.torchsparse.backbones.modules import (
    SparseConvBlock,
    SparseConvTransposeBlock,
    SparseResBlock,
)
from skerry.torchsparse.operators import cat


def _two_blocks(before: int, after: int) -> list[nn.Module]:
    return [SparseResBlock(before, after, 3), SparseResBlock(after, after, 3)]


class SparseResUNet(nn.Module):
    def __init__(
        self,
        stem_channels: int,
        encoder_channels: list[int],
        decoder_channels: list[int],
        *,
        in_channels: int = 4,
        width_multiplier: float = 1.0,
    ) -> None:
        super().__init__()
        self.stem_channels, self.in_channels = stem_channels, in_channels
        self.encoder_channels, self.decoder_channels = encoder_channels, decoder_channels
        self.width_multiplier = width_multiplier
        width, skips = int(stem_channels * width_multiplier), []
        self.stem = nn.Sequential(
            *SparseConvBlock(in_channels, width, 3), *SparseConvBlock(width, width, 3)
        )
        self.encoders, self.decoders = nn.ModuleList(), nn.ModuleList()
        for channels in encoder_channels:
            skips.append(width)
            down, width = SparseConvBlock(width, width, 2, 2), int(channels * width_multiplier)
            self.encoders.append(nn.Sequential(down, *_two_blocks(skips[-1], width)))
        for channels in decoder_channels:
            before, width = width, int(channels * width_multiplier)
            upsample = SparseConvTransposeBlock(before, width, 2, 2)
            fuse = nn.Sequential(*_two_blocks(width + skips.pop(), width))
            self.decoders.append(nn.ModuleDict({"upsample": upsample, "fuse": fuse}))

    def forward(self, x: Any) -> list[Any]:
        results = [self.stem(x)]
        for encoder in self.encoders:
            results.append(encoder(results[-1]))
        decoders: Any = self.decoders
        for decoder, skip in zip(decoders, results[-2::-1], strict=False):
            results.append(decoder["fuse"](cat([decoder["upsample"](results[-1]), skip])))
        return results


class SparseResUNet42(SparseResUNet):
    def __init__(self, **options: Any) -> None:
        super().__init__(32, [32, 64, 128, 256], [256, 128, 96, 96], **options)
