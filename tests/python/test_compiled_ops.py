"""The stand-ins for OpenPCDet's and mmcv's compiled modules, called as those projects call them."""

import math

import pytest
import torch

from skerry import _mmcv as mmcv
from skerry._pcdet import iou3d_nms, roiaware_pool3d

# The second is the first moved by half its length. The third is the first turned, and above it.
BOXES = torch.tensor(
    [[0, 0, 0, 4, 2, 2, 0], [2, 0, 0, 4, 2, 2, 0], [0, 0, 9, 4, 2, 2, math.pi / 2]]
)


def filled(function, *arguments, shape, dtype=torch.float32, **more):
    out = torch.full(shape, -7, dtype=dtype)
    function(*arguments, out, **more)
    return out.flatten().tolist()


def test_overlaps():
    a, b = BOXES.clone().requires_grad_(), BOXES[[1, 1, 0]]
    ious = filled(iou3d_nms.boxes_iou_bev_gpu, a[:1], BOXES, shape=(1, 3))
    assert ious == pytest.approx([1, 1 / 3, 1 / 3])
    areas = filled(iou3d_nms.boxes_overlap_bev_gpu, a[:2], BOXES, shape=(2, 3))
    assert areas == pytest.approx([8, 4, 4, 4, 8, 2])
    paired = filled(iou3d_nms.paired_boxes_overlap_bev_gpu, a, b, shape=(3, 1))
    assert paired == pytest.approx([4, 8, 4])
    assert filled(iou3d_nms.boxes_iou_bev_cpu, a[:0], b, shape=(0, 3)) == []


@pytest.mark.parametrize(
    ("suppress", "right"), [("nms_gpu", [0, 1, 2]), ("nms_normal_gpu", [0, 1])]
)
def test_nms_takes_the_boxes_in_their_order(suppress, right):
    keep = torch.empty(3, dtype=torch.long)
    assert keep[: getattr(iou3d_nms, suppress)(BOXES, keep, 0.5)].tolist() == right
    assert keep[: getattr(iou3d_nms, suppress)(BOXES, keep, 0.3)].tolist() == [0]
    assert getattr(iou3d_nms, suppress)(BOXES[:0], keep[:0], 0.3) == 0


def test_openpcdets_points_in_boxes_keep_its_margins():
    points = torch.tensor([[1, 0, 0], [3, 0, 0], [-2.005, 0, 0], [0, 0, 1.005]])
    ints = {"dtype": torch.int32}
    first = filled(
        roiaware_pool3d.points_in_boxes_gpu, BOXES[None], points[None], shape=(1, 4), **ints
    )
    assert first == [0, 1, -1, -1]
    each = filled(roiaware_pool3d.points_in_boxes_cpu, BOXES[:2], points, shape=(2, 4), **ints)
    assert each == [1, 0, 1, 0, 1, 1, 0, 0]


def test_mmcvs_boxes_stand_on_their_z():
    points, ints = torch.tensor([[[1, 0, 1.5], [1, 0, -0.5]]]), {"dtype": torch.int32}
    assert filled(mmcv.points_in_boxes_part_forward, BOXES[None], points, shape=(1, 2), **ints) == [
        0,
        -1,
    ]
    each = filled(mmcv.points_in_boxes_all_forward, BOXES[None], points, shape=(1, 2, 3), **ints)
    assert each == [1, 1, 0, 0, 0, 0]
    each = filled(mmcv.points_in_boxes_cpu_forward, BOXES, points[0], shape=(3, 2), **ints)
    assert each == [1, 0, 1, 0, 0, 0]


def test_mmcvs_rectangles():
    # A long one that points at the small one, and would miss it if angles ran the other way.
    pair = torch.tensor([[2, 2, 0.5, 0.5, 0], [0, 0, 10, 1, math.pi / 4]])
    overlap = {"shape": (2,), "aligned": False}
    assert filled(mmcv.box_iou_rotated, pair[:1], pair, mode_flag=0, **overlap) == pytest.approx(
        [1, 0.025]
    )
    assert filled(mmcv.box_iou_rotated, pair, pair[1:], mode_flag=1, **overlap) == pytest.approx(
        [1, 1]
    )
    scores = torch.tensor([0.1, 0.9])
    assert mmcv.nms_rotated(pair, scores, None, None, None, 0.02, False).tolist() == [1]
    corners = torch.tensor([[0.0, 0, 2, 2], [1, 0, 3, 2]])
    assert mmcv.nms(corners, scores, iou_threshold=0.4, offset=0).tolist() == [1, 0]
    assert mmcv.nms(corners, scores, iou_threshold=0.4, offset=1).tolist() == [1]


POINTS = torch.tensor(
    [[2.5, 1, 0, 1], [4, 0, 0, 2], [0, 0, 1, 3], [2.1, 1, 0, 4], [1, 1, 1, 5], [2.2, 1, 0, 4]]
)
GRID = torch.ones(3), torch.tensor([0.0, 0, 0, 4, 2, 2])


def test_hard_voxels_keep_the_first():
    voxels, cells, counts = torch.zeros(2, 2, 4), torch.zeros(2, 3).int(), torch.zeros(2).int()
    count = torch.tensor(0)
    mmcv.hard_voxelize_forward(
        POINTS, *GRID, voxels, cells, counts, count, max_points=2, max_voxels=2
    )
    assert (count, cells.tolist(), counts.tolist()) == (2, [[0, 1, 2], [1, 0, 0]], [2, 1])
    assert voxels[..., 3].tolist() == [[1, 4], [3, 0]]


@pytest.mark.parametrize(
    ("reduce", "right", "gradient"),
    [("max", [4, 3, 5], [0, 0, 1, 1, 1, 0]), ("mean", [3, 3, 5], [1 / 3, 0, 1, 1 / 3, 1, 1 / 3])],
)
def test_dynamic_voxels(reduce, right, gradient):
    cells, values = torch.zeros(6, 3).int(), POINTS[:, 3:]
    mmcv.dynamic_voxelize_forward(POINTS, *GRID, cells, NDim=3)
    assert cells[:2].tolist() == [[0, 1, 2], [-1, -1, -1]]
    pooled, distinct, voxel_of, counts = mmcv.dynamic_point_to_voxel_forward(values, cells, reduce)
    assert pooled.flatten().tolist() == right
    assert distinct.tolist() == [[0, 1, 2], [1, 0, 0], [1, 1, 1]]
    assert (voxel_of.tolist(), counts.tolist()) == ([0, -1, 1, 0, 2, 0], [3, 1, 1])
    own = torch.zeros_like(values)
    mmcv.dynamic_point_to_voxel_backward(
        own, torch.ones(3, 1), values, pooled, voxel_of, counts, reduce
    )
    assert own.flatten().tolist() == pytest.approx(gradient)
