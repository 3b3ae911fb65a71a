"""`skerry run` with a detector: its boxes as JSON and CSV, in the file's own coordinates."""

import csv
import functools
import json
from pathlib import Path

import numpy as np
import pytest
import torch

import skerry.spconv.pytorch as spconv
import skerry.torch as skt
from networks import sparse_input
from scan_files import FIELDS, laspy, network
from scan_runs import contents, save_all, skerry_run
from skerry.scans import detect_file, read_points

pyproj = pytest.importorskip("pyproj")

BOX = ["x", "y", "z", "length", "width", "height", "heading", "vx", "vy"]


class Heads(torch.nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.heads = torch.nn.ModuleList(
            spconv.SubMConv2d(channels, width, 3) for width in (2, 2, 1, 3, 2, 2)
        )
        self.decode = skt.CenterDecoder((1, 1), (-20, -20), top_k=12, score_threshold=0.1)

    def forward(self, x):
        return self.decode(*(head(x) for head in self.heads))


@functools.cache
def detector(columns=tuple(FIELDS), classes=("car", "bike")):
    torch.manual_seed(0)
    fields = ["dx", "dy", *columns[2:]]
    example = sparse_input(channels=len(fields), shape=(40, 40), batch=1)
    net = skt.export(Heads(len(fields)).eval(), example)
    bounds = (-20, -20, -3, 20, 20, 3)
    return net.with_scan((1, 1, 6), bounds, fields=fields, axes="yx", classes=classes)


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    detector().save("model.safetensors")


@pytest.fixture
def cloud(points):
    return points[::3][:2000]  # As a .bin, whole rows of 4 and of 5.


def boxes_in(path):
    boxes = json.loads(Path(path).read_text())["boxes"]
    return np.array([[box[name] for name in BOX] for box in boxes])


def detected(points, net=None):
    boxes = np.asarray((net or detector()).detect(points.astype("f4")).boxes)
    assert len(boxes) == 12
    return boxes


def test_json_and_csv_have_the_networks_boxes(cloud):
    cloud.tofile("a.bin")
    assert "b.json: 12 boxes: " in skerry_run("a.bin", "-o", "b.json")[1]
    found, written = detector().detect(cloud), json.loads(Path("b.json").read_text())
    boxes = written.pop("boxes")
    assert written == {
        "format": "skerry.boxes",
        "version": 1,
        "scan": "a.bin",
        "classes": ["car", "bike"],
    }
    np.testing.assert_array_equal(boxes_in("b.json").astype("f4"), found.boxes)
    np.testing.assert_array_equal(np.float32([box["score"] for box in boxes]), found.scores)
    expected = [(label, ["car", "bike"][label]) for label in np.asarray(found.labels)]
    assert [(box["label"], box["class"]) for box in boxes] == expected
    assert detect_file(detector(), "a.bin", "b.csv") == boxes
    with open("b.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    assert rows == [{"scan": "a.bin"} | {k: str(v) for k, v in box.items()} for box in boxes]


def test_the_stored_file_has_todays_layout(cloud, root):
    stored = json.loads((root / "tests/python/stored/boxes_1.json").read_text())
    cloud.tofile("a.bin")
    skerry_run("a.bin", "-o", "b.json")
    written = json.loads(Path("b.json").read_text())
    types = [{k: type(v) for k, v in each.pop("boxes")[0].items()} for each in (stored, written)]
    assert (stored, list(types[0].items())) == (written, list(types[1].items()))


def test_names_stay_text(cloud):
    classes = ('=HYPERLINK("a"),\n"b"', " -1é\x1b")
    detector(classes=classes).save("model.safetensors")
    Path("in").mkdir()
    cloud.tofile("in/@a,\udcff.bin")
    for kind in ("json", "csv"):
        status, said = skerry_run("in", "-o", "out", "--format", kind)
        assert (status, "\x1b" in said) == (0, False)
    written = json.loads(Path("out/@a,\udcff.json").read_text())
    assert (written["scan"], written["classes"]) == ("@a,\udcff.bin", list(classes))
    with open("out/@a,\udcff.csv", newline="", encoding="utf-8") as file:
        rows = [(row["scan"], row["class"]) for row in csv.DictReader(file)]
    assert rows == [("'@a,\\udcff.bin", f"'{box['class']}") for box in written["boxes"]]


def test_many_scans_of_which_one_is_bad_and_one_empty(cloud):
    save_all([cloud, cloud[:, :3], cloud[:0]])
    status, said = skerry_run("in", "-o", "out")
    assert (status, list(contents("out"))) == (1, ["0.json", "2.json"])
    assert "1.npy: the model reads x, y, z, intensity, and the file has x, y, z" in said
    assert len(boxes_in("out/2.json")) == 0
    assert skerry_run("in", "-o", "out", "--resume")[1].count("done before") == 2


def test_boxes_replace_nothing_unless_asked_and_never_a_scan(cloud):
    np.savetxt("a.csv", cloud, "%.9g", ",", header=",".join(FIELDS), comments="")
    Path("mine.json").write_text("mine")
    Path("link.json").symlink_to("a.csv")
    before = contents(".")
    for flags, cause in (
        (["mine.json"], "mine.json: it exists: give --overwrite"),
        (["a.csv", "--overwrite"], "its boxes would replace it"),
        (["a.csv", "--overwrite", "--resume"], "its boxes would replace it"),
        (["link.json", "--overwrite"], "its boxes would replace it"),
        (["b.ply"], "must go into a .json or .csv file"),
        (["b.json", "--format", "csv"], "contradicts"),
        (["b.json", "--survey"], "it gives boxes, and --survey is for labels"),
        (["b.json", "--truth", "z"], "it gives boxes, and --truth is for labels"),
    ):
        assert cause in skerry_run("a.csv", "-o", *flags)[1]
    assert contents(".") == before
    assert skerry_run("a.csv", "-o", "mine.json", "--overwrite")[0] == 0
    network().save("model.safetensors")
    assert "it gives labels" in skerry_run("a.csv", "-o", "b.json")[1]


@pytest.mark.parametrize("count", [20, 2000])
def test_raw_rows_of_another_width_are_refused_even_if_the_size_fits(count, cloud):
    four = cloud[:count]
    five = np.column_stack([four, np.float32(np.arange(count) % 10 / 20)])
    four.tofile("four.bin")
    five.tofile("five.bin")
    said = skerry_run("five.bin", "-o", "b.json")[1]
    assert "reads 4 columns (x, y, z, intensity), and the file has 5 (x, y, z, intensity, " in said
    (sweeps := detector((*FIELDS, "timestamp"))).save("sweeps.safetensors")
    said = skerry_run("four.bin", "-o", "b.json", model="sweeps.safetensors")[1]
    assert "reads x, y, z, intensity, timestamp, and the file has x, y, z, intensity" in said
    assert not Path("b.json").exists()
    skerry_run("five.bin", "-o", "b.json", model="sweeps.safetensors")
    np.testing.assert_array_equal(boxes_in("b.json").astype("f4"), sweeps.detect(five).boxes)
    skerry_run("five.bin", "-o", "c.json", "--columns", "x,y,z,intensity,_")
    np.testing.assert_array_equal(boxes_in("c.json").astype("f4"), detector().detect(four).boxes)


def test_a_ring_is_no_timestamp_and_a_model_may_read_less_than_kitti_has(cloud):
    np.column_stack([cloud, np.float32(np.arange(len(cloud)) % 32)]).tofile("a.pcd.bin")
    with pytest.raises(ValueError, match="is the ring"):
        detect_file(detector((*FIELDS, "timestamp")), "a.pcd.bin", "b.json")
    cloud.tofile("a.bin")
    detect_file(net := detector(("x", "y", "z")), "a.bin", "b.json")
    np.testing.assert_array_equal(boxes_in("b.json").astype("f4"), detected(cloud[:, :3], net))


def test_boxes_are_in_the_files_units_and_place(cloud):
    origin, scales = np.array([2e6, 7e6, 300]), np.array([0.3048, 0.3048, 0.001])
    np.save("a.npy", np.column_stack([cloud[:, :3] / scales + origin, cloud[:, 3]]))
    assert "give --origin" in skerry_run("a.npy", "-o", "b.json", "--units", "ft", "mm")[1]
    skerry_run("a.npy", "-o", "b.json", "--units", "ft", "mm", "--origin", *origin)
    metres = detected(read_points("a.npy", origin=origin, units=["ft", "mm"]))
    boxes = boxes_in("b.json")
    boxes[:, :3] -= origin
    np.testing.assert_allclose(boxes * [*scales, *scales, 1, *scales[:2]], metres, 1e-6, 2e-6)


@pytest.mark.parametrize("code", [4326, 3857])
def test_boxes_return_to_degrees_and_to_a_stretched_map(code, cloud):
    """At the edge of its UTM zone, whose north is two degrees off there."""
    to_file = pyproj.Transformer.from_crs(32632, code, always_xy=True).transform
    corner, header = np.array([700_000, 5_500_000]), laspy.LasHeader(point_format=6)
    origin, step = [*to_file(*corner), 0], 1e-9 if code == 4326 else 1e-4
    header.scales, header.offsets = [step, step, 1e-4], origin
    header.vlrs.append(laspy.vlrs.known.WktCoordinateSystemVlr(pyproj.CRS(code).to_wkt()))
    las = laspy.LasData(header)
    (las.x, las.y), las.z = to_file(*(cloud[:, :2] + corner).T), cloud[:, 2]
    las.write("a.las")
    detect_file(detector(), "a.las", "b.json", origin=origin)
    metres, boxes = detected(read_points("a.las", FIELDS, origin=origin)), boxes_in("b.json")
    ahead = metres[:, 3:4] * np.column_stack([np.cos(metres[:, 6]), np.sin(metres[:, 6])])
    centres, ends = (np.array(to_file(*(metres[:, :2] + corner + a).T)) for a in (0, ahead))
    np.testing.assert_allclose(boxes[:, :2], centres.T, 0, step)
    if code == 4326:
        azimuths, _, lengths = pyproj.Geod(ellps="WGS84").inv(*centres, *ends)
        expected = lengths * np.exp(1j * np.radians(90 - azimuths))
    else:
        expected = [1, 1j] @ (ends - centres)
    np.testing.assert_allclose(boxes[:, 3] * np.exp(1j * boxes[:, 6]), expected, 5e-3)


def test_the_picture_has_each_box_where_it_is(cloud):
    from PIL import Image

    from skerry.scans._preview import colour_of

    cloud = cloud[(np.abs(cloud[:, :2]) < 15).all(axis=1)]
    cloud[:40, :2] = np.repeat([[-25, 25], [25, -25]], 20, axis=0)
    np.save("a.npy", cloud)
    assert skerry_run("a.npy", "-o", "b.json", "--preview", "top.png")[0] == 0
    picture, per_metre = np.asarray(Image.open("top.png")), 32
    for box in json.loads(Path("b.json").read_text())["boxes"]:
        column, row = (round(20 + per_metre * (25 + at)) for at in (box["x"], -box["y"]))
        around = picture[row - 3 : row + 4, column - 3 : column + 4]
        assert (around == colour_of(box["label"] + 1)).all(axis=2).any()
