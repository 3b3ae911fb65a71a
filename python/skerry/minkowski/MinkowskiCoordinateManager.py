"""Names for sets of sites, and MinkowskiEngine's rules for which set a layer's output gets."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import skerry as sk
from skerry.minkowski.MinkowskiCommon import RegionType, convert_to_int_list
from skerry.minkowski.MinkowskiKernelGenerator import KernelGenerator
from skerry.torch._bridge import placed_like, to_torch
from skerry.torch._export import hooks
from skerry.torch._sites import Offsets, SiteSet, find_sites, offsets_of, unique_sites


class CoordinateMapKey:
    """A tensor stride and a name, or else only the number of columns."""

    def __init__(self, tensor_stride: Any, string_id: str = "") -> None:
        self._size = tensor_stride if isinstance(tensor_stride, int) else len(tensor_stride) + 1
        self._key: tuple[tuple[int, ...], str] | None = None
        if not isinstance(tensor_stride, int):
            self.set_key(tensor_stride, string_id)

    def set_key(self, tensor_stride: Sequence[int], string_id: str) -> None:
        self._key = tuple(map(int, tensor_stride)), string_id

    def is_key_set(self) -> bool:
        return self._key is not None

    def get_key(self) -> tuple[list[int], str]:
        if self._key is None:
            raise ValueError("CoordinateMapKey: the key is not set")
        return list(self._key[0]), self._key[1]

    def get_tensor_stride(self) -> list[int]:
        return self.get_key()[0]

    def get_coordinate_size(self) -> int:
        return self._size

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CoordinateMapKey) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return f"coordinate map key:{self._key}"


Key = CoordinateMapKey


def cells_of(points: Tensor, tensor_stride: Sequence[int]) -> Tensor:
    """The int32 site of each point."""
    if not (points.abs() < 2**31).all():
        raise ValueError("MinkowskiEngine: coordinates must be finite and fit int32")
    steps = points.new_tensor(tensor_stride)
    if not points.is_floating_point():
        return torch.cat([points[:, :1], points[:, 1:] // steps * steps], 1).int()
    return torch.cat([points[:, :1].round(), (points[:, 1:] / steps).floor() * steps], 1).int()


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

    def sites(self, key: Any) -> SiteSet:
        """`key` may also be a tensor stride."""
        found = key
        if not isinstance(key, Key):
            stride = convert_to_int_list(key, self.D)
            found = next((own for own in self._sets if own.get_tensor_stride() == stride), None)
        if found not in self._sets:
            raise ValueError(f"CoordinateManager: it has no {key}, but {list(self._sets)}")
        return self._sets[found]

    def add(self, sites: SiteSet, tensor_stride: Any, string_id: str = "") -> Key:
        key = _free_key(self._sets, convert_to_int_list(tensor_stride, self.D), string_id)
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
        key = _free_key(self._fields, convert_to_int_list(tensor_stride, self.D), string_id)
        self._fields[key] = coordinates.detach().to(torch.float32, copy=True)
        return key

    def stride(self, coordinate_map_key: Key, stride: Any, string_id: str = "") -> Key:
        before, name = coordinate_map_key.get_key()
        after = [a * b for a, b in zip(before, convert_to_int_list(stride, self.D), strict=True)]
        key = Key(after, string_id or name)
        if key not in self._sets:
            self._sets[key] = self.sites(coordinate_map_key).derive(cell=after)
        return key

    def origin(self) -> Key:
        key = Key([0] * self.D)
        if key not in self._sets:
            if self._sets:
                self._sets[key] = next(iter(self._sets.values())).batches()
            else:
                cells = cells_of(next(iter(self._fields.values())), [1] * self.D)
                self._sets[key] = SiteSet(cells).batches()
        return key

    origin_field = origin

    def union(self, keys: Sequence[Key]) -> Key:
        strides = [key.get_tensor_stride() for key in keys]
        if any(stride != strides[0] for stride in strides):
            raise ValueError(f"MinkowskiEngine: a union needs one tensor stride, got {strides}")
        return self.add(SiteSet.union([self.sites(key) for key in keys]), strides[0], "merge")

    def output_key(self, key: Key, kernel: KernelGenerator, is_transpose: bool) -> Key:
        if not is_transpose and not kernel.expand_coordinates:
            return self.stride(key, kernel.kernel_stride)
        before = key.get_tensor_stride()
        axes = list(zip(before, kernel.kernel_stride, strict=True))
        if not is_transpose:
            after = [a * b for a, b in axes]
            rule = {"offsets": kernel.offsets(before), "cell": after, "rounding": "exact"}
            return self.add(self.sites(key).derive(**rule), after)
        if any(a % b for a, b in axes):
            raise ValueError(
                f"MinkowskiEngine: a transposed layer's stride {kernel.kernel_stride} must divide "
                f"the tensor stride {before}"
            )
        after = [a // b for a, b in axes]
        if Key(after) in self._sets and not kernel.expand_coordinates:
            return Key(after)
        return self.add(self.sites(key).derive(offsets=kernel.offsets(after)), after)

    def rulebook(
        self, in_key: Key, out_key: Key, kernel: KernelGenerator, is_transpose: bool, is_pool: bool
    ) -> sk.Rulebook:
        fine, coarse = (out_key, in_key) if is_transpose else (in_key, out_key)
        steps = fine.get_tensor_stride()
        offsets: Offsets
        if is_pool and kernel.kernel_size == kernel.kernel_stride:
            # Such a pool takes the whole cell, and is not centred even if its size is odd.
            cell = zip(coarse.get_tensor_stride(), steps, strict=True)
            offsets = offsets_of([range(0, max(side, step), step) for side, step in cell], False)
        else:
            offsets = kernel.offsets(steps)
        source, onto = self.sites(in_key), self.sites(out_key)
        return source.inverse_pairs(onto, offsets) if is_transpose else source.pairs(onto, offsets)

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
        sizes = kernel_size, stride, dilation, is_transpose, region_type, region_offset
        kernel = KernelGenerator(*sizes, dimension=self.D)
        book = self.rulebook(in_key, out_key, kernel, is_transpose, is_pool)
        with placed_like(self.sites(in_key).coords):
            starts, *rows = map(to_torch, book.pairs())
        pairs = torch.stack(rows)
        hooks.tell("note_unrecordable", "kernel_map", pairs)
        if is_pool and kernel.kernel_size == kernel.kernel_stride:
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
        return self._by_batch(self.get_coordinates(key)[:, 0])

    def origin_field_map(self, key: Key) -> tuple[Tensor, list[Tensor]]:
        return self._by_batch(self.get_coordinate_field(key)[:, 0].round())

    def _by_batch(self, batches: Tensor) -> tuple[Tensor, list[Tensor]]:
        known = self.sites(self.origin()).coords[:, 0].long()
        counts = batches.long().bincount(minlength=int(known.max()) + 1 if len(known) else 0)
        return known, list(batches.argsort(stable=True).split(counts.tolist()))  # type: ignore[no-untyped-call]

    def size(self, coordinate_map_key: Key) -> int:
        return len(self.sites(coordinate_map_key))

    def get_coordinates(self, coords_key_or_tensor_strides: Any) -> Tensor:
        return self.sites(coords_key_or_tensor_strides).hand_out()

    def get_coordinate_field(self, coords_key_or_tensor_strides: Key) -> Tensor:
        return self._fields[coords_key_or_tensor_strides].clone()

    def number_of_unique_batch_indices(self) -> int:
        return self.size(self.origin())

    def get_unique_coordinate_map_key(self, tensor_stride: Any) -> Key:
        return _free_key(self._sets, convert_to_int_list(tensor_stride, self.D), "unique")

    def __repr__(self) -> str:
        sizes = ", ".join(f"{key.get_key()}: {len(sites)}" for key, sites in self._sets.items())
        return f"CoordinateManager({sizes})"


def _free_key(taken: dict[Key, Any], tensor_stride: list[int], name: str) -> Key:
    names = itertools.chain([name], (f"{name}-{n}" for n in itertools.count(len(taken))))
    return next(key for own in names if (key := Key(tensor_stride, own)) not in taken)


def set_gpu_allocator(backend: object) -> None:
    """Changes nothing: memory on a GPU is PyTorch's."""


set_memory_manager_backend = set_gpu_allocator
