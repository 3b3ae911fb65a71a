"""The activations."""

from torch.nn import functional

from skerry.torch._drop_in import untraced
from skerry.torchsparse.nn.utils import fapply
from skerry.torchsparse.tensor import SparseTensor

__all__ = ["leaky_relu", "relu", "silu"]


@untraced
def relu(input: SparseTensor, inplace: bool = True) -> SparseTensor:
    return input._like(input._rows.rectified(inplace))


def silu(input: SparseTensor, inplace: bool = True) -> SparseTensor:
    return fapply(input, functional.silu, inplace)


def leaky_relu(
    input: SparseTensor, negative_slope: float = 0.1, inplace: bool = True
) -> SparseTensor:
    return fapply(input, functional.leaky_relu, negative_slope, inplace)
