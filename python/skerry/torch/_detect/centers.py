"""`CenterDecoder`."""

from collections.abc import Sequence
from typing import Any

import torch

from skerry.torch._detect.candidates import Head, Picking
from skerry.torch._detect.layer import BoxLayer, Detections
from skerry.torch._detect.selection import BoxFilter
from skerry.torch._detect.settings import Numbers


class CenterDecoder(BoxLayer):
    """The boxes of a head that predicts a heat map of centres, as CenterPoint's and VoxelNeXt's do.

    A centre's x and y are `(cell + offset) * cell_size + origin`. The best `top_k` pairs of a class
    and a cell are taken from each batch item, and equal scores go by (class, y, x). Those whose
    score passes and whose centre is in `center_range` are kept. `labels` has the label of each
    class. With `iou_weights`, a number or a list by label, a score then becomes
    `score ** (1 - weight) * ((iou + 1) / 2).clamp(0, 1) ** weight`.
    """

    def __init__(
        self,
        cell_size: Sequence[float],
        origin: Sequence[float],
        *,
        top_k: int | None = 500,
        score_threshold: float | None = None,
        strict: bool = True,
        labels: Sequence[int] | None = None,
        center_range: Sequence[float] | None = None,
        sine_first: bool = False,
        log_sizes: bool = True,
        iou_weights: Numbers | None = None,
        logits: bool = True,
    ) -> None:
        super().__init__()
        settings = self.settings
        self.cell_size = settings.numbers("cell_size", cell_size, 2)
        self.origin = settings.numbers("origin", origin, 2)
        lowest = settings.min_scores(score_threshold, strict, count=1)
        self.picking = Picking(
            settings.limit("top_k", top_k),
            lowest[0] if lowest else None,
            "best",
            True,
            bool(logits),
        )
        self.labels = settings.labels(labels)
        self.within = BoxFilter(center_range=settings.center_range(center_range))
        self.sine_first, self.log_sizes = bool(sine_first), bool(log_sizes)
        self.iou_weights = (
            None if iou_weights is None else settings.numbers("iou_weights", iou_weights)
        )

    def forward(
        self,
        heatmap: Any,
        offset: Any,
        z: Any,
        size: Any,
        rotation: Any,
        velocity: Any = None,
        iou: Any = None,
    ) -> Detections:
        """They have a channel for each class, and 2, 1, 3, 2, any number and 1."""
        if self.iou_weights is not None and iou is None:
            raise ValueError(f"{self.settings.layer}: it has iou_weights, so it needs iou")
        return self.run(heatmap, offset, z, size, rotation, velocity, self.iou_weights and iou)

    def labels_for(self, channels: int) -> list[int]:
        if self.labels is not None and len(self.labels) != channels:
            raise self.settings.refuse("labels", f"a list of {channels}", self.labels)
        labels = self.labels or list(range(channels))
        self.settings.check_covers("iou_weights", self.iou_weights, max(labels, default=0))
        return labels

    def compute(self, *maps: Any) -> Detections:
        heatmap, offset, z, size, rotation, velocity, iou = maps
        head = Head(self.settings, "heatmap", heatmap)
        values = head.rows("heatmap", heatmap)
        # Each class is picked as an anchor with one score would be.
        rows, classes, _, scores = self.picking.pick(head, values[..., None])
        cells = head.cells[rows]
        places = cells[:, [2, 1]] + head.rows("offset", offset, rows, 2)
        sizes, turn = head.rows("size", size, rows, 3), head.rows("rotation", rotation, rows, 2)
        columns = [
            places * places.new_tensor(self.cell_size) + places.new_tensor(self.origin),
            head.rows("z", z, rows, 1),
            sizes.exp() if self.log_sizes else sizes,
            torch.atan2(*torch.split(turn if self.sine_first else turn.flip(1), 1, 1)),
            *([] if velocity is None else [head.rows("velocity", velocity, rows)]),
        ]
        labels = cells.new_tensor(self.labels_for(values.shape[1]))[classes]
        if self.iou_weights is not None:
            weights = places.new_tensor(self.iou_weights)
            weights = weights[labels.clamp(max=len(weights) - 1)]
            quality = ((head.rows("iou", iou, rows, 1)[:, 0] + 1) / 2).clamp(0, 1)
            scores = (scores.double() ** (1 - weights) * quality**weights).float()
        return self.within.compute(
            Detections(torch.cat(columns, 1).float(), scores, labels, cells[:, 0])
        )
