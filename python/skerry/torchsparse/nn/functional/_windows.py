"""Each release's rules for the sites of a convolution's output, and for its offsets.

No release applies `dilation` to the offsets, and checkpoints were trained that way.
"""

from typing import Any, NamedTuple

import torch

from skerry.torch._sites import Offsets, SiteSet
from skerry.torchsparse._release import release
from skerry.torchsparse.nn.functional.conv_config import mode_of
from skerry.torchsparse.nn.utils.kernel import centred_offsets, kernel_offsets
from skerry.torchsparse.tensor import get_allow_negative_coordinates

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

    @property
    def tiles(self) -> bool:
        return all(step in (1, size) for step, size in zip(self.stride, self.kernel, strict=True))

    def range_after(self, spatial_range: Sizes | None) -> Sizes | None:
        if spatial_range is None:
            return None
        axes = zip(spatial_range[1:], self.kernel, self.stride, self.padding, strict=True)
        return spatial_range[0], *((n + 2 * p - k) // s + 1 for n, k, s, p in axes)

    def window(self, sites: SiteSet, tensor_stride: Sizes, spatial_range: Sizes | None) -> Window:
        if release() == "2.1":
            return self._in_cells(sites, self.range_after(spatial_range))
        return self._in_finest_units(sites, tensor_stride)

    def _in_finest_units(self, sites: SiteSet, tensor_stride: Sizes) -> Window:
        offsets, is_old = centred_offsets(self.kernel, tensor_stride), release() == "1.4"
        cell = [a * b for a, b in zip(self.stride, tensor_stride, strict=True)]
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
        if self.tiles or mode_of("downsample_mode", self.config) == "minkowski":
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
        spread = sites.derive(scale=self.stride, offsets=centred_offsets(self.kernel))
        if out_range is None:
            return spread
        last = spread.coords.new_tensor(
            [torch.iinfo(torch.int32).max, *(n - 1 for n in out_range[1:])]
        )
        return SiteSet(spread.coords.clamp(min=0).minimum(last)).derive()


def negated(offsets: Offsets) -> Offsets:
    return tuple(tuple(-step for step in offset) for offset in offsets)
