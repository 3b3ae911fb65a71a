"""`install()` and `python -m skerry.spconv`, each in a process of its own."""

import subprocess
import sys
from textwrap import dedent

import pytest


@pytest.fixture
def python(tmp_path):
    def run(script, *arguments):
        (tmp_path / "train.py").write_text(dedent(script))
        command = [sys.executable, *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)

    return run


@pytest.mark.slow
def test_install_gives_every_name_that_models_import(python):
    script = """
        import sys
        import skerry.spconv
        skerry.spconv.install()
        skerry.spconv.install()

        import numpy as np
        import cumm.tensorview as tv
        import spconv
        import spconv.utils
        assert float(spconv.__version__[2:]) >= 2.2 and spconv.__version__ >= "2.0.0"
        spconv.constants.SPCONV_USE_DIRECT_TABLE = False
        assert not any(name.startswith("VoxelGenerator") for name in dir(spconv.utils))
        generator = spconv.utils.Point2VoxelCPU3d(
            vsize_xyz=[1, 1, 1], coors_range_xyz=[0, 0, 0, 4, 4, 4], num_point_features=3,
            max_num_voxels=9, max_num_points_per_voxel=2)
        _, cells, _ = generator.point_to_voxel(tv.from_numpy(np.float32([[1, 2, 3]])))
        assert cells.numpy().tolist() == [[3, 2, 1]]
        assert "torch" not in sys.modules

        import spconv.pytorch as theirs
        from spconv.pytorch.conv import SparseConvolution
        from spconv.pytorch import SparseConv4d, SparseConvTranspose2d, SubMConv4d
        import skerry.spconv.pytorch as ours
        assert theirs is ours and ours.__spec__.name == "skerry.spconv.pytorch"
        assert SparseConvolution is ours.conv.SparseConvolution
        assert theirs.modules.is_spconv_module(SubMConv4d(1, 1, 3))
        import spconv.pytorch.quantization
    """
    done = python(script, "train.py")
    assert done.stderr.endswith("No module named 'spconv.pytorch.quantization'\n"), done.stderr


def test_install_comes_too_late_after_another_spconv(python, tmp_path):
    (tmp_path / "spconv.py").touch()
    done = python("import spconv, skerry.spconv; skerry.spconv.install()", "train.py")
    assert "call this before spconv is imported" in done.stderr


SPAWNS = """
    import multiprocessing, subprocess, sys
    def report():
        import cumm.tensorview, spconv.utils
        print(spconv.utils.__name__, cumm.tensorview.__name__, flush=True)
    if __name__ == "__main__":
        {}
        report()
        child = multiprocessing.get_context("spawn").Process(target=report)
        child.start()
        child.join()
        {}
        print(sys.argv[1:], sys.flags.optimize)
        sys.exit(3)
"""
OURS = "skerry.spconv.utils skerry.spconv._cumm.tensorview"


def test_install_reaches_spawned_children(python):
    done = python(SPAWNS.format("import skerry.spconv; skerry.spconv.install()", ""), "train.py")
    assert done.stdout.splitlines() == [OURS, OURS, "[] 0"], done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("program", [["train.py"], ["-m", "train"]])
def test_a_program_and_its_children_run_unedited(python, program):
    script = SPAWNS.format(
        "", "subprocess.run([sys.executable, '-c', 'import train as t; t.report()'])"
    )
    done = python(script, "-O", "-m", "skerry.spconv", *program, "--help", "a b")
    assert done.stdout.splitlines() == [OURS, OURS, OURS, "['--help', 'a b'] 1"], done.stderr
    assert done.returncode == 3


def test_the_command_without_a_program(python):
    done = python("", "-m", "skerry.spconv")
    assert (done.returncode, done.stderr[:6]) == (2, "usage:")
    assert "absent.py" in python("", "-m", "skerry.spconv", "absent.py").stderr
