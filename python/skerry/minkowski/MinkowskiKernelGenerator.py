"""The offsets of a kernel, in the order of MinkowskiEngine's weights."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch

import skerry as sk
from skerry.minkowski.MinkowskiCommon import RegionType, convert_to_int_list
from skerry.torch._drop_in import Offsets, offsets_of


def _ranges(sizes: Sequence[int], steps: Sequence[int]) -> tuple[range, ...]:
    """An odd size is centred, and an even one starts at the site."""
    axes = zip([-(size // 2) if size % 2 else 0 for size in sizes], sizes, steps, strict=True)
    return tuple(range(a * step, (a + n) * step, step) for a, n, step in axes)


@functools.lru_cache(maxsize=256)
def _offsets(region: RegionType, sizes: tuple[int, ...], steps: tuple[int, ...]) -> Offsets:
    if region == RegionType.HYPER_CUBE:
        return offsets_of(_ranges(sizes, steps), True)
    arms = [
        tuple(distance * step if own == axis else 0 for own, step in enumerate(steps))
        for axis, size in enumerate(sizes)
        for distance in (*range(1, size // 2 + 1), *range(-(size // 2), 0))
    ]
    return ((0,) * len(sizes), *arms)


def get_kernel_volume(
    region_type: RegionType, kernel_size: Any, region_offset: Any, axis_types: Any, dimension: int
) -> int:
    options = {"region_offsets": region_offset, "axis_types": axis_types, "dimension": dimension}
    return KernelGenerator(kernel_size, region_type=region_type, **options).kernel_volume


class KernelGenerator:
    """Custom offsets are multiplied by the dilation and the tensor stride, as the others are."""

    def __init__(
        self,
        kernel_size: Any = -1,
        stride: Any = 1,
        dilation: Any = 1,
        is_transpose: bool = False,
        region_type: RegionType = RegionType.HYPER_CUBE,
        region_offsets: torch.Tensor | None = None,
        expand_coordinates: bool = False,
        axis_types: Any = None,
        dimension: int = -1,
    ) -> None:
        if dimension is None or not 1 <= dimension <= sk.MAX_LISTED_AXES:
            raise ValueError(
                f"KernelGenerator: dimension must be 1 to {sk.MAX_LISTED_AXES}, got {dimension}"
            )
        self.dimension, self.region_type = dimension, RegionType(region_type)
        self.kernel_size = convert_to_int_list(kernel_size, dimension)
        self.kernel_stride = convert_to_int_list(stride, dimension)
        self.kernel_dilation = convert_to_int_list(dilation, dimension)
        self.expand_coordinates, self.axis_types = expand_coordinates, axis_types
        self.requires_strided_coordinates = set(self.kernel_stride) == {1}
        self.region_offsets = torch.as_tensor(
            () if region_offsets is None else region_offsets, device="cpu"
        ).int()
        self._check()
        is_cube, ones = self.region_type == RegionType.HYPER_CUBE, [1] * dimension
        self.kernel_volume = math.prod(self.kernel_size) if is_cube else len(self.offsets(ones))

    def _check(self) -> None:
        is_custom = self.region_type == RegionType.CUSTOM
        sizes = [
            *self.kernel_stride,
            *self.kernel_dilation,
            *([] if is_custom else self.kernel_size),
        ]
        if min(sizes) < 1:
            problem = "kernel_size, stride and dilation must be positive"
        elif self.axis_types is not None and self.region_type != RegionType.HYPER_CROSS:
            problem = "axis_types is not supported: list the offsets with RegionType.CUSTOM"
        elif is_custom != (self.region_offsets.shape[1:] == (self.dimension,)):
            problem = f"region_offsets is for RegionType.CUSTOM, as [offsets, {self.dimension}]"
        elif self.region_type == RegionType.HYPER_CROSS and any(
            k % 2 == 0 for k in self.kernel_size
        ):
            problem = "the kernel_size of a cross must be odd"
        else:
            return
        raise ValueError(f"{self!r}: {problem}")

    def check_listable(self) -> None:
        """A kernel with weights must be. A pool's may have any size."""
        if self.kernel_volume > sk.MAX_KERNEL_VOLUME:
            raise ValueError(
                f"{self!r}: kernel_size may have at most {sk.MAX_KERNEL_VOLUME} offsets"
            )

    def _steps(self, tensor_stride: Sequence[int]) -> tuple[int, ...]:
        axes = zip(self.kernel_dilation, tensor_stride, strict=True)
        return tuple(d * max(s, 1) for d, s in axes)

    def ranges(self, tensor_stride: Sequence[int]) -> tuple[range, ...]:
        """A cube's offsets, axis by axis."""
        return _ranges(self.kernel_size, self._steps(tensor_stride))

    @property
    def takes_cells(self) -> bool:
        """Such a pool takes the whole cell, and is not centred even if its size is odd."""
        return self.kernel_size == self.kernel_stride and self.region_type != RegionType.CUSTOM

    def offsets(self, tensor_stride: Sequence[int]) -> Offsets:
        steps = self._steps(tensor_stride)
        if self.region_type != RegionType.CUSTOM:
            return _offsets(self.region_type, tuple(self.kernel_size), steps)
        listed = self.region_offsets.tolist()
        return tuple(tuple(a * b for a, b in zip(row, steps, strict=True)) for row in listed)

    def get_kernel(
        self, tensor_stride: object, is_transpose: bool
    ) -> tuple[RegionType, torch.Tensor, int]:
        """The arguments of `kernel_map`, which applies the tensor stride itself, and the volume."""
        return self.region_type, self.region_offsets, self.kernel_volume

    def __repr__(self) -> str:
        return (
            f"KernelGenerator(kernel_size={self.kernel_size}, kernel_stride={self.kernel_stride}, "
            f"kernel_dilation={self.kernel_dilation}, region_type={self.region_type.name}, "
            f"dimension={self.dimension})"
        )
