"""What the layers give, and what they have in common."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from skerry.torch._bridge import untraced
from skerry.torch._detect.settings import Settings
from skerry.torch._export import hooks


class Detections(NamedTuple):
    """The boxes of a batch, by item and then best first."""

    boxes: Tensor  # float32 [N, 7 or more]
    scores: Tensor  # float32 [N]
    labels: Tensor  # int64 [N], from 0
    items: Tensor  # int64 [N]


def joined(parts: Iterable[Detections]) -> Detections:
    return Detections(*map(torch.cat, zip(*parts, strict=True)))


def taken(found: Detections, rows: Tensor) -> Detections:
    return Detections(*(column[rows] for column in found))


def ranked(found: Detections) -> Detections:
    """Without what is not a number. Equal scores keep their order."""
    found = taken(found, found.boxes.isfinite().all(1) & ~found.scores.isnan())
    order = found.scores.argsort(descending=True, stable=True)
    return taken(found, order[found.items[order].argsort(stable=True)])


class BoxLayer(nn.Module):
    """An export records it as a whole, and does not follow its loops."""

    def __init__(self) -> None:
        super().__init__()
        self.settings = Settings(type(self).__name__)

    def compute(self, *arguments: Any) -> Detections:
        raise NotImplementedError

    @untraced
    @hooks.with_rule
    def run(self, *arguments: Any) -> Detections:
        with torch.no_grad():
            return self.compute(*arguments)
