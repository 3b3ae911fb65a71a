"""The demo's model: a small U-Net that labels a LiDAR scan from its shapes alone."""

import torch
from torch import Tensor, nn

import skerry as sk
import skerry.spconv.pytorch as spconv
import skerry.torch as skt
from towns import CLASSES

VOXEL_SIZE = 0.2

# No channel says where a voxel is, so the labels do not depend on the sensor's place or height.
FIELDS = ("dx", "dy", "dz", "one")

# Ground, building and high vegetation. The ASPRS has no class for vehicles, and 1 is unclassified.
ASPRS_CODES = (2, 1, 6, 5, 1)


def _unit(conv: spconv.conv.SparseConvolution) -> spconv.SparseSequential:
    return spconv.SparseSequential(conv, nn.BatchNorm1d(conv.out_channels), nn.ReLU())


def _block(before: int, width: int, level: int, depth: int) -> spconv.SparseSequential:
    inputs = [before] + [width] * (depth - 1)
    key = f"level{level}"
    return spconv.SparseSequential(
        *(_unit(spconv.SubMConv3d(given, width, 3, bias=False, indice_key=key)) for given in inputs)
    )


class StreetUNet(nn.Module):
    """Takes a SparseConvTensor of `FIELDS`, and gives each voxel a score for each of `CLASSES`."""

    def __init__(self, widths: tuple[int, ...] = (16, 32, 32, 48, 48)) -> None:
        super().__init__()
        self.stem = _block(len(FIELDS), widths[0], 0, 1)
        self.down, self.encode, self.up, self.decode = (nn.ModuleList() for _ in range(4))
        for level in range(1, len(widths)):
            fine, coarse, key = widths[level - 1], widths[level], f"down{level}"
            self.down.append(
                _unit(spconv.SparseConv3d(fine, coarse, 2, 2, bias=False, indice_key=key))
            )
            self.encode.append(_block(coarse, coarse, level, 2 if level == len(widths) - 1 else 1))
            self.up.append(_unit(spconv.SparseInverseConv3d(coarse, fine, 2, key, bias=False)))
            self.decode.append(_block(fine, fine, level - 1, 1))
        self.head = nn.Linear(widths[0], len(CLASSES))

    def forward(self, x: spconv.SparseConvTensor) -> Tensor:
        x = self.stem(x)
        skips = []
        for down, encode in zip(self.down, self.encode, strict=True):
            skips.append(x)
            x = encode(down(x))
        for up, decode in zip(reversed(self.up), reversed(self.decode), strict=True):
            x = decode(up(x) + skips.pop())
        scores: Tensor = self.head(x.features)
        return scores


def to_network(model: StreetUNet) -> sk.Network:
    """Leaves the model in eval mode."""
    coords = torch.tensor([[0, 0, 0, 0], [0, 40, 40, 40]], dtype=torch.int32)
    example = spconv.SparseConvTensor(torch.ones(2, len(FIELDS)), coords, (64, 64, 64), 1)
    network = skt.export(model.eval(), example)
    return network.with_scan(VOXEL_SIZE, fields=FIELDS, classes=CLASSES, codes=ASPRS_CODES)
