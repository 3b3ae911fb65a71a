"""Pools over windows that are boxes. A large one is searched by range, and never listed."""

import functools
import math
from typing import NamedTuple

import torch
from torch import Tensor

import skerry as sk
from skerry.torch._bridge import placed_like
from skerry.torch._export import hooks
from skerry.torch._pattern_ops import spmm
from skerry.torch._pool import POOLS, pool_rows, take_rows
from skerry.torch._sites import Offsets, SiteSet, find_sites, offsets_of, unique_sites

# A rulebook tries each offset of each window, and a search pays far more for each pair. On a LiDAR
# scan the search wins from strides of over 16 a side, and on scattered sites far sooner.
_ALWAYS_LISTED = 512
_LARGEST_LISTED_CELL = 4096
_MOST_OFFSETS_A_SITE = 256

_WINDOWS_AT_ONCE = 4096  # It bounds the search's scratch.
_MOST_COPIES = 8  # Of the features, to pool them by `pool_rows`.


class Box(NamedTuple):
    """A coarse `site` meets the fine sites at `site * stride` plus a step from each range."""

    ranges: tuple[range, ...]
    stride: tuple[int, ...]
    cell: int  # The places for fine sites that there are to one for a coarse site.

    @property
    def volume(self) -> int:
        return math.prod(map(len, self.ranges))

    def is_listed(self, fine: Tensor) -> bool:
        """Whether it gets a rulebook on these sites, as it must to be exported."""
        if self.volume <= (sk.MAX_KERNEL_VOLUME if hooks.recorder() else _ALWAYS_LISTED):
            return True
        if self.volume > sk.MAX_KERNEL_VOLUME or self.cell > _LARGEST_LISTED_CELL:
            return False
        spans = torch.tensor([1, *(len(own) * own.step for own in self.ranges)], device=fine.device)
        blocks = len(unique_sites(fine // spans)[0])
        return blocks * self.volume <= _MOST_OFFSETS_A_SITE * len(fine)

    def pairs(self, fine: SiteSet, coarse: SiteSet) -> Tensor:
        """int32 [2, pairs]: the fine rows and the coarse ones."""
        return fine.cached((coarse.lineage, self), lambda: self._search(fine.coords, coarse.coords))

    def _search(self, fine: Tensor, coarse: Tensor) -> Tensor:
        """Sorted sites form a tree with a level for each axis, which all windows descend."""
        if len(fine) == 0:
            return fine.new_empty(2, 0, dtype=torch.int32)
        fine, coarse = fine.long(), coarse.long()
        starts, steps = fine.new_tensor([(own.start, own.step) for own in self.ranges]).T
        corners = coarse[:, 1:] * fine.new_tensor(self.stride) + starts
        # A window with gaps sees only the sites that share its corner's remainders.
        roots = torch.cat([fine[:, :1], fine[:, 1:] % steps], 1)
        firsts, nodes = unique_sites(roots)
        tops = find_sites(roots[firsts], torch.cat([coarse[:, :1], corners % steps], 1))
        rows = unique_sites(torch.cat([nodes[:, None], fine[:, 1:]], 1), ascending=True)[0]
        nodes, levels, found = nodes[rows], [], []
        for places, corner, own in zip(fine[rows, 1:].T, corners.T, self.ranges, strict=True):
            low, width = int(places.min()), int(places.max() - places.min()) + 1
            keys, nodes = (nodes * width + (places - low)).unique_consecutive(return_inverse=True)
            edges = torch.stack([corner, corner + own[-1] - own[0] + 1]) - low
            levels.append((keys, width, edges.clamp(0, width)))
        for windows in (tops >= 0).nonzero()[:, 0].split(_WINDOWS_AT_ONCE):  # type: ignore[no-untyped-call]
            nodes = tops[windows]
            for keys, width, edges in levels:
                parents, nodes = _runs(*torch.searchsorted(keys, nodes * width + edges[:, windows]))
                windows = windows[parents]
            found.append(torch.stack([rows[nodes].int(), windows.int()]))
        return torch.cat(found, 1)

    def coarse_sites(self, fine: SiteSet, shape: list[int]) -> SiteSet:
        """Those from 0 up to `shape` whose window holds a site, ascending."""
        coords = fine.coords.long()
        for axis, (own, stride, size) in enumerate(
            zip(self.ranges, self.stride, shape, strict=True), 1
        ):
            places = coords[:, axis]
            begins = (-((own[-1] - places) // stride)).clamp(min=0)
            parents, cells = _runs(begins, ((places - own[0]) // stride + 1).clamp(max=size))
            is_met = (places[parents] - cells * stride - own[0]) % own.step == 0
            coords = coords[parents[is_met]]
            coords[:, axis] = cells[is_met]
            coords = coords[unique_sites(coords, ascending=True)[0]]
        return SiteSet(coords.to(fine.coords.dtype))

    def pool(
        self,
        features: Tensor,
        source: SiteSet,
        onto: SiteSet,
        pooling: str,
        is_upward: bool = False,
    ) -> Tensor:
        """The 'sum', 'mean' or 'max' on the coarse sites, or upward on the fine ones."""
        if not self.is_listed((onto if is_upward else source).coords):
            return self.pool_by_search(features, source, onto, pooling, is_upward)
        pair = source.inverse_pairs if is_upward else source.pairs
        return POOLS[pooling](features, pair(onto, _listed(self.ranges), self.stride))

    def pool_by_search(
        self,
        features: Tensor,
        source: SiteSet,
        onto: SiteSet,
        pooling: str,
        is_upward: bool = False,
    ) -> Tensor:
        with hooks.recording(None):
            pairs = self.pairs(onto, source).flip(0) if is_upward else self.pairs(source, onto)
            result = _pool_pairs(features, pairs, len(onto), pooling)
        hooks.tell("note_unrecordable", f"a pool of over {sk.MAX_KERNEL_VOLUME} offsets", result)
        return result


def _pool_pairs(features: Tensor, pairs: Tensor, count: int, pooling: str) -> Tensor:
    if pairs.shape[1] <= _MOST_COPIES * len(features) or not features.is_floating_point():
        rows, order = pairs[0].sort(stable=True)  # So that a tie goes to the lowest row.
        return pool_rows(take_rows(features, rows), pairs[1, order], count, pooling)
    with placed_like(features), torch.autocast(features.device.type, enabled=False):
        pattern = sk.Pattern.from_edges(pairs[1], pairs[0], (count, len(features)))
        return spmm(features.new_ones(pairs.shape[1]), pattern, features, pooling)


@functools.lru_cache(maxsize=64)
def _listed(ranges: tuple[range, ...]) -> Offsets:
    return offsets_of(ranges, True)


def _runs(begins: Tensor, ends: Tensor) -> tuple[Tensor, Tensor]:
    """All the numbers from each beginning up to its end: the run of each, and itself."""
    lengths = (ends - begins).clamp(min=0)
    runs = torch.repeat_interleave(lengths)
    shifts = begins - lengths.cumsum(0) + lengths
    return runs, shifts[runs] + torch.arange(len(runs), device=runs.device)
