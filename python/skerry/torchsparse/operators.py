"""Joining sparse tensors."""

from collections.abc import Sequence

import torch

import skerry.torch as skt
from skerry.torch._bridge import untraced
from skerry.torch._features import Features
from skerry.torch._sites import SiteSet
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
    terms = [skt.sparse_sum_pool(x._rows.read(), x._sites().same_sites(sites)) for x in (a, b)]
    total = max(a, b, key=lambda x: len(x._sites()))._like(terms[0] + terms[1])
    total.coords = sites.hand_out(is_batch_last())
    return total
