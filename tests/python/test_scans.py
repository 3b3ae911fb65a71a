"""`skerry run` and `skerry inspect`, on files as each format's own library writes them."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.lib.recfunctions import unstructured_to_structured

import skerry as sk
import skerry.torch as skt
from networks import scan_network, small_unet, sparse_input
from skerry.__main__ import main
from skerry.scans import label_points

laspy, plyfile, pypcd4 = map(pytest.importorskip, ("laspy", "plyfile", "pypcd4"))

FIELDS = ["x", "y", "z", "intensity"]


@pytest.fixture(scope="module")
def net():
    return scan_network()


@pytest.fixture
def cloud(points):
    cloud = points[:3000].copy()
    cloud[5, :3] = np.nan
    return cloud


@pytest.fixture
def skerry(net, tmp_path, monkeypatch, capsys):
    """Runs the command on the model, in a folder of its own. Gives its status and what it said."""
    monkeypatch.chdir(tmp_path)
    net.save("model.safetensors")

    def command(*arguments, name="run"):
        monkeypatch.setattr(sys, "argv", ["skerry", name, "model.safetensors", *arguments])
        try:
            status = main()
        except SystemExit as stop:
            return 1, str(stop.code)
        return status, "".join(capsys.readouterr())

    return command


def labels_of(net, cloud):
    labels = np.asarray(net.label(cloud))
    assert len(np.unique(labels)) > 2
    return labels


def assert_kept(after, before):
    for name in before.dtype.names:
        np.testing.assert_array_equal(after[name], before[name])
        assert after[name].dtype.str[1:] == before[name].dtype.str[1:]


@pytest.mark.parametrize(("name", "width"), [("a.bin", 4), ("A.BIN", 4), ("a.pcd.bin", 5)])
def test_raw_rows_gain_a_column(name, width, skerry, net, cloud):
    rows = np.column_stack([cloud, cloud[:, 3]])[:, :width]
    rows.tofile(name)
    status, said = skerry(name, "-o", "out.bin")
    assert (status, "1 unlabelled (255)" in said) == (0, True)
    expected = np.column_stack([rows, labels_of(net, cloud)])
    np.testing.assert_array_equal(np.fromfile("out.bin", "<f4").reshape(-1, width + 1), expected)


@pytest.mark.parametrize(
    "store",
    [np.asarray, np.asfortranarray, lambda a: a.astype(">f8"), lambda a: a.reshape(30, 100, 4)],
)
def test_numpy_arrays_gain_a_column(store, skerry, net, cloud):
    given = store(cloud)
    np.save("a.npy", given)
    assert skerry("a.npy", "-o", "out.npy")[0] == 0
    result = np.load("out.npy")
    np.testing.assert_array_equal(result[..., :4], given)
    np.testing.assert_array_equal(result[..., 4].ravel(), labels_of(net, cloud))


@pytest.mark.parametrize(("text", "order"), [(True, "="), (False, "<"), (False, ">")])
def test_ply_keeps_its_faces_and_comments(text, order, skerry, net, cloud):
    records = unstructured_to_structured(cloud, names=["x", "y", "z", "Intensity"])
    faces = np.array([([0, 1, 2],)], [("vertex_indices", "i4", (3,))])
    elements = [
        plyfile.PlyElement.describe(*pair) for pair in ((records, "vertex"), (faces, "face"))
    ]
    plyfile.PlyData(elements, text, order, comments=["by a scanner"]).write("a.PLY")
    assert skerry("a.PLY", "-o", "out.ply")[0] == 0
    result = plyfile.PlyData.read("out.ply")
    assert (result.text, result.comments) == (text, ["by a scanner"])
    assert result["face"]["vertex_indices"][0].tolist() == [0, 1, 2]
    assert_kept(result["vertex"].data, records)
    np.testing.assert_array_equal(result["vertex"]["label"], labels_of(net, cloud))


@pytest.mark.parametrize("encoding", ["ascii", "binary", "binary_compressed"])
def test_an_organised_pcd_keeps_its_header(encoding, skerry, net, cloud, tmp_path):
    colours = np.arange(len(cloud), dtype=np.uint32).view(np.float32)  # Tiny, as floats.
    cloud[:, 3] = 0.5  # Or the file would not compress.
    given = pypcd4.PointCloud.from_points([*cloud.T, colours], [*FIELDS, "rgb"], [np.float32] * 5)
    given.metadata = given.metadata.derive(width=100, height=30, viewpoint=(1, 2, 3, 1, 0, 0, 0))
    if encoding == "ascii":
        header = "# my own\n" + given.metadata.compose_header(pypcd4.Encoding.ASCII).rstrip()
        np.savetxt("a.pcd", given.pc_data, "%.9g", "  ", " \r\n", header, comments="")
    else:
        given.save("a.pcd", pypcd4.Encoding(encoding))
    assert skerry("a.pcd", "-o", "out.pcd")[0] == 0
    result = pypcd4.PointCloud.from_path("out.pcd")
    header = result.metadata
    assert (header.width, header.height, header.viewpoint[:3], header.data) == (
        100,
        30,
        (1, 2, 3),
        encoding,
    )
    assert_kept(result.pc_data, given.pc_data)
    np.testing.assert_array_equal(result.pc_data["label"], labels_of(net, cloud))


def survey(points, point_format=6):
    header = laspy.LasHeader(point_format=point_format)
    header.scales, header.offsets = [0.001] * 3, [500_000, 6_000_000, 0]
    header.add_extra_dim(laspy.ExtraBytesParams("echo", np.float32))
    header.vlrs.append(laspy.vlrs.known.WktCoordinateSystemVlr('PROJCS["a grid"]'))
    las = laspy.LasData(header)
    las.x, las.y, las.z = (points[:, :3] + header.offsets).T
    las.intensity, las.classification = 3 * points[:, 3], np.arange(len(points)) % 9
    las.echo = points[:, 3]
    return las


@pytest.mark.parametrize(
    ("source", "target", "form"), [("a.las", "b.laz", 3), ("a.LAZ", "b.las", 6)]
)
def test_las_keeps_its_records_and_coordinate_system(source, target, form, skerry, net, points):
    given = survey(points, form)
    if form == 6:
        given.evlrs = laspy.vlrs.vlrlist.VLRList([laspy.VLR("mine", 1, "a note", b"kept")])
    given.write(source)
    assert skerry(source, "-o", target)[0] == 0
    result = laspy.read(target)
    assert result.header.are_points_compressed == target.endswith("laz")
    assert result.header.vlrs.get("WktCoordinateSystemVlr")[0].string == 'PROJCS["a grid"]'
    assert [record.record_data for record in result.evlrs or ()] == [b"kept"][: form == 6]
    assert_kept(result.points.array, given.points.array)
    np.testing.assert_array_equal(result.xyz, given.xyz)
    expected = labels_of(net, np.column_stack([given.xyz, given.intensity]))
    np.testing.assert_array_equal(result.label, expected)


def test_one_format_becomes_another(skerry, net, points):
    survey(points).write("a.las")
    for name in ("b.ply", "b.pcd", "b.npy", "b.u8"):
        assert skerry("a.las", "-o", name)[0] == 0
    labels, records = np.fromfile("b.u8", np.uint8), np.load("b.npy")
    np.testing.assert_array_equal(records["label"], labels)
    np.testing.assert_array_equal(records["y"], laspy.read("a.las").y)
    assert_kept(plyfile.PlyData.read("b.ply")["vertex"].data, records)
    assert_kept(pypcd4.PointCloud.from_path("b.pcd").pc_data, records)
    assert skerry("b.npy", "-o", "c.npy", "--field", "again")[0] == 0
    np.testing.assert_array_equal(np.load("c.npy")["again"], labels)


def test_a_model_with_bounds_needs_an_origin_for_a_survey(skerry, points):
    scan_network(bounds=(-50, -50, -5, 50, 50, 5)).save("model.safetensors")
    survey(points).write("a.las")
    assert "give --origin" in skerry("a.las", "-o", "b.las")[1]
    assert skerry("a.las", "-o", "b.las", "--origin", "500000", "6000000", "0")[0] == 0
    assert (laspy.read("b.las").label != sk.UNLABELLED).mean() > 0.9


def test_bad_files_are_named_and_do_not_stop_the_rest(skerry, cloud, points, tmp_path):
    cloud.tofile("good.bin")
    survey(points[:0]).write("none.las")
    survey(points).write("short.las")
    (tmp_path / "short.las").write_bytes((tmp_path / "short.las").read_bytes()[: -34 * 10])
    np.column_stack([cloud, cloud[:, 3]])[:80].tofile("five.bin")
    np.save("xyz.npy", cloud[:, :3])
    for name in ("junk.ply", "junk.pcd", "junk.laz", "junk.npy", "text.bin", "a.xyz"):
        (tmp_path / name).write_text("1 2 3 4\n" * 50)
    (tmp_path / "empty.bin").touch()
    causes = {
        **dict.fromkeys(["junk.ply", "junk.pcd", "junk.laz", "junk.npy"], ""),
        "short.las": "it is cut short",
        "five.bin": "its rows seem to have 5 columns",
        "xyz.npy": "the field 'intensity' is needed, and the file has only x, y, z",
        "text.bin": "it is a text file",
        "a.xyz": "a scan's extension must be",
        "empty.bin": "the file is empty",
        "gone.bin": "No such file",
    }
    status, said = skerry(*causes, "good.bin", "none.las", "-o", "out")
    assert status == 1
    for name, cause in causes.items():
        assert f"skerry: {name}: {cause}" in said
    assert "11 of 13 scans failed" in said
    assert "100%" in said
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["good.bin", "none.las"]


def test_nothing_is_replaced_unless_asked(skerry, points, tmp_path):
    survey(points).write("a.las")
    before = (tmp_path / "a.las").read_bytes()
    assert "would replace it" in skerry("a.las", "-o", ".")[1]
    assert "has a field 'echo'" in skerry("a.las", "-o", "b.las", "--field", "echo")[1]
    assert "need a folder" in skerry("a.las", "x/a.las", "-o", "b.las")[1]
    assert "same output" in skerry("a.las", "x/a.las", "-o", "out")[1]
    assert (tmp_path / "a.las").read_bytes() == before
    assert skerry("a.las", "-o", "a.las", "--overwrite", "--field", "classification")[0] == 0
    assert np.max(laspy.read("a.las").classification) < 5
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.las", "model.safetensors"]


def test_a_failed_write_leaves_the_old_output(skerry, cloud, tmp_path):
    records = np.zeros(len(cloud), [*((name, "f4") for name in FIELDS), ("time", "i8")])
    np.save("a.npy", records)
    (tmp_path / "b.ply").write_text("old")
    assert skerry("a.npy", "-o", "b.ply")[0] == 1  # PLY has no 64-bit integers.
    assert (tmp_path / "b.ply").read_text() == "old"
    assert len(list(tmp_path.iterdir())) == 3


@pytest.mark.parametrize(
    "settings",
    [{}, {"axes": "xyz"}, {"bounds": (-30, -20, -3, 40, 30, 2), "max_points_per_voxel": 2}],
)
@pytest.mark.parametrize("offset", [0, 6e6])
def test_tiles_give_the_labels_of_the_untiled_run(settings, offset, points):
    if "bounds" in settings:
        settings = {**settings, "bounds": np.add(settings["bounds"], [offset, 0, 0] * 2)}
    net = scan_network(**settings)
    cloud = points + np.array([offset, 0, 0, 0]) if offset else points.copy()
    cloud[::97, 1] = np.nan
    np.testing.assert_array_equal(label_points(net, cloud, tile_size=500), labels_of(net, cloud))


def test_inspect_prints_the_graph(skerry, tmp_path):
    said = subprocess.run(
        [sys.executable, "-m", "skerry", "inspect", "model.safetensors"],
        capture_output=True,
        text=True,
    ).stdout
    for part in (
        "conv_input.0 ",
        "conv submanifold 5x5x5",
        "conv inverse 2x2x2",
        "classes: 0 a, 1 b",
    ):
        assert part in said
    skt.export(small_unet(), sparse_input()).save("model.safetensors")
    assert "model.safetensors: the network has no voxel grid" in skerry("a.bin", "-o", "b.bin")[1]
    (tmp_path / "model.safetensors").write_bytes(b"\x02" + bytes(7) + b"{}")
    assert "is not a Skerry network" in skerry(name="inspect")[1]
