"""Where spconv keeps `Identity`, and so where its pickles look for it."""

from skerry.spconv.pytorch.modules import Identity

__all__ = ["Identity"]
