"""A drop-in for Pointcept's `pointrope`."""

import torch
from torch import Tensor

from skerry.torch._patches import rotated


def frequencies_of(width: int, base: float, factor: float) -> Tensor:
    """For heads of that width."""
    if width % 6:
        raise ValueError(f"pointrope: a head's width must be a multiple of 6, got {width}")
    result: Tensor = factor / base ** (torch.arange(width // 6, dtype=torch.float32) / (width // 6))
    return result


def pointrope(tokens: Tensor, positions: Tensor, base: float, fwd: float) -> None:
    """Turns `tokens`, [batch, tokens, heads, width], in place. A negative `fwd` turns them back."""
    if tokens.ndim != 4 or positions.shape != (*tokens.shape[:2], 3):
        raise ValueError(
            "pointrope: tokens and positions must be [batch, tokens, heads, width] and "
            f"[batch, tokens, 3], got {list(tokens.shape)} and {list(positions.shape)}"
        )
    frequencies = frequencies_of(tokens.shape[3], base, fwd).to(tokens.device)
    tokens.detach().copy_(rotated(tokens.detach(), positions, frequencies))
