"""TorchSparse's functions."""

from skerry.torchsparse.nn.functional import conv_config
from skerry.torchsparse.nn.functional.activation import leaky_relu, relu, silu
from skerry.torchsparse.nn.functional.conv import conv3d
from skerry.torchsparse.nn.functional.conv_config import (
    ConvMode,
    Dataflow,
    get_conv_mode,
    get_downsample_mode,
    get_kmap_mode,
    set_conv_mode,
    set_downsample_mode,
    set_kmap_mode,
)
from skerry.torchsparse.nn.functional.count import spcount
from skerry.torchsparse.nn.functional.crop import spcrop
from skerry.torchsparse.nn.functional.devoxelize import calc_ti_weights, spdevoxelize
from skerry.torchsparse.nn.functional.downsample import spdownsample, spupsample_generative
from skerry.torchsparse.nn.functional.hash import sphash
from skerry.torchsparse.nn.functional.pooling import global_avg_pool, global_max_pool
from skerry.torchsparse.nn.functional.query import sphashquery
from skerry.torchsparse.nn.functional.voxelize import spvoxelize

__all__ = [
    "ConvMode",
    "Dataflow",
    "calc_ti_weights",
    "conv3d",
    "conv_config",
    "get_conv_mode",
    "get_downsample_mode",
    "get_kmap_mode",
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
    "spdownsample",
    "sphash",
    "sphashquery",
    "spupsample_generative",
    "spvoxelize",
]
