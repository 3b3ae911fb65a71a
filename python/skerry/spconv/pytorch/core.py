"""spconv's sparse tensor."""

import math
import operator
from collections.abc import Callable, Hashable, Iterable
from typing import Any, SupportsInt

from torch import Tensor

import skerry.torch as skt
from skerry.spconv._options import refuse
from skerry.spconv.core import ConvAlgo
from skerry.torch._drop_in import hooks


class SparseConvTensor:
    """`features` is [rows, channels], and `indices` is [rows, 1 + axes] with the batch first.

    Models change its attributes freely, so they are checked when a layer runs.
    """

    def __init__(
        self,
        features: Tensor,
        indices: Tensor,
        spatial_shape: Iterable[SupportsInt],
        batch_size: int,
        grid: Tensor | None = None,
        voxel_num: Tensor | None = None,
        indice_dict: dict[Hashable, Any] | None = None,
        benchmark: bool = False,
        permanent_thrust_allocator: bool = False,
        enable_timer: bool = False,
        force_algo: ConvAlgo | None = None,
    ) -> None:
        refuse(self, benchmark=(benchmark, False), enable_timer=(enable_timer, False))
        self._features = features
        self.indices = indices
        self.spatial_shape = [int(size) for size in spatial_shape]
        self.batch_size = batch_size
        self.indice_dict = {} if indice_dict is None else indice_dict

        # Nothing here reads these, but models copy them from tensor to tensor.
        self.grid = grid
        self.voxel_num = voxel_num
        self.benchmark = benchmark
        self.benchmark_record: dict[str, Any] = {}
        self.force_algo = force_algo
        self.thrust_allocator = self._timer = self.int8_scale = None
        hooks.tell("note_sparse", features, indices, self.spatial_shape)

    @classmethod
    def from_dense(cls, x: Tensor) -> "SparseConvTensor":
        """The sites of a [batch, *shape, channels] tensor at which some channel is not 0."""
        return cls(*skt.dense_to_sparse(x, channels_first=False), x.shape[1:-1], x.shape[0])

    @property
    def features(self) -> Tensor:
        return self._features

    @features.setter
    def features(self, features: Tensor) -> None:
        self._features = features

    @property
    def is_quantized(self) -> bool:
        return self.features.is_quantized

    @property
    def spatial_size(self) -> int:
        return math.prod(self.spatial_shape)

    def shadow_copy(self) -> "SparseConvTensor":
        """A new object with the same tensors and rulebooks."""
        twin = object.__new__(type(self))  # copy.copy takes longer than a small layer does.
        twin.__dict__.update(self.__dict__)
        twin.spatial_shape = [int(size) for size in self.spatial_shape]
        return twin

    def replace_feature(self, feature: Tensor) -> "SparseConvTensor":
        twin = self.shadow_copy()
        twin._features = feature
        return twin

    def _map_features(self, function: Callable[[Tensor], Tensor]) -> "SparseConvTensor":
        return self.replace_feature(function(self.features))

    def minus(self) -> "SparseConvTensor":
        return self.replace_feature(-self.features)

    def select_by_index(self, valid_indices: Tensor) -> "SparseConvTensor":
        """The chosen rows, for which no rulebook holds any more."""
        chosen = self.replace_feature(self.features[valid_indices])
        chosen.indices, chosen.indice_dict = self.indices[valid_indices], {}
        return chosen

    def find_indice_pair(self, key: Hashable) -> Any:
        return self.indice_dict.get(key)

    def dense(self, channels_first: bool = True) -> Tensor:
        """Contiguous [batch, channels, *shape], or with the channels last."""
        indices = self.indices.to(self.features.device)
        return skt.sparse_to_dense(
            self.features, indices, self.spatial_shape, int(self.batch_size), channels_first
        )

    def __add__(self, other: "SparseConvTensor | Tensor") -> "SparseConvTensor":
        rows = other.features if isinstance(other, SparseConvTensor) else other
        return self.replace_feature(self.features + rows)

    __radd__ = __add__

    def __repr__(self) -> str:
        return f"SparseConvTensor[shape={self.features.shape}]"


def scatter_nd(indices: Tensor, updates: Tensor, shape: Iterable[int]) -> Tensor:
    """Zeros, with the updates at the places along the last axis of `indices`."""
    return updates.new_zeros(*shape).index_put_(indices.long().unbind(-1), updates)


def expand_nd(ndim: int, val: Any) -> list[int]:
    sizes = [*val] if isinstance(val, Iterable) else [val] * ndim
    if len(sizes) != ndim:
        raise ValueError(f"expand_nd: expected one integer or {ndim}, got {val!r}")
    return [operator.index(size) for size in sizes]
