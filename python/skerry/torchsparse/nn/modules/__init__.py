"""TorchSparse's layers."""

from skerry.torchsparse.nn.modules.activation import LeakyReLU, ReLU, SiLU
from skerry.torchsparse.nn.modules.bev import (
    ToBEVConvolution,
    ToBEVHeightCompression,
    ToBEVReduction,
    ToDenseBEVConvolution,
)
from skerry.torchsparse.nn.modules.conv import Conv3d
from skerry.torchsparse.nn.modules.crop import SparseCrop
from skerry.torchsparse.nn.modules.norm import BatchNorm, GroupNorm, InstanceNorm
from skerry.torchsparse.nn.modules.pooling import GlobalAvgPool, GlobalMaxPool

__all__ = [
    "BatchNorm",
    "Conv3d",
    "GlobalAvgPool",
    "GlobalMaxPool",
    "GroupNorm",
    "InstanceNorm",
    "LeakyReLU",
    "ReLU",
    "SiLU",
    "SparseCrop",
    "ToBEVConvolution",
    "ToBEVHeightCompression",
    "ToBEVReduction",
    "ToDenseBEVConvolution",
]
