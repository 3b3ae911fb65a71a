"""`iou3d_nms_cuda`. Each function fills the tensor that it is given, as the original does."""

import torch
from torch import Tensor

import skerry.torch as skt
from skerry._pcdet.absent import absent_op

__getattr__ = absent_op


def _fill(out: Tensor, values: Tensor) -> int:
    out.detach().copy_(values.reshape(out.shape))
    return 1


def boxes_overlap_bev_gpu(a: Tensor, b: Tensor, out: Tensor) -> int:
    return _fill(out, skt.box_overlap(a, b))


def boxes_aligned_overlap_bev_gpu(a: Tensor, b: Tensor, out: Tensor) -> int:
    return _fill(out, skt.box_overlap(a, b, paired=True))


def boxes_iou_bev_gpu(a: Tensor, b: Tensor, out: Tensor) -> int:
    return _fill(out, skt.box_iou(a, b))


def boxes_aligned_iou_bev_cpu(a: Tensor, b: Tensor, out: Tensor) -> int:
    return _fill(out, skt.box_iou(a, b, paired=True))


paired_boxes_overlap_bev_gpu = boxes_aligned_overlap_bev_gpu
boxes_iou_bev_cpu = boxes_iou_bev_gpu


def _suppress(boxes: Tensor, keep: Tensor, threshold: float, mode: str) -> int:
    """The boxes come best first. Among equal scores `nms` keeps their order."""
    scores = torch.zeros(len(boxes), device=boxes.device)
    kept = skt.nms(boxes, scores, threshold, mode=mode)
    keep[: len(kept)] = kept
    return len(kept)


def nms_gpu(boxes: Tensor, keep: Tensor, threshold: float) -> int:
    return _suppress(boxes, keep, threshold, "bev")


def nms_normal_gpu(boxes: Tensor, keep: Tensor, threshold: float) -> int:
    return _suppress(boxes, keep, threshold, "axis_aligned")
