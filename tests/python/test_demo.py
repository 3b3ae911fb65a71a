"""The program of `make demo`, its model, and the command that trains it."""

import subprocess
import sys

import numpy as np
import pytest

import skerry as sk
import towns

Image = pytest.importorskip("PIL.Image")


@pytest.fixture(scope="module")
def model(root):
    return root / "examples/lidar/street_unet.safetensors"


@pytest.fixture
def demo(run_example, tmp_path):
    def labels(*arguments):
        done = run_example("label_scan", "--runs=1", "--labels=out.u8", *arguments)
        assert done.returncode == 0, done.stderr
        return np.fromfile(tmp_path / "out.u8", np.uint8)

    return labels


def ious(labels, truth):
    labels, truth = labels[truth != 255], truth[truth != 255]
    both = [np.sum((labels == c) & (truth == c)) for c in range(4)]
    return np.divide(both, [max(np.sum((labels == c) | (truth == c)), 1) for c in range(4)])


def test_it_labels_and_draws_a_simulated_town(demo, model, tmp_path):
    assert model.stat().st_size <= 2_000_000
    xyz, truth = towns.simulate(1)
    xyz[0] = np.nan
    xyz.tofile(tmp_path / "scan.bin")
    labels = demo("scan.bin", "--columns=3")
    assert labels[0] == sk.UNLABELLED
    assert np.mean(labels == truth) > 0.9
    np.testing.assert_array_equal(labels, sk.Network.load(model).label(xyz))
    assert len(Image.open(tmp_path / "build/birds_eye.png").getcolors()) >= 5
    assert np.mean(demo("scan.bin", "--columns=3", "--precision=int8") == labels) > 0.99


@pytest.mark.parametrize("name", ["town", "highway"])
def test_real_scans_in_float32_and_in_int8(name, model, real_scan):
    net = sk.Network.load(model)
    voxels = [net.voxelize(towns.simulate(seed)[0]) for seed in range(3)]
    small = net.quantized((v.features, v.coords, v.shape) for v in voxels)
    xyz = np.fromfile(real_scan(f"labelled/{name}.bin"), "f4").reshape(-1, 4)[:, :3]
    truth = np.fromfile(real_scan(f"labelled/{name}.u8"), np.uint8)
    labels, from_int8 = np.asarray(net.label(xyz)), np.asarray(small.label(xyz))
    scores = ious(labels, truth)
    assert scores[0] > 0.9
    assert scores.mean() > 0.55
    assert np.mean(from_int8 == labels) > 0.99
    assert abs(ious(from_int8, truth).mean() - scores.mean()) < 0.01


def test_the_flags_of_seconds_backbone_still_run_it(run_example, backbone, points, tmp_path):
    points.tofile(tmp_path / "scan.bin")
    backbone("scan.bin", "--max-points=5", "--output=a.bin")
    run_example("label_scan", "scan.bin", "--runs=1", "--max-points=5", "--output=b.bin")
    assert (tmp_path / "a.bin").read_bytes() == (tmp_path / "b.bin").read_bytes() != b""


@pytest.mark.slow
def test_a_short_training_gives_a_model_that_the_demo_runs(demo, root, tmp_path):
    pytest.importorskip("tqdm")
    command = [sys.executable, root / "examples/train_demo.py", "mine.safetensors", "--steps=30"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    xyz, truth = towns.simulate(1)
    xyz.tofile(tmp_path / "scan.bin")
    assert ious(demo("scan.bin", "--columns=3", "--model=mine.safetensors"), truth)[0] > 0.6
