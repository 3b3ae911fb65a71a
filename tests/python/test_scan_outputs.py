"""An output appears whole or not at all, and replaces nothing unless asked."""

import os
import resource
import signal
import subprocess
import sys

import numpy as np
import pytest

from scan_files import assert_refused, labels_of, network, scattered, survey
from skerry.scans import label_file


@pytest.fixture
def scan(tmp_path):
    np.save(tmp_path / "a.npy", scattered(600))
    return tmp_path / "a.npy"


@pytest.fixture
def kept(tmp_path):
    (tmp_path / "kept.npy").write_text("mine")
    return tmp_path / "kept.npy"


def assert_labelled(path):
    np.testing.assert_array_equal(np.load(path)[:, 4], labels_of(scattered(600)))


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def test_an_output_that_exists_needs_overwrite(scan, kept, tmp_path):
    (tmp_path / "dangling.npy").symlink_to("nowhere.npy")
    for name in ("kept.npy", "dangling.npy"):
        assert_refused(scan, f"{name}: it exists: give --overwrite", name)


def test_only_a_regular_file_is_replaced(scan, tmp_path):
    os.mkfifo(tmp_path / "pipe.npy")
    (tmp_path / "link.u8").symlink_to(scan)
    assert_refused(
        scan, "pipe.npy: it exists, and is not a regular file", "pipe.npy", overwrite=True
    )
    assert_refused(scan, "link.u8, is a link to it", "link.u8", overwrite=True)


@pytest.mark.parametrize("has_links", [True, False])
def test_an_output_that_appears_meanwhile_stays(has_links, scan, tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError

    if not has_links:
        monkeypatch.setattr(os, "link", refuse)
    target = tmp_path / "b.npy"
    with pytest.raises(ValueError, match=r"b\.npy: it exists"):
        label_file(network(), scan, target, progress=lambda _: target.write_text("theirs"))
    assert (target.read_text(), names_in(tmp_path)) == ("theirs", ["a.npy", "b.npy"])
    label_file(network(), scan, tmp_path / "c.npy")
    assert_labelled(tmp_path / "c.npy")


def test_a_scan_that_changes_meanwhile_is_refused(scan, points, tmp_path):
    with pytest.raises(ValueError, match="changed while it was being labelled"):
        label_file(network(), scan, scan, overwrite=True, progress=lambda _: np.save(scan, points))
    np.testing.assert_array_equal(np.load(scan), points)


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o440])
def test_a_replaced_file_keeps_its_access(mode, scan, kept):
    if os.geteuid() == 0:
        os.chown(kept, 1234, 5678)
    kept.chmod(mode)
    os.utime(kept, (0, 0))
    old = kept.stat()
    label_file(network(), scan, kept, overwrite=True)
    new = kept.stat()
    assert (new.st_mode, new.st_uid, new.st_gid) == (old.st_mode, old.st_uid, old.st_gid)
    assert new.st_mtime > 0
    assert_labelled(kept)


def test_a_new_file_is_as_private_as_its_scan(scan, tmp_path):
    label_file(network(), scan, tmp_path / "usual.npy")
    assert (tmp_path / "usual.npy").stat().st_mode == scan.stat().st_mode
    scan.chmod(0o400)
    label_file(network(), scan, tmp_path / "private.npy")
    assert (tmp_path / "private.npy").stat().st_mode & 0o777 == 0o600


def test_a_symbolic_link_stays_and_a_hard_link_keeps_the_old_file(scan, kept, tmp_path):
    (tmp_path / "soft.npy").symlink_to(kept)
    os.link(kept, tmp_path / "backup.npy")
    label_file(network(), scan, tmp_path / "soft.npy", overwrite=True)
    assert (tmp_path / "soft.npy").is_symlink()
    assert (tmp_path / "backup.npy").read_text() == "mine"
    assert_labelled(kept)


def test_a_failed_write_leaves_the_old_output(tmp_path):
    records = np.zeros(9, [*((name, "f4") for name in ("x", "y", "z", "intensity")), ("ns", "i8")])
    records["ns"] = 2**60 + 1
    np.save(tmp_path / "a.npy", records)
    (tmp_path / "b.ply").write_text("old")
    assert_refused(tmp_path / "a.npy", "holds the field 'ns' exactly", "b.ply", overwrite=True)


def test_a_full_disk_is_named_even_if_a_library_hides_it(tmp_path):
    survey(scattered(5000)).write(tmp_path / "a.las")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    net = network()
    resource.setrlimit(resource.RLIMIT_FSIZE, (9000, limits[1]))
    try:
        assert_refused(tmp_path / "a.las", r"b\.laz: File too large", "b.laz", net)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


# The signal comes when the output is written, and not yet in its place.
STOPPED = """
import os, signal, sys
from skerry.__main__ import main
number = int(sys.argv.pop(1))
signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)
os.fsync = lambda _: signal.raise_signal(number)
sys.exit(main())
"""


@pytest.mark.parametrize(
    ("number", "status"),
    [(signal.SIGTERM, -signal.SIGTERM), (signal.SIGHUP, -signal.SIGHUP), (signal.SIGINT, 130)],
)
def test_a_signal_leaves_nothing_behind(number, status, scan, kept, tmp_path):
    network().save(model := tmp_path / "model.safetensors")
    arguments = [str(int(number)), "run", model, scan, "-o", kept, "--overwrite"]
    assert subprocess.run([sys.executable, "-c", STOPPED, *arguments]).returncode == status
    assert (kept.read_text(), names_in(tmp_path)) == ("mine", ["a.npy", "kept.npy", model.name])
