"""`skerry exec` and `sk.install()`. Both change the whole process, so each case has its own."""

import json
import os
import textwrap
from pathlib import Path

import pytest
import torch

import skerry as sk
from processes import python
from skerry import _cuda_on_cpu, _drop_ins

NOTICE = '"cuda" means the CPU'
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}

pytestmark = pytest.mark.slow


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))


def with_path(folder):
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.getenv("PYTHONPATH")]))}


def execute(*arguments, **environment):
    return python("-m", "skerry", "exec", *map(str, arguments), **environment)


@pytest.mark.parametrize("start", [["shows.py"], ["-O", "-m", "shows"]])
def test_a_program_sees_what_it_sees_under_python(tmp_path, monkeypatch, start):
    shows = """
        import json, sys
        heavy = sorted({"skerry", "numpy", "torch"} & set(sys.modules))
        own = sys.modules["sitecustomize"].MARK
        print(json.dumps([sys.argv, __name__, sys.path, sys.flags.optimize, heavy, own]))
        sys.exit(7)
    """
    write(tmp_path, {"shows.py": shows, "site/sitecustomize.py": "MARK = 'own'"})
    monkeypatch.chdir(tmp_path)
    arguments, environment = [*start, "--only", "-h", "-I", "a b"], with_path(tmp_path / "site")
    plain, own = python(*arguments, **environment), execute(*arguments, **environment)
    assert (own.returncode, own.stdout, own.stderr) == (7, plain.stdout, "")
    assert json.loads(own.stdout)[-2:] == [[], "own"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "name a script"),
        (["--only", "spconv,tensorflow", "a.py"], "--only takes names from spconv, "),
        (["-X", "dev", "-uI", "a.py"], "with -uI, Python would start without the drop-ins"),
    ],
)
def test_a_wrong_command_is_refused(arguments, cause):
    done = execute(*arguments)
    assert done.returncode == 2
    assert cause in done.stderr


def test_install_lists_the_names_that_it_knows():
    with pytest.raises(ValueError, match=r"spconv, .*cuda, got 'spconv2'"):
        sk.install(only=["spconv2"])
    assert all(f"'{name}'" in sk.install.__doc__ for name in _drop_ins.DROP_INS)


def test_install_reaches_children_and_yields_to_a_real_torch_scatter(tmp_path):
    main = """
        import importlib.util, multiprocessing, subprocess, sys

        def names():
            import spconv, torch_scatter.inner
            unchosen = importlib.util.find_spec("torchsparse")
            return spconv.__name__, torch_scatter.inner.WHOSE, unchosen

        if __name__ == "__main__":
            import skerry as sk
            path = list(sys.path)
            sk.install(only=["spconv", "torch_scatter"])
            assert sys.path == path and "skerry.spconv" not in sys.modules
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                assert pool.apply(names) == names() == ("skerry.spconv", "real", None)
            check = "import cumm; assert cumm.__name__ == 'skerry.spconv._cumm'"
            subprocess.run([sys.executable, "-c", check], check=True)
            sys.modules["torchsparse"] = sys
            sk.install()
    """
    real = {"torch_scatter/__init__.py": "", "torch_scatter/inner.py": "WHOSE = 'real'"}
    write(tmp_path, {"main.py": main} | real)
    last_line = python(tmp_path / "main.py").stderr.splitlines()[-1]
    assert last_line.startswith("RuntimeError: install: call this before torchsparse is imported")


def test_a_script_finds_the_checkout_that_it_is_in(tmp_path):
    script = "import mmdet3d; print(mmdet3d.WHERE)"
    write(tmp_path, {"tools/demo.py": script, "mmdet3d/__init__.py": "WHERE = 'beside'"})
    assert "No module named 'mmdet3d'" in execute(tmp_path / "tools/demo.py").stderr
    write(tmp_path, {"setup.py": ""})
    assert execute(tmp_path / "tools/demo.py").stdout == "beside\n"


def test_with_a_gpu_nothing_is_redirected(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    before = dict(vars(torch)), dict(vars(torch.cuda)), dict(vars(torch.Tensor))
    _cuda_on_cpu.redirect.__wrapped__()
    for owner, names in zip((torch, torch.cuda, torch.Tensor), before, strict=True):
        assert [name for name in vars(owner) if vars(owner)[name] is not names.get(name)] == []
    assert capsys.readouterr().err == ""


CHECKOUTS = {
    "setup.py": "version = '0.5.2+%s' % commit",
    "pcdet/__init__.py": "from .version import __version__",
    "pcdet/ops/iou3d_nms/utils.py": "from . import iou3d_nms_cuda",
    "pcdet/ops/iou3d_nms/iou3d_nms_cuda.py": "raise ImportError('it was built for a GPU')",
    "pcdet/ops/bev_pool/pool.py": """
        from . import bev_pool_ext
        def pool():
            bev_pool_ext.bev_pool_forward(1)
    """,
    "pcdet/utils.py": """
        import numpy as np
        import SharedArray
        import torch
        @torch.jit.script
        def doubled(x):
            return 2 * x
        def halved(stride):
            return np.round(1 / stride).astype(np.int)
    """,
    "pcdet/needy.py": "import an_ordinary_package",
    "pcdet/datasets/__init__.py": "from .far.far_dataset import FarDataset",
    "pcdet/datasets/far/far_dataset.py": "import far_toolkit\nclass FarDataset: ...",
    "torch_geometric/__init__.py": "",
    "torch_geometric/typing.py": """
        try:
            import torch_scatter
            WITH_TORCH_SCATTER = True
        except ImportError:
            WITH_TORCH_SCATTER = False
    """,
    "mmcv/__init__.py": "",
    "mmdet3d/__init__.py": "from lyft_dataset_sdk.utils import Box",
}


def test_programs_for_a_gpu_and_for_compiled_ops_run_on_the_cpu(tmp_path):
    write(tmp_path, CHECKOUTS)
    program = Path(__file__).with_name("exec_program.py")
    done = execute(program, **with_path(tmp_path), **NO_GPU, SKERRY_TORCHSPARSE_VERSION="2.1")
    assert done.returncode == 0, done.stderr
    assert done.stdout.split() == ["tensors", "tools", "workers", "libraries", "checkouts"]
    assert done.stderr.count(NOTICE) == 1
