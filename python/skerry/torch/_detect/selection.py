"""`BoxFilter` and `BoxNMS`."""

from collections.abc import Sequence
from typing import Any, TypeVar

import torch

from skerry.torch._boxes import nms
from skerry.torch._detect.layer import BoxLayer, Detections, joined, ranked, taken
from skerry.torch._detect.settings import Limits, Numbers

Entry = TypeVar("Entry")


def _for_label(values: list[Entry], label: int) -> Entry:
    return values[label if len(values) > 1 else 0]


class Selection(BoxLayer):
    """It joins its arguments, and keeps some of their boxes."""

    fields: dict[str, Any]  # Those of its step.
    by_label: tuple[str, ...]

    def forward(self, found: Detections, *more: Detections) -> Detections:
        return self.run(found, *more)

    def check_label(self, label: int) -> None:
        for name in self.by_label:
            self.settings.check_covers(name, self.fields[name], label)

    def ranked_parts(self, parts: Sequence[Detections]) -> Detections:
        for part in parts:
            if not isinstance(part, Detections):
                raise TypeError(
                    f"{self.settings.layer}: it takes Detections, got {type(part).__name__}"
                )
        widths = [part.boxes.shape[1:] for part in parts]
        if len(set(widths)) > 1 or len(widths[0]) != 1 or widths[0][0] < 7:
            shapes = [tuple(part.boxes.shape) for part in parts]
            raise self.settings.refuse("boxes", "equally wide, with 7 columns or more", shapes)
        found = joined(parts)
        if len(found.labels):
            self.check_label(int(found.labels.max()))
        return ranked(found._replace(boxes=found.boxes.float(), scores=found.scores.float()))

    def extra_repr(self) -> str:
        return ", ".join(f"{key}={own}" for key, own in self.fields.items() if own is not None)


class BoxFilter(Selection):
    """Joins detections, and keeps those that pass. Without settings it only joins them.

    `score_threshold` is a number, or a list by label. A score may equal it, unless `strict`.
    `center_range` has the lowest x, y and z of a centre, and then the highest. `limit` is the most
    boxes for each batch item.
    """

    by_label = ("min_score",)

    def __init__(
        self,
        *,
        score_threshold: Numbers | None = None,
        strict: bool = False,
        center_range: Sequence[float] | None = None,
        limit: int | None = None,
    ) -> None:
        super().__init__()
        self.fields = {
            "min_score": self.settings.min_scores(score_threshold, strict),
            "range": self.settings.center_range(center_range),
            "limit": self.settings.limit("limit", limit),
        }

    def compute(self, *parts: Detections) -> Detections:
        found = self.ranked_parts(parts)
        if lowest := self.fields["min_score"]:
            table = found.scores.new_tensor(lowest)
            found = taken(found, found.scores >= table[found.labels.clamp(max=len(lowest) - 1)])
        if self.fields["range"]:
            low, high = found.boxes.new_tensor(self.fields["range"]).view(2, 3)
            centers = found.boxes[:, :3]
            found = taken(found, ((centers >= low) & (centers <= high)).all(1))
        if (limit := self.fields["limit"]) is not None:
            rows = torch.arange(len(found.items), device=found.items.device)
            found = taken(found, rows - torch.searchsorted(found.items, found.items) < limit)
        return found


class BoxNMS(Selection):
    """Joins detections, and suppresses within each batch item, or `per_class` within each label.

    `threshold` and `mode` are those of `nms`. Only the best `pre_limit` boxes take part, and at
    most `post_limit` are kept. With `per_class`, the three numbers may be lists by label.
    """

    by_label = ("threshold", "pre_limit", "post_limit")

    def __init__(
        self,
        threshold: Numbers,
        *,
        mode: str = "bev",
        per_class: bool = False,
        pre_limit: Limits = None,
        post_limit: Limits = None,
    ) -> None:
        super().__init__()
        settings, count = self.settings, None if per_class else 1
        self.fields = {
            "threshold": settings.numbers("threshold", threshold, count, least=0),
            "mode": settings.choice("mode", mode, "bev", "3d", "axis_aligned", "circle"),
            "per_class": bool(per_class),
            "pre_limit": settings.integers("pre_limit", pre_limit, count, least=0),
            "post_limit": settings.integers("post_limit", post_limit, count, least=0),
        }

    def compute(self, *parts: Detections) -> Detections:
        found = self.ranked_parts(parts)
        classes = found.labels if self.fields["per_class"] else torch.zeros_like(found.labels)
        kept = [found.items[:0]]
        for item, label in sorted({*zip(found.items.tolist(), classes.tolist(), strict=True)}):
            threshold, before, after = (
                self.fields[name] and _for_label(self.fields[name], label) for name in self.by_label
            )
            rows = ((found.items == item) & (classes == label)).nonzero()[:before, 0]
            boxes, scores = found.boxes[rows], found.scores[rows]
            kept.append(rows[nms(boxes, scores, threshold, mode=self.fields["mode"], limit=after)])
        return ranked(taken(found, torch.cat(kept)))
