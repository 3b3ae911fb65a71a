"""The part of TorchSparse 2.1's extension that SPVCNN calls."""

import torch
from torch import Tensor

from skerry.torch._drop_in import find_sites
from skerry.torchsparse.nn.utils.kernel import centred_offsets


class GPUHashTable:
    """A look-up gives the row plus 1, or 0. It works on any device, and needs no memory given."""

    def __init__(self, *_: object) -> None:
        self._known = torch.empty(0, 1, dtype=torch.int64)

    def insert_vals(self, values: Tensor) -> None:
        self._known = values[:, None].clone()

    def lookup_vals(self, values: Tensor) -> Tensor:
        return find_sites(self._known, values[:, None]).int() + 1

    def insert_coords(self, coords: Tensor) -> None:
        """The batch index is last."""
        self._known = coords.to(torch.int64, copy=True)

    def lookup_coords(
        self, coords: Tensor, kernel_size: Tensor, stride: Tensor, kernel_volume: object
    ) -> Tensor:
        """[sites, offsets]"""
        coords = coords.long()
        offsets = coords.new_tensor([[*step, 0] for step in centred_offsets(kernel_size.tolist())])
        wanted = (coords * coords.new_tensor([*stride.tolist(), 1]))[:, None] + offsets
        return find_sites(self._known, wanted.flatten(0, 1)).view(wanted.shape[:2]).int() + 1
