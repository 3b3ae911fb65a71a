"""`skerry run` takes recordings beside scans."""

from pathlib import Path

import pytest

from recording_files import added_to, cloud_of, record
from scan_files import network, scattered
from scan_runs import save_all, skerry_run


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    network().save("model.safetensors")
    save_all([scattered(200)])


def drive(kind):
    return record(Path("in"), kind, [(name, cloud_of(scattered(200))) for name in ("/a", "/b")])


def test_a_folder_of_recordings_and_scans_is_done_and_resumed():
    drives = [drive(kind) for kind in ("ros1", "mcap", "folder-sqlite3")]
    Path("in/poses.txt").write_text("1 2 3")
    flags = ["in", "-o", "out", "--topic", "/b", "--output-topic", "/new", "--resume"]
    status, said = skerry_run(*flags)
    assert (status, said.count("1 clouds of /b")) == (0, 3)
    assert "poses.txt is not labelled: a .txt file is read only if it is named" in said
    for path in drives:
        assert len(added_to(path, Path("out", path.name), "/b", "/new")[1]) == 1
    assert skerry_run(*flags)[1].count("done before") == 4
    assert skerry_run(*flags, "--topic", "/a")[1].count("other options") == 3


def test_the_output_of_one_ros_2_bag_is_the_new_bag():
    bag = drive("folder-mcap")
    for output, new in (("new", "new"), ("new", "new"), ("all/", f"all/{bag.name}")):
        assert skerry_run(bag, "-o", output, "--topic", "/a", "--overwrite")[0] == 0
        assert len(added_to(bag, Path(new), "/a", "/a/labelled")[1]) == 1
    assert "--units does not apply" in skerry_run(bag, "-o", "other", "--units", "ft")[1]
    assert "cannot be a part of a --survey" in skerry_run("in", "-o", "other", "--survey")[1]
