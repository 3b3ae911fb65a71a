"""`detect`, a sensor's messages, and a detector in PyTorch programs and ONNX Runtime."""

import array
import types

import numpy as np
import pytest
import torch
from torch import nn

import skerry as sk
import skerry.onnx
import skerry.spconv.pytorch as spconv
import skerry.torch as skt
from networks import scan_network, sparse_input

SIZE, BOUNDS = (0.5, 0.5, 4), (0, 0, -2, 8, 6, 2)
FIELDS = ["x-centre", "y-centre", "z", "intensity"]


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.encode, self.head = nn.Linear(4, 16), spconv.SubMConv2d(16, 10, 3)
        self.decode = skt.CenterDecoder(SIZE[:2], BOUNDS[:2], top_k=60, score_threshold=0.5)
        self.nms = skt.BoxNMS(0.3)

    def forward(self, x):
        merged = skt.merge_sites(x)
        pillars = merged.pool(self.encode(x.features).relu(), "max")
        y = self.head(spconv.SparseConvTensor(pillars, merged.coords, merged.shape, x.batch_size))
        heat, *codes = y.features.split([2, 2, 1, 3, 2], 1)
        return self.nms(self.decode(y.replace_feature(heat), *codes))


def scan(count=300, seed=0):
    points = np.random.default_rng(seed).random((count, 5), np.float32)
    return points * np.float32([9, 7, 4, 1, 1]) - np.float32([0.5, 0.5, 2, 0, 0])


@pytest.fixture(scope="module")
def model():
    return Detector().eval()


@pytest.fixture(scope="module")
def net(model):
    columns = ["x", "y", "z", "intensity", "ring"]
    return skt.export(model, sparse_input(50, 4, (12, 16), 1)).with_scan(
        SIZE, BOUNDS, fields=FIELDS, axes="yx", rows="points", columns=columns, classes=["a", "b"]
    )


def arguments(net, points):
    voxels = net.voxelize(points)
    return torch.from_dlpack(voxels.features), torch.from_dlpack(voxels.coords)


def check_boxes(run, model, net):
    """`run` takes points, and gives boxes, scores and labels."""
    counts = set()
    for count in (300, 20, 0):
        points = scan(count, seed=count)
        with torch.no_grad():
            expected = model(spconv.SparseConvTensor(*arguments(net, points), (12, 16), 1))
        for actual, right in zip(run(points), expected[:3], strict=True):
            torch.testing.assert_close(torch.from_dlpack(actual), right)
        counts.add(len(expected.scores))
    assert len(counts) == 3


def parts(found):
    return found.boxes, found.scores, found.labels


def same_boxes(found, other):
    return all(np.array_equal(*pair) for pair in zip(parts(found), parts(other), strict=True))


def test_detect_gives_the_models_boxes(model, net):
    stored = sk.Network.from_bytes(net.to_bytes())
    assert stored.is_detector
    assert (stored.scan.classes, stored.scan.rows) == (["a", "b"], "points")
    check_boxes(lambda points: parts(stored.detect(points)), model, net)
    holes = np.insert(scan(), [0, 70], [[np.nan] * 5, [1, 1, 0, np.inf, 0]], axis=0)
    assert same_boxes(net.detect(holes), net.detect(scan()))


def test_a_wrong_call_says_what_is_right(net):
    with pytest.raises(ValueError, match="x, y, z, intensity, ring, got 4 columns"):
        net.detect(scan()[:, :4])
    with pytest.raises(ValueError, match="call detect"):
        net.label(scan())
    with pytest.raises(ValueError, match="call label"):
        scan_network().detect(scan()[:, :4])


def test_scans_calibrate_int8(net):
    samples = [(*arguments(net, scan(seed=seed)), None) for seed in (1, 2)]
    small = net.quantized([scan(seed=1), message_of(scan(seed=2), "<")], budget=1)
    assert small.precision.name == "int8"
    assert small.to_bytes() == net.quantized(samples, budget=1).to_bytes()
    points, pool = scan(seed=1), sk.find_device("cpu").pool
    assert len(small.detect(points)) > 0
    before = pool.stats().allocations
    small.detect(points)
    assert pool.stats().allocations == before + 3


def message_of(points, order, height=3):
    """Unaligned, with padding in each point and after each row."""
    fields = {"Intensity": (1, "f8"), "z": (9, "f4"), "x": (13, "f4"), "y": (18, "f4")}
    layout = np.dtype({name: (order + kind, at) for name, (at, kind) in fields.items()})
    records = np.zeros(len(points), layout)
    for name, column in zip(("x", "y", "z", "Intensity"), points.T, strict=False):
        records[name] = column
    rows = np.pad(records.view(np.uint8).reshape(height, -1), ((0, 0), (0, 5)), constant_values=255)
    width = len(points) // height
    return sk.PointMessage(rows.tobytes(), fields, 22, width, height, rows.shape[1], order == ">")


@pytest.mark.parametrize("order", "<>")
def test_a_message_gives_what_its_points_give(net, order):
    points, labeller = scan(9000), scan_network()
    points[::7, 1] = np.nan
    message = message_of(points, order)
    assert same_boxes(net.detect(message), net.detect(points))
    like_ros = types.SimpleNamespace(**vars(message_of(points[:600], order)))
    like_ros.data = array.array("B", like_ros.data)
    assert np.array_equal(labeller.label(like_ros), labeller.label(points[:600, :4]))


@pytest.mark.parametrize("kind", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"])
def test_a_field_may_have_any_type(net, kind):
    points = np.array([[1, 2, 0, 3], [5, 4, 1, 100 if kind[0] == "u" else -100]], kind)
    points = np.vstack([points, scan().clip(0)[:, :4].astype(kind)])
    fields = {name: (i * points.itemsize, kind) for i, name in enumerate(net.scan.used_columns)}
    found = net.detect(sk.PointMessage(points, fields, points.strides[0]))
    assert len(found) > 0
    assert same_boxes(found, net.detect(np.pad(points, ((0, 0), (0, 1))).astype(np.float32)))


def test_a_bad_message_is_refused(net):
    def detect(**changes):
        net.detect(types.SimpleNamespace(**vars(message_of(scan(), "<")) | changes))

    with pytest.raises(ValueError, match="cut short"):
        detect(height=4)
    with pytest.raises(ValueError, match="width must be"):
        detect(width=2**70)
    with pytest.raises(TypeError, match="bytes that lie together"):
        detect(data=np.zeros(20000, np.uint8)[::2])
    with pytest.raises(TypeError, match="has no 'data'"):
        net.detect(types.SimpleNamespace(point_step=16))
    with pytest.raises(TypeError, match="'x' must be an integer"):
        sk.PointMessage(b"", {"x": (0, "f2")}, 2)
    with pytest.raises(ValueError, match="is_bigendian is False"):
        sk.PointMessage(b"", {"x": (0, ">f4")}, 4)


class Boxes(nn.Module):
    def __init__(self, net):
        super().__init__()
        self.detector = skt.Network(net)

    def forward(self, features, coords):
        found = self.detector(features, coords, batch_size=1)
        return found["boxes"], found["scores"], found["labels"]


def in_session(session, net):
    def run(points):
        features, coords = (part.numpy() for part in arguments(net, points))
        return session.run(None, {"features": features, "coords": coords})[:3]

    return run


def test_a_module_and_the_onnx_node_give_boxes(model, net):
    onnx = pytest.importorskip("onnx")
    module, node = Boxes(net), skerry.onnx.to_model(net, batch_size=1)
    check_boxes(lambda points: module(*arguments(net, points)), model, net)
    onnx.checker.check_model(node)
    check_boxes(in_session(skerry.onnx.session(node.SerializeToString()), net), model, net)


@pytest.mark.slow
def test_exported_programs_give_any_number_of_boxes(model, net, tmp_path):
    pytest.importorskip("onnx")
    example, rows = arguments(net, scan()), {0: torch.export.Dim("rows")}
    program = torch.export.export(Boxes(net), example, dynamic_shapes=(rows, rows)).module()
    check_boxes(lambda points: program(*arguments(net, points)), model, net)
    skt.export_onnx(Boxes(net).eval(), example, tmp_path / "boxes.onnx")
    check_boxes(in_session(skerry.onnx.session(tmp_path / "boxes.onnx"), net), model, net)
