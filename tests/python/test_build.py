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
    def run(*arguments, **settings):
        given = {"PYTHON": sys.executable, "BUILD": str(tmp_path / "build")} | settings
        command = [root / "scripts/gpu_check.sh", "--out", tmp_path / "out", *arguments]
        return subprocess.run(command, env=os.environ | given, capture_output=True, text=True)

    return run


@needs_nvcc
def test_the_gpu_check_configures_with_python_and_has_its_targets(gpu_check, tmp_path):
    done = gpu_check("--plan", "--stages", "device,tests", "python", "benchmarks", "sanitizer")
    assert done.returncode == 0, done.stdout
    assert (tmp_path / "out/report.md").read_text().count("| passed |") == 6
    assert len([*(tmp_path / "out").iterdir()]) == 7


@needs_nvcc
def test_a_failing_stage_of_the_gpu_check_prints_its_first_errors(gpu_check, tmp_path):
    done = gpu_check("--plan", CXX=shutil.which("false"))
    assert done.returncode == 1
    assert "CMake Error" in done.stdout
    assert "| configure | FAILED" in (tmp_path / "out/report.md").read_text()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--stages", "test"], "no stage is called 'test'"),
        (["--stages"], "no stage is called ''"),
        (["--seconds", "soon"], "needs a positive number"),
        (["report.md"], "unknown argument"),
    ],
)
def test_the_gpu_check_names_a_bad_argument(gpu_check, arguments, cause):
    done = gpu_check(*arguments)
    assert (done.returncode, cause in done.stderr) == (2, True)


def test_every_planted_fault_still_has_its_place(root):
    subprocess.run([sys.executable, root / "tests/planted/plant.py"], check=True)
