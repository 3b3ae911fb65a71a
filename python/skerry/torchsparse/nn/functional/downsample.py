"""The sites of a layer's output, without its features."""

from typing import Any

from torch import Tensor

from skerry.torchsparse._release import is_batch_last
from skerry.torchsparse.nn.functional._windows import Layer
from skerry.torchsparse.nn.functional.conv import by_name
from skerry.torchsparse.tensor import SparseTensor
from skerry.torchsparse.utils import make_ntuple

__all__ = ["spdownsample", "spupsample_generative"]


def spdownsample(
    coords: Tensor, stride: Any = 2, kernel_size: Any = 2, *args: Any, **kwargs: Any
) -> Tensor:
    """Up to 2.0, `tensor_stride` follows. In 2.1, `padding`, `spatial_range` and `downsample_mode`.

    That range is the output's.
    """
    names = (
        ("tensor_stride",) if is_batch_last() else ("padding", "spatial_range", "downsample_mode")
    )
    options = by_name("spdownsample", names, args, **kwargs)
    config = {"kmap_mode": "hashmap", "downsample_mode": options.get("downsample_mode", "spconv")}
    layer = Layer.of(kernel_size, stride, options.get("padding", 0), config)
    tensor_stride = make_ntuple(options.get("tensor_stride", 1), 3)
    window = layer.window(
        SparseTensor(coords, coords)._sites(), tensor_stride, options.get("spatial_range")
    )
    return window.coarse.hand_out(is_batch_last())


def spupsample_generative(
    coords: Tensor,
    stride: Any = 2,
    kernel_size: Any = 2,
    padding: Any = 0,
    spatial_range: Any = None,
) -> Tensor:
    """The range is the output's. As in TorchSparse, `padding` moves no site."""
    layer = Layer.of(kernel_size, stride, padding, None)
    return layer.generated(SparseTensor(coords, coords)._sites(), spatial_range).hand_out()
