"""A survey gets the same labels in whichever coordinate system it is stored."""

import numpy as np
import pytest

from networks import scan_network
from scan_files import CORNER, assert_refused, labels_of, laspy, network, scattered, survey
from skerry.scans import label_file, read_points

pyproj = pytest.importorskip("pyproj")

FOOT, US_FOOT = 0.3048, 1200 / 3937
UTM = "EPSG:32633"


@pytest.fixture(scope="module")
def metres():
    """x, y, z and intensity, in UTM, with no point so near a cell's wall that rounding moves it."""
    xyz = np.round(scattered(1500)[:, :3].astype(float), 2) + 0.005 + CORNER
    return np.column_stack([xyz, np.arange(len(xyz)) % 9])


def keys(*numbers, **by_key):
    entries = [[int(key[1:]), 0, 1, value] for key, value in by_key.items()]
    entries += [[3077, 34736, 1, 0]] * len(numbers)
    directory = np.array([[1, 1, 0, len(entries)], *entries], "<u2").tobytes()
    doubles = np.array(numbers, "<f8").tobytes()
    return [
        laspy.VLR("LASF_Projection", 34735, "", directory),
        laspy.VLR("LASF_Projection", 34736, "", doubles),
    ]


def wkt(crs, version="WKT2_2019"):
    return [
        laspy.VLR("LASF_Projection", 2112, "", pyproj.CRS(crs).to_wkt(version).encode() + b"\0")
    ]


def write(path, xyz, metres, records, uses_wkt=False):
    header = laspy.LasHeader(point_format=6)
    header.offsets, header.scales = xyz.min(0), np.ptp(xyz, axis=0) / 2e9
    header.global_encoding.value = 0x10 * uses_wkt
    header.vlrs.extend(records)
    las = laspy.LasData(header)
    las.xyz, las.intensity = xyz, metres[:, 3]
    las.write(path)
    return path


def assert_read_as(path, metres, **settings):
    found = read_points(path, network().scan.columns, **settings)
    np.testing.assert_allclose(found, metres, rtol=0, atol=1e-4)
    labels = label_file(network(), path, path.with_name("out.las"), **settings)
    np.testing.assert_array_equal(labels, labels_of(metres))
    np.testing.assert_array_equal(laspy.read(path.with_name("out.las")).xyz, laspy.read(path).xyz)


LENGTHS = {
    "feet": (lambda: wkt("EPSG:2992+8228"), FOOT, FOOT),
    "feet, old WKT": (lambda: wkt("EPSG:2992+8228", "WKT1_GDAL"), FOOT, FOOT),
    "feet, ESRI's WKT": (lambda: wkt("EPSG:2992+5703", "WKT1_ESRI"), FOOT, 1),
    "feet, no height": (lambda: wkt("EPSG:2992"), FOOT, FOOT),
    "heights in US feet": (lambda: wkt("EPSG:2991+6360"), 1, US_FOOT),
    "depths": (lambda: wkt("EPSG:2991+5715"), 1, -1),
    "a datum shift": (lambda: wkt("+proj=utm +zone=3 +units=ft +towgs84=1,2,3"), FOOT, FOOT),
    "a site's own grid": (
        lambda: [laspy.VLR("LASF_Projection", 2112, "", b'LOCAL_CS["site",UNIT["foot",0.3048]]')],
        FOOT,
        FOOT,
    ),
    "keys: codes": (lambda: keys(k1024=1, k3072=2263, k4096=5703), US_FOOT, 1),
    "keys: units": (
        lambda: keys(k1024=1, k2048=4269, k3072=32767, k3076=9002, k4099=9003),
        FOOT,
        US_FOOT,
    ),
    "keys: a unit over a code": (lambda: keys(k3072=26995, k3076=9003), US_FOOT, US_FOOT),
    "keys: a unit of one's own": (lambda: keys(0.5, k1024=1, k3076=32767), 0.5, 0.5),
    "keys: a datum for a height": (lambda: keys(k3072=2992, k4096=5105), FOOT, FOOT),
    "keys add the height": (lambda: wkt("EPSG:2991") + keys(k4099=9002), 1, FOOT),
}


@pytest.mark.parametrize("kind", LENGTHS)
def test_each_axis_has_its_unit(kind, metres, tmp_path):
    records, across, up = LENGTHS[kind]
    xyz = metres[:, :3] / [across, across, up]
    assert_read_as(write(tmp_path / "a.las", xyz, metres, records()), metres)


@pytest.mark.parametrize(("uses_wkt", "unit"), [(True, 1), (False, FOOT)])
def test_the_header_says_which_record_counts(uses_wkt, unit, metres, tmp_path):
    records = wkt("EPSG:2991") + keys(k3072=2992, k4099=9002)
    assert_read_as(
        write(tmp_path / "a.las", metres[:, :3] / unit, metres, records, uses_wkt), metres
    )


def test_a_prj_file_is_read_and_copied(metres, tmp_path):
    (tmp_path / "a.prj").write_text(text := pyproj.CRS("EPSG:2992").to_wkt("WKT1_ESRI"))
    assert_read_as(write(tmp_path / "a.las", metres[:, :3] / FOOT, metres, []), metres)
    assert (tmp_path / "out.prj").read_text() == text


def transformed(metres, crs):
    change = pyproj.Transformer.from_crs(pyproj.CRS(UTM).to_3d(), crs, always_xy=True)
    return np.column_stack(change.transform(*metres[:, :3].T))


@pytest.mark.parametrize(
    ("crs", "records"),
    [
        *[(crs, lambda crs=crs: wkt(crs)) for crs in ("EPSG:4326", "EPSG:4978", "EPSG:3857")],
        ("EPSG:4326", lambda: keys(k1024=2, k2048=4326, k2054=9102)),
        ("EPSG:4326", lambda: keys(k1024=2, k2048=32767)),
        ("EPSG:4978", lambda: keys(k1024=3)),
    ],
)
def test_degrees_geocentric_and_web_mercator_are_projected(crs, records, metres, tmp_path):
    assert_read_as(write(tmp_path / "a.las", transformed(metres, crs), metres, records()), metres)


def test_degrees_on_a_sphere(metres, tmp_path):
    path = write(tmp_path / "a.las", transformed(metres, "EPSG:4326"), metres, wkt("EPSG:4047"))
    extent = np.ptp(read_points(path, "xyz"), axis=0)
    np.testing.assert_allclose(extent, np.ptp(metres[:, :3], axis=0), rtol=0.01)


def test_a_survey_across_the_date_line_stays_in_one_piece(metres, tmp_path):
    degrees = transformed(metres, "EPSG:4326")
    degrees[:, 0] = (degrees[:, 0] - np.median(degrees[:, 0])) % 360 - 180
    xyz = read_points(write(tmp_path / "a.las", degrees, metres, wkt("EPSG:4326")), "xyz")
    assert np.ptp(xyz, axis=0).max() < 1.1 * np.ptp(metres, axis=0).max()


@pytest.mark.parametrize(
    ("records", "cause"),
    [
        (lambda: wkt("EPSG:4326"), "is geographic, but points such as"),
        (lambda: wkt("EPSG:4978"), "is geocentric, but points such as"),
        (lambda: keys(k3072=1234), "unknown EPSG:1234"),
        (lambda: keys(k3076=1234), "unknown unit 1234"),
        (lambda: [laspy.VLR("LASF_Projection", 2112, "", b'PROJCS["a",UNIT["ft')], "not valid"),
    ],
)
def test_a_system_that_cannot_be_true_needs_units(records, cause, metres, tmp_path):
    path = write(tmp_path / "a.las", metres[:, :3], metres, records())
    assert_refused(path, f"{cause}.*--units")
    assert_read_as(path, metres, units="m")


def test_degrees_without_a_system_are_refused(points, tmp_path):
    las = survey(points[:100] * 1e-5)
    las.change_scaling([1e-7, 1e-7, 0.01])
    las.write(tmp_path / "a.las")
    assert_refused(tmp_path / "a.las", "look like degrees")


def test_units_for_a_format_without_any(metres, tmp_path):
    np.save(tmp_path / "a.npy", metres / [US_FOOT, US_FOOT, 0.001, 1])
    np.testing.assert_allclose(
        read_points(tmp_path / "a.npy", units=["us-ft", "mm"]), metres, 1e-14
    )
    assert_refused(tmp_path / "a.npy", "--units must be one or two of", units="yards")


@pytest.mark.parametrize("crs", ["EPSG:2992", "EPSG:4326"])
def test_the_origin_is_in_the_files_coordinates(crs, metres, tmp_path):
    xyz = metres[:, :3] / FOOT if crs == "EPSG:2992" else transformed(metres, crs)
    found = read_points(
        write(tmp_path / "a.las", xyz, metres, wkt(crs)), ["intensity", "z", "X"], origin=xyz[0]
    )
    expected = metres - [*metres[0, :3], 0]
    np.testing.assert_allclose(found, expected[:, [3, 2, 0]], rtol=0, atol=1e-4)


@pytest.mark.parametrize(("axis", "offset"), [("x", 500_000), ("y", -4000), ("z", 1500)])
def test_a_model_that_reads_a_coordinate_needs_an_origin(axis, offset, tmp_path):
    net = scan_network(fields=[axis, "dy", "dz", "intensity"])
    near = scattered(1500).astype(float)
    near[::3] = 0  # No return.
    shift = offset * (np.array([*"xyzi"]) == axis)
    np.save(path := tmp_path / "a.npy", np.where(near == 0, 0, near + shift))
    assert_refused(path, f"reads {axis} as a field.*--origin", net=net)
    assert_refused(path, "--origin must be three finite", net=net, origin=[np.nan, 0, 0])
    np.save(path, near + shift)
    labels = label_file(net, path, tmp_path / "b.u8", origin=shift[:3])
    np.testing.assert_array_equal(labels, labels_of(near + shift - shift, net))
    np.save(path, near + 500_000 * (np.array([*"xyzi"]) == ("x" if axis == "z" else "z")))
    assert len(label_file(net, path, tmp_path / "c.u8")) == len(near)
