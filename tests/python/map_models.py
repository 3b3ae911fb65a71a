"""Dense layers on small maps, and their comparison with PyTorch."""

import json

import torch
from torch import nn

import skerry.spconv.pytorch as spconv
import skerry.torch as skt
from networks import run, sparse_input

GRID = (11, 14)


def shifted(model):
    """In eval mode, with norms that make the background of a map other than zero."""
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d | nn.SyncBatchNorm):
            module.running_mean.normal_(0, 0.2)
            module.running_var.uniform_(0.1, 0.4)
            nn.init.uniform_(module.weight, 0.5, 1.5)
            nn.init.normal_(module.bias, 0.2, 0.3)
    return model.eval()


def unit(layer):
    return [layer, nn.BatchNorm2d(layer.out_channels), nn.ReLU(inplace=True)]


class BirdsEye(nn.Module):
    """Two levels that are joined again, and a head, as in SECOND."""

    def __init__(self, channels=8, width=16):
        super().__init__()
        self.sparse = spconv.SubMConv3d(channels, width // 2, 3)
        self.fine = nn.Sequential(
            nn.ZeroPad2d(1),
            *unit(nn.Conv2d(width, width, 3)),
            *unit(nn.Conv2d(width, width, 3, 1, 1)),
        )
        self.coarse = nn.Sequential(
            *unit(nn.Conv2d(width, 2 * width, 3, 2, 1)),
            *unit(nn.Conv2d(2 * width, 2 * width, 3, 1, 1)),
            *unit(nn.ConvTranspose2d(2 * width, width, 2, 2)),
        )
        self.same = nn.Sequential(*unit(nn.ConvTranspose2d(width, width, 1)))
        self.head = nn.Conv2d(2 * width, 6, 1)

    def forward(self, x):
        dense = self.sparse(x).dense()
        n, c, d, h, w = dense.shape
        fine = self.fine(dense.view(n, c * d, h, w))
        return self.head(torch.cat([self.same(fine), self.coarse(fine)], 1))


def on_cells(cells, shape, batch=1, channels=8):
    coords = torch.tensor(cells, dtype=torch.int32).view(-1, 1 + len(shape))
    features = torch.randn(len(coords), channels, generator=torch.Generator().manual_seed(2))
    return spconv.SparseConvTensor(features, coords, shape, batch)


def assert_map(actual, expected, tolerance=1e-4):
    """In every cell, since a fault at a corner would vanish in a norm."""
    size = float(expected.nan_to_num(0, 0, 0).abs().max())
    torch.testing.assert_close(torch.from_dlpack(actual), expected, rtol=0, atol=tolerance * size)


@torch.no_grad()
def assert_agrees(net, model, x, tolerance=1e-4):
    actual, expected = run(net, x), model(x)
    for name, value in (expected if isinstance(expected, dict) else {"output": expected}).items():
        assert_map(actual[name], value, tolerance)


def check_maps(model, shape=GRID, other=(16, 13), batch=1, channels=8):
    """Exports on one input, and compares on one with more batch items on the grid `other`."""
    net = skt.export(model, sparse_input(6, channels, shape, batch))
    assert_agrees(net, model, sparse_input(12, channels, other, 3, seed=1))
    return net


def steps_of(net):
    """The ops of the graph, as the file has them."""
    file = net.to_bytes()
    header = json.loads(file[8 : 8 + int.from_bytes(file[:8], "little")])
    return [step["op"] for step in json.loads(header["__metadata__"]["graph"])["steps"]]
