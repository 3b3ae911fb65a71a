"""The activations."""

from typing import Any

from torch import nn

from skerry.torch._drop_in import OnFeatures
from skerry.torchsparse.nn import functional

__all__ = ["LeakyReLU", "ReLU", "SiLU"]


class ReLU(nn.ReLU):
    def forward(self, input: Any) -> Any:
        return functional.relu(input, self.inplace)


class LeakyReLU(OnFeatures, nn.LeakyReLU):
    pass


class SiLU(OnFeatures, nn.SiLU):
    pass
