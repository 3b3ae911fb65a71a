"""`AnchorDecoder`."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from skerry.torch._detect.candidates import Head, Picking
from skerry.torch._detect.layer import BoxLayer, Detections, ranked
from skerry.torch._detect.settings import Settings

# How far an anchor may lie from its place on an even grid, as a share of the grid's extent.
_UNEVENNESS = 1e-5


def _table(values: Any) -> Tensor:
    return torch.as_tensor(values, dtype=torch.float64, device="cpu").detach()


def _wrapped(angle: Tensor, offset: float, period: float) -> Tensor:
    return angle - (angle / period + offset).floor() * period


class AnchorDecoder(BoxLayer):
    """The boxes of a head that predicts offsets from anchors, as SECOND's and PointPillars' do.

    `anchors` is [A, 7 or more]: the boxes of cell (0, 0). `cell_size` is the x and y from one cell
    to the next, or [A, 2]. `classes` says what `top_k` counts in each batch item: anchors with
    their 'best' class, anchors for 'each' class, or anchors with 'all' classes that pass the
    threshold. `labels` has the label of each class. Equal scores go by (y, x, anchor), or by
    (anchor, y, x) if `anchor_major`. `coder` is 'residual', 'sincos' or 'previous'.
    """

    def __init__(
        self,
        anchors: Any,
        cell_size: Any,
        *,
        top_k: int | None = 4096,
        score_threshold: float | None = None,
        strict: bool = False,
        classes: str = "best",
        labels: Sequence[int] | None = None,
        anchor_major: bool = False,
        coder: str = "residual",
        direction_offset: float = 0.0,
        direction_limit_offset: float = 0.0,
        logits: bool = True,
    ) -> None:
        super().__init__()
        settings, table, steps = self.settings, _table(anchors), _table(cell_size)
        if table.ndim != 2 or not len(table) or table.shape[1] < 7:
            raise settings.refuse("anchors", "of shape [anchors, 7 or more]", tuple(table.shape))
        if steps.shape not in ((2,), (len(table), 2)):
            raise settings.refuse("cell_size", f"of shape [2] or [{len(table)}, 2]", cell_size)
        self.anchors = [settings.numbers("anchors", row) for row in table]
        self.cell_size = settings.numbers("cell_size", steps.expand(len(table), 2).flatten())
        lowest = settings.min_scores(score_threshold, strict, count=1)
        self.picking = Picking(
            settings.limit("top_k", top_k),
            lowest[0] if lowest else None,
            settings.choice("classes", classes, "best", "each", "all"),
            bool(anchor_major),
            bool(logits),
        )
        self.labels = settings.labels(labels)
        self.coder = settings.choice("coder", coder, "residual", "sincos", "previous")
        self.direction_offset, self.direction_limit_offset = settings.numbers(
            "the direction's offsets", [direction_offset, direction_limit_offset]
        )

    @classmethod
    def from_grid(cls, grid: Any, **settings: Any) -> "AnchorDecoder":
        """From the anchors of every cell, as [y, x, A, 7 or more]. They must be evenly spaced."""
        every = _table(grid)
        if every.ndim != 4 or not every.numel() or every.shape[3] < 7:
            wanted = "of shape [y, x, anchors, 7 or more]"
            raise Settings(cls.__name__).refuse("grid", wanted, tuple(every.shape))
        height, width = every.shape[:2]
        first = every[0, 0]
        span = every[-1, -1, :, :2] - first[:, :2]
        steps = span / _table([width - 1, height - 1]).clamp(min=1)
        even = first.repeat(height, width, 1, 1)
        even[..., 0] += _table(range(width))[:, None] * steps[:, 0]
        even[..., 1] += _table(range(height))[:, None, None] * steps[:, 1]
        if not (even - every).abs().max() <= _UNEVENNESS * every.abs().max():
            raise ValueError(
                f"{cls.__name__}: the cells' anchors must differ only by even steps in x and y"
            )
        return cls(first, steps, **settings)

    def forward(self, scores: Any, codes: Any, directions: Any = None) -> Detections:
        """Each has the channels of one anchor, and then of the next."""
        return self.run(scores, codes, directions)

    def labels_for(self, channels: int) -> list[int]:
        classes = channels // len(self.anchors)
        if self.labels is not None and len(self.labels) != classes:
            raise self.settings.refuse("labels", f"a list of {classes}", self.labels)
        return self.labels or list(range(classes))

    def anchors_for(self, channels: int) -> list[list[float]]:
        """As wide as the boxes that so many channels of codes give."""
        width = channels // len(self.anchors) - (self.coder == "sincos")
        return [(row + [0.0] * width)[:width] for row in self.anchors]

    def compute(self, *maps: Any) -> Detections:
        scores, codes, directions = maps
        head = Head(self.settings, "scores", scores)
        values = self._by_anchor("scores", head.rows("scores", scores), 1)
        labels = self.labels_for(values.shape[1] * values.shape[2])
        chosen = self.picking.pick(head, values)
        own = torch.arange(len(chosen.rows), device=values.device), chosen.anchors
        least = 8 if self.coder == "sincos" else 7
        every = self._by_anchor("codes", head.rows("codes", codes, chosen.rows), least)
        anchors = every.new_tensor(self.anchors_for(every.shape[1] * every.shape[2]))[own[1]]
        cells = head.cells[chosen.rows]
        anchors[:, :2] += cells[:, [2, 1]] * every.new_tensor(self.cell_size).view(-1, 2)[own[1]]
        boxes = self._decoded(anchors, every[own])
        if directions is not None:
            bins = self._by_anchor(
                "directions", head.rows("directions", directions, chosen.rows), 1
            )
            period, offset = 2 * math.pi / bins.shape[2], self.direction_offset
            within = _wrapped(boxes[:, 6] - offset, self.direction_limit_offset, period)
            boxes[:, 6] = within + offset + period * bins[own].argmax(1).double()
        if self.coder == "previous":
            boxes[:, 6] = _wrapped(-(boxes[:, 6] + math.pi / 2), 0.5, 2 * math.pi)
        own_labels = cells.new_tensor(labels)[chosen.classes]
        return ranked(Detections(boxes.float(), chosen.scores, own_labels, cells[:, 0]))

    def _by_anchor(self, name: str, rows: Tensor, least: int) -> Tensor:
        count, channels = len(self.anchors), rows.shape[1]
        if channels % count or channels < count * least:
            wanted = f"a multiple of the {count} anchors, and at least {count * least}"
            raise self.settings.refuse(f"the channels of {name}", wanted, channels)
        return rows.reshape(len(rows), count, channels // count)

    def _decoded(self, anchors: Tensor, codes: Tensor) -> Tensor:
        diagonal = anchors[:, 3:5].norm(dim=1)
        units = torch.stack([diagonal, diagonal, anchors[:, 5]], 1)
        sizes = codes[:, [4, 3, 5] if self.coder == "previous" else [3, 4, 5]].exp()
        turn = anchors[:, 6:7]
        if self.coder == "sincos":
            heading = torch.atan2(codes[:, 7:8] + turn.sin(), codes[:, 6:7] + turn.cos())
            rest = [heading, codes[:, 8:] + anchors[:, 7:]]
        else:
            rest = [codes[:, 6:] + anchors[:, 6:]]
        return torch.cat([codes[:, :3] * units + anchors[:, :3], sizes * anchors[:, 3:6], *rest], 1)
