"""Joining sparse tensors."""

from collections.abc import Sequence

import torch

from skerry.torch._drop_in import Features, SiteSet, untraced
from skerry.torchsparse._release import is_batch_last
from skerry.torchsparse.tensor import SparseTensor

__all__ = ["cat", "generative_add"]


@untraced
def cat(inputs: Sequence[SparseTensor]) -> SparseTensor:
    """As in TorchSparse, the result has no `spatial_range`."""
    joined = inputs[0]._like(Features(torch.cat([x._rows.read() for x in inputs], 1), True))
    joined.spatial_range = None
    return joined


@untraced
def generative_add(a: SparseTensor, b: SparseTensor) -> SparseTensor:
    """The sum on the sites that either has, ascending."""
    sites = SiteSet.union([a._sites(), b._sites()])
    terms = [x._sites().spread(x._rows.read(), sites) for x in (a, b)]
    total = max(a, b, key=lambda x: len(x._sites()))._like(terms[0] + terms[1])
    if a.spatial_range and b.spatial_range:
        total.spatial_range = tuple(map(max, a.spatial_range, b.spatial_range))
    total.coords = sites.hand_out(is_batch_last())
    return total
