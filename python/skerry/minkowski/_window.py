"""What convolutions and pools share: a kernel, and the sites and the rulebook that it gives."""

import copy
from typing import Any

from skerry.minkowski._pairing import Pairing, pair_keys, stride_after
from skerry.minkowski.MinkowskiCommon import MinkowskiModuleBase
from skerry.minkowski.MinkowskiKernelGenerator import KernelGenerator
from skerry.minkowski.MinkowskiSparseTensor import SparseTensor, _get_coordinate_map_key


def check_sparse(layer: object, *inputs: object) -> None:
    for given in inputs:
        if not isinstance(given, SparseTensor):
            raise TypeError(
                f"{type(layer).__name__}: input must be a SparseTensor, got {type(given).__name__}"
            )


class Window(MinkowskiModuleBase):
    is_transpose = False

    def _set_kernel(
        self, given: KernelGenerator | None, sizes: tuple[Any, ...], expands: bool, dimension: Any
    ) -> None:
        if given is not None and dimension not in (None, -1, given.dimension):
            raise ValueError(
                f"{type(self).__name__}: dimension is {dimension}, but kernel_generator has "
                f"{given.dimension}"
            )
        # A copy, since layers that do and do not expand may be given the same one.
        self.kernel_generator = copy.copy(given) or KernelGenerator(
            *sizes, **{"dimension": dimension}
        )
        self.kernel_generator.expand_coordinates = expands
        self.dimension = self.kernel_generator.dimension

    def _check(self, input: SparseTensor, channels: int | None = None) -> None:
        check_sparse(self, input)
        if self.dimension != input.D or channels not in (None, input.shape[1]):
            raise ValueError(
                f"{type(self).__name__}: the input must have {self.dimension} axes and "
                f"{channels or 'any'} channels, got {input.D} and {input.shape[1]}"
            )

    def _pair(self, input: SparseTensor, coordinates: Any, is_pool: bool = False) -> Pairing:
        own, kernel = input.coordinate_key, self.kernel_generator
        key = None
        if coordinates is not None:
            stride = stride_after(own, kernel, self.is_transpose)
            key = _get_coordinate_map_key(input, coordinates, stride)
        return pair_keys(input._manager, own, key, kernel, self.is_transpose, is_pool)

    def extra_repr(self) -> str:
        kernel = self.kernel_generator
        return (
            f"kernel_size={kernel.kernel_size}, stride={kernel.kernel_stride}, "
            f"dilation={kernel.kernel_dilation}"
        )
