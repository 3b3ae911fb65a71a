"""How an index lines up with the values."""

from torch import Tensor


def broadcast(src: Tensor, other: Tensor, dim: int) -> Tensor:
    """`src` in the shape of `other`. One axis lies along `dim`; more line up from the front."""
    before = dim % other.dim() if src.dim() == 1 else 0
    after = max(other.dim() - src.dim() - before, 0)
    return src[(None,) * before + (..., *(None,) * after)].expand_as(other)
