"""mmcv's box ops. Most fill the tensors that they are given."""

import torch
from torch import Tensor

import skerry.torch as skt
from skerry._pcdet import iou3d_nms  # mmcv has these kernels from OpenPCDet.


def _upright(centres: Tensor, sizes: Tensor, angles: Tensor) -> Tensor:
    """Rectangles as boxes of height 1."""
    return torch.cat([centres, torch.zeros_like(angles), sizes, torch.ones_like(angles), angles], 1)


def _from_rotated(rectangles: Tensor) -> Tensor:
    return _upright(rectangles[:, :2], rectangles[:, 2:4], rectangles[:, 4:5])


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    """`boxes` are x1, y1, x2, y2, and `offset` is added to their sides."""
    low, high = boxes[:, :2].double(), boxes[:, 2:].double()
    upright = _upright((low + high) / 2, high - low + offset, torch.zeros_like(low[:, :1]))
    return skt.nms(upright, scores, iou_threshold, mode="axis_aligned")


def nms_rotated(
    dets: Tensor,
    scores: Tensor,
    order: Tensor,
    dets_sorted: Tensor,
    labels: Tensor,
    iou_threshold: float,
    multi_label: bool,
) -> Tensor:
    """`dets` are x, y, two sides and an angle. As in mmcv's kernels, labels change nothing."""
    return skt.nms(_from_rotated(dets), scores, iou_threshold)


def box_iou_rotated(a: Tensor, b: Tensor, ious: Tensor, mode_flag: int, aligned: bool) -> None:
    """With `mode_flag` 1, the overlap is divided by the area of the first box."""
    a, b = _from_rotated(a), _from_rotated(b)
    if mode_flag == 0:
        ratios = skt.box_iou(a, b, paired=aligned)
    else:
        areas = (a[:, 3] * a[:, 4]).detach().reshape(-1 if aligned else (-1, 1))
        ratios = (skt.box_overlap(a, b, paired=aligned) / areas).where(areas > 0, 0)
    ious.copy_(ratios.view_as(ious))


def iou3d_boxes_overlap_bev_forward(a: Tensor, b: Tensor, out: Tensor) -> None:
    iou3d_nms.boxes_overlap_bev_gpu(a, b, out)


def iou3d_nms3d_forward(
    boxes: Tensor, keep: Tensor, count: Tensor, nms_overlap_thresh: float
) -> None:
    count.fill_(iou3d_nms.nms_gpu(boxes, keep, nms_overlap_thresh))


def iou3d_nms3d_normal_forward(
    boxes: Tensor, keep: Tensor, count: Tensor, nms_overlap_thresh: float
) -> None:
    count.fill_(iou3d_nms.nms_normal_gpu(boxes, keep, nms_overlap_thresh))


def _centred(boxes: Tensor) -> Tensor:
    """Here z is a box's bottom."""
    boxes = boxes.detach().clone()
    boxes[..., 2] += boxes[..., 5] / 2
    return boxes


def points_in_boxes_part_forward(boxes: Tensor, points: Tensor, out: Tensor) -> None:
    for item, its_boxes in enumerate(_centred(boxes)):
        out[item] = skt.points_in_boxes(points[item], its_boxes)


def points_in_boxes_all_forward(boxes: Tensor, points: Tensor, out: Tensor) -> None:
    for item, its_boxes in enumerate(_centred(boxes)):
        out[item] = skt.points_in_each_box(points[item], its_boxes)


def points_in_boxes_cpu_forward(boxes: Tensor, points: Tensor, out: Tensor) -> None:
    out.copy_(skt.points_in_each_box(points, _centred(boxes)).T)
