"""The MinkowskiEngine drop-in, beside the library itself if scripts/build_peers.py has built it."""

import importlib
import importlib.util
from collections.abc import Callable
from types import ModuleType

import torch
from torch import nn

import skerry as sk
import skerry.minkowski as drop_in
import skerry.torch as skt
from bench import Bench
from conv_peers import as_torch
from harness import Work, load_points
from minkunet import MinkUNet
from network_cpu import warm_up

NAME = "MinkowskiEngine"
PEER = importlib.import_module(NAME) if importlib.util.find_spec(NAME) else None


def run(bench: Bench) -> None:
    name, points = load_points(bench.data, "office_rgbd.bin")
    coords = as_torch(sk.voxelize(points, 0.02).coords)[:, [0, 3, 2, 1]].contiguous()
    features, labels = torch.randn(len(coords), 3), torch.randint(20, (len(coords),))

    def seeded(build: Callable[[ModuleType], nn.Module], me: ModuleType) -> nn.Module:
        torch.manual_seed(0)
        return build(me)

    def forward(me: ModuleType) -> Work:
        model = seeded(MinkUNet, me)
        with torch.no_grad():
            for module in model.modules():
                if isinstance(module, nn.BatchNorm1d):
                    module.momentum = 1.0
            model(me.SparseTensor(features, coords))
        model.eval()
        return torch.no_grad()(lambda: model(me.SparseTensor(features, coords)).F)

    def training(me: ModuleType) -> Work:
        model = seeded(MinkUNet, me)
        optimiser = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9)

        def step() -> None:
            optimiser.zero_grad()
            loss = nn.functional.cross_entropy(model(me.SparseTensor(features, coords)).F, labels)
            loss.backward()  # type: ignore[no-untyped-call]
            optimiser.step()

        return step

    def depthwise(me: ModuleType) -> Work:
        layer = seeded(lambda own: own.MinkowskiChannelwiseConvolution(64, 3, dimension=3), me)
        x = me.SparseTensor(torch.randn(len(coords), 64), coords)
        return torch.no_grad()(lambda: layer(x).F)

    network = skt.export(MinkUNet(drop_in).eval(), drop_in.SparseTensor(features, coords))
    flops = network.profile(features, coords, runs=1).flops
    for title, make, passes in (
        ("MinkUNet34C", forward, 1),
        ("MinkUNet34C, a training step", training, 3),
        ("depthwise convolution, 64 channels", depthwise, 0),
    ):
        own, peers = make(drop_in), {NAME: make(PEER)} if PEER else {}
        if peers and make is not training:
            torch.testing.assert_close(own(), peers[NAME](), rtol=1e-3, atol=1e-3)
        bench.race(f"{title}, {name}", own, peers, flops=passes * flops, rounds=3, warm_up=warm_up)
