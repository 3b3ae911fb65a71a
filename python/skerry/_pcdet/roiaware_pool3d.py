"""The points-in-boxes functions of `roiaware_pool3d_cuda`."""

from torch import Tensor

import skerry.torch as skt
from skerry._pcdet.absent import absent_op

__getattr__ = absent_op


def _widened(boxes: Tensor, margin: float) -> Tensor:
    """OpenPCDet counts points this far beside a box, but not above or below it."""
    boxes = boxes.detach().clone()
    boxes[..., 3:5] += 2 * margin
    return boxes


def points_in_boxes_gpu(boxes: Tensor, points: Tensor, out: Tensor) -> int:
    """[batch, boxes, 7] and [batch, points, 3]. Each point gets its first box, or -1."""
    for item, (its_boxes, its_points) in enumerate(zip(_widened(boxes, 1e-5), points, strict=True)):
        out[item] = skt.points_in_boxes(its_points, its_boxes)
    return 1


def points_in_boxes_cpu(boxes: Tensor, points: Tensor, out: Tensor) -> int:
    """`out` is [boxes, points], and gets 0 or 1."""
    out.copy_(skt.points_in_each_box(points, _widened(boxes, 1e-2)).T)
    return 1
