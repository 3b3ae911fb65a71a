"""The module that MinkowskiEngine has this class in."""

from skerry.minkowski.MinkowskiOps import MinkowskiNetwork

__all__ = ["MinkowskiNetwork"]
