"""The time of each drop-in layer on a tiny input, which is all the host's, beside a like one.

A GPU's kernels would wait for this. Rulebooks are kept from call to call, as within a network.
"""

import functools
from typing import Any

import torch
from torch import nn

import pyg_peer
import skerry.minkowski as me
import skerry.spconv.pytorch as spconv
import skerry.torch as skt
import skerry.torchsparse as ts
from bench import Bench
from harness import Work, in_turn
from report import Row

SIDE, WIDTH, CALLS = 3, 32, 200


def layers() -> dict[str, tuple[nn.Module, tuple[Any, ...], nn.Module, tuple[Any, ...]]]:
    coords = torch.cartesian_prod(*map(torch.arange, (1, SIDE, SIDE, SIDE))).int()
    x, grid = torch.randn(len(coords), WIDTH), torch.randn(1, WIDTH, SIDE, SIDE, SIDE)
    ids, edges = torch.arange(8), torch.randint(len(x), (2, 64))
    ts.set_version("2.1")
    keyed = spconv.SubMConv3d(WIDTH, WIDTH, 3, indice_key="level")
    in_spconv = keyed(spconv.SparseConvTensor(x, coords, [SIDE] * 3, 1))
    in_spconv = in_spconv.replace_feature(x)
    in_me, in_ts = me.SparseTensor(x, coords), ts.SparseTensor(x, coords)
    conv, norm = nn.Conv3d(WIDTH, WIDTH, 3, padding=1), nn.BatchNorm1d(WIDTH)
    dense_block = nn.Sequential(conv, nn.BatchNorm3d(WIDTH), nn.ReLU())
    bare = spconv.SubMConv3d(WIDTH, WIDTH, 3, bias=False, indice_key="level")
    block = spconv.SparseSequential(bare, nn.BatchNorm1d(WIDTH), nn.ReLU())
    return {
        "spconv's SubMConv3d": (keyed, (in_spconv,), conv, (grid,)),
        "the same with a norm and a ReLU": (block, (in_spconv,), dense_block, (grid,)),
        "MinkowskiConvolution": (
            me.MinkowskiConvolution(WIDTH, WIDTH, 3, dimension=3),
            (in_me,),
            conv,
            (grid,),
        ),
        "MinkowskiBatchNorm": (me.MinkowskiBatchNorm(WIDTH), (in_me,), norm, (x,)),
        "TorchSparse's Conv3d": (ts.nn.Conv3d(WIDTH, WIDTH, 3), (in_ts,), conv, (grid,)),
        "TorchSparse's BatchNorm": (ts.nn.BatchNorm(WIDTH), (in_ts,), norm, (x,)),
        "Embedding": (skt.Embedding(9, WIDTH), (ids,), nn.Embedding(9, WIDTH), (ids,)),
        "EmbeddingBag": (
            skt.EmbeddingBag(9, WIDTH),
            (ids[None],),
            nn.EmbeddingBag(9, WIDTH),
            (ids[None],),
        ),
        "GCNConv": (
            skt.GCNConv(WIDTH, WIDTH),
            (x, edges),
            pyg_peer.GCNConv(WIDTH, WIDTH),
            (x, edges),
        ),
    }


def _repeat(layer: nn.Module, given: tuple[Any, ...]) -> None:
    for _ in range(CALLS):
        out = layer(*given)
        # A norm's pass is put off until it is read.
        rows = getattr(out, "F", getattr(out, "features", out))
        if layer.training:
            rows.sum().backward()


def run(bench: Bench) -> None:
    for training, what in ((False, "calls in eval mode"), (True, "steps with backward")):
        for name, (own, given, peer, dense) in layers().items():
            works: dict[str, Work] = {
                "own": functools.partial(_repeat, own.train(training), given),
                "peer": functools.partial(_repeat, peer.train(training), dense),
            }
            with torch.set_grad_enabled(training):
                seconds = in_turn(works, bench.rounds)
            title = f"{name}, {CALLS} tiny {what}"
            bench.rows.append(Row(title, seconds["own"], type(peer).__name__, seconds["peer"]))
