"""TorchSparse's tensors."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from skerry.torch._drop_in import Features, SiteSet, hooks, untraced
from skerry.torchsparse._release import is_batch_last
from skerry.torchsparse.utils import make_ntuple, to_dense
from skerry.torchsparse.utils.tensor_cache import cache_for_new_tensor

__all__ = ["PointTensor", "SparseTensor"]

_allows_negative = False


def get_allow_negative_coordinates() -> bool:
    return _allows_negative


def set_allow_negative_coordinates(allow_negative_coordinates: bool) -> None:
    """Without it, a strided layer of 2.1 leaves out the outputs below 0."""
    global _allows_negative
    _allows_negative = allow_negative_coordinates


class SparseTensor:
    """Models change its attributes freely, so they are checked when a layer runs."""

    # The layers on the way to this tensor. In the shared `kmaps`, another's may take their place.
    _own_kmaps: dict[Any, Any] = {}  # noqa: RUF012  # It is replaced, never changed.

    @untraced
    def __init__(self, feats: Any, coords: Any, stride: Any = 1, spatial_range: Any = None) -> None:
        self.feats, self.coords, self.stride = feats, coords, make_ntuple(stride, 3)
        self.spatial_range = None if spatial_range is None else tuple(map(int, spatial_range))
        self._caches = cache_for_new_tensor()
        if (
            (recorder := hooks.recorder())
            and recorder.input is None
            and not coords.is_floating_point()
        ):
            hooks.tell("note_input", *self._parts(), coords)
            self._sites().shown(coords)

    def _like(self, features: Features | Tensor) -> "SparseTensor":
        """On the same sites. A plain tensor is taken to be known to the model."""
        twin = object.__new__(SparseTensor)
        twin._rows = features if isinstance(features, Features) else Features(features)
        twin.coords, twin.stride = self.coords, self.stride
        twin.spatial_range, twin._caches = self.spatial_range, self._caches
        twin._own_kmaps = self._own_kmaps
        return twin

    def _map_features(self, function: Callable[[Tensor], Tensor]) -> "SparseTensor":
        return self._like(function(self.feats))

    def _sites(self) -> SiteSet:
        coords, batch_last = self.coords, is_batch_last()
        with hooks.recording(None):
            shape = self._rows.like.shape
            is_whole = isinstance(coords, Tensor) and coords.dtype in (torch.int32, torch.int64)
            if not is_whole or len(shape) != 2 or coords.shape != (shape[0], 4):
                raise ValueError(
                    "SparseTensor: feats must be [sites, channels] and coords a tensor of integers "
                    f"[sites, 4], got {list(shape)} and {coords.dtype} {list(coords.shape)}"
                )
            sites = SiteSet.behind(coords, batch_last)
            if sites is None:
                sites = SiteSet(coords.roll(1, 1) if batch_last else coords.clone())
                sites.tie(coords, batch_last)
        return sites

    def _parts(self) -> tuple[Tensor, SiteSet]:
        return self.feats, self._sites()

    @property
    def feats(self) -> Any:
        return self._rows.expose()

    @feats.setter
    def feats(self, feats: Any) -> None:
        self._rows = Features(feats)

    F = feats

    @property
    def C(self) -> Any:
        return self.coords

    @C.setter
    def C(self, coords: Any) -> None:
        self.coords = coords

    @property
    def s(self) -> tuple[int, ...]:
        return self.stride

    @s.setter
    def s(self, stride: Any) -> None:
        self.stride = make_ntuple(stride, 3)

    # Up to 2.0 the tensor itself has the caches.

    @property
    def cmaps(self) -> dict[Any, Any]:
        return self._caches.cmaps

    @cmaps.setter
    def cmaps(self, cmaps: dict[Any, Any]) -> None:
        self._caches = self._caches.replaced(cmaps=cmaps)

    @property
    def kmaps(self) -> dict[Any, Any]:
        return self._caches.kmaps

    @kmaps.setter
    def kmaps(self, kmaps: dict[Any, Any]) -> None:
        self._caches, self._own_kmaps = self._caches.replaced(kmaps=kmaps), {}

    # As in TorchSparse, these change the tensor that they return.

    def to(self, device: Any, non_blocking: bool = True) -> "SparseTensor":
        self.feats, self.coords = self.feats.to(device), self.coords.to(device)
        return self

    def cpu(self) -> "SparseTensor":
        return self.to("cpu")

    def cuda(self) -> "SparseTensor":
        self.feats, self.coords = self.feats.cuda(), self.coords.cuda()
        return self

    def half(self) -> "SparseTensor":
        self.feats = self.feats.half()
        return self

    def detach(self) -> "SparseTensor":
        self.feats = self.feats.detach()
        return self

    def dense(self) -> Tensor:
        """[*spatial_range, channels], where the range starts with the batch size."""
        if self.spatial_range is None:
            raise ValueError("SparseTensor.dense: the tensor has no spatial_range")
        return to_dense(self.feats, self.coords, self.spatial_range)

    @untraced
    def __add__(self, other: "SparseTensor") -> "SparseTensor":
        return self._like(self._rows.plus(other._rows))


class PointTensor:
    def __init__(self, feats: Any, coords: Any, idx_query: Any = None, weights: Any = None) -> None:
        self.F, self.C = feats, coords
        self.idx_query = {} if idx_query is None else idx_query
        self.weights = {} if weights is None else weights
        self.additional_features: dict[str, Any] = {"idx_query": {}, "counts": {}}

    def to(self, device: Any, non_blocking: bool = True) -> "PointTensor":
        self.F, self.C = self.F.to(device), self.C.to(device)
        return self

    def cuda(self) -> "PointTensor":
        self.F, self.C = self.F.cuda(), self.C.cuda()
        return self

    def detach(self) -> "PointTensor":
        self.F, self.C = self.F.detach(), self.C.detach()
        return self

    def __add__(self, other: "PointTensor") -> "PointTensor":
        total = PointTensor(self.F + other.F, self.C, self.idx_query, self.weights)
        total.additional_features = self.additional_features
        return total
