"""Makes a detector's weights, its networks and its peer's files, and keeps them in a folder."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

import skerry as sk
import skerry.spconv.pytorch as drop_in
import skerry.torch as skt
from conv_peers import as_torch
from detector_models import CONFIGS, THRESHOLD, Config, Detector
from harness import load_points

CANDIDATES = 300  # The scores that pass the threshold on the scan that sets the weights.


def scan_for(config: Config, data: Path, name: str) -> tuple[str, NDArray[np.float32]]:
    """A single sweep's points have the timestamp 0."""
    title, points = load_points(data, name)
    return title, np.pad(points, ((0, 0), (0, len(config.columns) - points.shape[1])))


def sparse_input(config: Config, points: NDArray[np.float32]) -> Any:
    """As the network's scan settings make it."""
    scan = config.scan()
    site = torch.zeros(1, 4, dtype=torch.int32)
    one = drop_in.SparseConvTensor(torch.ones(1, len(scan["fields"])), site, config.shape, 1)
    scan["classes"] = ()
    voxels = skt.export(lambda x: x, one).with_scan(**scan).voxelize(points)
    return drop_in.SparseConvTensor(
        as_torch(voxels.features), as_torch(voxels.coords), config.shape, 1
    )


@torch.no_grad()
def _fit(model: Detector, x: Any) -> None:
    """As a trained model's: the scan's statistics, a background that is not 0, and few boxes."""
    for module in model.modules():
        if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
            module.momentum = 1.0
            nn.init.normal_(module.bias, 0, 0.2)

    def shift_scores(layer: Any, _: Any, logits: Tensor) -> None:
        lowest = logits.flatten().topk(CANDIDATES // len(model.scores) + 1).values[-2:].mean()
        layer.bias += math.log(THRESHOLD / (1 - THRESHOLD)) - lowest

    def shrink_codes(layer: Any, _: Any, codes: Tensor) -> None:
        layer.weight /= codes.abs().max()

    hooks = [layer.register_forward_hook(shift_scores) for layer in model.scores]
    hooks += [layer.register_forward_hook(shrink_codes) for layer in model.codes]
    model.train().maps(x)
    for hook in hooks:
        hook.remove()


@dataclass
class Files:
    """`stem` is a folder and a model's name. Each file is made when it is first needed."""

    stem: Path
    data: Path

    @property
    def config(self) -> Config:
        return CONFIGS[self.stem.name]

    def example(self) -> NDArray[np.float32]:
        """Not the scan that is timed."""
        return scan_for(self.config, self.data, "kitti_000005.bin")[1]

    def model(self, spconv: Any = drop_in) -> Detector:
        if not (path := self.stem.with_suffix(".pt")).exists():
            torch.manual_seed(0)
            model = self.config.build(self.config, drop_in)
            _fit(model, sparse_input(self.config, self.example()))
            torch.save(model.state_dict(), path)
        model = self.config.build(self.config, spconv)
        model.load_state_dict(torch.load(path, weights_only=True))
        return model.eval().requires_grad_(False)

    def network(self) -> Path:
        if not (path := self.stem.with_suffix(".safetensors")).exists():
            network = skt.export(self.model(), sparse_input(self.config, self.example()))
            network.with_scan(**self.config.scan()).save(path)
        return path

    def int8(self) -> Path:
        if not (path := self.stem.with_suffix(".int8.safetensors")).exists():
            # With a budget of 1 every layer is in int8. Random weights say nothing of accuracy.
            sk.Network.load(self.network()).quantized([self.example()], budget=1).save(path)
        return path

    def map_shape(self) -> tuple[int, ...]:
        stride = 1 if self.config.has_pillars else 8
        return tuple(size // stride for size in self.config.shape[1:])

    def onnx(self) -> Path:
        """The dense half."""
        if not (path := self.stem.with_suffix(".onnx")).exists():
            model = self.model()
            image = torch.zeros(1, model.channels, *self.map_shape())
            torch.onnx.export(model.dense, (image,), path, external_data=False, verbose=False)
        return path
