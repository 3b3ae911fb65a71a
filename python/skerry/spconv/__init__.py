"""A stand-in for spconv 2.3, on Skerry's ops.

Write `import skerry.spconv.pytorch as spconv`, or call `install()` and keep the imports as they
are, or run `python -m skerry.spconv script.py` and change nothing.
"""

from skerry.spconv import constants
from skerry.spconv._install import install
from skerry.spconv.core import AlgoHint, ConvAlgo

# Of the spconv that this stands in for: its users choose their code paths by it.
__version__ = "2.3.8"
SPCONV_VERSION_NUMBERS = [2, 3, 8]

__all__ = ["AlgoHint", "ConvAlgo", "constants", "install"]
