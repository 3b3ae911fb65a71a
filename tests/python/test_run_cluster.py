"""`skerry run` on real worker processes, which die, lose their client and fill their disk."""

import contextlib
import json
import os
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from processes import python
from scan_runs import STREET_UNET, contents, quarters, save_all, skerry_run
from skerry.scans._cluster import local_cluster

distributed = pytest.importorskip("distributed")
psutil = pytest.importorskip("psutil")

pytestmark = pytest.mark.slow

SURVEY = ["in", "-o", "out", "--survey"]


@pytest.fixture
def undisturbed(tmp_path, monkeypatch, points):
    """The outputs of a run in one process. The last file is ten times as large as the others."""
    monkeypatch.chdir(tmp_path)
    save_all([*(part[:300] for part in quarters(points[::9])), points[1::4][:3000]])
    assert skerry_run("in", "-o", "alone", "--survey", model=STREET_UNET)[0] == 0
    return contents("alone")


@contextlib.contextmanager
def started(*arguments, faults=None, limit=None, **environment):
    environment |= {
        "FAULTS": json.dumps(faults or {}),
        "DASK_DISTRIBUTED__WORKER__PRELOAD": repr(
            [str(Path(__file__).with_name("worker_faults.py"))]
        ),
        "DASK_TEMPORARY_DIRECTORY": os.path.abspath("scratch"),
    }
    with subprocess.Popen(
        [sys.executable, "-m", "skerry", "run", STREET_UNET, *arguments, "--workers", "2"],
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        preexec_fn=limit and (lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))),
    ) as client:
        try:
            yield client
        finally:
            client.kill()


def finished(*arguments, **settings):
    with started(*arguments, **settings) as client:
        said = client.communicate(timeout=300)[0]
    assert "Traceback" not in said, said
    return client.returncode, said


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def has_ended(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def without_receipts(files):
    """A file system without extended attributes has those."""
    return {name: data for name, data in files.items() if not name.endswith(".skerry-receipt")}


def test_workers_die_while_they_write_and_just_after(undisturbed):
    faults = {"1.npy": "within", "3.npy": "after"}
    status, said = finished(*SURVEY, faults=faults, NAMED_DRAFTS="")
    assert (status, without_receipts(contents("out"))) == (0, undisturbed), said
    assert len(list(Path().glob("struck-*"))) == 2


def test_a_file_that_kills_each_worker_fails_alone_and_none_is_labelled_twice(undisturbed):
    before, faults = contents("in"), {"0.npy": "within, always", "2.npy": "after"}
    limit = {"DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES": "0"}
    status, said = finished("in", "-o", "in", "--overwrite", faults=faults, **limit)
    assert (status, "0.npy: each worker that took it died" in said) == (1, True), said
    assert [np.load(f"in/{name}").shape[1] for name in before] == [4, 5, 5, 5, 5]
    assert without_receipts(contents("in")).keys() == before.keys()


def test_the_cluster_is_not_closed_while_a_worker_starts(monkeypatch):
    leave, running = distributed.Client.__exit__, []

    def count_and_leave(client, *error):
        running.append(len(client.nthreads()))
        leave(client, *error)

    monkeypatch.setattr(distributed.Client, "__exit__", count_and_leave)
    with local_cluster(1) as runner:
        ((address, process),) = runner._client.run(os.getpid).items()
        psutil.Process(process).kill()
        wait_until(lambda: address not in runner._client.nthreads())
    assert running == [1]


def test_the_client_is_killed_and_the_run_resumed(undisturbed):
    with started(*SURVEY, faults={"4.npy": "within, wait"}) as client:
        wait_until(lambda: Path("struck-4.npy").exists() and any(Path("out").glob("*.npy")))
        family = [head := psutil.Process(client.pid), *head.children(recursive=True)]
        sockets = [each for process in family for each in process.net_connections()]
        assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}
        client.kill()
        wait_until(lambda: all(map(has_ended, family)))
    left = without_receipts(contents("out"))
    assert left.items() < undisturbed.items()
    status, said = skerry_run(*SURVEY, "--resume", model=STREET_UNET)
    assert (status, said.count("done before")) == (0, len(left))
    assert without_receipts(contents("out")) == undisturbed


def test_the_disk_fills(undisturbed):
    status, said = finished(*SURVEY, limit=30_000)
    assert (status, "4.npy: File too large" in said) == (1, True), said
    del undisturbed["4.npy"]
    assert without_receipts(contents("out")) == undisturbed


def test_the_users_own_scheduler(undisturbed, tmp_path, monkeypatch):
    Path("in/5.npy").write_text("no scan")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    with distributed.LocalCluster(
        n_workers=1,
        threads_per_worker=2,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    ) as cluster:
        monkeypatch.chdir(tmp_path)
        flags = ["--scheduler", cluster.scheduler_address, "--preview", "top.png"]
        status, said = skerry_run(*SURVEY, *flags, model=STREET_UNET)
        assert (status, "5.npy: it is not a NumPy file" in said) == (1, True)
        assert without_receipts(contents("out")) == undisturbed
        assert len(cluster.scheduler.workers) == 1  # It is left as it was.
    skerry_run("in", "-o", "again", "--survey", "--preview", "again.png", model=STREET_UNET)
    assert Path("top.png").read_bytes() == Path("again.png").read_bytes()


def test_only_a_cluster_needs_dask(undisturbed):
    code = "import sys; sys.modules.update(dask=None, distributed=None)\n"
    code += "from skerry.__main__ import main; sys.exit(main())"
    assert python("-c", code, "run", STREET_UNET, *SURVEY, "--resume").returncode == 0
    said = python("-c", code, "run", STREET_UNET, *SURVEY, "--workers", "2").stderr
    assert "pip install 'skerry[cluster]'" in said
