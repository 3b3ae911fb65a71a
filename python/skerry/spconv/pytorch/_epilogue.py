"""The BatchNorm and ReLU after a convolution. For inference on the CPU they run in its kernel."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import batch_norm

from skerry.torch._conv import is_inference
from skerry.torch._features import is_watched


class Epilogue(NamedTuple):
    scale: Tensor
    shift: Tensor
    relu: bool


def find_norm(conv: nn.Module, following: list[nn.Module]) -> tuple[nn.BatchNorm1d, bool] | None:
    """The next module and whether a ReLU follows it, if nobody would miss their calls."""
    norm = following[0] if following else None
    if type(norm) is not nn.BatchNorm1d or is_watched(conv) or is_watched(norm):
        return None
    return norm, any(
        type(module) is nn.ReLU and not is_watched(module) for module in following[1:2]
    )


def fold(norm: nn.BatchNorm1d, relu: bool, features: Tensor, channels: int) -> Epilogue | None:
    if norm.training or not is_inference(features):
        return None
    mean, variance = norm.running_mean, norm.running_var
    if mean is None or mean.shape != (channels,):
        return None
    if features.dtype != mean.dtype or mean.dtype not in (torch.float32, torch.float64):
        return None
    # BatchNorm itself gives its two factors, so that they are rounded as its own are.
    zeros = mean.new_zeros(1, channels)
    scale = batch_norm(zeros + 1, zeros[0], variance, norm.weight, eps=norm.eps)
    shift = batch_norm(zeros, mean, variance, norm.weight, norm.bias, eps=norm.eps)
    return Epilogue(scale[0], shift[0], relu)
