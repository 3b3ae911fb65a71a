"""What convolutions and pools share: a kernel, and the sites and the rulebook that it gives."""

from typing import Any

import torch

import skerry as sk
from skerry.minkowski.MinkowskiCommon import MinkowskiModuleBase
from skerry.minkowski.MinkowskiCoordinateManager import CoordinateMapKey
from skerry.minkowski.MinkowskiKernelGenerator import KernelGenerator
from skerry.minkowski.MinkowskiSparseTensor import SparseTensor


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
        self.kernel_generator = given or KernelGenerator(*sizes, **{"dimension": dimension})
        self.kernel_generator.expand_coordinates = expands
        self.dimension = self.kernel_generator.dimension

    def _check(self, input: SparseTensor, channels: int | None = None) -> None:
        check_sparse(self, input)
        if self.dimension != input.D or channels not in (None, input.shape[1]):
            raise ValueError(
                f"{type(self).__name__}: the input must have {self.dimension} axes and "
                f"{channels or 'any'} channels, got {input.D} and {input.shape[1]}"
            )

    def _pair(
        self, input: SparseTensor, coordinates: Any, is_pool: bool = False
    ) -> tuple[CoordinateMapKey, sk.Rulebook]:
        manager, own, kernel = input._manager, input.coordinate_key, self.kernel_generator
        if coordinates is None:
            key = manager.output_key(own, kernel, self.is_transpose)
        elif isinstance(coordinates, torch.Tensor):
            key = manager.insert_and_map(coordinates.to(input.device))[0]
        elif isinstance(coordinates, SparseTensor):
            if coordinates._manager is not manager:
                raise ValueError(f"{type(self).__name__}: coordinates has another manager")
            key = coordinates.coordinate_key
        else:
            key = coordinates
        return key, manager.rulebook(own, key, kernel, self.is_transpose, is_pool)

    def extra_repr(self) -> str:
        kernel = self.kernel_generator
        return (
            f"kernel_size={kernel.kernel_size}, stride={kernel.kernel_stride}, "
            f"dilation={kernel.kernel_dilation}"
        )
