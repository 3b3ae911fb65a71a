"""The offsets of a kernel, in the order of MinkowskiEngine's weights."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

import skerry as sk
from skerry.minkowski.MinkowskiCommon import RegionType, convert_to_int_list
from skerry.torch._sites import Offsets, offsets_of


@functools.lru_cache(maxsize=256)
def _offsets(region: RegionType, sizes: tuple[int, ...], steps: tuple[int, ...]) -> Offsets:
    if region == RegionType.HYPER_CUBE:
        # An odd size is centred, and an even one starts at the site.
        firsts = [-(size // 2) if size % 2 else 0 for size in sizes]
        axes = zip(firsts, sizes, steps, strict=True)
        return offsets_of([range(a * step, (a + n) * step, step) for a, n, step in axes], True)
    arms = [
        tuple(distance * step if own == axis else 0 for own, step in enumerate(steps))
        for axis, size in enumerate(sizes)
        for distance in (*range(1, size // 2 + 1), *range(-(size // 2), 0))
    ]
    return ((0,) * len(sizes), *arms)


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
            () if region_offsets is None else region_offsets
        ).int()
        self._check()
        self.kernel_volume = len(self.offsets([1] * dimension))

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
        elif self.region_type == RegionType.HYPER_CUBE and (
            torch.Size(self.kernel_size).numel() > sk.MAX_KERNEL_VOLUME
        ):
            problem = f"kernel_size may have at most {sk.MAX_KERNEL_VOLUME} offsets"
        else:
            return
        raise ValueError(f"{self!r}: {problem}")

    def offsets(self, tensor_stride: Sequence[int]) -> Offsets:
        steps = tuple(
            d * max(s, 1) for d, s in zip(self.kernel_dilation, tensor_stride, strict=True)
        )
        if self.region_type != RegionType.CUSTOM:
            return _offsets(self.region_type, tuple(self.kernel_size), steps)
        listed = self.region_offsets.tolist()
        return tuple(tuple(a * b for a, b in zip(row, steps, strict=True)) for row in listed)

    def __repr__(self) -> str:
        return (
            f"KernelGenerator(kernel_size={self.kernel_size}, kernel_stride={self.kernel_stride}, "
            f"kernel_dilation={self.kernel_dilation}, region_type={self.region_type.name}, "
            f"dimension={self.dimension})"
        )
