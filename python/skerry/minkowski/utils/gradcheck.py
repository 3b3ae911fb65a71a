"""Checks the gradients of one of the library's functions."""

from typing import Any

import torch


def gradcheck(func: Any, inputs: tuple[Any, ...], **options: Any) -> bool:
    """The options are those of `torch.autograd.gradcheck`."""
    return torch.autograd.gradcheck(func.apply, inputs, **options)
