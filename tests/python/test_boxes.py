"""The box ops, against a polygon library."""

import math

import numpy as np
import pytest

import skerry as sk

shapely = pytest.importorskip("shapely")

CAR = [1.0, 2.0, 0.5, 4.0, 2.0, 1.5, 0.3]


def random_boxes(seed, count, spread=6.0, centre=0.0):
    rng = np.random.default_rng(seed)
    places = rng.uniform(-1, 1, (count, 3)) * [spread, spread, 1] + [centre, centre, 0]
    sizes = np.exp(rng.normal(0.7, 0.7, (count, 3)))
    return np.hstack([places, sizes, rng.uniform(-7, 7, (count, 1))]).astype(np.float32)


def polygons(boxes):
    x, y, _, length, width, _, heading = boxes.astype(np.float64).T[:7, :, None]
    ahead, left = length / 2 * [1, -1, -1, 1], width / 2 * [1, 1, -1, -1]
    cos, sin = np.cos(heading), np.sin(heading)
    return shapely.polygons(np.dstack([x + ahead * cos - left * sin, y + ahead * sin + left * cos]))


def true_overlap(a, b, mode):
    """The intersections, and the IoUs."""
    a, b = a.astype(np.float64), b.astype(np.float64)
    shared = shapely.area(shapely.intersection(polygons(a)[:, None], polygons(b)))
    own, other = a[:, 3] * a[:, 4], b[:, 3] * b[:, 4]
    if mode == "3d":
        top = np.minimum.outer(a[:, 2] + a[:, 5] / 2, b[:, 2] + b[:, 5] / 2)
        bottom = np.maximum.outer(a[:, 2] - a[:, 5] / 2, b[:, 2] - b[:, 5] / 2)
        shared, own, other = shared * (top - bottom).clip(0), own * a[:, 5], other * b[:, 5]
    return shared, shared / (own[:, None] + other - shared)


def greedy(removes, scores):
    kept = []
    for row in np.argsort(-scores, kind="stable"):
        if not removes[row, kept].any():
            kept.append(row)
    return kept


@pytest.mark.parametrize("mode", ["bev", "3d"])
@pytest.mark.parametrize("centre", [0, 1e4])
def test_overlaps_are_those_of_the_polygons(mode, centre):
    a, b = random_boxes(1, 70, centre=centre), random_boxes(2, 60, centre=centre)
    shared, iou = true_overlap(a, b, mode)
    assert (iou > 0).mean() > 0.1
    np.testing.assert_allclose(sk.box_iou(a, b, mode), iou, atol=1e-6)
    np.testing.assert_allclose(sk.box_iou(a.astype(np.float64), b, mode), iou, atol=1e-10)
    np.testing.assert_allclose(sk.box_overlap(a, b, mode), shared, rtol=1e-6, atol=1e-6)
    np.testing.assert_allclose(sk.box_iou(a[:60], b, mode, paired=True), iou.diagonal(), atol=1e-6)
    assert np.array_equal(np.asarray(sk.box_iou(a, b, mode)) > 0, iou > 0)


def test_boxes_that_share_edges_and_corners():
    rng = np.random.default_rng(3)
    boxes = np.hstack([rng.integers(0, 4, (80, 3)), rng.integers(1, 5, (80, 3)), np.zeros((80, 1))])
    expected = true_overlap(boxes, boxes, "bev")[1]
    quarters = rng.integers(-4, 5, 80)
    boxes[quarters % 2 == 1, 3:5] = boxes[quarters % 2 == 1, 4:2:-1]
    for turn in (0, 1e-9, 0.7):
        turned = boxes.copy()
        cos, sin = math.cos(turn), math.sin(turn)
        turned[:, :2] = boxes[:, :2] @ [[cos, sin], [-sin, cos]]
        turned[:, 6] = quarters * math.pi / 2 + turn
        np.testing.assert_allclose(sk.box_iou(turned, turned), expected, atol=1e-12)


@pytest.mark.parametrize("mode", ["bev", "3d"])
@pytest.mark.parametrize("centre", [0, 1e4])
def test_a_box_is_itself_however_it_is_written(mode, centre):
    boxes = random_boxes(4, 500, centre=centre)
    swapped = boxes[:, [0, 1, 2, 4, 3, 5, 6]] + np.float32([0, 0, 0, 0, 0, 0, math.pi / 2])
    assert (np.asarray(sk.box_iou(boxes, boxes, mode, paired=True)) == 1).all()
    for other in (swapped, boxes):
        iou = np.asarray(sk.box_iou(boxes.astype(np.float64), other, mode, paired=True))
        assert 1 - 1e-4 < iou.min() <= iou.max() <= 1


def test_nested_flat_and_missing_boxes():
    others = np.tile(CAR, (6, 1))
    others[0, 3:6] /= 2
    others[1, 3], others[2, 5], others[3, 4] = 0, 0, -1
    others[4, 0], others[5, 3] = np.nan, np.inf
    nan = np.nan
    np.testing.assert_allclose(sk.box_iou([CAR], others), [[0.25, 0, 1, 0, nan, nan]])
    np.testing.assert_allclose(sk.box_iou([CAR], others, "3d"), [[0.125, 0, 0, 0, nan, nan]])
    np.testing.assert_array_equal(sk.box_iou(others[1:4], others[1:4], "3d"), np.zeros((3, 3)))
    assert sk.box_iou(others[:0], others).shape == (0, 6)


@pytest.mark.parametrize("mode", ["bev", "3d", "axis_aligned", "circle"])
def test_nms_is_the_greedy_rule(mode):
    boxes = random_boxes(5, 300, spread=15)
    boxes[0, 3:5] = 3000, 0.5
    scores = np.random.default_rng(6).integers(-20, 20, 300).astype(np.float32)
    if mode == "circle":
        nearness = -np.linalg.norm(boxes[:, None, :2] - boxes[:, :2], axis=2)
    else:
        seen = boxes * ([1] * 6 + [mode != "axis_aligned"])
        nearness = true_overlap(seen, seen, mode)[1]
    for threshold in (0, 0.1, 0.4, 1):
        removes = nearness >= -threshold if mode == "circle" else nearness > threshold
        expected = greedy(removes, scores)
        assert np.asarray(sk.nms(boxes, scores, threshold, mode=mode)).tolist() == expected
        limited = sk.nms(boxes, scores.astype(np.float64), threshold, mode=mode, limit=70)
        assert np.asarray(limited).tolist() == expected[:70]


def test_nms_keeps_what_is_at_the_threshold_and_drops_nan():
    def kept(*arguments):
        return np.asarray(sk.nms(*arguments)).tolist()

    halves = [[0, 0, 0, 4, 2, 1, 0], [1, 0, 0, 2, 2, 1, 0], [3, 0, 0, 2, 2, 1, 0]]
    assert kept(halves, [3, 2, 1], 0.5) == [0, 1, 2]
    assert kept(halves, [3, 2, 1], 0) == [0, 2]
    assert kept(halves, [-0.0, 0.0, -np.inf], 0.49) == [0, 2]
    assert kept(halves, [1, 1 + 1e-12, np.inf], 0.49) == [2, 1]
    assert kept([CAR, [np.nan, *CAR[1:]], CAR], [np.nan, 2, 1], 0.5) == [2]
    assert kept(np.zeros((0, 7)), [], 0.5) == []


@pytest.mark.parametrize("scale", [1, 1e-3, 1e3])
def test_points_are_in_the_boxes_that_the_polygons_say(scale):
    boxes = random_boxes(7, 150, spread=20) * np.float32([scale] * 6 + [1])
    boxes[5, 3] *= 1000
    points = np.random.default_rng(8).uniform(-1, 1, (2000, 4)) * [22, 22, 2, 1] * scale
    points = points.astype(np.float32)
    inside = shapely.intersects_xy(polygons(boxes), points[:, :1], points[:, 1:2])
    inside &= abs(points[:, 2:3] - boxes[:, 2]) <= boxes[:, 5] / 2
    assert (inside.sum(1) > 1).sum() > 50
    assert np.array_equal(sk.points_in_each_box(points, boxes), inside)
    first = np.where(inside.any(1), inside.argmax(1), -1)
    assert np.array_equal(sk.points_in_boxes(points, boxes), first)


def test_a_box_holds_its_faces_and_nothing_holds_nan():
    boxes = [[np.nan] * 7, [0, 0, 0, 4, 2, 2, 0]]
    points = [[2, 1, 1], [0, 0, 0], [2.001, 0, 0], [np.nan, 0, 0], [0, 0, np.nan], [np.inf, 0, 0]]
    assert np.asarray(sk.points_in_boxes(points, boxes)).tolist() == [1, 1, -1, -1, -1, -1]
    assert np.asarray(sk.points_in_boxes(points, np.zeros((0, 7)))).tolist() == [-1] * 6


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sk.box_iou([CAR], [CAR[:5]]), "box_iou: b must have at least 7 columns"),
        (lambda: sk.box_iou([CAR], [CAR], "2d"), "mode must be 'bev' or '3d', got '2d'"),
        (lambda: sk.box_overlap([CAR], [CAR] * 2, paired=True), "got 1 and 2"),
        (lambda: sk.nms([CAR], [1, 2], 0.5), "for each of 1 boxes, got 2"),
        (lambda: sk.nms([CAR], [1], np.nan), "threshold must be 0 or more, got nan"),
        (lambda: sk.nms([CAR], [1], 0.5, limit=-1), "limit must be 0 or more"),
        (lambda: sk.nms([CAR], [1], 0.5, mode="soft"), "got 'soft'"),
        (lambda: sk.points_in_boxes([[1, 2]], [CAR]), "points must have at least 3 columns"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
