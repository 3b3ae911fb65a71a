"""The demo's detector: sparse layers, bird's-eye layers and a centre head that finds vehicles."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.utils.dlpack import from_dlpack

import skerry as sk
import skerry.spconv.pytorch as spconv
import skerry.torch as skt

VOXEL_SIZE = 0.2
CELL_SIZE = 4 * VOXEL_SIZE  # Of the bird's-eye map.
REACH, FLOOR, CEILING = 80.0, -4.8, 3.2  # In metres from the sensor.
FIELDS = ("dx", "dy", "dz", "one")  # No intensity, which differs from sensor to sensor.

MIN_SCORE = 0.7  # It has the best F1 on simulated streets.
MAX_OVERLAP = 0.05  # Vehicles do not stand in one another.

# A cell's box: its centre from the cell's corner in cells, z, the logarithms of its sizes, and the
# cosine and sine of twice its heading. Twice, since a scan seldom shows which end is the front.
CODE_SIZES = (2, 1, 3, 2)
TYPICAL_CODE = (0.5, 0.5, -0.9, 1.5, 0.7, 0.5, 0, 0)


def _sparse(conv: spconv.conv.SparseConvolution) -> spconv.SparseSequential:
    return spconv.SparseSequential(conv, nn.BatchNorm1d(conv.out_channels), nn.ReLU())


def _dense(conv: nn.Conv2d | nn.ConvTranspose2d) -> nn.Sequential:
    return nn.Sequential(conv, nn.BatchNorm2d(conv.out_channels), nn.ReLU())


def _conv(before: int, after: int, stride: int = 1) -> nn.Sequential:
    return _dense(nn.Conv2d(before, after, 3, stride, padding=1, bias=False))


class StreetDetector(nn.Module):
    """Takes a SparseConvTensor of `FIELDS`, and gives the vehicles' boxes."""

    def __init__(self) -> None:
        super().__init__()
        levels = round((CEILING - FLOOR) / CELL_SIZE)
        self.encoder = spconv.SparseSequential(
            _sparse(spconv.SubMConv3d(len(FIELDS), 16, 3, bias=False)),
            _sparse(spconv.SparseConv3d(16, 32, 2, 2, bias=False)),
            _sparse(spconv.SubMConv3d(32, 32, 3, bias=False)),
            _sparse(spconv.SparseConv3d(32, 48, 2, 2, bias=False)),
            _sparse(spconv.SubMConv3d(48, 48, 3, bias=False)),
            _sparse(spconv.SparseConv3d(48, 48, (levels, 1, 1), (levels, 1, 1), bias=False)),
        )
        self.near = nn.Sequential(_conv(48, 48), _conv(48, 48))
        self.far = nn.Sequential(
            _conv(48, 64, stride=2),
            _conv(64, 64),
            _dense(nn.ConvTranspose2d(64, 48, 2, 2, bias=False)),
        )
        self.shared = _conv(48, 64)
        self.score = nn.Conv2d(64, 1, 1)
        self.code = nn.Conv2d(64, sum(CODE_SIZES), 1)
        self.score.bias = nn.Parameter(torch.tensor([-4.0]))
        self.code.bias = nn.Parameter(torch.tensor(TYPICAL_CODE))
        self.decoder = skt.CenterDecoder([CELL_SIZE] * 2, [-REACH] * 2, score_threshold=MIN_SCORE)
        self.nms = skt.BoxNMS(MAX_OVERLAP)

    def maps(self, x: spconv.SparseConvTensor) -> tuple[Tensor, Tensor]:
        """Each cell's score, as a logit, and its box's code."""
        near = self.near(self.encoder(x).dense().flatten(1, 2))
        shared = self.shared(near + self.far(near))
        return self.score(shared), self.code(shared)

    def forward(self, x: spconv.SparseConvTensor) -> skt.Detections:
        scores, codes = self.maps(x)
        offset, z, size, twice = codes.split(CODE_SIZES, 1)  # type: ignore[no-untyped-call]
        # The sum of two unit vectors halves the angle between them.
        heading = nn.functional.normalize(twice) + torch.tensor([1.0, 0]).view(2, 1, 1)
        found: skt.Detections = self.nms(self.decoder(scores, offset, z, size, heading))
        return found


def voxels_of(points: NDArray[np.float32], side: float) -> spconv.SparseConvTensor:
    """The model's input for a square whose corner is at x = y = 0."""
    voxels = sk.voxelize(points, VOXEL_SIZE, (0, 0, FLOOR, side, side, CEILING))
    means, coords = map(from_dlpack, (voxels.features, voxels.coords))
    places = (means - torch.tensor(voxels.origin)) / VOXEL_SIZE - coords[:, 1:].flip(1) - 0.5
    features = nn.functional.pad(places, (0, 1), value=1)
    return spconv.SparseConvTensor(features, coords, voxels.shape, 1)


def to_network(model: StreetDetector) -> sk.Network:
    """Leaves the model in eval mode."""
    example = voxels_of(np.array([[1, 1, 0], [9, 5, -1]], np.float32), 16 * CELL_SIZE)
    return skt.export(model.eval(), example).with_scan(
        VOXEL_SIZE,
        (-REACH, -REACH, FLOOR, REACH, REACH, CEILING),
        fields=FIELDS,
        columns=["x", "y", "z", "intensity"],  # As KITTI's files have them.
        classes=["vehicle"],
    )
