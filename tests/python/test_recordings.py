"""Recordings: each is kept whole, and gains one topic."""

import shutil
import sqlite3
import struct
import tracemalloc

import numpy as np
import pytest

import skerry as sk
from recording_files import (
    PERIOD,
    PLAIN,
    START,
    added_to,
    cloud_of,
    contents,
    decoded,
    is_ros1,
    points_in,
    record,
)
from scan_files import labels_of, network, scattered
from skerry.recordings import is_recording, read_clouds, run_recording

POINTS = scattered(600)
SCANS = [POINTS[:400], POINTS[100:], POINTS[::2]]
KINDS = ["ros1", "mcap+zstd", "folder-sqlite3"]
PACKED = ["ros1+bz2", "ros1+lz4", "mcap", "mcap+lz4", "mcap+bare", "ros1-mcap", "folder-mcap"]
PACKED += ["folder-mcap+storage", "folder-mcap+file", "folder-sqlite3+file"]
PACKED += ["folder-sqlite3+message", "folder-mcap+message"]
MARKERS = "visualization_msgs/msg/MarkerArray"


def drive(folder, kind):
    messages = [m for scan in SCANS for m in (("/cows", "Daisy"), ("/points", cloud_of(scan)))]
    return record(folder, kind, messages)


def one_cloud(folder, cloud, kind="mcap"):
    return record(folder, kind, [("/points", cloud)])


def output_of(path):
    return path.with_name(f"out{path.suffix}")


def labelled_clouds(path, kind="mcap", net=None, **settings):
    run_recording(net or network(), path, output_of(path), **settings)
    _, added = added_to(path, output_of(path), "/points", "/points/labelled")
    return [decoded(kind, data) for data in added]


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def assert_refused(path, cause, output=None, net=None, **settings):
    before = snapshot(path.parent)
    with pytest.raises(ValueError, match=cause):
        run_recording(net or network(), path, output or output_of(path), **settings)
    assert snapshot(path.parent) == before


@pytest.mark.parametrize("kind", KINDS + PACKED)
def test_a_recording_gains_labelled_clouds_and_keeps_all_else(tmp_path, kind):
    path, shares = drive(tmp_path, kind), []
    assert is_recording(path)
    done = run_recording(network(), path, output_of(path), progress=shares.append)
    assert str(done) == "3 clouds of /points, with their labels on /points/labelled"
    assert sum(shares) == pytest.approx(1)
    assert sorted(tmp_path.iterdir()) == [path, output_of(path)]
    described, added = added_to(path, output_of(path), "/points", "/points/labelled")
    (like,) = contents(path)[0]["/points"]
    if kind.split("+")[0] == "ros1":
        like = (*like[:3], like[3]._replace(callerid="/skerry"))
    assert described == like
    originals = list(read_clouds(path))
    assert [time for time, _ in originals] == [START + n * PERIOD for n in (1, 3, 5)]
    for scan, (_, original), data in zip(SCANS, originals, added, strict=True):
        cloud = decoded(kind, data)
        assert repr(cloud.header) == repr(original.header)
        assert np.array_equal(points_in(cloud)["label"], labels_of(scan))
        assert np.array_equal(points_in(cloud)[list(PLAIN.names)].tolist(), scan)


def layout(step, **fields):
    formats, offsets = zip(*fields.values(), strict=True)
    return np.dtype({"names": [*fields], "formats": formats, "offsets": offsets, "itemsize": step})


OUSTER = layout(48, x=("<f4", 0), y=("<f4", 4), z=("<f4", 8), intensity=("<f4", 16), t=("<u4", 20))
UNALIGNED = layout(
    27, ring=("u1", 0), Z=("<f8", 1), Y=("<f8", 9), X=("<f8", 17), intensity=("<u2", 25)
)
BIG = layout(14, x=(">f4", 0), y=(">f4", 4), z=(">f4", 8), intensity=(">i2", 12))


@pytest.mark.parametrize(
    ("dtype", "settings", "step"),
    [
        (OUSTER, {"height": 4}, 52),
        (OUSTER, {"height": 4, "row_padding": 13}, 52),
        (PLAIN, {"height": 4, "row_step": 0}, 20),
        (PLAIN, {"row_step": 10**6}, 20),
        (UNALIGNED, {}, 28),
        (BIG, {"height": 2, "row_padding": 2}, 15),
    ],
)
def test_points_may_lie_in_any_way(tmp_path, dtype, settings, step):
    points = POINTS.copy()
    points[:, 3], points[::7, :3] = np.floor(points[:, 3]), np.nan
    (cloud,) = labelled_clouds(one_cloud(tmp_path, cloud_of(points, dtype, **settings)))
    assert (cloud.height, cloud.point_step) == (settings.get("height", 1), step)
    labels = points_in(cloud)["label"]
    assert np.array_equal(labels, labels_of(points))
    assert (labels[::7] == sk.UNLABELLED).all()
    kept = cloud.data.reshape(-1, step)[:, : dtype.itemsize]
    assert np.array_equal(kept.ravel(), cloud_of(points, dtype)["data"])


def test_an_empty_cloud_gets_an_empty_one(tmp_path):
    empty = cloud_of(POINTS[:0], fields=[], point_step=0)
    path = record(tmp_path, "mcap", [("/points", empty), ("/points", cloud_of(POINTS))])
    assert [len(points_in(cloud)) for cloud in labelled_clouds(path)] == [0, len(POINTS)]


def test_a_field_is_replaced_only_if_asked(tmp_path):
    path = one_cloud(tmp_path, cloud_of(POINTS, np.dtype([*PLAIN.descr, ("Label", "<u4")])))
    assert_refused(path, "cloud 1 of /points: it has a field 'Label'")
    (cloud,) = labelled_clouds(path, overwrite=True, codes=[10, 11, 12, 13, 14])
    assert np.array_equal(points_in(cloud)["Label"], labels_of(POINTS) + 10)


def test_the_topic_is_needed_only_among_several(tmp_path):
    clouds = [("/points", cloud_of(POINTS)), ("/rear", cloud_of(SCANS[0])), ("/cows", "Daisy")]
    path = record(tmp_path, "ros1", clouds)
    assert_refused(path, r"choose with --topic among /points \(1\), /rear \(1\)")
    assert_refused(path, "no topic /front: clouds are on /points", topic="/front")
    assert_refused(path, "/cows has farm_msgs/msg/Cow, not sensor_msgs", topic="/cows")
    assert_refused(path, "has a topic /cows: name another", topic="rear", output_topic="cows")
    assert_refused(path, "--output-topic must be a name", topic="rear", output_topic="a b")
    run_recording(network(), path, output_of(path), topic="rear", output_topic="/seen")
    _, (data,) = added_to(path, output_of(path), "/rear", "/seen")
    assert np.array_equal(points_in(decoded("ros1", data))["label"], labels_of(SCANS[0]))
    assert_refused(record(tmp_path, "mcap", clouds[2:]), "no PointCloud2 messages, only farm_msgs")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"width": 601}, "it has 9600 bytes, which are not 1 rows"),
        ({"fields": [("x", 0, 7, 1), ("y", 4, 7, 1), ("z", 8, 7, 1)]}, ".*intensity"),
    ],
)
def test_a_bad_cloud_is_named_and_leaves_no_output(tmp_path, kind, changes, cause):
    clouds = [("/points", cloud_of(POINTS)), ("/points", cloud_of(POINTS, **changes))]
    assert_refused(record(tmp_path, kind, clouds), f"cloud 2 of /points: {cause}")


@pytest.mark.parametrize("kind", [*KINDS, "folder-mcap+file"])
def test_a_recording_that_is_cut_short_is_refused(tmp_path, kind):
    path = drive(tmp_path, kind)
    file = next(path.glob("drive.*")) if path.is_dir() else path
    data = file.read_bytes()
    for size in (5, 30, len(data) // 2, len(data) - 9):
        file.write_bytes(data[:size])
        assert_refused(path, "it is not a|cut short|SQLite reports|ended before")


@pytest.mark.parametrize("kind", ["mcap", "mcap+zstd", "ros1+lz4"])
def test_a_damaged_chunk_gets_no_new_checksum(tmp_path, kind):
    path = drive(tmp_path, kind)
    data = bytearray(path.read_bytes())
    place = data.index(b"\x04\x22\x4d\x18") if is_ros1(kind) else len(data) // 3
    data[place + 4] ^= 0x55
    path.write_bytes(data)
    assert_refused(path, "damaged")


def test_what_ros_itself_requires_of_lz4(tmp_path):
    path = drive(tmp_path, "ros1+lz4")
    run_recording(network(), path, output_of(path))
    data = output_of(path).read_bytes()
    assert data[data.index(b"\x04\x22\x4d\x18") + 4] == 0x64  # Independent blocks, one checksum.


def test_private_mcap_records_are_kept_or_refused(tmp_path):
    path, private = drive(tmp_path, "mcap+bare"), struct.pack("<BQ", 0x80, 6) + b"secret"
    data = path.read_bytes()
    path.write_bytes(data[:-50] + private + data[-50:])
    run_recording(network(), path, tmp_path / "kept.mcap")
    assert private in (tmp_path / "kept.mcap").read_bytes()
    data = drive(tmp_path, "mcap").read_bytes()
    path.write_bytes(data[:-37] + private + data[-37:])
    assert_refused(path, "its summary has a record of the unknown kind 0x80")


def test_a_split_bag_keeps_its_files_and_notes(tmp_path):
    yaml = pytest.importorskip("ruamel.yaml").YAML(typ="safe")
    path = drive(tmp_path, "folder-sqlite3")
    shutil.copy(path / "drive.db3", path / "early.db3")
    with sqlite3.connect(path / "early.db3") as database:
        database.executescript(
            "DELETE FROM topics WHERE id = 2; DELETE FROM messages WHERE topic_id = 2"
        )
    database.close()
    document = yaml.load(path / "metadata.yaml")
    about = document["rosbag2_bagfile_information"]
    about["relative_file_paths"].insert(0, "early.db3")
    about["files"].insert(0, about["files"][0] | {"path": "early.db3", "message_count": 3})
    about["message_count"], about["topics_with_message_count"][0]["message_count"] = 9, 6
    yaml.dump(document, path / "metadata.yaml")
    (path / "notes").mkdir()
    (path / "notes/weather.txt").write_text("rain")
    path.chmod(0o700)
    assert len(labelled_clouds(path)) == 3
    assert (tmp_path / "out/notes/weather.txt").read_text() == "rain"
    assert (tmp_path / "out").stat().st_mode & 0o777 == 0o700
    files = yaml.load(tmp_path / "out/metadata.yaml")["rosbag2_bagfile_information"]["files"]
    assert [file["message_count"] for file in files] == [3, 9]


def test_a_lone_database_is_a_recording_unless_its_log_holds_messages(tmp_path):
    path = drive(tmp_path, "folder-sqlite3") / "drive.db3"
    assert len(labelled_clouds(path)) == 3
    database = sqlite3.connect(path)
    database.executescript("PRAGMA journal_mode = WAL; DELETE FROM messages WHERE id = 1")
    with pytest.raises(ValueError, match=r"still in drive\.db3-wal"):
        run_recording(network(), path, tmp_path / "other.db3")
    database.close()


@pytest.mark.parametrize("kind", KINDS)
def test_nothing_is_replaced_unless_asked(tmp_path, kind):
    path = drive(tmp_path, kind)
    run_recording(network(), path, output_of(path))
    assert_refused(path, "it exists: give --overwrite")
    assert_refused(path, "its output would replace it", path)
    assert_refused(path, "its output", tmp_path / "out.db3")
    expected = contents(output_of(path))
    for output in (output_of(path), path):
        run_recording(network(), path, output, overwrite=True)
        assert contents(output) == expected
    assert len(list(tmp_path.iterdir())) == 2


def test_only_a_bag_is_replaced_by_one(tmp_path):
    path = drive(tmp_path, "folder-mcap")
    assert_refused(path, "inside the bag", path / "out")
    run_recording(network(), path, tmp_path / "out")
    (tmp_path / "out/thesis.tex").touch()
    assert_refused(path, r"would remove .*thesis\.tex", overwrite=True)
    (tmp_path / "out/metadata.yaml").write_text("a: data set")
    assert not is_recording(tmp_path / "out")
    (tmp_path / "out/metadata.yaml").unlink()
    assert_refused(path, "is not a ROS 2 bag", overwrite=True)


@pytest.mark.parametrize("kind", KINDS)
def test_an_interruption_leaves_nothing(tmp_path, kind):
    def interrupt(_):
        raise KeyboardInterrupt

    path = drive(tmp_path, kind)
    with pytest.raises(KeyboardInterrupt):
        run_recording(network(), path, output_of(path), progress=interrupt)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("kind", KINDS)
def test_memory_does_not_grow_with_the_length(tmp_path, kind):
    peaks = []
    for count in (100, 100, 1200):  # The first run fills caches.
        (folder := tmp_path / str(len(peaks))).mkdir()
        path = record(
            folder, kind, [("/points", cloud_of(POINTS)), *[("/cows", "m" * 500)] * count]
        )
        tracemalloc.start()
        run_recording(network(), path, output_of(path))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 50_000


def test_clouds_in_a_far_frame_are_refused(tmp_path):
    bounded = network(bounds=(-8, -8, -2, 8, 8, 2))
    far = cloud_of(POINTS + np.float32([5000, 0, 0, 0]))
    assert_refused(one_cloud(tmp_path, far), "in the frame 'lidar', lie far", net=bounded)
    path = record(tmp_path, "ros1", [("/points", far), ("/points", cloud_of(POINTS))])
    assert len(labelled_clouds(path, "ros1", bounded)) == 2


def test_a_model_of_sweeps_takes_only_their_ages(tmp_path):
    net = network(fields=("dx", "dy", "dz", "time"))
    cloud = cloud_of(POINTS)
    assert_refused(one_cloud(tmp_path, cloud), "several sweeps.*has only x, y, z, int", net=net)
    fields = [*cloud["fields"][:3], ("time", 12, 7, 1)]
    for times in (np.linspace(0, 0.1, 600), 1.7e9):  # When beams fired, and the clock.
        timed = cloud_of(
            np.column_stack([POINTS[:, :3], np.broadcast_to(times, 600)]), fields=fields
        )
        assert_refused(one_cloud(tmp_path, timed), "several sweeps.*its 'time' has", net=net)
    points = np.column_stack([POINTS[:, :3], np.arange(600) // 60 * 0.05]).astype("f4")
    (result,) = labelled_clouds(one_cloud(tmp_path, cloud_of(points, fields=fields)), net=net)
    assert np.array_equal(points_in(result)["label"], np.asarray(net.label(points)))
