"""The examples as users run them."""

import gzip
import io
import re
import subprocess
import sys

import numpy as np
import pytest

from scan_file import read_scan

Image = pytest.importorskip("PIL.Image")


def sites_and_pairs(done):
    assert done.returncode == 0, done.stderr
    table = re.findall(r"^conv.*-> +\d+ +(\d+) +(\d+)", done.stdout, re.MULTILINE)
    assert len(table) == 12
    return table


def with_ring(points):
    return np.column_stack([points, np.arange(len(points)) % 32]).astype("<f4")


def test_the_backbone_draws_a_simulated_scan(backbone, tmp_path):
    sites_and_pairs(backbone())
    picture = Image.open(tmp_path / "build/birds_eye.png")
    assert picture.size == (800, 704)
    assert len(picture.getcolors(2**24)) > 50


def test_every_kind_of_scan_gives_the_same_sites(backbone, points, tmp_path):
    points.tofile(tmp_path / "kitti.bin")
    expected = sites_and_pairs(backbone("kitti.bin"))
    for name, rows, columns in [
        ("nuscenes.pcd.bin", with_ring(points), None),
        ("xyz.bin", points[:, :3], 3),
        ("shuffled.bin", np.random.default_rng(0).permutation(points), None),
        ("with gaps.bin", np.vstack([np.full((5000, 4), np.nan, "<f4"), points]), None),
    ]:
        rows.tofile(tmp_path / name)
        flags = [f"--columns={columns}"] if columns else []
        assert sites_and_pairs(backbone(name, *flags)) == expected
        np.testing.assert_array_equal(read_scan(tmp_path / name, columns), rows)


def saved(save):
    file = io.BytesIO()
    save(file)
    return file.getvalue()


BAD_FILES = {
    "missing": (None, "No such file"),
    "empty": (lambda points: b"", "empty"),
    "cut": (lambda points: points.tobytes()[:-6], "cut short"),
    "five columns": (lambda points: with_ring(points[:4000]).tobytes(), "5 columns"),
    "five columns, few points": (lambda points: with_ring(points[:120]).tobytes(), "5 columns"),
    "pcd with a comment": (
        lambda points: b"# mine.\nFIELDS x y z i\nDATA bin\n" + points.tobytes(),
        "PCD",
    ),
    "three columns": (lambda points: points[:4000, :3].tobytes(), "3 columns"),
    "text": (lambda points: b"1.25 2.5 3.0 0.5\r\n" * 64, "not"),
    "pcd": (lambda points: b"# .PCD v0.7\nDATA" + points.tobytes(), "not"),
    "npy": (lambda points: saved(lambda file: np.save(file, points)), "not"),
    "gzip": (lambda points: gzip.compress(points.tobytes())[:4096], "not a scan"),
    "float64": (lambda points: points.astype("<f8").tobytes(), "not a scan"),
    "big-endian": (lambda points: points.astype(">f4").tobytes(), "not a scan"),
}


@pytest.mark.parametrize("kind", BAD_FILES)
def test_a_bad_file_is_named_with_its_cause(kind, backbone, points, tmp_path):
    make, cause = BAD_FILES[kind]
    path = tmp_path / "scan.bin"
    if make:
        path.write_bytes(make(points))
    done = backbone(path)
    assert (done.returncode, done.stdout) == (1, "")
    assert re.search(f"scan.bin: .*{cause}", done.stderr)
    with pytest.raises((OSError, ValueError), match=cause) as caught:
        read_scan(path)
    assert "scan.bin" in str(caught.value)


def test_a_scan_with_nothing_in_range_says_so(backbone, points, tmp_path):
    (points + np.float32([0, 0, 500, 0])).tofile(tmp_path / "high.bin")
    done = backbone("high.bin")
    assert done.returncode == 1
    assert f"{len(points)} out of range" in done.stderr


@pytest.mark.parametrize("name", ["kitti_000000.bin", "kitti_000005.bin", "office_rgbd.bin"])
def test_real_scans_are_read(backbone, real_scan, name):
    path = real_scan(name).resolve()
    assert f"{len(read_scan(path))} points" in backbone(path).stdout


@pytest.mark.parametrize("count", [1, 5, 20, 150])
def test_a_few_points_are_still_a_scan(count, backbone, points, tmp_path):
    ahead = points[(points[:, 0] > 1) & (np.abs(points[:, 1]) < 30) & (points[:, 2] < 0)]
    ahead[:count].tofile(tmp_path / "few.bin")
    assert f"{count} points" in backbone("few.bin").stdout
    assert len(read_scan(tmp_path / "few.bin")) == count


@pytest.mark.slow
def test_a_short_training_learns_the_ground_and_the_vegetation(root, points, tmp_path):
    pytest.importorskip("tqdm")
    points.tofile(tmp_path / "scan.bin")
    command = [sys.executable, root / "examples/segment_scan.py", "scan.bin", "--steps=50"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    scores = {name: float(score) for name, score in re.findall(r"(\w+) +([\d.]+)%", done.stdout)}
    assert scores["ground"] > 85
    assert scores["vegetation"] > 30
    assert len(Image.open(tmp_path / "build/segmentation.png").getcolors(2**24)) >= 4
