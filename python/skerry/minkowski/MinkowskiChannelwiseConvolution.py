"""The module that MinkowskiEngine has this layer in."""

from skerry.minkowski.MinkowskiConvolution import MinkowskiChannelwiseConvolution

__all__ = ["MinkowskiChannelwiseConvolution"]
