"""Work on features alone, and conversions from and to dense tensors."""

import abc
import functools
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

import skerry.torch as skt
from skerry.minkowski.MinkowskiCommon import MinkowskiModuleBase
from skerry.minkowski.MinkowskiSparseTensor import SparseTensor
from skerry.minkowski.MinkowskiTensor import Self, Tensor
from skerry.minkowski.MinkowskiTensorField import TensorField
from skerry.torch._drop_in import Features, find_sites, untraced


class MinkowskiNetwork(nn.Module, abc.ABC):
    def __init__(self, D: int) -> None:
        super().__init__()
        self.D = D

    @abc.abstractmethod
    def forward(self, x: Any) -> Any: ...


class MinkowskiLinear(nn.Module):
    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        super().__init__()
        self.linear = nn.Linear(in_features, out_features, bias)

    def forward(self, input: Self) -> Self:
        return input._like(self.linear(input.F))


@untraced
def _join(op: str, given: tuple[Any, ...], function: Callable[[list[torch.Tensor]], Any]) -> Any:
    tensors = given[0] if len(given) == 1 and isinstance(given[0], list | tuple) else given
    if len(tensors) < 2 or not isinstance(tensors[0], Tensor):
        raise ValueError(f"{op}: it takes two or more sparse tensors or fields")
    for other in tensors[1:]:
        tensors[0]._check_same_key(op, other)
    return tensors[0]._like(Features(function([x._rows.read() for x in tensors]), True))


def _total(terms: list[torch.Tensor]) -> torch.Tensor:
    return functools.reduce(operator.add, terms)


def cat(*sparse_tensors: Any) -> Any:
    return _join("cat", sparse_tensors, lambda parts: torch.cat(parts, 1))


def _sum(*sparse_tensors: Any) -> Any:
    return _join("sum", sparse_tensors, _total)


def mean(*sparse_tensors: Any) -> Any:
    return _join("mean", sparse_tensors, lambda terms: _total(terms) / len(terms))


def var(*sparse_tensors: Any) -> Any:
    return _join("var", sparse_tensors, lambda terms: torch.stack(terms).var(0, correction=0))


def dense_coordinates(shape: Any) -> torch.Tensor:
    """Every site of a [batch, channels, *sizes] tensor, ascending."""
    return torch.cartesian_prod(*(torch.arange(size) for size in (shape[0], *shape[2:]))).int()


def to_sparse(
    x: torch.Tensor, format: str | None = None, coordinates: Any = None, device: Any = None
) -> SparseTensor:
    """The sites at which some channel is not 0. `format` is like 'BCXX' or 'BXXC'.

    With `coordinates`, only those are looked at.
    """
    axes = format or "BC".ljust(x.ndim, "X")
    if len(axes) != x.ndim or not axes.startswith("B") or axes.count("C") != 1:
        raise ValueError(f"to_sparse: format must be like 'BCXX' with {x.ndim} axes, got {axes!r}")
    features, sites = skt.dense_to_sparse(x.movedim(axes.index("C"), 1))
    if coordinates is not None:
        is_given = find_sites(coordinates.to(sites), sites) >= 0
        features, sites = features[is_given], sites[is_given]
    return SparseTensor(features, sites, device=device)


def to_sparse_all(dense_tensor: torch.Tensor, coordinates: Any = None) -> SparseTensor:
    sites = dense_coordinates(dense_tensor.shape) if coordinates is None else coordinates
    return SparseTensor(dense_tensor.movedim(1, -1).flatten(0, -2), sites)


class MinkowskiToSparseTensor(MinkowskiModuleBase):
    def __init__(self, remove_zeros: bool = True, coordinates: Any = None) -> None:
        super().__init__()
        self.remove_zeros, self.coordinates = remove_zeros, coordinates

    def forward(self, input: TensorField | torch.Tensor) -> SparseTensor:
        if isinstance(input, TensorField):
            return input.sparse()
        # MinkowskiEngine removes zeros only if it was given coordinates too, and models rely on it.
        if self.remove_zeros and self.coordinates is not None:
            return to_sparse(input, coordinates=self.coordinates)
        return to_sparse_all(input, self.coordinates)


class MinkowskiToDenseTensor(MinkowskiModuleBase):
    def __init__(self, shape: Any = None) -> None:
        super().__init__()
        self.shape = shape

    def forward(self, input: SparseTensor) -> torch.Tensor:
        return input.dense(self.shape)[0]


class MinkowskiToFeature(MinkowskiModuleBase):
    def forward(self, x: Tensor) -> torch.Tensor:
        return x.F


class MinkowskiStackCat(nn.Sequential):
    """Gives each module the input, and joins their results."""

    _combine = staticmethod(cat)

    def forward(self, x: Tensor) -> Any:
        return self._combine([module(x) for module in self])


class MinkowskiStackSum(MinkowskiStackCat):
    _combine = staticmethod(_sum)


class MinkowskiStackMean(MinkowskiStackCat):
    _combine = staticmethod(mean)


class MinkowskiStackVar(MinkowskiStackCat):
    _combine = staticmethod(var)
