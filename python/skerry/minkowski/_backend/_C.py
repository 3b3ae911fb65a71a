"""The names of MinkowskiEngine's extension that models import."""

import torch

import skerry as sk
from skerry.minkowski._keys import CoordinateMapKey
from skerry.minkowski.MinkowskiCommon import (
    BroadcastMode,
    ConvolutionMode,
    CoordinateMapType,
    GPUMemoryAllocatorType,
    MinkowskiAlgorithm,
    PoolingMode,
    RegionType,
)
from skerry.minkowski.utils.quantization import quantize, quantize_label

__all__ = [
    "BroadcastMode",
    "ConvolutionMode",
    "CoordinateMapKey",
    "CoordinateMapType",
    "GPUMemoryAllocatorType",
    "MinkowskiAlgorithm",
    "PoolingMode",
    "RegionType",
    "cuda_version",
    "cudart_version",
    "get_gpu_memory_info",
    "is_cuda_available",
    "quantize_label_np",
    "quantize_label_th",
    "quantize_np",
    "quantize_th",
]

quantize_np = quantize_th = quantize
quantize_label_np = quantize_label_th = quantize_label


def is_cuda_available() -> bool:
    return any(device.platform.name == "cuda" for device in sk.devices())


def cuda_version() -> int:
    """PyTorch's, such as 12060 for 12.6, or -1 without CUDA."""
    if not (is_cuda_available() and torch.version.cuda):
        return -1
    major, minor = map(int, torch.version.cuda.split(".")[:2])
    return 1000 * major + 10 * minor


cudart_version = cuda_version


def get_gpu_memory_info() -> tuple[int, int]:
    """The free bytes and all of them."""
    return torch.cuda.mem_get_info() if is_cuda_available() else (0, 0)
