"""`skerry convert`, on a stand-in for mmdetection3d. `make sweep-mmdet3d` runs the real one."""

import gc
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import skerry as sk
from skerry.convert import _convert
from skerry.convert._convert import convert, load_source
from skerry.convert._matching import is_among
from skerry.convert._source import Found
from skerry.torch._export.recorder import Recorder
from sweep_mmdet3d import seed

RANGE = [-8, -9.6, -3, 17.6, 9.6, 1]
LOADER = {"type": "LoadPointsFromFile", "load_dim": 5, "use_dim": [0, 1, 2, 3, 4]}
SWEEPS = {"type": "LoadPointsFromMultiSweeps", "use_dim": [0, 1, 2, 4]}
FILTER = {"type": "PointsRangeFilter", "pcd_range": [-8, -9.6, -3, 15, 9.6, 1]}
PIPELINE = [LOADER, SWEEPS, {"type": "MultiScaleFlipAug3D", "transforms": [FILTER]}]
ANCHORS = {
    "type": "Anchor3DHead",
    "levels": 1,
    "nms_pre": 150,
    "score_thr": 0.1,
    "nms_thr": 0.2,
    "use_rotate_nms": True,
    "max_num": 90,
}
CENTRES = {
    "type": "CenterHead",
    "nms_type": "rotate",
    "min_radius": [4, 0.85],
    "score_threshold": 0.11,
    "nms_thr": 0.2,
    "pre_max_size": 70,
    "post_max_size": 40,
    "post_center_limit_range": [-6, -8, -5, 14, 8, 5],
}


def model_of(head, encoder="HardSimpleVFE", prefix="", **pillars):
    size = [0.4, 0.4, 4 if pillars else 1]
    parts = {
        "voxel_encoder": {"type": encoder},
        "middle_encoder": {"type": "SparseEncoder", "sparse_shape": [5, 48, 64]},
        "backbone": {"type": "Pyramid", "levels": head.get("levels", 1)},
        "bbox_head": head,
    }
    if pillars:
        own = {"type": "PillarFeatureNet", "voxel_size": size, "point_cloud_range": RANGE}
        parts["voxel_encoder"] = own | pillars
        parts["middle_encoder"] = {"type": "PointPillarsScatter", "output_shape": [48, 64]}
    voxels = {
        "voxel_size": size,
        "point_cloud_range": RANGE,
        "max_num_points": 3,
        "max_voxels": (9, 1800),
    }
    return {"type": "Detector", "voxel_layer": voxels} | {
        prefix + key: own for key, own in parts.items()
    }


MODELS = {
    "second": model_of(ANCHORS),
    "legacy pillars on a pyramid": model_of(
        ANCHORS | {"levels": 2, "use_rotate_nms": False}, prefix="pts_", legacy=True
    ),
    "centres on voxels": model_of(CENTRES, prefix="pts_"),
    "circles on pillars with a range of their own": model_of(
        CENTRES | {"nms_type": "circle"}, legacy=False, point_cloud_range=[0, -40, -5, 70, 40, 3]
    ),
}


@pytest.fixture(scope="module", autouse=True)
def _stand_in():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sk, "install", lambda: None)
        patch.syspath_prepend(Path(__file__).with_name("stand_in_mmdet3d"))
        yield
    for name in [name for name in sys.modules if name.partition(".")[0] in ("mmdet3d", "mmengine")]:
        del sys.modules[name]


def scan(seed):
    """Some of it lies outside the range, and some on the filter's very edge."""
    points = np.random.default_rng(seed).normal(
        [5, 0, -1, 0.5, 0.2], [6, 5, 0.7, 0.2, 0.1], (4000, 5)
    )
    points[:20, 0] = 15
    return points.astype(np.float32)


def write_config(folder, model, pipeline=PIPELINE, classes=("car", "truck", "bus")):
    dataset = {"dataset": {"pipeline": pipeline, "metainfo": {"classes": classes}}}
    (folder / "model.py").write_text(f"model = {model}\ntest_dataloader = {{'dataset': {dataset}}}")
    return folder / "model.py"


def converted(config, is_seeded=True):
    source, example = load_source(config), config.with_name("scan.npy")
    np.save(example, scan(0))
    if is_seeded:
        seed(source, scan(0), candidates=100)
    torch.save({"state_dict": source.model.state_dict()}, config.with_suffix(".pth"))
    return source, *convert(config, config.with_suffix(".pth"), example)


@pytest.mark.parametrize("name", MODELS)
def test_the_network_finds_the_models_boxes(tmp_path, name):
    source, network, notes = converted(write_config(tmp_path, MODELS[name]))
    found = network.detect(scan(1))
    own = Found(*map(torch.from_dlpack, (found.boxes, found.scores, found.labels)))
    with torch.no_grad():
        right = source.run(scan(1))
    assert len(own.scores) == len(right.scores) > 10
    assert is_among(right, own, 1e-3).all()
    assert list(network.scan.columns) == ["x", "y", "z", "intensity", "timestamp"]
    assert "intensity" not in network.scan.used_columns
    assert list(network.scan.classes) == ["car", "truck", "bus"]
    assert any("sweeps" in note for note in notes)


def test_the_model_runs_without_the_memory_of_earlier_stages(tmp_path, monkeypatch):
    pool, held = sk.find_device("cpu").pool, []

    def compare(*_):
        reserved = pool.stats().bytes_reserved
        pool.trim()
        records = sum(type(own) is Recorder for own in gc.get_objects())
        held.append((reserved - pool.stats().bytes_reserved, records - earlier))

    monkeypatch.setattr(_convert, "compare", compare)
    gc.collect()
    earlier = sum(type(own) is Recorder for own in gc.get_objects())
    converted(write_config(tmp_path, MODELS["second"]))
    assert held == [(0, 0)] * 2


SECOND = MODELS["second"]
FLIPS = {"type": "MultiScaleFlipAug3D", "transforms": [], "flip": True}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (
            {"model": model_of(ANCHORS, "SaturatingVFE")},
            r"not the model.*voxel_encoder \(Saturating",
        ),
        ({"model": model_of(ANCHORS, legacy=False, voxel_size=[1, 1, 4])}, "voxel_size is not"),
        ({"model": SECOND | {"img_backbone": {"type": "ResNet"}}}, "camera images"),
        ({"model": SECOND | {"roi_head": {"type": "Second"}}}, "only one-stage"),
        ({"pipeline": [LOADER, FLIPS]}, "flipped or scaled copies"),
        ({"pipeline": [LOADER, {"type": "PointSample"}]}, "PointSample cannot be converted"),
        ({"pipeline": [LOADER | {"norm_intensity": True}]}, "turn norm_intensity off"),
        ({"classes": ["car"]}, r"3 classes, .*\['car'\].* before it can: voxel_encoder"),
    ],
)
def test_what_would_be_misread_is_refused(tmp_path, change, cause):
    with pytest.raises(ValueError, match=cause):
        converted(write_config(tmp_path, **{"model": SECOND} | change), is_seeded=False)
