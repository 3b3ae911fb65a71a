"""The layers from a detector's maps to its boxes: by hand, and as a network's steps."""

import math

import numpy as np
import pytest
import torch
from torch import nn

import skerry as sk
import skerry.spconv.pytorch as spconv
import skerry.torch as skt

SHAPE = [9, 11]
ANCHORS = [[0.5, -4, -1, 4, 3, 2, 0], [0.5, -4, 0, 1, 0.5, 1.5, 1.57]]
RANGE = [1, -3, -9, 9, 3, 9]


def detections(boxes, scores, labels, items=None):
    """Unit cubes along x."""
    rows = torch.tensor([[x, 0, 0, 1, 1, 1, 0] for x in boxes], dtype=torch.float32)
    return skt.Detections(rows, *map(torch.tensor, (scores, labels, items or [0] * len(boxes))))


def places(found):
    return found.boxes[:, 0].tolist()


@pytest.mark.parametrize(
    ("coder", "turn", "expected"),
    [
        ("residual", [0.25], [8, 3, 2, 0.25 + math.pi]),
        ("sincos", [-1, 1], [8, 3, 2, 1.5 * math.pi]),
        ("previous", [0.25], [4, 6, 2, math.pi / 2 - 0.25]),
    ],
)
def test_an_anchor_is_decoded(coder, turn, expected):
    scores = torch.full((2, 2, 3, 4), -9.0)
    scores[1, 1, 2, 3] = 0
    code = torch.tensor([0.2, -0.4, 0.5, math.log(2), 0, 0, *turn, 7])
    codes = code.view(1, -1, 1, 1).expand(2, -1, 3, 4)
    directions = torch.tensor([0.0, 1]).view(1, 2, 1, 1).expand(2, 2, 3, 4)
    decoder = skt.AnchorDecoder(
        ANCHORS[:1], (2, 3), score_threshold=0.5, labels=[4, 6], coder=coder
    )
    found = decoder(scores, codes, directions)
    np.testing.assert_allclose(found.boxes, [[7.5, 0, 0, *expected, 7]], atol=1e-6)
    assert [column.tolist() for column in found[1:]] == [[0.5], [6], [1]]
    strict = skt.AnchorDecoder(ANCHORS[:1], (2, 3), score_threshold=0.5, strict=True, coder=coder)
    assert strict(scores, codes).boxes.shape == (0, 8)


def test_a_center_is_decoded():
    heatmap = torch.full((1, 2, 3, 4), -9.0)
    heatmap[0, 1, 2, 3] = 0
    codes = torch.tensor([0.5, 0.25, -1, 0, 1, 2, 0, 1, 5, 6, -0.5]).view(1, -1, 1, 1)
    maps = codes.expand(1, -1, 3, 4).split([2, 1, 3, 2, 2, 1], 1)
    settings = {"score_threshold": 0.4, "labels": [2, 0]}
    found = skt.CenterDecoder((2, 4), (-1, -2), iou_weights=[0.5, 0, 0], **settings)(heatmap, *maps)
    np.testing.assert_allclose(found.boxes, [[6, 7, -1, 1, math.e, math.e**2, math.pi / 2, 5, 6]])
    np.testing.assert_allclose(found.scores, [math.sqrt(0.5 * 0.25)])
    other = skt.CenterDecoder((2, 4), (-1, -2), sine_first=True, log_sizes=False, **settings)
    assert other(heatmap, *maps).boxes[0, 3:7].tolist() == [0, 1, 2, 0]
    outside = skt.CenterDecoder((2, 4), (-1, -2), center_range=[0, 0, -1, 6, 6.9, 1], **settings)
    assert len(outside(heatmap, *maps).boxes) == 0


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [(1, 1, 1), (0, 0, 0), (0, 1, 0)]),
        ({"anchor_major": True}, [(1, 1, 1), (0, 0, 0), (1, 0, 0)]),
        ({"classes": "all", "top_k": 2}, [(1, 1, 1), (1, 1, 0), (0, 0, 0), (0, 0, 1)]),
        ({"classes": "each", "top_k": 1}, [(1, 1, 1), (0, 0, 0)]),
    ],
)
def test_equal_scores_go_by_the_flat_index(settings, expected):
    """Each candidate is its cell, its anchor and its label."""
    scores = torch.zeros(1, 4, 1, 3)
    scores[0, 3, 0, 1] = 1
    anchors = [[0, anchor, 0, 1, 1, 1, 0] for anchor in range(2)]
    decoder = skt.AnchorDecoder(anchors, (1, 1), **{"top_k": 3} | settings)
    found = decoder(scores, torch.zeros(1, 14, 1, 3))
    assert [*zip(*found.boxes[:, :2].T.tolist(), found.labels.tolist(), strict=True)] == expected


def test_anchors_are_read_from_a_grid():
    grid = torch.tensor(ANCHORS).repeat(3, 5, 1, 1)
    grid[..., 0] += torch.arange(5)[:, None] * torch.tensor([0.5, 0.25])
    grid[..., 1] += torch.arange(3)[:, None, None] * 2
    found = skt.AnchorDecoder.from_grid(grid)(torch.zeros(1, 2, 3, 5), torch.zeros(1, 14, 3, 5))
    assert torch.equal(found.boxes, grid.view(-1, 7))
    grid[1, 2, 0, 3] += 0.01
    with pytest.raises(ValueError, match="only by even steps"):
        skt.AnchorDecoder.from_grid(grid)


def test_nms_keeps_items_apart_and_classes_if_asked():
    first = detections([0, 0.25, 5, math.nan], [0.5, 0.75, 0.25, 1], [0, 1, 0, 0])
    second = detections([5.25, 0.125, 9], [0.25, 0.9, math.nan], [0, 0, 0], [0, 1, 1])
    assert places(skt.BoxNMS(0.5)(first, second)) == [0.25, 5, 0.125]
    assert places(skt.BoxNMS(0.5, pre_limit=2)(first, second)) == [0.25, 0.125]
    assert places(skt.BoxNMS(0.5, per_class=True)(first, second)) == [0.25, 0, 5, 0.125]
    by_label = skt.BoxNMS([0.7, 0.5], per_class=True, post_limit=[3, 0])
    assert places(by_label(first, second)) == [0, 5, 5.25, 0.125]


def test_a_filter_joins_and_chooses():
    first = detections([1, 2, 3], [0.1, 0.3, 0.2], [0, 1, 1], [0, 0, 1])
    second = detections([4, 5], [0.3, 0.9], [0, 0], [0, 1])
    assert places(skt.BoxFilter()(first, second)) == [2, 4, 1, 5, 3]
    assert places(skt.BoxFilter(limit=1)(first, second)) == [2, 5]
    assert places(skt.BoxFilter(score_threshold=[0.1, 0.3])(first, second)) == [2, 4, 1, 5]
    assert places(skt.BoxFilter(score_threshold=0.3, strict=True)(first, second)) == [5]
    assert places(skt.BoxFilter(center_range=[2, 0, 0, 4, 0, 0])(first, second)) == [2, 4, 3]


def test_the_ops_take_and_give_tensors():
    boxes, scores, *_ = detections([0, 0.5], [0.25, 0.5], [0, 0])
    boxes.requires_grad_()
    torch.testing.assert_close(skt.box_iou(boxes, boxes)[0], torch.tensor([1, 1 / 3]))
    assert skt.box_overlap(boxes, boxes.flip(0), "3d", paired=True).tolist() == [0.5, 0.5]
    assert skt.nms(boxes, scores, 0.3).tolist() == [1]
    assert skt.points_in_boxes(boxes + 0.25, boxes).tolist() == [0, 1]
    assert skt.points_in_each_box(boxes + 0.25, boxes).tolist() == [[True, True], [False, True]]


MAPS = torch.zeros(1, 14, 2, 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: skt.AnchorDecoder([[1, 2, 3]], (1, 1)), "anchors must be of shape"),
        (lambda: skt.AnchorDecoder(ANCHORS, (1, 1), top_k=-1), "top_k must be finite, and 0"),
        (lambda: skt.AnchorDecoder(ANCHORS, (1, 1), classes="any"), "one of best, each, all"),
        (lambda: skt.AnchorDecoder(ANCHORS, (1, 1))(MAPS[:, :3], MAPS), "channels of scores"),
        (lambda: skt.AnchorDecoder(ANCHORS, (1, 1))(MAPS, MAPS[:, :12]), "at least 14, got 12"),
        (lambda: skt.AnchorDecoder(ANCHORS, (1, 1))(MAPS, MAPS[..., :1]), "codes must be a tensor"),
        (lambda: skt.AnchorDecoder(ANCHORS, (1, 1), labels=[1])(MAPS, MAPS), "a list of 7"),
        (lambda: skt.CenterDecoder((1, 1), (0, 0))(*[MAPS] * 5), r"offset .* \[1, 2, 2, 2\]"),
        (lambda: skt.CenterDecoder((1, 1), (0, 0), iou_weights=1)(*[MAPS] * 5), "needs iou"),
        (lambda: skt.BoxNMS([0.1, 0.2]), "threshold must be one number"),
        (lambda: skt.BoxNMS([0.1, 0.2], per_class=True)(detections([0], [1.0], [2])), "label 2"),
    ],
)
def test_bad_settings_and_maps_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def anchor_head(nms=None, **settings):
    decoder = skt.AnchorDecoder(ANCHORS, (0.8, 0.9), direction_offset=0.785, **settings)
    nms = nms or skt.BoxNMS(0.1, post_limit=12)
    code_size = 9 + (settings.get("coder") == "sincos")
    return lambda head: nms(decoder(head(0, 6), head(6, 2 * code_size), head(26, 4)))


def center_head(first=0, **settings):
    decoder = skt.CenterDecoder((0.8, 0.9), (0, -4), **settings)
    parts = [(first, 2), (6, 2), (8, 1), (9, 3), (12, 2), (14, 2), (16, 1)]
    return lambda head: decoder(*(head(*part) for part in parts))


def two_center_heads(head):
    first = center_head(top_k=30, labels=[2, 0], center_range=RANGE, iou_weights=[0.3, 0.5, 0.7])
    second = center_head(2, top_k=500, score_threshold=0.4, labels=[1, 0], sine_first=True)
    nms = skt.BoxNMS([0.3, 0.1, 0.5], per_class=True, pre_limit=[40, 9, 99], post_limit=[9, 3, 20])
    return skt.BoxFilter(score_threshold=[0.3, 0.5, 0.2], limit=25)(nms(first(head), second(head)))


HEADS = {
    "best": anchor_head(top_k=40, score_threshold=0.5),
    "each": anchor_head(
        skt.BoxNMS(0.2, per_class=True, post_limit=7),
        top_k=15,
        classes="each",
        anchor_major=True,
        labels=[5, 1, 3],
        coder="sincos",
    ),
    "all": anchor_head(
        skt.BoxNMS(0.2, per_class=True, mode="axis_aligned"),
        top_k=25,
        classes="all",
        score_threshold=0.5,
        strict=True,
        coder="previous",
    ),
    "no limit": anchor_head(skt.BoxNMS(0.1, mode="3d"), top_k=None, logits=False),
    "nothing": anchor_head(score_threshold=1, strict=True),
    "circle": lambda head: skt.BoxNMS(1.3, mode="circle")(center_head(log_sizes=False)(head)),
    "centers": two_center_heads,
}


class Detector(nn.Module):
    """Its heads are the features plus a bias, so the network and the model see the same bits."""

    def __init__(self, boxes_of, is_dense):
        super().__init__()
        self.boxes_of, self.is_dense = boxes_of, is_dense
        self.bias = torch.randint(-1, 3, (30,), generator=torch.Generator().manual_seed(1)) / 4

    def forward(self, x):
        if self.is_dense:
            maps = x.dense() + self.bias.view(-1, 1, 1)
            return self.boxes_of(lambda first, count: maps[:, first : first + count])
        rows = x.features + self.bias
        return self.boxes_of(lambda first, count: x.replace_feature(rows[:, first : first + count]))


def scene(count, seed=0):
    """Three items, of which the second is empty. Scores tie and saturate, and some rows are NaN."""
    torch.manual_seed(seed)
    cells = torch.cartesian_prod(torch.tensor([0, 2]), *map(torch.arange, SHAPE))
    features = torch.randn(count, 30) / 2
    features[:, :6] = (features[:, :6] * 8).round() / 4
    features[::13, :6] += 20
    if seed:
        features[torch.rand(count, 30) < 0.01] = math.nan
    return spconv.SparseConvTensor(
        features, cells[torch.randperm(len(cells))[:count]].int(), SHAPE, 3
    )


@pytest.mark.parametrize("is_dense", [False, True], ids=["sites", "map"])
@pytest.mark.parametrize("name", HEADS)
def test_a_network_gives_the_layers_boxes(name, is_dense, tmp_path):
    model = Detector(HEADS[name], is_dense).eval()
    skt.export(model, scene(20)).save(tmp_path / "net.safetensors")
    net = sk.Network.load(tmp_path / "net.safetensors")
    for count in (0, 30, 150):
        x = scene(count, seed=count)
        expected, found = model(x), net(x.features, x.indices, batch_size=3)
        assert len(expected.boxes) > 0 or name == "nothing" or count == 0
        for key, right in expected._asdict().items():
            torch.testing.assert_close(torch.from_dlpack(found[key]), right, rtol=1e-6, atol=1e-6)


def test_boxes_are_float32_in_any_precision(tmp_path):
    decoder = skt.AnchorDecoder([[1000.25, 0, 0, 4, 3, 2, 0]], (0.8, 0.9))
    model = Detector(lambda head: decoder(head(0, 1), head(6, 7)), is_dense=False).eval()
    model.bias *= 0
    x = scene(20)
    x = x.replace_feature(x.features.bfloat16().float())
    skt.export(model, x).save(tmp_path / "net.safetensors")
    net = sk.Network.load(tmp_path / "net.safetensors", precision="bfloat16")
    torch.testing.assert_close(
        torch.from_dlpack(net(x.features, x.indices)["boxes"]), model(x).boxes
    )


def test_export_refuses_what_the_steps_cannot_do():
    def shifted(head):
        found = center_head()(head)
        return skt.BoxNMS(0.1)(found._replace(boxes=found.boxes + 1))

    def with_the_op(head):
        found = center_head()(head)
        return skt.nms(found.boxes, found.scores, 0.1)

    def with_too_few_thresholds(head):
        found = center_head(labels=[0, 2], score_threshold=1)(head)
        return skt.BoxNMS([0.1, 0.2], per_class=True)(found)

    for boxes_of, message in [
        (shifted, "as another box layer gave them"),
        (with_the_op, "nms .* no such step"),
        (with_too_few_thresholds, "an entry for label 2"),
    ]:
        with pytest.raises(ValueError, match=message):
            skt.export(Detector(boxes_of, is_dense=False).eval(), scene(20))
