"""Enumerations, and sizes that are one number or one for each axis."""

import enum
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

RegionType = enum.IntEnum("RegionType", "HYPER_CUBE HYPER_CROSS CUSTOM", start=0)
BroadcastMode = enum.IntEnum(
    "BroadcastMode", "ELEMENTWISE_ADDITON ELEMENTWISE_MULTIPLICATION", start=0
)
PoolingMode = enum.IntEnum(
    "PoolingMode",
    "LOCAL_SUM_POOLING LOCAL_AVG_POOLING LOCAL_MAX_POOLING "
    "GLOBAL_SUM_POOLING_DEFAULT GLOBAL_AVG_POOLING_DEFAULT GLOBAL_MAX_POOLING_DEFAULT "
    "GLOBAL_SUM_POOLING_KERNEL GLOBAL_AVG_POOLING_KERNEL GLOBAL_MAX_POOLING_KERNEL "
    "GLOBAL_SUM_POOLING_PYTORCH_INDEX GLOBAL_AVG_POOLING_PYTORCH_INDEX "
    "GLOBAL_MAX_POOLING_PYTORCH_INDEX",
    start=0,
)

# These choose among ways to get the same result, and Skerry has one.
MinkowskiAlgorithm = enum.IntEnum(
    "MinkowskiAlgorithm", "DEFAULT MEMORY_EFFICIENT SPEED_OPTIMIZED", start=0
)
ConvolutionMode = enum.IntEnum("ConvolutionMode", "DEFAULT DIRECT_GEMM COPY_GEMM", start=0)
GPUMemoryAllocatorType = enum.IntEnum("GPUMemoryAllocatorType", "PYTORCH CUDA", start=0)
CoordinateMapType = enum.IntEnum("CoordinateMapType", "CPU CUDA", start=0)


StrideType = int | Sequence[int] | NDArray[Any] | torch.Tensor


class MinkowskiModuleBase(nn.Module):
    pass


def convert_to_int_list(arg: Any, dimension: int) -> list[int]:
    sizes = [arg] * dimension if np.isscalar(arg) else list(arg)
    if len(sizes) != dimension:
        raise ValueError(f"MinkowskiEngine: expected one number or {dimension}, got {arg!r}")
    numbers: list[Any] = sizes
    return [int(size) if size == int(size) else operator.index(size) for size in numbers]


def convert_to_int_tensor(arg: Any, dimension: int) -> torch.Tensor:
    return torch.tensor(convert_to_int_list(arg, dimension), dtype=torch.int32)
