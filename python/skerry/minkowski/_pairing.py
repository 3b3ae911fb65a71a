"""MinkowskiEngine's rules for the sites of a kernel's output, and for the rows that it pairs."""

import math
from typing import TYPE_CHECKING, NamedTuple

from torch import Tensor

import skerry as sk
from skerry.minkowski._keys import CoordinateMapKey
from skerry.minkowski.MinkowskiCommon import RegionType
from skerry.minkowski.MinkowskiKernelGenerator import KernelGenerator
from skerry.torch._drop_in import POOLS, Box, SiteSet, hooks

if TYPE_CHECKING:
    from skerry.minkowski.MinkowskiCoordinateManager import CoordinateManager


def stride_after(key: CoordinateMapKey, kernel: KernelGenerator, is_transpose: bool) -> list[int]:
    axes = zip(key.get_tensor_stride(), kernel.kernel_stride, strict=True)
    return [max(a // b, 1) if is_transpose else a * b for a, b in axes]


def pair_keys(
    manager: "CoordinateManager",
    in_key: CoordinateMapKey,
    out_key: CoordinateMapKey | None,
    kernel: KernelGenerator,
    is_transpose: bool,
    is_pool: bool,
) -> "Pairing":
    """An output key that is not set gets the layer's own sites."""
    if out_key is None:
        out_key = _output_key(manager, in_key, kernel, is_transpose, is_pool)
    elif not out_key.is_key_set():
        out_key.set_key(_output_key(manager, in_key, kernel, is_transpose, is_pool).get_key())
    return Pairing(manager, in_key, out_key, kernel, is_transpose)


def _output_key(
    manager: "CoordinateManager",
    key: CoordinateMapKey,
    kernel: KernelGenerator,
    is_transpose: bool,
    is_pool: bool,
) -> CoordinateMapKey:
    sites, before = manager.sites(key), key.get_tensor_stride()
    after = stride_after(key, kernel, is_transpose)
    if is_transpose:
        if any(a % b or a == 0 for a, b in zip(before, kernel.kernel_stride, strict=True)):
            raise ValueError(
                f"MinkowskiEngine: a transposed layer's stride {kernel.kernel_stride} must divide "
                f"the tensor stride {before}"
            )
        known = None if kernel.expand_coordinates else manager.finer(key, after)
        return known or manager.add(_reached(sites, kernel, after), after)
    expands = kernel.expand_coordinates and not is_pool
    if (expands or after != before) and not (is_pool and kernel.takes_cells):
        sites.check_stride("MinkowskiEngine: for a layer with a stride or new sites", before)
    if not expands:
        return manager.stride(key, kernel.kernel_stride)
    return manager.add(
        sites.derive(offsets=kernel.offsets(before), cell=after, rounding="exact"), after
    )


def _reached(sites: SiteSet, kernel: KernelGenerator, tensor_stride: list[int]) -> SiteSet:
    if kernel.kernel_volume <= sk.MAX_KERNEL_VOLUME:
        return sites.derive(offsets=kernel.offsets(tensor_stride))
    for axis, steps in enumerate(kernel.ranges(tensor_stride)):
        line = [[step * (own == axis) for own in range(sites.axes)] for step in steps]
        sites = sites.derive(offsets=line)
    return sites


class Pairing(NamedTuple):
    manager: "CoordinateManager"
    in_key: CoordinateMapKey
    out_key: CoordinateMapKey
    kernel: KernelGenerator
    is_transpose: bool

    @property
    def _fine_and_coarse(self) -> tuple[CoordinateMapKey, CoordinateMapKey]:
        return (self.out_key, self.in_key) if self.is_transpose else (self.in_key, self.out_key)

    def rulebook(self) -> sk.Rulebook:
        self.kernel.check_listable()
        offsets = self.kernel.offsets(self._fine_and_coarse[0].get_tensor_stride())
        source, onto = self.manager.sites(self.in_key), self.manager.sites(self.out_key)
        return (source.inverse_pairs if self.is_transpose else source.pairs)(onto, offsets)

    def _box(self) -> Box:
        fine, coarse = self._fine_and_coarse
        steps, ones = [max(step, 1) for step in fine.get_tensor_stride()], (1,) * self.manager.D
        cell = math.prod(self.kernel.kernel_stride)
        if not self.kernel.takes_cells:
            return Box(self.kernel.ranges(steps), ones, cell)
        sides = [max(pair) for pair in zip(coarse.get_tensor_stride(), steps, strict=True)]
        # If an exported network's input has a tensor stride, a later one may have sites off it.
        is_open = hooks.recorder() and max(next(iter(self.manager._sets)).get_tensor_stride()) > 1
        has_strays = is_open or self.manager.sites(fine).stray_site(steps)
        axes = zip(sides, ones if has_strays else steps, strict=True)
        return Box(tuple(range(0, side, step) for side, step in axes), ones, cell)

    def cell_pairs(self) -> Tensor:
        """int32 [2, pairs]: the input rows and the output rows."""
        pairs = self._box().pairs(*map(self.manager.sites, self._fine_and_coarse))
        return pairs.flip(0) if self.is_transpose else pairs.clone()

    def pool(self, features: Tensor, pooling: str) -> Tensor:
        if not self.kernel.takes_cells and self.kernel.region_type != RegionType.HYPER_CUBE:
            return POOLS[pooling](features, self.rulebook())
        source, onto = self.manager.sites(self.in_key), self.manager.sites(self.out_key)
        return self._box().pool(features, source, onto, pooling, self.is_transpose)
