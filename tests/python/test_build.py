"""The build's options, and the GPU check as far as a machine without a card can take it."""

import os
import shutil
import subprocess
import sys

import pytest

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("cmake"), reason="CMake is not installed"),
]
needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not installed")

PARTS = ("PYTHON", "TESTS", "EXAMPLES", "BENCHMARKS")


# The presets have all parts together. What goes wrong is a part that counts on another.
@pytest.mark.parametrize("cuda", ["", "CUDA_EMULATED", pytest.param("CUDA", marks=needs_nvcc)])
def test_each_part_configures_alone(cuda, root, tmp_path):
    nanobind = pytest.importorskip("nanobind")
    fixed = [f"-DPython_EXECUTABLE={sys.executable}", f"-Dnanobind_ROOT={nanobind.cmake_dir()}"]
    fixed += [f"-DSKERRY_{cuda}=ON"] if cuda else []
    for chosen in PARTS:
        options = [f"-DSKERRY_{part}={'ON' if part == chosen else 'OFF'}" for part in PARTS]
        command = ["cmake", "-S", root, "-B", tmp_path, "-G", "Ninja", *fixed, *options]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, f"{options}\n{done.stderr}"


@pytest.fixture
def gpu_check(root, tmp_path):
    def run(**settings):
        given = os.environ | {"PYTHON": sys.executable, "BUILD": str(tmp_path)} | settings
        command = [root / "scripts/gpu_check.sh", "--plan"]
        status = subprocess.run(command, env=given, capture_output=True).returncode
        return status, (tmp_path / "report.md").read_text()

    return run


@needs_nvcc
def test_the_gpu_check_configures_with_python_and_has_its_targets(gpu_check):
    status, report = gpu_check()
    assert status == 0, report
    assert "| configure | passed |" in report
    assert report.count("| passed |") == 5


@needs_nvcc
def test_a_stage_that_cannot_run_fails_the_gpu_check(gpu_check):
    status, report = gpu_check(PYTHON=shutil.which("false"))
    assert status == 1
    assert "| configure | FAILED" in report


def test_every_planted_fault_still_has_its_place(root):
    subprocess.run([sys.executable, root / "tests/planted/plant.py"], check=True)
