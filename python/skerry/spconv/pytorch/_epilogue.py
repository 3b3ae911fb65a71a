"""For inference on the CPU, the BatchNorm and ReLU after a convolution run in its kernel.

That saves two passes over the features, and two new tensors.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import batch_norm
from torch.nn.modules import module as all_modules

from skerry.torch._export import hooks


class Epilogue(NamedTuple):
    scale: Tensor
    shift: Tensor
    relu: bool


def is_inference(features: Tensor) -> bool:
    """Whether a convolution may take the path that has no gradient."""
    if torch.is_grad_enabled() or torch.compiler.is_compiling() or torch.is_autocast_enabled("cpu"):
        return False
    return features.is_cpu and hooks.recorder() is None


def find_epilogue(
    conv: nn.Module, features: Tensor, channels: int, following: list[nn.Module]
) -> Epilogue | None:
    """The work of the first one or two of `following`, if nobody would miss their calls."""
    if not is_inference(features):
        return None
    norm = following[0] if following else None
    if type(norm) is not nn.BatchNorm1d or norm.training or _is_watched(conv) or _is_watched(norm):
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
    relu = any(type(module) is nn.ReLU and not _is_watched(module) for module in following[1:2])
    return Epilogue(scale[0], shift[0], relu)


def _is_watched(module: nn.Module) -> bool:
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or all_modules._global_forward_hooks
        or all_modules._global_forward_pre_hooks
        or "forward" in vars(module)
    )
