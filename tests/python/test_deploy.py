"""Weights trained in PyTorch give the same results in C++."""

import re
import subprocess
import sys

import numpy as np
import pytest
import torch

import skerry as sk
import skerry.spconv.pytorch as spconv
from spconv_models import SECOND_BOUNDS, SECOND_SHAPE, SECOND_VOXEL, Second

save_file = pytest.importorskip("safetensors.torch").save_file


def voxels_of(points, **caps):
    voxels = sk.voxelize(points, SECOND_VOXEL, SECOND_BOUNDS, **caps)
    features, coords = (torch.from_dlpack(part) for part in (voxels.features, voxels.coords))
    return spconv.SparseConvTensor(features, coords, SECOND_SHAPE, 1)


@pytest.fixture(scope="module")
def model(points):
    """With the batch statistics of the scan, so that every layer's output matters."""
    torch.manual_seed(0)
    model = Second(spconv)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm1d):
            module.momentum = 1.0
            torch.nn.init.uniform_(module.weight, 0.5, 1.5)
            torch.nn.init.uniform_(module.bias, -0.5, 0.5)
    model(voxels_of(points))
    return model.eval().requires_grad_(False)


def as_in_a_detector(state):
    return {f"backbone_3d.{key}": value for key, value in state.items()} | {
        "global_step": torch.zeros(1, dtype=torch.int64),
        "dense_head.conv_cls.weight": torch.zeros(18, 512, 1, 1),
    }


def as_in_spconv_1(state):
    return {
        key: value.permute(1, 2, 3, 4, 0).contiguous() if value.ndim == 5 else value
        for key, value in state.items()
    }


@pytest.mark.parametrize(
    ("store", "caps"),
    [
        (dict, {}),
        (as_in_a_detector, {"max_points_per_voxel": 1, "max_voxels": 3000}),
        (as_in_spconv_1, {}),
    ],
)
def test_the_backbone_reproduces_the_model(store, caps, model, backbone, points, tmp_path):
    points.tofile(tmp_path / "scan.bin")
    save_file(store(model.state_dict()), tmp_path / "w.safetensors", metadata={"format": "pt"})
    flags = ["--max-points=1", "--max-voxels=3000"] if caps else []
    done = backbone("scan.bin", "--weights", "w.safetensors", "--output", "out.bin", *flags)
    assert done.returncode == 0, done.stderr

    rows = np.fromfile(tmp_path / "out.bin", np.float32).reshape(-1, 131)
    expected = model(voxels_of(points, **caps))
    np.testing.assert_array_equal(rows[:, :3], expected.indices[:, 1:])
    features = expected.features.numpy()
    assert np.linalg.norm(rows[:, 3:] - features) < 1e-5 * np.linalg.norm(features)


def test_bad_weights_are_named(model, backbone, tmp_path):
    path = tmp_path / "w.safetensors"

    def error():
        done = backbone("--weights", path.name)
        assert (done.returncode, done.stdout) == (1, "")
        return done.stderr.removeprefix("lidar_backbone: w.safetensors: ")

    assert error().startswith("No such file")
    state = as_in_a_detector(model.state_dict())
    torch.save(state, path)
    assert error().startswith("is a torch.save")
    key = "backbone_3d.conv3.1.1.running_var"
    save_file(state | {key: torch.ones(32)}, path)
    assert error().startswith(f"'{key}' must have shape [64], got [32]")
    del state[key]
    save_file(state, path)
    assert error().startswith(f"'{key}' is missing")
    path.write_bytes(path.read_bytes()[:-100_000])
    assert error().startswith("is cut short")


@pytest.mark.parametrize("page", ["deploy.md", "layers.md"])
@pytest.mark.slow
def test_the_manual_prints_the_same_in_both_languages(page, root, build, tmp_path):
    def run(*command):
        return subprocess.run(
            command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True
        ).stdout

    def code(language, name=page):
        text = (root / "docs" / name).read_text("utf-8")
        return "".join(re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE))

    (tmp_path / "infer.cc").write_text(code("cpp"))
    (tmp_path / "CMakeLists.txt").write_text(code("cmake", "deploy.md"))
    run("cmake", "--install", build, "--prefix", tmp_path / "prefix")
    run("cmake", "-G", "Ninja", "-B", "build", f"-DCMAKE_PREFIX_PATH={tmp_path / 'prefix'}")
    run("cmake", "--build", "build")

    expected = np.array(run(sys.executable, "-c", code("python")).split(), float)
    assert expected.size == 4
    np.testing.assert_allclose(np.array(run("build/infer").split(), float), expected, atol=1e-5)
