"""The box ops on PyTorch's tensors. They have no gradients."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

import skerry as sk
from skerry.torch._bridge import check_tensors, placed_like, plain, to_torch, untraced
from skerry.torch._export import hooks


@untraced
def _call(name: str, op: Callable[..., sk.Tensor], **arguments: Any) -> Tensor:
    """The first two arguments are tensors."""
    tensors = dict([*arguments.items()][:2])
    check_tensors(name, **tensors)
    with hooks.recording(None), placed_like(next(iter(tensors.values()))):
        result = to_torch(op(**arguments | {key: plain(own) for key, own in tensors.items()}))
    hooks.tell("note_unrecordable", name, result)
    return result


def box_iou(a: Tensor, b: Tensor, mode: str = "bev", *, paired: bool = False) -> Tensor:
    """`sk.box_iou`: the intersection over union of rotated boxes."""
    return _call("box_iou", sk.box_iou, a=a, b=b, mode=mode, paired=paired)


def box_overlap(a: Tensor, b: Tensor, mode: str = "bev", *, paired: bool = False) -> Tensor:
    """`sk.box_overlap`: the area or volume that rotated boxes share."""
    return _call("box_overlap", sk.box_overlap, a=a, b=b, mode=mode, paired=paired)


def nms(
    boxes: Tensor, scores: Tensor, threshold: float, *, mode: str = "bev", limit: int | None = None
) -> Tensor:
    """`sk.nms`: the kept rows, best first. A model that is to be exported uses `BoxNMS`."""
    return _call(
        "nms", sk.nms, boxes=boxes, scores=scores, threshold=threshold, mode=mode, limit=limit
    )


def points_in_boxes(points: Tensor, boxes: Tensor) -> Tensor:
    """`sk.points_in_boxes`: the first box that holds each point, or -1."""
    return _call("points_in_boxes", sk.points_in_boxes, points=points, boxes=boxes)


def points_in_each_box(points: Tensor, boxes: Tensor) -> Tensor:
    """`sk.points_in_each_box`: bool [points, boxes]."""
    return _call("points_in_each_box", sk.points_in_each_box, points=points, boxes=boxes)
