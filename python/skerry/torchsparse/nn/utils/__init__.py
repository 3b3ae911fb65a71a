"""Helpers for writing layers."""

from skerry.torchsparse.nn.utils.apply import fapply
from skerry.torchsparse.nn.utils.kernel import get_kernel_offsets

__all__ = ["fapply", "get_kernel_offsets"]
