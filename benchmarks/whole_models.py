"""SECOND and SpUNet with their inputs, for this Skerry or for an earlier one.

As a program it is the other side of `earlier.Process`.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

import skerry as sk
import skerry.spconv.pytorch as drop_in
import skerry.torch as skt
from conv_peers import as_torch
from harness import Work, load_points
from spconv_models import SECOND_BOUNDS, SECOND_SHAPE, SECOND_VOXEL, Second, SpUNet


@dataclass
class Case:
    title: str
    build: Callable[[ModuleType], nn.Module]
    features: Tensor
    coords: Tensor
    shape: tuple[int, ...]

    def sparse(self, spconv: ModuleType = drop_in) -> Any:
        return spconv.SparseConvTensor(self.features, self.coords, self.shape, 1)

    @torch.no_grad()
    def model(self) -> nn.Module:
        """Seeded, and with this input's statistics, so that its features are as a trained one's."""
        torch.manual_seed(0)
        model = self.build(drop_in)
        for module in model.modules():
            if isinstance(module, nn.BatchNorm1d):
                module.momentum = 1.0
        model(self.sparse())
        return model.eval()

    def inference(self, model: nn.Module, spconv: ModuleType = drop_in) -> Callable[[], Any]:
        """Each call starts from a new sparse tensor, and so builds every rulebook."""
        return torch.no_grad()(lambda: model(self.sparse(spconv)))

    def through(self, network: "sk.Network") -> Callable[[], Any]:
        return lambda: network(self.features, self.coords, self.shape)["output"]


def second(data: Path) -> Case:
    name, points = load_points(data, "kitti_000000.bin")
    voxels = sk.voxelize(points, SECOND_VOXEL, SECOND_BOUNDS)
    return Case(
        f"SECOND, {name}", Second, as_torch(voxels.features), as_torch(voxels.coords), SECOND_SHAPE
    )


def spunet(data: Path) -> Case:
    name, points = load_points(data, "office_rgbd.bin")
    voxels = sk.voxelize(points, 0.02)
    shape = tuple(size + 95 for size in voxels.shape)  # As Pointcept pads it.
    features = torch.randn(len(voxels.coords), 6, generator=torch.Generator().manual_seed(0))
    return Case(f"SpUNet, {name}", SpUNet, features, as_torch(voxels.coords), shape)


def rulebook(data: Path) -> Work:
    voxels = sk.voxelize(load_points(data, "kitti_000000.bin")[1], 0.05)
    return lambda: sk.Rulebook.submanifold(voxels.coords, voxels.shape, 3)


def office_rulebook(data: Path) -> Work:
    voxels = sk.voxelize(load_points(data, "office_rgbd.bin")[1], 0.05)
    return lambda: sk.Rulebook.submanifold(voxels.coords, voxels.shape, 3)


def spunet_drop_in(data: Path) -> Work:
    case = spunet(data)
    return case.inference(case.build(drop_in).eval())


def spunet_network(data: Path) -> Work:
    case = spunet(data)
    few = Case("", case.build, case.features[:99], case.coords[:99], case.shape)
    return case.through(skt.export(case.build(drop_in).eval(), few.sparse()))


if __name__ == "__main__":
    from earlier import serve

    serve(globals()[sys.argv[1]](Path(sys.argv[2])))
