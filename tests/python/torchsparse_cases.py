"""Calls of TorchSparse 1.4's interface. stored_results.py says how they are used.

On a CPU that library has no backward pass for a convolution, and is right only for one batch.
"""

import importlib

import numpy as np
import torch
from torch import nn

from stored_results import cloud, filled, noise, store

FILE = "torchsparse_1_4_0.npz"
CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def part(ts, name):
    return importlib.import_module(f"{ts.__name__}.{name}")


def tensor(ts, batches=1):
    coords = cloud(50, 3, 4, batches).roll(-1, 1)
    return ts.SparseTensor(noise("features", len(coords), 2), coords)


def there_and_back(sizes):
    def run(ts):
        conv = part(ts, "nn").Conv3d
        layers = [conv(2, 2, 3), conv(2, 2, *sizes, bias=True), conv(2, 2, *sizes, transposed=True)]
        x, results = tensor(ts), []
        for layer in filled(nn.Sequential(*layers)):
            x = layer(x)
            results += [x.C, x.F, x.s]
        return results

    CASES[f"there and back {sizes}"] = run


for sizes in [(1,), (2,), (3, 1, 2), (2, 2), (3, 2), (4, 2), (3, 3), ((1, 3, 2), (1, 2, 2))]:
    there_and_back(sizes)


@case
def two_levels(ts):
    spnn = part(ts, "nn")
    layers = [spnn.Conv3d(2, 2, 2, 2), spnn.BatchNorm(2), spnn.ReLU(True), spnn.Conv3d(2, 2, 3, 2)]
    y = filled(nn.Sequential(*layers, spnn.Conv3d(2, 2, 3)))(tensor(ts))
    return [y.C, ts.cat([y, y + y]).F]


@case
def by_batch(ts):
    spnn, x = part(ts, "nn"), tensor(ts, batches=2)
    norms = [filled(spnn.GroupNorm(groups, 2))(x).F for groups in (1, 2)]
    return [*norms, spnn.GlobalAvgPool()(x), spnn.GlobalMaxPool()(x)]


@case
def points_and_voxels(ts):
    spf, offsets_of = part(ts, "nn.functional"), part(ts, "nn.utils").get_kernel_offsets
    points, features = nn.functional.pad(noise("points", 60, 3) * 4, (0, 1)), noise("f", 60, 2)
    cells = (points / 2).floor().int() * 2
    hashes = spf.sphash(cells)
    distinct = torch.unique(hashes)
    owners = spf.sphashquery(hashes, distinct)
    counts = spf.spcount(owners.int(), len(distinct))
    voxels = spf.spvoxelize(features, owners, counts)
    corners = spf.sphashquery(spf.sphash(cells, offsets_of(2, 2, 1)), distinct)
    weights = spf.calc_ti_weights(points, corners, scale=2)
    back = spf.spdevoxelize(voxels, corners.T.contiguous(), weights.T.contiguous())
    return [hashes.view(torch.int32), owners, counts, voxels, corners, weights, back, offsets_of(3)]


@case
def batching(ts):
    points = noise("points", 40, 3).numpy()
    cells, rows, inverse = part(ts, "utils.quantize").sparse_quantize(
        points, 0.5, return_index=True, return_inverse=True
    )
    sample = {"x": ts.SparseTensor(points[rows], cells), "more": {"y": np.arange(2)}}
    batch = part(ts, "utils.collate").sparse_collate_fn([sample, sample])
    return [cells, rows, inverse, batch["x"].C, batch["x"].F, batch["more"]["y"]]


if __name__ == "__main__":
    store(FILE, CASES, importlib.import_module("torchsparse"))
