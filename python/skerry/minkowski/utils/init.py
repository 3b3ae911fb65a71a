"""Initialisation for weights of shape [offsets, in, out]."""

import math

from torch import Tensor, nn


def kaiming_normal_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Tensor:
    """As in MinkowskiEngine, a matrix is taken to be [out, in]."""
    if mode.lower() not in ("fan_in", "fan_out") or tensor.ndim < 2:
        raise ValueError(
            "kaiming_normal_: it takes a tensor of 2 or 3 axes and the mode 'fan_in' or 'fan_out', "
            f"got shape {list(tensor.shape)} and {mode!r}"
        )
    is_in, sizes = mode.lower() == "fan_in", tensor.shape
    fan = sizes[is_in] if tensor.ndim == 2 else sizes[0] * sizes[2 - is_in]
    gain = nn.init.calculate_gain(nonlinearity, a)  # type: ignore[arg-type]
    return nn.init.normal_(tensor, 0, gain / math.sqrt(fan))
