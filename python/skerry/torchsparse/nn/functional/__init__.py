"""TorchSparse's functions."""

from skerry.torchsparse.nn.functional import conv_config
from skerry.torchsparse.nn.functional._rows import (
    global_avg_pool,
    global_max_pool,
    leaky_relu,
    relu,
    silu,
    spcrop,
)
from skerry.torchsparse.nn.functional.conv import conv3d
from skerry.torchsparse.nn.functional.conv_config import (
    ConvMode,
    Dataflow,
    set_conv_mode,
    set_downsample_mode,
    set_kmap_mode,
)
from skerry.torchsparse.nn.functional.devoxelize import calc_ti_weights, spdevoxelize
from skerry.torchsparse.nn.functional.voxelize import spcount, sphash, sphashquery, spvoxelize

__all__ = [
    "ConvMode",
    "Dataflow",
    "calc_ti_weights",
    "conv3d",
    "conv_config",
    "global_avg_pool",
    "global_max_pool",
    "leaky_relu",
    "relu",
    "set_conv_mode",
    "set_downsample_mode",
    "set_kmap_mode",
    "silu",
    "spcount",
    "spcrop",
    "spdevoxelize",
    "sphash",
    "sphashquery",
    "spvoxelize",
]
