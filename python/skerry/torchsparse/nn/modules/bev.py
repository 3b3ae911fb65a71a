"""From three axes to a bird's-eye view.

For the two layers with a sparse result, `dim` is the column of `coords` that holds the height. For
the two with a dense one, it is that axis of `shape`. Up to 2.0 those are the same.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

import skerry as sk
import skerry.torch as skt
from skerry.torch._drop_in import hooks, placed_like, unique_sites, untraced
from skerry.torchsparse._release import is_batch_last
from skerry.torchsparse.tensor import SparseTensor

__all__ = ["ToBEVConvolution", "ToBEVHeightCompression", "ToBEVReduction", "ToDenseBEVConvolution"]


def _cells(x: SparseTensor, offset: Any = 0) -> Tensor:
    """int64, with the batch first, in units of the tensor's own cells."""
    coords = x._sites().coords.to(torch.int64, copy=True)
    units = coords.new_tensor(x.stride if is_batch_last() else 1)
    coords[:, 1:] = (coords[:, 1:] - offset).div(units, rounding_mode="trunc")
    return coords


def _merged(coords: Tensor, features: Tensor, pooling: str) -> tuple[Tensor, Tensor]:
    """The features of the distinct sites, and those sites, ascending."""
    rows, inverse = unique_sites(coords, ascending=True)
    return skt.pool_rows(features, inverse, len(rows), pooling), coords[rows]


class _Flattening(nn.Module):
    dim: int

    @untraced
    def forward(self, input: SparseTensor) -> Any:
        with hooks.recording(None):
            result = self._flatten(input)
        parts = (result.feats, result.coords) if isinstance(result, SparseTensor) else (result,)
        hooks.tell("note_unrecordable", type(self).__name__, *parts)
        return result

    def _flatten(self, x: SparseTensor) -> SparseTensor | Tensor:
        raise NotImplementedError

    def _axis(self, first: int) -> int:
        """`first` is the `dim` of the first axis."""
        if not 0 <= self.dim - first < 3:
            raise ValueError(
                f"{type(self).__name__}: dim must be from {first} to {first + 2}, got {self.dim}"
            )
        return self.dim - first


class ToBEVReduction(_Flattening):
    """The mean of each column of sites, at height 0."""

    def __init__(self, dim: int = 1) -> None:
        super().__init__()
        self.dim = dim

    def _flatten(self, x: SparseTensor) -> SparseTensor:
        coords = x._sites().coords.clone()
        coords[:, 1 + self._axis(0 if is_batch_last() else 1)] = 0
        features, coords = _merged(coords, x.feats, "mean")
        return SparseTensor(features, coords.roll(-1, 1) if is_batch_last() else coords, x.stride)

    def extra_repr(self) -> str:
        return f"dim={self.dim}"


class _ByHeight(_Flattening):
    """`kernel` has a matrix for each height. The bias is added once for each site."""

    def _set_weights(self, heights: int, in_channels: int, out_channels: int, bias: bool) -> None:
        self.in_channels, self.out_channels, self.n_kernels = in_channels, out_channels, heights
        self.kernel = nn.Parameter(torch.empty(heights, in_channels, out_channels))
        self.bias = nn.Parameter(torch.empty(1, out_channels)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(self.in_channels)
        nn.init.uniform_(self.kernel, -bound, bound)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def _products(self, x: SparseTensor, axis: int) -> Tensor:
        heights = _cells(x)[:, 1 + axis]
        if ((heights < 0) | (heights >= self.n_kernels)).any():
            raise IndexError(
                f"{type(self).__name__}: heights must be from 0 to {self.n_kernels - 1}, got "
                f"{int(heights.min())} to {int(heights.max())}"
            )
        # Each row is a batch of its own, so that it meets only its height's matrix.
        rows = torch.arange(len(heights), device=heights.device)
        ends = torch.stack([rows, heights], 1), nn.functional.pad(rows[:, None], (0, 1))
        with placed_like(heights):
            book = sk.Rulebook.between(*ends, [[height] for height in range(self.n_kernels)])
        bias = None if self.bias is None else self.bias.flatten()
        return skt.sparse_conv(x.feats, self.kernel, book, bias)

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, n_kernels={self.n_kernels}"


class ToBEVConvolution(_ByHeight):
    """The sum of each column's products, at height 0. `stride` joins neighbouring columns."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        n_kernels: int,
        stride: int = 1,
        dim: int = 1,
        bias: bool = False,
    ) -> None:
        super().__init__()
        self.stride, self.dim = stride, dim
        self._set_weights(n_kernels, in_channels, out_channels, bias)

    def _flatten(self, x: SparseTensor) -> SparseTensor:
        axis, coords = self._axis(0 if is_batch_last() else 1), x._sites().coords.clone()
        stride = [own * self.stride for own in x.stride]
        coords[:, 1 + axis] = 0
        if self.stride > 1:
            coords[:, 1:] -= coords[:, 1:] % coords.new_tensor(
                stride if is_batch_last() else self.stride
            )
            coords[:, 1:] //= 1 if is_batch_last() else self.stride
        features, coords = _merged(coords, self._products(x, axis), "sum")
        return SparseTensor(features, coords.roll(-1, 1) if is_batch_last() else coords, stride)


class _ToDense(_Flattening):
    """`shape` is in the tensor's cells, and starts at the coordinates `offset`."""

    offset: Tensor
    shape: Tensor

    def _set_grid(self, shape: Any, offset: Sequence[int], dim: int) -> None:
        self.dim = dim
        self.bev_dims = [axis for axis in range(3) if axis != self._axis(0)]
        self.register_buffer("offset", torch.tensor([[*offset, 0]], dtype=torch.int32))
        self.register_buffer("shape", torch.tensor([*map(int, shape)], dtype=torch.int32))

    @property
    def bev_shape(self) -> Tensor:
        return self.shape[self.bev_dims]

    def _dense(self, x: SparseTensor, features: Tensor, heights: int) -> Tensor:
        """[batch, heights * channels, *bev_shape]. Sites above or below join the nearest height."""
        columns = [0, *(1 + axis for axis in (*self.bev_dims, self.dim))]
        cells = _cells(x, self.offset[:, :3].long())[:, columns]
        cells[:, 3].clamp_(0, heights - 1)
        batches, shape = (
            int(cells[:, 0].max()) + 1 if len(cells) else 0,
            self.bev_shape.int().tolist(),
        )
        grid = skt.sparse_to_dense(
            *_merged(cells, features, "sum"), [*shape, heights], batches, False
        )
        return grid.flatten(3).movedim(3, 1).contiguous()


class ToDenseBEVConvolution(_ByHeight, _ToDense):
    """The sum of each column's products, as [batch, out channels, *bev_shape]."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        shape: Any,
        offset: Sequence[int] = (0, 0, 0),
        dim: int = 1,
        bias: bool = False,
    ) -> None:
        super().__init__()
        self._set_grid(shape, offset, dim)
        self._set_weights(int(shape[dim]), in_channels, out_channels, bias)

    def _flatten(self, x: SparseTensor) -> Tensor:
        return self._dense(x, self._products(x, self.dim), 1)


class ToBEVHeightCompression(_ToDense):
    """Each height gets channels of its own."""

    def __init__(
        self, channels: int, shape: Any, offset: Sequence[int] = (0, 0, 0), dim: int = 1
    ) -> None:
        super().__init__()
        self.channels = channels
        self._set_grid(shape, offset, dim)

    def _flatten(self, x: SparseTensor) -> Tensor:
        return self._dense(x, x.feats, int(self.shape[self.dim]))

    def extra_repr(self) -> str:
        return f"channels={self.channels}"
