"""The global pools."""

from torch import Tensor, nn

from skerry.torchsparse.nn import functional
from skerry.torchsparse.tensor import SparseTensor

__all__ = ["GlobalAvgPool", "GlobalMaxPool"]


class GlobalAvgPool(nn.Module):
    def forward(self, input: SparseTensor) -> Tensor:
        return functional.global_avg_pool(input)


class GlobalMaxPool(nn.Module):
    def forward(self, input: SparseTensor) -> Tensor:
        return functional.global_max_pool(input)
