"""The program of `make demo`, its models, and the commands that train them."""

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


@pytest.fixture(scope="module")
def detector(root):
    return root / "examples/lidar/street_detector.safetensors"


def street(seed):
    """With an intensity, as the detector's scans have."""
    return np.pad(towns.simulate(seed)[0], ((0, 0), (0, 1)))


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


def test_it_sums_up_in_a_few_lines_and_draws_the_boxes(run_example, detector, tmp_path):
    street(1).tofile(tmp_path / "scan.bin")
    count = len(sk.Network.load(detector).detect(street(1)))
    lines = run_example("label_scan", "scan.bin", "--runs=1").stdout.splitlines()
    assert len(lines) == 5
    assert lines[3].startswith("boxes, in float32")
    assert lines[3].endswith(f": vehicle {count}")
    is_white = (np.asarray(Image.open(tmp_path / "build/birds_eye.png")) == 240).all(2)
    outlines, legend, scale_bar = is_white[:, :1200], is_white[:200, 1200:], is_white[-20:, 1200:]
    assert min(outlines.sum(), legend.sum(), scale_bar.sum()) > 300
    own = run_example("label_scan", "scan.bin", "--runs=1", f"--model={detector}", "--profile")
    assert "decode_centers" in own.stdout
    assert "labels, in" not in own.stdout
    refused = run_example("label_scan", f"--model={detector}", "--labels=out.u8")
    assert "the model is a detector" in refused.stderr
    assert not (tmp_path / "out.u8").exists()


def test_the_cpp_example_prints_the_boxes_of_detect(run_example, detector, tmp_path):
    street(2).tofile(tmp_path / "scan.bin")
    found = sk.Network.load(detector).detect(street(2))
    rows = np.loadtxt(run_example("detect_boxes", detector, "scan.bin").stdout.splitlines()[1:])
    expected = np.column_stack([found.labels, found.scores, found.boxes])
    np.testing.assert_allclose(rows, expected, atol=1e-3)


def test_the_detector_finds_simulated_vehicles(detector):
    points, labels, boxes = towns.simulate_with_boxes(1)
    found = sk.Network.load(detector).detect(street(1))
    assert np.mean(np.asarray(sk.box_iou(found.boxes, boxes)).max(1) > 0.5) > 0.7
    assert np.mean(np.asarray(sk.points_in_boxes(points[labels == 1], found.boxes)) >= 0) > 0.7


@pytest.mark.parametrize("name", ["town", "highway"])
def test_the_detector_on_real_scans_in_float32_and_in_int8(name, detector, real_scan):
    net = sk.Network.load(detector)
    points = np.fromfile(real_scan(f"labelled/{name}.bin"), "f4").reshape(-1, 4)
    truth = np.fromfile(real_scan(f"labelled/{name}.u8"), np.uint8)
    for own in (net, net.quantized([street(seed) for seed in range(3)])):
        is_inside = np.asarray(sk.points_in_boxes(points, own.detect(points).boxes)) >= 0
        assert np.mean(is_inside[truth == 1]) > 0.35
        assert np.mean(truth[is_inside & (truth != 255)] == 1) > 0.6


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


@pytest.mark.slow
def test_a_short_training_gives_a_detector(root, tmp_path):
    pytest.importorskip("tqdm")
    command = [sys.executable, root / "examples/train_detector.py", "mine.safetensors", "--steps=3"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    net = sk.Network.load(tmp_path / "mine.safetensors")
    assert net.scan.classes == ["vehicle"]
    assert net.detect(street(1)).boxes.shape[1] == 7
