"""Each release's rules for the sites of a convolution's output, and for its offsets.

No release applies `dilation` to the offsets, and checkpoints were trained that way.
"""

import math
import operator
from typing import Any, NamedTuple

import skerry as sk
from skerry.torch._drop_in import Offsets, SiteSet, hooks
from skerry.torchsparse._release import is_batch_last, release
from skerry.torchsparse.nn.functional.conv_config import mode_of
from skerry.torchsparse.nn.utils.kernel import centred_offsets, kernel_offsets
from skerry.torchsparse.tensor import get_allow_negative_coordinates
from skerry.torchsparse.utils import make_ntuple

Sizes = tuple[int, ...]


class Window(NamedTuple):
    """The fine site `site * stride + offset` meets `site` of `coarse`."""

    coarse: SiteSet
    offsets: Offsets
    stride: Sizes


class Layer(NamedTuple):
    kernel: Sizes
    stride: Sizes
    padding: Sizes
    config: Any

    @staticmethod
    def of(kernel_size: Any, stride: Any, padding: Any, config: Any) -> "Layer":
        layer = Layer(
            make_ntuple(kernel_size, 3), make_ntuple(stride, 3), make_ntuple(padding, 3), config
        )
        if min(layer.kernel + layer.stride) < 1 or math.prod(layer.kernel) > sk.MAX_KERNEL_VOLUME:
            raise ValueError(
                "conv3d: kernel_size and stride must be positive, with at most "
                f"{sk.MAX_KERNEL_VOLUME} offsets, got {kernel_size} and {stride}"
            )
        return layer

    @property
    def tiles(self) -> bool:
        return all(step in (1, size) for step, size in zip(self.stride, self.kernel, strict=True))

    @property
    def rounds_down(self) -> bool:
        """Whether a strided layer of 2.1 keeps the cell of every site."""
        if mode_of("kmap_mode", self.config) == "hashmap_on_the_fly":
            return False
        return self.tiles or mode_of("downsample_mode", self.config) == "minkowski"

    def range_after(self, spatial_range: Sizes | None) -> Sizes | None:
        """It holds all the output's sites."""
        if spatial_range is None or max(self.stride) == 1 or is_batch_last():
            return spatial_range
        axes = list(zip(spatial_range[1:], self.kernel, self.stride, self.padding, strict=True))
        least = [-(-n // s) if self.rounds_down else 0 for n, _, s, _ in axes]
        return spatial_range[0], *map(max, least, ((n + 2 * p - k) // s + 1 for n, k, s, p in axes))

    def range_generated(self, spatial_range: Sizes | None) -> Sizes | None:
        if spatial_range is None:
            return None
        return spatial_range[0], *map(operator.mul, spatial_range[1:], self.stride)

    def window(self, sites: SiteSet, tensor_stride: Sizes, out_range: Sizes | None) -> Window:
        if release() == "2.1":
            return self._in_cells(sites, out_range)
        return self._in_finest_units(sites, tensor_stride)

    def _in_finest_units(self, sites: SiteSet, tensor_stride: Sizes) -> Window:
        offsets, is_old = centred_offsets(self.kernel, tensor_stride), release() == "1.4"
        cell = [a * b for a, b in zip(self.stride, tensor_stride, strict=True)]
        if max(self.stride) > 1:
            sites.check_stride("conv3d: for a layer with a stride", tensor_stride)
        if max(self.stride) > 1 and self.tiles:
            sites = sites.derive(cell=cell, rounding="down" if is_old else "toward_zero")
        elif max(self.stride) > 1:
            firsts = [-(size // 2) if size % 2 else 0 for size in self.kernel]
            spread = offsets if is_old else kernel_offsets(self.kernel, firsts, tensor_stride)
            bounds = {"lowest": [0] * 3, "lowest_is_relative": True}
            sites = sites.derive(offsets=spread, cell=cell, rounding="exact", **bounds)
        return Window(sites, offsets, (1, 1, 1))

    def _in_cells(self, sites: SiteSet, out_range: Sizes | None) -> Window:
        offsets = centred_offsets(self.kernel)
        is_on_the_fly = mode_of("kmap_mode", self.config) == "hashmap_on_the_fly"
        if max(self.stride) == 1:
            if is_on_the_fly and len(offsets) % 2 == 0:
                offsets = kernel_offsets(self.kernel, (0, 0, 0))
            return Window(sites, offsets, self.stride)
        padded = kernel_offsets(self.kernel, [-before for before in self.padding])
        if is_on_the_fly:
            return Window(self._reached(sites, padded, out_range), padded, self.stride)
        if self.rounds_down:
            return Window(sites.derive(cell=self.stride, in_cells=True), offsets, self.stride)
        return Window(self._reached(sites, padded, out_range), offsets, self.stride)

    def _reached(self, sites: SiteSet, offsets: Offsets, out_range: Sizes | None) -> SiteSet:
        """Without a range, the grid ends at the last site, so a window past it gives no output."""
        slack = [2 * p - k + 1 for p, k in zip(self.padding, self.kernel, strict=True)]
        bounds: dict[str, Any] = {"lowest": [0] * 3, "highest": slack, "highest_is_relative": True}
        if out_range is not None:
            last = [
                (size - 1) * step for size, step in zip(out_range[1:], self.stride, strict=True)
            ]
            bounds = {"lowest": [0] * 3, "highest": last}
        if get_allow_negative_coordinates() and len(sites) > 0:
            lows = sites.shown(sites.coords)[:, 1:].amin(0).tolist()
            axes = zip(lows, slack, self.stride, strict=True)
            bounds["lowest"] = [int((low - own) / step) * step for low, own, step in axes]
        rule = {"cell": self.stride, "rounding": "exact", "in_cells": True}
        return sites.derive(offsets=negated(offsets), **rule, **bounds)

    def generated(self, sites: SiteSet, out_range: Sizes | None) -> SiteSet:
        offsets = centred_offsets(self.kernel)
        if out_range is None:
            return sites.derive(scale=self.stride, offsets=offsets)
        with hooks.recording(None):
            places = sites.coords[:, 1:].long()
            firsts = places * places.new_tensor(self.stride)
            outside = places[((firsts < 0) | (firsts >= places.new_tensor(out_range[1:]))).any(1)]
            if len(outside):
                raise IndexError(f"conv3d: the site {outside[0].tolist()} is outside spatial_range")
        last = [size - 1 for size in out_range[1:]]
        return sites.derive(scale=self.stride, offsets=offsets, lowest=[0] * 3, highest=last)


def negated(offsets: Offsets) -> Offsets:
    return tuple(tuple(-step for step in offset) for offset in offsets)
