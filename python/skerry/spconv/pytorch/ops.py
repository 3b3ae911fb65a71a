"""spconv's index functions."""

import torch
from torch import Tensor

from skerry.spconv._options import refuse
from skerry.spconv.core import ConvAlgo
from skerry.spconv.pytorch._sliding import (
    Sizes,
    Sliding,
    get_conv_output_size,
    get_deconv_output_size,
)
from skerry.torch._drop_in import placed_like, to_torch, untraced

__all__ = ["ConvAlgo", "get_conv_output_size", "get_deconv_output_size", "get_indice_pairs"]


@untraced
def get_indice_pairs(
    indices: Tensor,
    batch_size: int,
    spatial_shape: Sizes,
    algo: ConvAlgo,
    ksize: Sizes,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    out_padding: Sizes,
    subm: bool = False,
    transpose: bool = False,
    num_out_act_bound: int = -1,
) -> tuple[Tensor, Tensor, Tensor]:
    """The output's indices, the input and output rows [2, offsets, inputs], and their counts.

    Unused places are -1. As in spconv, a submanifold window counts only the offsets before its
    centre: the others mirror those.
    """
    refuse(get_indice_pairs, num_out_act_bound=(num_out_act_bound, -1))
    sizes = ksize, stride, padding, dilation, out_padding
    window = Sliding._make([*(list(own) for own in sizes), subm, transpose])
    with placed_like(indices):
        book = window.rulebook(indices, [int(size) for size in spatial_shape])
        starts, in_rows, out_rows = map(to_torch, book.pairs())
        out_indices = indices if subm else to_torch(book.out_coords).clone()
    counts = starts.diff().int()
    is_used = torch.arange(len(indices), device=indices.device) < counts[:, None]
    pairs = in_rows.new_full((2, *is_used.shape), -1)
    pairs[:, is_used] = torch.stack([in_rows, out_rows])
    if subm:
        counts[len(counts) // 2 :] = 0
    return out_indices, pairs, counts
