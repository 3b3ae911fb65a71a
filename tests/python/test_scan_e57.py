"""E57: several scans, each with its pose."""

import re

import numpy as np

from e57_files import labels_in_e57, write_e57
from scan_files import assert_refused, labels_of, network, patch, scattered
from skerry.scans import label_file, read_points

POINTS = scattered(600).astype(float).round(3)
FIELDS = ["x", "y", "z", "intensity"]
QUARTER_TURN, SHIFT = (2**-0.5, 0, 0, 2**-0.5), (500_000.0, 6_000_000.0, 3.0)


def cartesian(points):
    return dict(zip(["cartesianX", "cartesianY", "cartesianZ", "intensity"], points.T, strict=True))


def survey(path):
    """Three stations that see the points moved by SHIFT, and one that saw nothing."""
    first, second, third = np.split(POINTS, 3)
    turned = cartesian(second[:, [1, 0, 2, 3]] * [1, -1, 1, 1])
    turned["cartesianX"] = np.rint(turned["cartesianX"] * 1000), 0.001
    turned |= {"nor:normalX": np.ones(200, "f4"), "rowIndex": np.arange(200) + 2**20}
    turned["cartesianInvalidState"] = 2 * (np.arange(200) == 5)
    x, y, z, intensity = third.T
    spherical = {"sphericalRange": np.sqrt(x * x + y * y + z * z), "intensity": intensity}
    spherical["sphericalAzimuth"] = np.arctan2(y, x)
    spherical["sphericalElevation"] = np.arctan2(z, np.hypot(x, y))
    scans = [(cartesian(first + np.array([*SHIFT, 0])), None, None), (turned, QUARTER_TURN, SHIFT)]
    scans += [(cartesian(POINTS[:0]), None, None), (spherical, None, SHIFT)]
    return write_e57(path, scans)


def test_each_scan_is_placed_by_its_pose(tmp_path):
    expected = POINTS.copy()
    expected[205, :3] = np.nan
    points = read_points(survey(tmp_path / "a.e57"), FIELDS, origin=SHIFT)
    np.testing.assert_allclose(points, expected, atol=1e-8, rtol=0)


def test_the_file_gains_a_field_and_keeps_all_else(tmp_path, monkeypatch):
    monkeypatch.setattr("skerry.scans._e57_tree.CHUNK_POINTS", 64)
    path, output = survey(tmp_path / "Büro.e57"), tmp_path / "out.e57"
    labels = label_file(network(), path, output)
    assert np.array_equal(labels, labels_of(read_points(path, FIELDS)))
    assert np.array_equal(labels_in_e57(path, output), labels)
    assert np.array_equal(read_points(output, ["label"])[:, 0], labels)
    assert_refused(output, "it has a field 'label'", "again.e57")
    label_file(network(), output, output, overwrite=True, codes=range(10, 15))
    assert np.array_equal(labels_in_e57(path, output), np.where(labels == 255, 255, labels + 10))


def test_another_format_gets_the_placed_points(tmp_path):
    path = write_e57(tmp_path / "a.e57", [(cartesian(POINTS), None, SHIFT)])
    labels = label_file(network(), path, tmp_path / "a.npy")
    records = np.load(tmp_path / "a.npy")
    assert np.array_equal(records["y"], POINTS[:, 1] + SHIFT[1])
    assert np.array_equal(records["label"], labels)


def test_what_cannot_be_read_is_refused(tmp_path):
    whole, bare = cartesian(POINTS), cartesian(POINTS)
    del bare["intensity"]
    path = write_e57(tmp_path / "a.e57", [(whole, None, None), (bare, None, None)])
    assert_refused(path, "'intensity' is needed, and its scan 2 has none")
    assert_refused(write_e57(path, [(whole, (0, 0, 0, 0), None)]), "pose of its scan 1")
    data = write_e57(path, [(whole, None, None)]).read_bytes()
    patch(path, 5000, "d", 1.25)
    assert_refused(path, "libE57 reports: checksum mismatch")
    path.write_bytes(data[:-1024])
    assert_refused(path, "cut short")
    path.write_bytes(b"ply\n" + data)
    assert_refused(path, "not an E57 file")


def with_xml(path, old, new):
    """Each page of 1024 bytes ends with its CRC-32C."""
    pages = np.frombuffer(path.read_bytes(), np.uint8).reshape(-1, 1024)
    data = pages[:, :1020].tobytes()
    found = re.search(old, data, re.S)[0]
    assert len(found) >= len(new)
    data, sealed = data.replace(found, new.ljust(len(found))), b""
    for page in (data[start : start + 1020] for start in range(0, len(data), 1020)):
        crc = 0xFFFFFFFF
        for byte in page:
            crc ^= byte
            for _ in range(8):
                crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
        sealed += page + (crc ^ 0xFFFFFFFF).to_bytes(4, "big")
    path.write_bytes(sealed)


def test_what_other_writers_put_in_the_xml_survives(tmp_path):
    path = write_e57(tmp_path / "a.e57", [(cartesian(POINTS[:200]), None, None)])
    with_xml(path, rb"<codecs.*?</codecs>", b"")
    with_xml(path, rb"-1\.?234567[^<]*", b"1000000.06")  # A float32 that needs nine digits.
    labels = label_file(network(), path, tmp_path / "out.e57")
    assert np.array_equal(labels_in_e57(path, tmp_path / "out.e57"), labels)
