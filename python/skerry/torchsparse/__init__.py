"""A stand-in for TorchSparse 1.4, 2.0 and 2.1, on Skerry's ops.

Call `install(version)` and keep the imports as they are, or run
`python -m skerry.torchsparse --version 2.1 script.py` and change nothing. To import it under its
own name, call `set_version(version)`.
"""

from skerry.torchsparse import backend, backends, nn, tensor, utils
from skerry.torchsparse._release import install, release, set_version
from skerry.torchsparse.operators import cat, generative_add
from skerry.torchsparse.tensor import PointTensor, SparseTensor
from skerry.torchsparse.utils.tune import tune


def __getattr__(name: str) -> str:
    if name != "__version__":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return f"{release()}.0"


__all__ = [
    "PointTensor",
    "SparseTensor",
    "backend",
    "backends",
    "cat",
    "generative_add",
    "install",
    "nn",
    "set_version",
    "tensor",
    "tune",
    "utils",
]
