"""The sets of sites that tensors share, and the maps between them."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import skerry as sk
from skerry.minkowski._keys import CoordinateMapKey, free_key
from skerry.minkowski._pairing import Pairing
from skerry.minkowski.MinkowskiCommon import RegionType, convert_to_int_list
from skerry.minkowski.MinkowskiKernelGenerator import KernelGenerator
from skerry.torch._drop_in import (
    SiteSet,
    find_sites,
    floor_to_int32,
    hooks,
    placed_like,
    sum_dtype,
    to_torch,
    unique_sites,
)

__all__ = [
    "CoordinateManager",
    "CoordinateMapKey",
    "set_coordinate_map_type",
    "set_gpu_allocator",
    "set_memory_manager_backend",
]

Key = CoordinateMapKey


def cells_of(points: Tensor, tensor_stride: Sequence[int]) -> Tensor:
    """The int32 site of each point."""
    real = points if points.dtype == torch.float32 else points.double()
    steps = real.new_tensor(tensor_stride)
    cells = torch.cat([real[:, :1].round(), (real[:, 1:] / steps).floor() * steps], 1)
    return floor_to_int32("MinkowskiEngine", cells)


class CoordinateManager:
    """The other arguments choose among ways to get the same result, and change nothing."""

    def __init__(
        self,
        D: int = 0,
        num_threads: int = -1,
        coordinate_map_type: object = None,
        allocator_type: object = None,
        minkowski_algorithm: object = None,
    ) -> None:
        if not 1 <= D <= sk.MAX_LISTED_AXES:
            raise ValueError(
                f"CoordinateManager: D must be from 1 to {sk.MAX_LISTED_AXES}, got {D}"
            )
        self.D, self.minkowski_algorithm = D, minkowski_algorithm
        self._sets: dict[Key, SiteSet] = {}
        self._fields: dict[Key, Tensor] = {}

    def _get_coordinate_map_key(self, key: Any, among: dict[Key, Any] | None = None) -> Key:
        """`key` may also be a tensor stride, which stands for the first set that has it."""
        found, among = key, self._sets if among is None else among
        if not isinstance(key, Key):
            stride = convert_to_int_list(key, self.D)
            found = next((own for own in among if own.get_tensor_stride() == stride), None)
        if found is None or found not in among:
            raise ValueError(f"CoordinateManager: it has no {key}, but {list(among)}")
        return found  # type: ignore[no-any-return]

    def sites(self, key: Any) -> SiteSet:
        found = self._sets.get(key) if isinstance(key, Key) else None
        return self._sets[self._get_coordinate_map_key(key)] if found is None else found

    def add(self, sites: SiteSet, tensor_stride: Any, string_id: str = "") -> Key:
        key = free_key(self._sets, convert_to_int_list(tensor_stride, self.D), string_id)
        self._sets[key] = sites
        return key

    def insert_and_map(
        self, coordinates: Tensor, tensor_stride: Any = 1, string_id: str = ""
    ) -> tuple[Key, tuple[Tensor, Tensor]]:
        """The key, each site's first row, and each row's site."""
        if coordinates.ndim != 2 or coordinates.shape[1] != self.D + 1:
            raise ValueError(
                f"CoordinateManager: coordinates must have shape [rows, {self.D + 1}], got "
                f"{list(coordinates.shape)}"
            )
        sites = SiteSet.behind(coordinates)
        with hooks.recording(None):
            if sites is None:
                is_int = coordinates.dtype == torch.int32
                cells = coordinates if is_int else cells_of(coordinates, [1] * self.D)
                rows, inverse = unique_sites(cells)
                sites = SiteSet(cells.index_select(0, rows))
            else:
                rows = inverse = torch.arange(len(sites), device=coordinates.device)
        return self.add(sites, tensor_stride, string_id), (rows, inverse)

    def insert_field(self, coordinates: Tensor, tensor_stride: Any, string_id: str = "") -> Key:
        key = free_key(self._fields, convert_to_int_list(tensor_stride, self.D), string_id)
        dtype = sum_dtype(coordinates) if coordinates.is_floating_point() else torch.float64
        self._fields[key] = coordinates.detach().to(dtype, copy=True)
        return key

    def field_to_sparse_insert_and_map(
        self, field_map_key: Key, sparse_tensor_stride: Any, sparse_tensor_string_id: str = ""
    ) -> tuple[Key, tuple[Tensor, Tensor]]:
        steps = convert_to_int_list(sparse_tensor_stride, self.D)
        cells = cells_of(self._fields[field_map_key], steps)
        return self.insert_and_map(cells, steps, sparse_tensor_string_id)

    def stride(self, coordinate_map_key: Key, stride: Any, string_id: str = "") -> Key:
        before, name = coordinate_map_key.get_key()
        after = [a * b for a, b in zip(before, convert_to_int_list(stride, self.D), strict=True)]
        sites, key = self.sites(coordinate_map_key), Key(after, string_id or name)
        named = self._sets.get(key)
        # MinkowskiEngine goes by the name alone. Another input's or mask's set may lack cells.
        if named is not None and (
            sites.is_akin_to(named) or named.covers(sites.derive(cell=after))
        ):
            return key
        own = sites.derive(cell=after)
        known = (own_key for own_key, other in self._sets.items() if other is own)
        return next(known, None) or self.add(own, after, string_id or name)

    def finer(self, key: Key, tensor_stride: list[int]) -> Key | None:
        """The first set of that stride, unless it is another input's and lacks this one's sites."""
        sites, first = self.sites(key), self._sets.get(Key(tensor_stride))
        if first is None:
            return None
        if not sites.is_akin_to(first):
            ancestry = sites.lineage.ancestry()
            for own, other in reversed(self._sets.items()):
                if other.lineage in ancestry and own.get_tensor_stride() == tensor_stride:
                    return Key(tensor_stride) if first.covers(other) else own
        return Key(tensor_stride)

    def origin(self) -> Key:
        """A site for each batch that the manager has seen."""
        batches = [sites.batches() for sites in self._sets.values() if not sites.lineage.sources]
        batches += map(self.field_batches, self._fields)
        return self.origin_for(batches[0] if len(batches) == 1 else SiteSet.union(batches, scale=0))

    origin_field = origin

    def origin_for(self, batches: SiteSet) -> Key:
        """The first origin that has these batches.

        The very first has those of the first input, so that pruning cannot take a batch's row away.
        """
        zeros = [0] * self.D
        if self._sets and Key(zeros) not in self._sets:
            self.add(next(iter(self._sets.values())).batches(), zeros)
        origins = (key for key in self._sets if key.get_tensor_stride() == zeros)
        with hooks.recording(None):
            found = next((key for key in origins if self._sets[key].covers(batches)), None)
        return found or self.add(batches, zeros)

    def origin_of(self, key: Key) -> Key:
        sites, first = self.sites(key), next(iter(self._sets.values()))
        inputs = [own for own in sites.lineage.ancestry() if not (own.sources or own.chosen_from)]
        # What is made of the first input alone has no other batches, which saves a search.
        return self.origin_for((first if inputs == [first.lineage] else sites).batches())

    def field_batches(self, key: Key) -> SiteSet:
        return SiteSet(cells_of(self._fields[key], [1] * self.D)).batches()

    def union(self, keys: Sequence[Key]) -> Key:
        strides = [key.get_tensor_stride() for key in keys]
        if any(stride != strides[0] for stride in strides):
            raise ValueError(f"MinkowskiEngine: a union needs one tensor stride, got {strides}")
        return self.add(SiteSet.union([self.sites(key) for key in keys]), strides[0], "merge")

    def union_map(self, in_keys: Sequence[Key], out_key: Key) -> list[Tensor]:
        """Sets `out_key`. For each input: [2, rows], its rows and those of the union."""
        out_key.set_key(self.union(in_keys).get_key())
        rows = [find_sites(self.sites(out_key).coords, self.sites(key).coords) for key in in_keys]
        maps = [torch.stack([torch.arange(len(own), device=own.device), own]) for own in rows]
        hooks.tell("note_unrecordable", "union_map", *maps)
        return maps

    def interpolation_map_weight(self, key: Key, samples: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For each site at a corner of a sample's cell: its row, the sample's, and its weight."""
        rows, points, weights = self.sites(key).corners(samples, key.get_tensor_stride())
        return rows[rows >= 0], points[rows >= 0], weights[rows >= 0]

    def kernel_map(
        self,
        in_key: Key,
        out_key: Key,
        stride: Any = 1,
        kernel_size: Any = 3,
        dilation: Any = 1,
        region_type: RegionType = RegionType.HYPER_CUBE,
        region_offset: Tensor | None = None,
        is_transpose: bool = False,
        is_pool: bool = False,
    ) -> dict[int, Tensor]:
        """For each offset that has pairs: int32 [2, pairs], the input rows and the output rows."""
        listed = region_offset if region_offset is not None and len(region_offset) else None
        sizes = kernel_size, stride, dilation, is_transpose, region_type, listed
        kernel = KernelGenerator(*sizes, dimension=self.D)
        in_key, out_key = map(self._get_coordinate_map_key, (in_key, out_key))
        window = Pairing(self, in_key, out_key, kernel, is_transpose)
        if is_pool and kernel.takes_cells:
            starts, pairs = None, window.cell_pairs()
        else:
            with placed_like(self.sites(in_key).coords):
                starts, *rows = map(to_torch, window.rulebook().pairs())
            pairs = torch.stack(rows)
        hooks.tell("note_unrecordable", "kernel_map", pairs)
        if starts is None:
            return {0: pairs}
        spans = enumerate(itertools.pairwise(starts.tolist()))
        return {offset: pairs[:, first:end] for offset, (first, end) in spans if end > first}

    get_kernel_map = kernel_map

    def stride_map(self, in_key: Key, stride_key: Key) -> tuple[Tensor, Tensor]:
        """Each row of the first, and that of its cell in the second."""
        cells = cells_of(self.get_coordinates(in_key), stride_key.get_tensor_stride())
        rows = find_sites(self.sites(stride_key).coords, cells)
        return torch.arange(len(rows), device=rows.device)[rows >= 0], rows[rows >= 0]

    def origin_map(self, key: Key) -> tuple[Tensor, list[Tensor]]:
        """The batch indices, and the rows of each batch up to the last."""
        return self._by_batch(self.get_coordinates(key)[:, 0], self.origin_of(key))

    def origin_field_map(self, key: Key) -> tuple[Tensor, list[Tensor]]:
        origin = self.origin_for(self.field_batches(key))
        return self._by_batch(self._fields[key][:, 0].round(), origin)

    def _by_batch(self, batches: Tensor, origin: Key) -> tuple[Tensor, list[Tensor]]:
        known = self.sites(origin).coords[:, 0].long()
        counts = batches.long().bincount(minlength=int(known.max()) + 1 if len(known) else 0)
        return known, list(batches.argsort(stable=True).split(counts.tolist()))  # type: ignore[no-untyped-call]

    def size(self, coordinate_map_key: Key) -> int:
        return self.sites(coordinate_map_key).shown_count()

    def get_coordinates(self, coords_key_or_tensor_strides: Any) -> Tensor:
        return self.sites(coords_key_or_tensor_strides).hand_out()

    def get_coordinate_field(self, coords_key_or_tensor_strides: Any) -> Tensor:
        key = self._get_coordinate_map_key(coords_key_or_tensor_strides, self._fields)
        return self._fields[key].to(torch.float32, copy=True)

    def number_of_unique_batch_indices(self) -> int:
        return len(self.sites(self.origin()))

    def get_unique_coordinate_map_key(self, tensor_stride: Any) -> Key:
        return free_key(self._sets, convert_to_int_list(tensor_stride, self.D), "unique")

    def __repr__(self) -> str:
        sizes = ", ".join(f"{key.get_key()}: {len(sites)}" for key, sites in self._sets.items())
        return f"CoordinateManager({sizes})"


def set_gpu_allocator(backend: object) -> None:
    """Changes nothing: memory on a GPU is PyTorch's."""


set_memory_manager_backend = set_coordinate_map_type = set_gpu_allocator
