"""`skerry run --survey` gives the labels of one run over all the files' points."""

import collections
import os
from pathlib import Path

import numpy as np
import pytest

import skerry as sk
import skerry.spconv.pytorch as spconv
import skerry.torch as skt
from networks import scan_network, sparse_input
from scan_files import labels_of, laspy, network, patch
from scan_runs import contents, quarters, save_all, skerry_run
from skerry import minkowski
from skerry.scans import _margins, read_points

pyproj = pytest.importorskip("pyproj")


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    network().save("model.safetensors")


@pytest.fixture
def parts(points):
    return quarters(points[::3])


def labels_in(folder):
    return np.concatenate([read_points(p)[:, -1] for p in sorted(Path(folder).iterdir())])


def assert_one_run(parts, net=None):
    save_all(parts)
    status, said = skerry_run("in", "-o", "out", "--survey")
    assert status == 0, said
    np.testing.assert_array_equal(labels_in("out"), labels_of(np.concatenate(parts), net))


def test_no_seam_shows(parts):
    parts[1][::50, 0] = np.nan
    assert_one_run([*parts, parts[0][:0]])
    skerry_run("in", "-o", "alone")
    assert (labels_in("alone") != labels_in("out")).sum() > 20


@pytest.mark.parametrize(
    "settings",
    [
        {"max_points_per_voxel": 1},
        {"axes": "xyz"},
        {"bounds": (3.2, -20.1, -3, 40, 30, 2), "max_points_per_voxel": 2},
    ],
)
def test_files_that_share_voxels_keep_their_order(settings, parts):
    (net := scan_network(**settings)).save("model.safetensors")
    assert_one_run([parts[3][::2], *parts[:3], parts[3][1::2].astype(float) + 1e-9], net)


def test_a_margin_is_the_whole_reach_on_each_axis(points):
    """Every site within this network's reach changes its scores."""
    layer = spconv.SubMConv3d(4, 5, (3, 5, 9), dilation=(1, 2, 3), bias=False).eval()
    net = skt.export(layer, sparse_input(channels=4))
    net = net.with_scan((0.5, 0.4, 0.3), fields=["dx", "dy", "dz", "intensity"])
    net.save("model.safetensors")
    cloud = np.random.default_rng(0).random((8000, 4)) * [20, 8, 2, 1] - [10, 4, 1, 0.5]
    sides = (cloud[:, :3] > 0) @ [1, 2, 4]
    assert_one_run([cloud[sides == side] for side in range(8)], net)


@pytest.mark.parametrize("far", [3e5, 2e6, 1e9, 1e30])
def test_strays_are_those_of_the_whole_survey(far, parts):
    parts[2][7, :3] = far
    parts.append(parts[0][:5] + np.float32([-far, far, far, 0]))  # A file of strays alone.
    assert_one_run(parts)
    assert (labels_in("out")[-5:] == sk.UNLABELLED).all() == (far > 3e5)


def test_only_what_is_in_reach_is_read(monkeypatch):
    """Four strips in a row, of which the last has a stray point beyond the first."""
    strip = np.random.default_rng(0).random((1500, 4)) * [400, 3, 1, 9]
    parts = [strip + np.array([400 * number, 0, 0, 0]) for number in range(4)]
    parts[3][0, 0] = -5000
    reads, sizes = collections.Counter(), []
    read, gather = _margins.Member.read, _margins.Neighbourhood.gather

    def note_size(self, rims):
        points, own = gather(self, rims)
        sizes.append((len(self.neighbours), len(points) < 2000))
        return points, own

    monkeypatch.setattr(_margins.Member, "read", lambda m: reads.update([m.path]) or read(m))
    monkeypatch.setattr(_margins.Neighbourhood, "gather", note_size)
    assert_one_run(parts)
    assert sizes == [(1, True), (2, True), (2, True), (1, True)]
    assert set(reads.values()) == {2}  # For its own labels, and once for all its neighbours.


def write_las(name, metres, code=32632, east=500_000):
    """The points lie that far east in UTM zone 32, and are stored in the system `code`."""
    Path("in").mkdir(exist_ok=True)
    crs, header = pyproj.CRS(code or 32632), laspy.LasHeader(point_format=6)
    step = pyproj.Transformer.from_crs(32632, crs, always_xy=True)
    x, y = step.transform(*(metres[:, :2].astype(float) + np.array([east, 5_500_000])).T)
    across = 1e-9 if crs.is_geographic else 1e-4
    header.scales, header.offsets = [across, across, 1e-4], [x[0], y[0], 0]
    if code:
        header.vlrs.append(laspy.vlrs.known.WktCoordinateSystemVlr(crs.to_wkt()))
    las = laspy.LasData(header)
    unit = 1 if crs.is_geographic else crs.axis_info[0].unit_conversion_factor
    las.x, las.y, las.z, las.intensity = x, y, metres[:, 2] / unit, 9 * metres[:, 3]
    las.write(f"in/{name}")


def one_run_over(*names):
    return labels_of(
        np.concatenate([read_points(f"in/{n}", network().scan.columns) for n in names])
    )


def test_headers_units_and_systems(parts):
    feet = "+proj=utm +zone=32 +datum=WGS84 +units=ft"
    for name, part, code in zip("abcd", parts, (32632, feet, 4326, 32632), strict=True):
        write_las(f"{name}.laz", part, code)
    patch(Path("in/d.laz"), 179, "6d", *[0] * 6)  # Its header's bounds.
    write_las("e.las", parts[0], 32633)
    status, said = skerry_run("in", "-o", "out", "--survey")
    assert status == 1
    assert "e.las: its coordinates are in 'WGS 84 / UTM zone 33N', and those of in/a.laz" in said
    np.testing.assert_array_equal(labels_in("out"), one_run_over(*(f"{n}.laz" for n in "abcd")))
    said = skerry_run("in", "-o", "moved", "--survey", "--origin", "500000", "5500000", "0")[1]
    assert "b.laz: --origin cannot be in both its units and those of in/a.laz" in said


def test_a_file_without_a_system_joins_only_a_survey_in_metres(parts):
    write_las("a.las", parts[0])
    write_las("b.las", parts[1], None)
    assert skerry_run("in", "-o", "out", "--survey")[0] == 0
    np.testing.assert_array_equal(labels_in("out"), one_run_over("a.las", "b.las"))
    write_las("a.las", parts[0], "+proj=utm +zone=32 +datum=WGS84 +units=ft")
    assert "b.las: it has no coordinate system" in skerry_run("in", "-o", "feet", "--survey")[1]


def test_degrees_on_both_sides_of_a_zones_border_share_one_map(parts):
    border = pyproj.Transformer.from_crs(4326, 32632, always_xy=True).transform(12, 49.614)[0]
    write_las("all.las", np.concatenate(parts), 4326, border - 3.1)
    whole, start = laspy.read("in/all.las"), 0
    os.remove("in/all.las")
    for number, part in enumerate(parts):
        whole[start : (start := start + len(part))].write(f"in/{number}.las")
    eastings = [read_points(f"in/{number}.las")[0, 0] for number in (0, 3)]
    assert abs(eastings[0] - eastings[1]) > 400_000  # Alone, each gets its own zone.
    assert skerry_run("in", "-o", "out", "--survey")[0] == 0
    zone = pyproj.Transformer.from_crs(4326, 32632, always_xy=True)
    metres = np.column_stack([*zone.transform(whole.x, whole.y), whole.z, whole.intensity])
    assert (labels_in("out") == labels_of(metres)).mean() > 0.999  # The maps' last digits differ.


def test_a_bad_neighbour_is_left_out_until_it_is_mended(parts):
    save_all([*parts, parts[0] + np.float32([5000, 0, 0, 0])])
    whole = Path("in/1.npy").read_bytes()
    Path("in/1.npy").write_bytes(whole[:-100])
    status, said = skerry_run("in", "-o", "out", "--survey")
    assert (status, "1.npy: it is cut short" in said, "goes on without it" in said) == (1, 1, 1)
    others = labels_of(np.concatenate([parts[0], *parts[2:]]))
    np.testing.assert_array_equal(labels_in("out")[: len(others)], others)
    Path("in/1.npy").write_bytes(whole)
    said = skerry_run("in", "-o", "out", "--survey", "--resume")[1]
    assert said.count("its neighbours in the survey have changed: give --overwrite") == 3
    status, said = skerry_run("in", "-o", "out", "--survey", "--resume", "--overwrite")
    assert (status, said.count("done before")) == (0, 2)
    skerry_run("in", "-o", "fresh", "--survey")
    assert contents("out") == contents("fresh")


def test_a_neighbour_that_changes_meanwhile_fails_those_that_need_it(parts, monkeypatch):
    save_all(parts[:2])
    rim = _margins.Member.rim
    monkeypatch.setattr(_margins.Member, "rim", lambda *a: np.save("in/1", parts[2]) or rim(*a))
    status, said = skerry_run("in", "-o", "out", "--survey")
    assert (status, contents("out")) == (1, {})
    assert "in/0.npy: its margin cannot be read: in/1.npy: it changed while" in said


def test_what_cannot_be_a_survey_is_refused_at_once(parts):
    save_all(parts)
    before = contents("in")
    assert "cannot replace a file" in skerry_run("in", "-o", "in", "--survey", "--overwrite")[1]
    scan_network(bounds=(900, 0, 0, 990, 9, 9)).save("model.safetensors")
    assert "no point is within the model's bounds" in skerry_run("in", "-o", "out", "--survey")[1]

    norm = minkowski.MinkowskiInstanceNorm(4).eval()
    x = sparse_input(channels=4)
    net = skt.export(norm, minkowski.SparseTensor(x.features, x.indices))
    net.with_scan(0.25).save("model.safetensors")
    assert "depend only on nearby points" in skerry_run("in", "-o", "out", "--survey")[1]
    assert (contents("in"), contents("out")) == (before, {})
