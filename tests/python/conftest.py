import functools
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

from towns import simulate

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parents[2]


def pytest_itemcollected(item):
    if "build" in getattr(item, "fixturenames", ()):  # make test does not build the examples.
        item.add_marker(pytest.mark.slow)


def pytest_runtest_setup(item):
    for mark in item.iter_markers("needs"):
        for package, release in mark.kwargs.items():
            pytest.importorskip(package, minversion=release)


def _fail_unless_allowed(report):
    if report.skipped and os.environ.get("CI") and not hasattr(report, "wasxfail"):
        lines = (ROOT / "tests/allowed_skips.txt").read_text().splitlines()
        message = report.longrepr[2]
        if not any(line.partition(" #")[0] in message for line in lines if line[0] != "#"):
            report.outcome = "failed"
            report.longrepr = f"{message}\nThat skip is not in tests/allowed_skips.txt"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_unless_allowed((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_unless_allowed((yield))


@pytest.fixture(autouse=True, scope="session")
def _own_tuner_cache(tmp_path_factory):
    os.environ["SKERRY_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(scope="session")
def real_scan():
    """Looks up a file of SKERRY_DATA/points, or skips the test."""

    def find(name):
        path = Path(os.environ.get("SKERRY_DATA", "")) / "points" / name
        if not path.exists():
            pytest.skip(f"SKERRY_DATA has no points/{name}")
        return path

    return find


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    import torch

    import skerry as sk

    if request.param == "cuda" and not (torch.cuda.is_available() and len(sk.devices()) > 1):
        pytest.skip("no GPU")
    return request.param


@pytest.fixture(scope="session")
def points():
    """A thin simulated scan, in KITTI's columns."""
    xyz = simulate(seed=0)[0][::8]
    return np.column_stack([xyz, np.linspace(0, 1, len(xyz))]).astype("<f4")


@pytest.fixture(scope="session")
def build():
    """The folder of the C++ build."""
    folder = Path(os.environ.get("SKERRY_BUILD", ROOT / "build/release")).resolve()
    if not (folder / "examples/lidar_backbone").exists():
        pytest.skip("the C++ examples are not built")
    return folder


@pytest.fixture
def run_example(build, tmp_path):
    return lambda name, *arguments: subprocess.run(
        [build / "examples" / name, *arguments], cwd=tmp_path, capture_output=True, text=True
    )


@pytest.fixture
def backbone(run_example):
    return functools.partial(run_example, "lidar_backbone", "--runs=1")
