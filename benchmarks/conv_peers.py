"""The same convolutions as people run them today, and SECOND's backbone in both libraries."""

import importlib
import itertools
import math
import warnings
from types import ModuleType

import torch
from torch import Tensor

import skerry as sk
from harness import Work

SECOND_VOXEL = (0.05, 0.05, 0.1)
SECOND_BOUNDS = (0, -40, -3, 70.4, 40, 1)
SECOND_SHAPE = (41, 1600, 1408)

# Each stage: channels, the strided layer that opens it (kernel, stride, padding), then how many
# submanifold layers follow.
SECOND_STAGES = (
    (16, None, 2),
    (32, ((3, 3, 3), 2, 1), 2),
    (64, ((3, 3, 3), 2, 1), 2),
    (64, ((3, 3, 3), 2, (0, 1, 1)), 2),
    (128, ((3, 1, 1), (2, 1, 1), 0), 0),
)


def find_spconv(package: str = "spconv") -> ModuleType | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return importlib.import_module(f"{package}.pytorch")
    except ImportError:
        return None


def as_torch(tensor: sk.Tensor) -> Tensor:
    return torch.from_dlpack(tensor)  # type: ignore[attr-defined]


def random_weight(kernel: tuple[int, ...], in_channels: int, out_channels: int) -> Tensor:
    return torch.randn(*kernel, in_channels, out_channels) / math.sqrt(4 * in_channels)


def torch_layer(book: sk.Rulebook, features: Tensor, weight: Tensor) -> Work:
    """index_select, mm and index_add for each offset, with the centre as one plain product."""
    starts, in_rows, out_rows = (as_torch(part).long() for part in book.pairs())
    matrices = weight.flatten(0, -3)
    centre = len(matrices) // 2
    groups = [
        (in_rows[begin:end], matrices[offset], out_rows[begin:end])
        for offset, (begin, end) in enumerate(itertools.pairwise(starts.tolist()))
        if offset != centre and begin < end
    ]

    def run() -> Tensor:
        out = features @ matrices[centre]
        for sources, matrix, targets in groups:
            out.index_add_(0, targets, features.index_select(0, sources) @ matrix)
        return out

    return run


def spconv_layer(spconv: ModuleType, book: sk.Rulebook, features: Tensor, weight: Tensor) -> Work:
    """A submanifold layer in eval mode whose rulebook is already cached."""
    layer = spconv.SubMConv3d(*weight.shape[-2:], 3, bias=False, indice_key="key")
    layer.weight.data = weight.permute(4, 0, 1, 2, 3).contiguous()
    layer.eval().requires_grad_(False)
    sparse = spconv.SparseConvTensor(features, as_torch(book.in_coords), book.in_shape, 1)
    primed = layer(sparse).replace_feature(features)
    return lambda: layer(primed).features


def spconv_rulebook(spconv: ModuleType, voxels: sk.Voxels) -> Work:
    coords, ones = as_torch(voxels.coords), [1, 1, 1]
    return lambda: spconv.ops.get_indice_pairs(
        coords,
        1,
        list(voxels.shape),
        spconv.ConvAlgo.Native,
        [3] * 3,
        ones,
        ones,
        ones,
        [0] * 3,
        True,
    )


def spconv_backbone(spconv: ModuleType, voxels: sk.Voxels) -> Work:
    layers, channels = [], 4
    for stage, (width, strided, count) in enumerate(SECOND_STAGES):
        for index in range(-1 if strided else 0, count):
            if index < 0 and strided:
                conv = spconv.SparseConv3d(channels, width, *strided, bias=False)
            else:
                conv = spconv.SubMConv3d(channels, width, 3, bias=False, indice_key=str(stage))
            layers += [conv, torch.nn.BatchNorm1d(width), torch.nn.ReLU()]
            channels = width
    net = spconv.SparseSequential(*layers).eval().requires_grad_(False)
    features, coords = as_torch(voxels.features), as_torch(voxels.coords)
    return lambda: net(spconv.SparseConvTensor(features, coords, SECOND_SHAPE, 1))


class SkerryBackbone:
    """Builds its rulebooks on every call, and counts its operations in `flops`."""

    def __init__(self, voxels: sk.Voxels) -> None:
        self._voxels = voxels
        self._layers: list[tuple[Tensor, Tensor, Tensor]] = []
        self.flops = 0
        channels = 4
        for width, strided, count in SECOND_STAGES:
            for kernel in ([strided[0]] if strided else []) + [(3, 3, 3)] * count:
                weight = random_weight(kernel, channels, width)
                self._layers.append((weight, torch.rand(width) + 0.5, torch.randn(width) / 10))
                channels = width

    def __call__(self) -> sk.Tensor:
        features, coords = self._voxels.features, self._voxels.coords
        shape: tuple[int, ...] = SECOND_SHAPE
        layers = iter(self._layers)
        self.flops = 0
        for _, strided, count in SECOND_STAGES:
            books = []
            if strided:
                books.append(sk.Rulebook.regular(coords, shape, *strided))
                coords, shape = books[0].out_coords, books[0].out_shape
            if count:
                books += [sk.Rulebook.submanifold(coords, shape, 3)] * count
            for book in books:
                weight, scale, shift = next(layers)
                features = sk.sparse_conv(
                    features, weight, book, scale=scale, shift=shift, relu=True
                )
                self.flops += 2 * book.num_pairs * weight.shape[-2] * weight.shape[-1]
        return features
