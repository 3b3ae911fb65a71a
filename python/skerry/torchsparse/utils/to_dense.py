"""From sites to a grid."""

from collections.abc import Sequence

from torch import Tensor

import skerry.torch as skt
from skerry.torchsparse._release import is_batch_last

__all__ = ["to_dense"]


def to_dense(feats: Tensor, coords: Tensor, spatial_range: Sequence[int]) -> Tensor:
    """[*spatial_range, channels], where the range starts with the batch size."""
    batch_size, *shape = map(int, spatial_range)
    sites = coords.roll(1, 1) if is_batch_last() else coords
    return skt.sparse_to_dense(feats, sites, shape, batch_size, channels_first=False)
