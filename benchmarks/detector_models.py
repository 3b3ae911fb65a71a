"""SECOND, PointPillars and CenterPoint, with the sizes and limits of OpenPCDet's configs."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

import skerry.torch as skt
from spconv_models import SECOND_BOUNDS, SECOND_SHAPE, SECOND_VOXEL, Second, residual_block

THRESHOLD = 0.1
XYZI = ["x", "y", "z", "intensity"]
OFFSETS = [f"{axis}-{origin}" for origin in ("mean", "centre") for axis in "xyz"]

# Each class's length, width, height and lowest z.
KITTI = {
    "Car": (3.9, 1.6, 1.56, -1.78),
    "Pedestrian": (0.8, 0.6, 1.73, -0.6),
    "Cyclist": (1.76, 0.6, 1.73, -0.6),
}
NUSCENES = (
    ["car"],
    ["truck", "construction_vehicle"],
    ["bus", "trailer"],
    ["barrier"],
    ["motorcycle", "bicycle"],
    ["pedestrian", "traffic_cone"],
)


@dataclass(frozen=True)
class Config:
    title: str
    voxel: tuple[float, ...]
    bounds: tuple[float, ...]
    shape: tuple[int, ...]
    max_points: int
    max_voxels: int
    columns: list[str]
    classes: list[str]
    build: Callable[["Config", ModuleType], "Detector"]

    @property
    def has_pillars(self) -> bool:
        return self.shape[0] == 1

    def scan(self) -> dict[str, Any]:
        """The arguments of `Network.with_scan`."""
        return {
            "voxel_size": self.voxel,
            "bounds": self.bounds,
            "fields": self.columns + (OFFSETS if self.has_pillars else []),
            "rows": "padded_points" if self.has_pillars else "voxels",
            "axes": "zyx",
            "max_points_per_voxel": self.max_points,
            "max_voxels": self.max_voxels,
            "classes": self.classes,
        }


def _unit(layer: nn.Conv2d | nn.ConvTranspose2d) -> nn.Module:
    return nn.Sequential(layer, nn.BatchNorm2d(layer.out_channels, 1e-3), nn.ReLU(inplace=True))


class Pyramid(nn.Module):
    """Each level has a stride, a width and so many more layers. All end at the first's size."""

    def __init__(self, channels: int, levels: Sequence[tuple[int, int, int]], up: int) -> None:
        super().__init__()
        self.in_channels, self.out_channels = channels, up * len(levels)
        self.levels, self.ups = nn.ModuleList(), nn.ModuleList()
        for number, (stride, width, more) in enumerate(levels):
            layers = [nn.Conv2d(channels, width, 3, stride, 1, bias=False)]
            layers += [nn.Conv2d(width, width, 3, 1, 1, bias=False) for _ in range(more)]
            self.levels.append(nn.Sequential(*map(_unit, layers)))
            self.ups.append(_unit(nn.ConvTranspose2d(width, up, 2**number, 2**number, bias=False)))
            channels = width

    def forward(self, x: Tensor) -> Tensor:
        parts = []
        for level, up in zip(self.levels, self.ups, strict=True):
            x = level(x)
            parts.append(up(x))
        return torch.cat(parts, 1)


class AnchorHead(nn.Module):
    def __init__(self, config: Config, channels: int, stride: int) -> None:
        super().__init__()
        x, y, _, last_x, last_y, _ = config.bounds
        rows, columns = (size // stride for size in config.shape[1:])
        anchors = [
            [x, y, bottom + height / 2, length, width, height, heading]
            for length, width, height, bottom in KITTI.values()
            for heading in (0, 1.57)
        ]
        self.outputs = nn.ModuleList(nn.Conv2d(channels, 6 * size, 1) for size in (3, 7, 2))
        self.scores, self.codes = [self.outputs[0]], [self.outputs[1]]
        self.decoder = skt.AnchorDecoder(
            torch.tensor(anchors),
            ((last_x - x) / (columns - 1), (last_y - y) / (rows - 1)),
            top_k=4096,
            score_threshold=THRESHOLD,
            direction_offset=math.pi / 4,
        )
        self.nms = skt.BoxNMS(0.01, post_limit=500)

    def forward(self, x: Tensor) -> list[Tensor]:
        return [layer(x) for layer in self.outputs]

    def decode(self, maps: Sequence[Tensor]) -> Any:
        return self.nms(self.decoder(*maps))


class CenterHead(nn.Module):
    def __init__(self, config: Config, channels: int, stride: int) -> None:
        super().__init__()
        self.shared = _unit(nn.Conv2d(channels, 64, 3, 1, 1))
        branches = [
            nn.Sequential(_unit(nn.Conv2d(64, 64, 3, 1, 1)), nn.Conv2d(64, width, 3, 1, 1))
            for classes in NUSCENES
            for width in (len(classes), 2, 1, 3, 2, 2)  # Scores, offset, z, size, turn, velocity.
        ]
        self.outputs = nn.ModuleList(branches)
        self.scores = [branch[1] for branch in branches[::6]]
        self.codes = [branch[1] for branch in branches if branch[1] not in self.scores]
        self.decoders = nn.ModuleList(
            skt.CenterDecoder(
                [stride * size for size in config.voxel[:2]],
                config.bounds[:2],
                top_k=500,
                score_threshold=THRESHOLD,
                labels=[config.classes.index(name) for name in classes],
                center_range=(-61.2, -61.2, -10, 61.2, 61.2, 10),
            )
            for classes in NUSCENES
        )
        self.nms, self.join = skt.BoxNMS(0.2, pre_limit=1000, post_limit=83), skt.BoxFilter()

    def forward(self, x: Tensor) -> list[Tensor]:
        x = self.shared(x)
        return [branch(x) for branch in self.outputs]

    def decode(self, maps: Sequence[Tensor]) -> Any:
        found = (own(*maps[6 * head : 6 * head + 6]) for head, own in enumerate(self.decoders))
        return self.join(*map(self.nms, found))


class Pillars(nn.Module):
    """Takes a row for each point, and gives one for each pillar."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(10, 64, bias=False), nn.BatchNorm1d(64, 1e-3), nn.ReLU(inplace=True)
        )

    def forward(self, x: Any) -> Any:
        merged = skt.merge_sites(x)
        features = merged.pool(self.layers(x.features), "max")
        return type(x)(features, merged.coords, merged.shape, x.batch_size)


def residual_backbone(spconv: ModuleType, channels: int) -> nn.Module:
    def unit(conv: Any) -> list[nn.Module]:
        return [conv, nn.BatchNorm1d(conv.out_channels, 1e-3), nn.ReLU()]

    layers = unit(spconv.SubMConv3d(channels, 16, 3, bias=False, indice_key="16"))
    for before, width in itertools.pairwise((16, 16, 32, 64, 128)):
        if before != width:
            padding = (0, 1, 1) if width == 128 else 1
            layers += unit(spconv.SparseConv3d(before, width, 3, 2, padding, bias=False))
        layers += [residual_block(spconv, width, width, str(width)) for _ in range(2)]
    layers += unit(spconv.SparseConv3d(128, 128, (3, 1, 1), (2, 1, 1), bias=False))
    backbone: nn.Module = spconv.SparseSequential(*layers)
    return backbone


class Detector(nn.Module):
    def __init__(self, sparse: nn.Module, pyramid: Pyramid, head: AnchorHead | CenterHead) -> None:
        super().__init__()
        self.sparse, self.dense = sparse, nn.Sequential(pyramid, head)
        self.channels, self.decode = pyramid.in_channels, head.decode
        self.scores, self.codes = head.scores, head.codes

    def maps(self, x: Any) -> Any:
        return self.dense(self.sparse(x).dense().flatten(1, 2))

    def forward(self, x: Any) -> Any:
        return self.decode(self.maps(x))


def _second(config: Config, spconv: ModuleType) -> Detector:
    pyramid = Pyramid(256, [(1, 128, 5), (2, 256, 5)], 256)
    return Detector(Second(spconv), pyramid, AnchorHead(config, pyramid.out_channels, 8))


def _point_pillars(config: Config, _: ModuleType) -> Detector:
    pyramid = Pyramid(64, [(2, 64, 3), (2, 128, 5), (2, 256, 5)], 128)
    return Detector(Pillars(), pyramid, AnchorHead(config, pyramid.out_channels, 2))


def _center_point(config: Config, spconv: ModuleType) -> Detector:
    pyramid = Pyramid(256, [(1, 128, 5), (2, 256, 5)], 256)
    head = CenterHead(config, pyramid.out_channels, 8)
    return Detector(residual_backbone(spconv, len(config.columns)), pyramid, head)


CONFIGS = {
    "second": Config(
        "SECOND", SECOND_VOXEL, SECOND_BOUNDS, SECOND_SHAPE, 5, 40_000, XYZI, [*KITTI], _second
    ),
    "pointpillars": Config(
        "PointPillars",
        (0.16, 0.16, 4),
        (0, -39.68, -3, 69.12, 39.68, 1),
        (1, 496, 432),
        32,
        40_000,
        XYZI,
        [*KITTI],
        _point_pillars,
    ),
    "centerpoint": Config(
        "CenterPoint",
        (0.1, 0.1, 0.2),
        (-51.2, -51.2, -5, 51.2, 51.2, 3),
        (41, 1024, 1024),
        10,
        60_000,
        [*XYZI, "timestamp"],
        [*itertools.chain(*NUSCENES)],
        _center_point,
    ),
}
