"""`mmcv._ext`, as far as mmdetection3d's voxel and pillar detectors call it.

mmcv-lite has all of `mmcv.ops` but this compiled module.
"""

from skerry._absent import absent_ops
from skerry._mmcv.boxes import (
    box_iou_rotated,
    iou3d_boxes_overlap_bev_forward,
    iou3d_nms3d_forward,
    iou3d_nms3d_normal_forward,
    nms,
    nms_rotated,
    points_in_boxes_all_forward,
    points_in_boxes_cpu_forward,
    points_in_boxes_part_forward,
)
from skerry._mmcv.voxels import (
    dynamic_point_to_voxel_backward,
    dynamic_point_to_voxel_forward,
    dynamic_voxelize_forward,
    hard_voxelize_forward,
)

__getattr__ = absent_ops("mmcv", "This model needs the full mmcv in place of mmcv-lite")


def get_compiler_version() -> str:
    """For the report of the environment that a training run logs."""
    return "n/a"


get_compiling_cuda_version = get_compiler_version

__all__ = [
    "box_iou_rotated",
    "dynamic_point_to_voxel_backward",
    "dynamic_point_to_voxel_forward",
    "dynamic_voxelize_forward",
    "get_compiler_version",
    "get_compiling_cuda_version",
    "hard_voxelize_forward",
    "iou3d_boxes_overlap_bev_forward",
    "iou3d_nms3d_forward",
    "iou3d_nms3d_normal_forward",
    "nms",
    "nms_rotated",
    "points_in_boxes_all_forward",
    "points_in_boxes_cpu_forward",
    "points_in_boxes_part_forward",
]
