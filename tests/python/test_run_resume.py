"""`skerry run --resume` skips an output only if it is whole and would come out the same."""

import errno
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from networks import scan_network
from scan_files import network, scattered, survey
from scan_runs import contents, save_all, skerry_run
from skerry.scans import _job


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    network().save("model.safetensors")
    save_all([scattered(300), scattered(400)])


@pytest.fixture
def runs(monkeypatch):
    """The sizes of the scans that the network is given."""
    sizes, label = [], _job.label_points
    monkeypatch.setattr(_job, "label_points", lambda *a: sizes.append(len(a[1])) or label(*a))
    return sizes


@pytest.fixture
def _no_attributes(monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOTSUP, "not supported")

    monkeypatch.setattr(os, "setxattr", refuse, raising=False)


def resume(*flags):
    return skerry_run("in", "-o", "out", "--resume", *flags)


def test_only_what_is_missing_is_labelled(runs):
    resume()
    whole = contents("out")
    os.remove("out/1.npy")
    os.utime("in/0.npy")
    status, said = resume("--tile-size", "99")
    assert (status, "out/0.npy: done before" in said, runs) == (0, True, [300, 400, 400])
    assert contents("out") == whole


def cut_short():
    os.truncate("out/0.npy", 1000)


def change_the_input():
    before = os.stat("in/0.npy")
    np.save("in/0.npy", scattered(300)[::-1])
    os.utime("in/0.npy", ns=(before.st_atime_ns, before.st_mtime_ns))


def change_the_model():
    scan_network(max_points_per_voxel=1).save("model.safetensors")


@pytest.mark.parametrize(
    ("change", "flags", "cause"),
    [
        (cut_short, [], "it is not whole"),
        (change_the_input, [], "its input has changed"),
        (change_the_model, [], "it came from another model"),
        (list, ["--precision", "bfloat16"], "it came from another model"),
        (list, ["--codes", "5,4,3,2,1"], "it was made with other options"),
        (list, ["--units", "ft"], "it was made with other options"),
        (list, ["--survey"], "its neighbours in the survey have changed"),
    ],
)
def test_a_stale_output_is_replaced_only_if_asked(change, flags, cause):
    resume()
    change()
    before = contents("out")
    status, said = resume(*flags)
    assert (status, f"out/0.npy: {cause}" in said, contents("out")) == (1, True, before)
    assert resume(*flags, "--overwrite")[0] == 0
    skerry_run("in", "-o", "fresh", *flags)
    assert contents("fresh").items() <= contents("out").items()
    assert resume(*flags)[1].count("done before") == 2


def test_an_output_without_a_receipt_is_kept_if_it_is_right():
    skerry_run("in", "-o", "fresh")
    os.mkdir("out")
    shutil.copyfile("fresh/0.npy", "out/0.npy")
    Path("out/1.npy").write_text("mine")
    before = os.stat("out/0.npy")
    status, said = resume()
    assert (status, "out/1.npy: it exists: give --overwrite" in said) == (1, True)
    assert os.stat("out/0.npy").st_mtime_ns == before.st_mtime_ns
    assert Path("out/1.npy").read_text() == "mine"
    assert "out/0.npy: done before" in resume()[1]


@pytest.mark.usefixtures("_no_attributes")
def test_a_file_system_without_attributes_gets_hidden_receipts(runs):
    skerry_run("in", "-o", "out")
    assert list(contents("out")) == ["0.npy", "1.npy"]
    assert resume()[0] == resume()[0] == 0
    assert (runs, len(contents("out"))) == ([300, 400] * 2, 4)
    assert "receipt" not in skerry_run("out", "-o", "again")[1]


def test_a_scan_that_was_labelled_in_place_is_not_labelled_twice():
    skerry_run("in/0.npy", "-o", "in", "--overwrite", "--resume")
    assert skerry_run("in", "-o", "in", "--overwrite", "--resume")[0] == 0
    assert [np.load(f"in/{number}.npy").shape[1] for number in (0, 1)] == [5, 5]


def test_a_companion_is_a_part_of_the_input_and_of_the_output():
    survey(scattered(300)).write("in/a.las")
    Path("in/a.prj").write_text('LOCAL_CS["a site"]')
    resume()
    os.remove("out/a.prj")
    assert (resume()[0], Path("out/a.prj").exists()) == (0, True)
    Path("in/a.prj").write_text('LOCAL_CS["a site",UNIT["foot",0.3048]]')
    assert "out/a.las: its input has changed" in resume()[1]
