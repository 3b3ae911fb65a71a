"""Sums of sparse tensors whose sites differ."""

import torch

from skerry.spconv.pytorch.core import SparseConvTensor
from skerry.torch._export import hooks

__all__ = ["sparse_add", "sparse_add_hash_based"]


def sparse_add(*tens: SparseConvTensor) -> SparseConvTensor:
    """The sum on the sites that any of them has, ascending. It starts without rulebooks."""
    if recorder := hooks.recorder():
        with hooks.recording(None):
            total = sparse_add(*tens)
            recorder.note_sum(tens, total)
        return total
    grids = {(int(x.batch_size), *x.spatial_shape, x.features.shape[1]) for x in tens}
    if len(grids) != 1:
        raise ValueError(
            f"sparse_add: batch size, shape and channels must agree, got {sorted(grids)}"
        )
    indices, rows = torch.unique(torch.cat([x.indices for x in tens]), dim=0, return_inverse=True)
    terms = torch.cat([x.features for x in tens])
    features = terms.new_zeros(len(indices), terms.shape[1]).index_put((rows,), terms, True)
    return SparseConvTensor(features, indices, tens[0].spatial_shape, tens[0].batch_size)


sparse_add_hash_based = sparse_add
