"""`skerry run` and `skerry inspect`, on files as each format's own library writes them."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.recfunctions import unstructured_to_structured

import skerry as sk
import skerry.torch as skt
from networks import scan_network, small_unet, sparse_input
from scan_files import FIELDS, labels_of, network, survey, survey_labels
from scan_twins import labels_in_twin, laspy, plyfile, pypcd4
from skerry.__main__ import main
from skerry.scans import label_points, read_points


@pytest.fixture
def cloud(points):
    cloud = points[:3000].copy()
    cloud[5, :3] = np.nan
    return cloud


@pytest.fixture
def skerry(tmp_path, monkeypatch, capsys):
    """Runs the command on the model, in a folder of its own. Gives its status and what it said."""
    monkeypatch.chdir(tmp_path)
    network().save("model.safetensors")

    def command(*arguments, name="run"):
        monkeypatch.setattr(sys, "argv", ["skerry", name, "model.safetensors", *arguments])
        try:
            status = main()
        except SystemExit as stop:
            return 1, str(stop.code)
        return status, "".join(capsys.readouterr())

    return command


def assert_kept(after, before):
    for name in before.dtype.names:
        np.testing.assert_array_equal(after[name], before[name])
        assert after[name].dtype.str[1:] == before[name].dtype.str[1:]


@pytest.mark.parametrize(("name", "width"), [("a.bin", 4), ("A.BIN", 4), ("a.pcd.bin", 5)])
def test_raw_rows_gain_a_column(name, width, skerry, cloud):
    rows = np.column_stack([cloud, cloud[:, 3]])[:, :width]
    rows.tofile(name)
    status, said = skerry(name, "-o", "out.bin")
    assert (status, "1 unlabelled (255)" in said) == (0, True)
    expected = np.column_stack([rows, labels_of(cloud)])
    np.testing.assert_array_equal(np.fromfile("out.bin", "<f4").reshape(-1, width + 1), expected)


@pytest.mark.parametrize("far", [1e6, 1e9])
def test_a_stray_point_does_not_hide_the_width_of_raw_rows(far, cloud, tmp_path):
    cloud[1, 0] = far
    cloud.tofile(tmp_path / "a.bin")
    np.testing.assert_array_equal(read_points(tmp_path / "a.bin"), cloud)


@pytest.mark.parametrize(
    "store",
    [np.asarray, np.asfortranarray, lambda a: a.astype(">f8"), lambda a: a.reshape(30, 100, 4)],
)
def test_numpy_arrays_gain_a_column(store, skerry, cloud):
    given = store(cloud)
    np.save("a.npy", given)
    assert skerry("a.npy", "-o", "out.npy")[0] == 0
    result = np.load("out.npy")
    np.testing.assert_array_equal(result[..., :4], given)
    np.testing.assert_array_equal(result[..., 4].ravel(), labels_of(cloud))


@pytest.mark.parametrize(("text", "order"), [(True, "="), (False, "<"), (False, ">")])
def test_ply_keeps_its_faces_and_comments(text, order, skerry, cloud):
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
    np.testing.assert_array_equal(result["vertex"]["label"], labels_of(cloud))


@pytest.mark.parametrize("encoding", ["ascii", "binary", "binary_compressed"])
def test_an_organised_pcd_keeps_its_header(encoding, skerry, cloud, tmp_path):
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
    found = labels_in_twin(tmp_path / "a.pcd", tmp_path / "out.pcd")
    np.testing.assert_array_equal(found, labels_of(cloud))


@pytest.mark.parametrize(
    ("source", "target", "form"), [("a.las", "b.laz", 3), ("a.LAZ", "b.las", 6)]
)
def test_las_keeps_its_records_and_coordinate_system(source, target, form, skerry, points):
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
    np.testing.assert_array_equal(result.label, survey_labels(given))


def test_one_format_becomes_another(skerry, points):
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


def test_files_of_many_parts(skerry, cloud, monkeypatch):
    monkeypatch.setattr("skerry.scans._scan.CHUNK_POINTS", 700)
    monkeypatch.setattr("skerry.scans._text._BLOCK_CHARACTERS", 9000)
    cloud = np.nan_to_num(cloud).astype(float)
    cloud[-1] += 1e-9  # Only the last part needs float64.
    records = unstructured_to_structured(cloud, names=FIELDS)
    np.save("a.npy", np.asfortranarray(cloud))
    plyfile.PlyData([plyfile.PlyElement.describe(records, "vertex")], text=True).write("a.ply")
    pypcd4.PointCloud.from_points([*cloud.T], FIELDS, [np.float64] * 4).save("a.pcd")
    (las := survey(cloud)).write("a.laz")
    for name in ("a.npy", "a.ply", "a.pcd", "a.laz"):
        assert skerry(name, "-o", "out")[0] == skerry(name, "-o", f"{name}.npy")[0] == 0
        expected = survey_labels(las) if name == "a.laz" else labels_of(cloud)
        np.testing.assert_array_equal(labels_in_twin(Path(name), Path("out", name)), expected)
        np.testing.assert_array_equal(read_points(f"{name}.npy")[:, -1], expected)
    np.testing.assert_array_equal(read_points("a.ply"), cloud)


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
    for name in ("junk.ply", "junk.pcd", "junk.laz", "junk.npy", "text.bin", "a.obj"):
        (tmp_path / name).write_text("1 2 3 4\n" * 50)
    (tmp_path / "empty.bin").touch()
    causes = {
        **dict.fromkeys(["junk.ply", "junk.pcd", "junk.laz", "junk.npy"], ""),
        "short.las": "it is cut short",
        "five.bin": "its rows seem to have 5 columns",
        "xyz.npy": "the field 'intensity' is needed, and the file has only x, y, z",
        "text.bin": "it is a text file",
        "a.obj": "a scan's extension must be",
        "empty.bin": "the file is empty",
        "gone.bin": "No such file",
    }
    status, said = skerry(*causes, "good.bin", "none.las", "-o", "out")
    assert status == 1
    for name, cause in causes.items():
        assert f"skerry: {name}: {cause}" in said
    assert "11 of 13 scans failed" in said
    assert "%|" not in said  # A log gets no bar.
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["good.bin", "none.las"]


def test_a_terminal_gets_a_bar_that_counts_failed_scans_too(skerry, cloud, monkeypatch):
    cloud.tofile("good.bin")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    status, said = skerry("gone.bin", "good.bin", "-o", "out")
    assert status == 1
    assert "100%" in said
    assert "2.0/2 scans" in said


def test_nothing_is_replaced_unless_asked(skerry, points, tmp_path):
    survey(points).write("a.las")
    before = (tmp_path / "a.las").read_bytes()
    assert "would replace it" in skerry("a.las", "-o", ".")[1]
    assert "has a field 'echo'" in skerry("a.las", "-o", "b.las", "--field", "echo")[1]
    assert "need a folder" in skerry("a.las", "x/a.las", "-o", "b.las")[1]
    assert "same output" in skerry("a.las", "x/a.las", "-o", "out")[1]
    assert (tmp_path / "a.las").read_bytes() == before
    assert skerry("a.las", "-o", "a.las", "--overwrite", "--field", "echo")[0] == 0
    assert set(laspy.read("a.las").echo) <= {0, 1, 2, 3, 4}
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.las", "model.safetensors"]


def files_in(folder):
    return sorted(str(p.relative_to(folder)) for p in Path(folder).rglob("*") if p.is_file())


def test_subfolders_are_mirrored_and_the_rest_is_listed(skerry, cloud):
    Path("in/day/2").mkdir(parents=True)
    for name in ("in/a.npy", "in/day/a.npy", "in/day/2/b.npy"):
        np.save(name, cloud)
    Path("in/day/c.obj").touch()
    Path("in/day/up").symlink_to("..")
    for more in ([], ["--overwrite"]):
        status, said = skerry("in", "-o", "in/out", *more)
        assert (status, files_in("in/out")) == (0, ["a.npy", "day/2/b.npy", "day/a.npy"])
        assert "in/day/c.obj is not labelled: its format is not read" in said
        assert "in/day/up is not labelled: it is a link to a folder above it" in said
    assert "in/out is not labelled: it is the folder of the outputs" in said


def test_no_scan_is_replaced_by_another_or_labelled_twice(skerry, cloud):
    Path("in/more").mkdir(parents=True)
    for name in ("in/a.npy", "in/more/a.npy"):
        np.save(name, cloud)
    said = skerry("in/a.npy", "in/more/a.npy", "-o", "in/more", "--overwrite")[1]
    assert "the output of in/a.npy would replace the scan in/more/a.npy" in said
    Path("in/link.npy").symlink_to("a.npy")
    status, said = skerry("in", "-o", "in", "--overwrite")
    assert (status, "in/link.npy is not labelled: it is the same file as in/a.npy" in said) == (
        0,
        True,
    )
    assert np.load("in/a.npy").shape == np.load("in/more/a.npy").shape == (len(cloud), 5)


def test_codes_and_units_from_the_shell(skerry, cloud):
    np.save("a.npy", cloud.astype(float) * [100, 100, 1000, 1])
    assert "give --codes" in skerry("a.npy", "-o", "b.u8", "--field", "classification")[1]
    assert "must be whole numbers" in skerry("a.npy", "-o", "b.u8", "--codes", "2,ground")[1]
    flags = ["--units", "cm", "mm", "--codes", "10,11,12", "13", "14"]
    assert skerry("a.npy", "-o", "b.u8", *flags)[0] == 0
    assert skerry("a.npy", "-o", "c.u8", "--field", "classification", *flags)[0] == 0
    labels = labels_of(cloud)
    for name, unlabelled in (("b.u8", 255), ("c.u8", 0)):
        expected = np.where(labels == sk.UNLABELLED, unlabelled, labels + 10)
        np.testing.assert_array_equal(np.fromfile(name, np.uint8), expected)


def test_control_codes_are_shown_as_text(skerry, cloud, capsys):
    scan_network(classes=[f"é\x1b[2J\u202e{i}" for i in range(5)]).save("model.safetensors")
    Path("in").mkdir()
    np.save("in/good\x1b[31m.npy", cloud)
    np.save("in/bad\x07.npy", np.zeros(1, [("\x1b]0;", "f4")]))
    Path("in/other\x9b\udcff").touch()
    said = skerry("in", "-o", "out")[1] + skerry("in", "-o", "out", "--field", "classification")[1]
    skerry("in", "-o", "out", "--\x1b")
    said += capsys.readouterr().err
    assert said.replace("\n", "").replace("\r", "").isprintable()
    for shown in (
        r"é\x1b[2J\u202e",
        r"good\x1b[31m",
        r"bad\x07",
        r"only \x1b]0;",
        r"\x9b\udcff",
        r"--\x1b",
    ):
        assert shown in said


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
    np.testing.assert_array_equal(label_points(net, cloud, tile_size=500), labels_of(cloud, net))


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
