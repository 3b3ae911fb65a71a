"""Rules for OA-CNN's blocks, which pool within cells of several sizes."""

import functools
import operator
from typing import Any

import torch
from torch import Tensor

import skerry.torch as skt

_WHOLE_SCAN = 2**31 - 1  # A cell that holds all of a batch item.


def _stage(module: Any, x: Any) -> Any:
    x = module.down(x)
    cells = [skt.merge_sites(x, cell=size, from_lowest=True) for size in module.point_grid_size]
    whole = skt.merge_sites(x, cell=_WHOLE_SCAN)
    for block in module.blocks:
        x = block(x, (cells, whole))
    return x


def _block(module: Any, x: Any, clusters: Any) -> Any:
    (all_cells, whole), features = clusters, x.features

    def shared(cells: skt.MergedSites, values: Tensor, pooling: str) -> Tensor:
        return cells.take(cells.pool(values, pooling))

    shares, parts = module.adaptive(features).softmax(1), []
    for i, cells in enumerate(all_cells):
        weights = module.l_w[i](features)
        weights = module.weight[i](weights - shared(cells, weights, "mean"))
        weights = (weights - whole.take(whole.pool(weights, "max").amax(1, keepdim=True))).exp()
        # A cell's sum of weights is the same for all of its sites, so it can divide their sum.
        totals = cells.pool(module.proj[i](features) * weights) / (cells.pool(weights) + 1e-6)
        parts.append(cells.take(totals) * shares[:, i : i + 1])
    joined = torch.cat([module.proj[-1](features), functools.reduce(operator.add, parts)], 1)
    features = module.fuse(joined) + features
    x = module.voxel_block(x.replace_feature(features))
    return x.replace_feature(module.act(x.features + features))


RULES = {"DonwBlock": _stage, "BasicBlock": _block}  # The first is the project's own spelling.
