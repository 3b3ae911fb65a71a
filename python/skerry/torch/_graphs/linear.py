"""The graph layers' linear maps. As with PyG's, converters that go by exact class pass them by."""

from typing import Any

import torch
from torch import Tensor, nn

import skerry as sk
from skerry.torch import _composed
from skerry.torch._bridge import is_plain_call, placed_like, plain, to_torch

_LEAST_WORK = 1 << 24  # The multiply-adds that pay for leaving PyTorch's own op.


def _product(a: Tensor, b: Tensor) -> Tensor:
    with placed_like(a):
        return to_torch(sk.matmul(plain(a), plain(b)))


class _OwnLinear(torch.autograd.Function):
    """Over half of a graph layer's time is in these products, and in finding memory for them."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        needs = ctx.needs_input_grad
        ctx.save_for_backward(x if needs[1] else None, weight if needs[0] else None)
        out = _product(x, weight.T)
        return out if bias is None else out.add_(bias)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        (grad,), (x, weight), needs = gradients, ctx.saved_tensors, ctx.needs_input_grad
        multiply = torch.mm if _composed.is_needed_in_backward(grad) else _product
        return (
            multiply(grad, weight) if needs[0] else None,
            multiply(grad.T, x) if needs[1] else None,
            grad.sum(0) if needs[2] else None,
        )


def _pays(x: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    given = (x, weight) if bias is None else (x, weight, bias)
    if not is_plain_call(*given) or torch.is_autocast_enabled("cpu"):
        return False
    is_usual = all(own.is_cpu and own.dtype == torch.float32 for own in given)
    return is_usual and x.shape[1:] == weight.shape[1:] and len(x) * weight.numel() >= _LEAST_WORK


class Linear(nn.Linear):
    is_glorot = True

    def __init__(self, in_features: int, out_features: int, bias: bool, is_glorot: bool) -> None:
        self.is_glorot = is_glorot
        super().__init__(in_features, out_features, bias)

    def forward(self, input: Tensor) -> Tensor:
        weight, bias = self.weight, self.bias
        if not torch.jit.is_scripting():  # noqa: SIM102  # TorchScript skips only such a test.
            if _pays(input, weight, bias):
                return _OwnLinear.apply(input, weight, bias)  # type: ignore[no-any-return]
        return nn.functional.linear(input, weight, bias)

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
