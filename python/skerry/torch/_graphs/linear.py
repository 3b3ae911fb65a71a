"""The graph layers' linear maps. As with PyG's, converters that go by exact class pass them by."""

import torch
from torch import nn


class Linear(nn.Linear):
    is_glorot = True

    def __init__(self, in_features: int, out_features: int, bias: bool, is_glorot: bool) -> None:
        self.is_glorot = is_glorot
        super().__init__(in_features, out_features, bias)

    @property
    def in_channels(self) -> int:
        return self.in_features or -1

    @property
    def out_channels(self) -> int:
        return self.out_features

    def reset_parameters(self) -> None:
        if self.in_features == 0:
            return
        if not self.is_glorot:
            super().reset_parameters()
            return
        nn.init.xavier_uniform_(self.weight)
        if self.bias is not None:
            nn.init.uniform_(self.bias, -(self.in_features**-0.5), self.in_features**-0.5)


class LazyLinear(nn.modules.lazy.LazyModuleMixin, Linear):
    """Takes its width from its first input, or from a state_dict."""

    cls_to_become = Linear

    def __init__(self, out_features: int, bias: bool, is_glorot: bool) -> None:
        super().__init__(0, out_features, bias, is_glorot)
        self.weight = nn.UninitializedParameter()

    def initialize_parameters(self, input: torch.Tensor) -> None:
        if isinstance(self.weight, nn.UninitializedParameter):
            self.in_features = input.shape[-1]
            self.weight.materialize((self.out_features, self.in_features))
            if isinstance(self.bias, nn.UninitializedParameter):
                self.bias.materialize((self.out_features,))
            self.reset_parameters()

    def _load_from_state_dict(self, *args: object) -> None:
        super()._load_from_state_dict(*args)
        if not isinstance(self.weight, nn.UninitializedParameter):
            self.in_features = self.weight.shape[1]


def linear(in_features: int, out_features: int, bias: bool, glorot: bool = False) -> Linear:
    """An `in_features` of -1 is taken from the first input."""
    if in_features <= 0:
        return LazyLinear(out_features, bias, glorot)
    return Linear(in_features, out_features, bias, glorot)
