"""Sums of sparse tensors whose sites differ."""

from dataclasses import replace

import torch

from skerry.spconv.pytorch.core import SparseConvTensor
from skerry.torch._drop_in import hooks, pool_rows, unique_sites, untraced

__all__ = ["sparse_add", "sparse_add_hash_based"]


@untraced
def sparse_add(*tens: SparseConvTensor) -> SparseConvTensor:
    """The sum on the sites that any of them has, ascending.

    If the largest has them all, inverse layers can still use its rulebooks.
    """
    with hooks.recording(None):
        grids = {(int(x.batch_size), *x.spatial_shape, x.features.shape[1]) for x in tens}
        if len(grids) != 1:
            raise ValueError(
                f"sparse_add: batch size, shape and channels must agree, got {sorted(grids)}"
            )
        terms = torch.cat([x.features for x in tens])
        indices = torch.cat([x.indices for x in tens]).to(terms.device)
        rows, inverse = unique_sites(indices, ascending=True)
        largest = max(tens, key=lambda x: len(x.indices))
        keys = largest.indice_dict if len(largest.indices) == len(rows) else {}
        total = SparseConvTensor(
            pool_rows(terms, inverse, len(rows)),
            indices[rows],
            largest.spatial_shape,
            largest.batch_size,
            indice_dict={key: replace(keyed, is_inherited=True) for key, keyed in keys.items()},
        )
    hooks.tell("note_sum", tens, total)
    return total


sparse_add_hash_based = sparse_add
