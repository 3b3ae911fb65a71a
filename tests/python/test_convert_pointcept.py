"""`skerry convert`, on a stand-in for Pointcept. `make sweep-pointcept` runs the real one."""

import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import skerry as sk
from scan_runs import skerry_run
from skerry.convert._convert import convert
from skerry.convert._pointcept.segmentor import InFloat32, build
from sweep_pointcept import write_ply

COLUMNS = ["x", "y", "z", "red", "green", "blue"]
GRID = {"type": "GridSample", "grid_size": 0.25}
ROOM = [
    {"type": "CenterShift", "apply_z": True},
    GRID,
    {"type": "CenterShift", "apply_z": False},
    {"type": "NormalizeColor"},
]


@pytest.fixture(scope="module", autouse=True)
def _stand_in():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sk, "install", lambda only=None: None)
        patch.syspath_prepend(Path(__file__).with_name("stand_in_pointcept"))
        yield
    for name in [name for name in sys.modules if name.partition(".")[0] == "pointcept"]:
        del sys.modules[name]


def scan(seed, count, size=1):
    random = np.random.default_rng(seed)
    places = random.normal([30, -7, 2], np.multiply([1.5, 1, 0.2], size), (count, 3))
    return np.hstack([places, random.integers(0, 256, (count, 3))]).astype("<f4")


def write_files(folder, transforms=ROOM, **backbone):
    backbone = {"type": "PointTransformerV3", "in_channels": 6, "enable_flash": True} | backbone
    collect = {"type": "Collect", "feat_keys": ("coord", "color")}
    data = {"names": ["floor", "wall", "chair"]}
    data["val"] = {"type": "Rooms", "transform": [*transforms, collect]}
    model = {"type": "DefaultSegmentorV2", "backbone": backbone}
    (folder / "model.py").write_text(f"model = {model}\ndata = {data}")
    torch.manual_seed(0)
    model, pipeline, _ = build(folder / "model.py")
    weights = {f"module.{name}": own for name, own in model.state_dict().items()}
    torch.save({"state_dict": weights}, folder / "model.pth")
    write_ply(folder / "room.ply", scan(0, 900), COLUMNS)
    return model, pipeline, (folder / "model.py", folder / "model.pth", folder / "room.ply")


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    model, pipeline, paths = write_files(tmp_path_factory.mktemp("model"))
    return model, pipeline, *convert(*paths)


# A single point, fewer than a patch, and a scan whose curves are deeper than the example's.
@pytest.mark.parametrize(("count", "size"), [(1, 1), (30, 1), (2000, 5)])
def test_the_scores_and_labels_are_the_models(converted, count, size):
    model, pipeline, network, _ = converted
    points = scan(1, count, size)
    given = pipeline.input_for(points)
    with torch.no_grad(), InFloat32():
        right = model(dict(given))["seg_logits"]
    coords = torch.nn.functional.pad(given["grid_coord"], (1, 0)).int()
    np.testing.assert_allclose(network(given["feat"], coords)["seg_logits"], right, atol=1e-4)
    voxels = network.voxelize(points)
    by_cell = dict(zip(map(tuple, coords.tolist()), right.argmax(1).tolist(), strict=True))
    cells = np.asarray(voxels.coords)[np.asarray(voxels.point_to_voxel)].tolist()
    assert np.asarray(network.label(points)).tolist() == [by_cell[tuple(own)] for own in cells]


def test_the_settings_survive_a_file_and_int8_keeps_its_budget(converted):
    *_, network, notes = converted
    assert any("shuffles" in note for note in notes)
    again, points = pickle.loads(pickle.dumps(network)), scan(2, 1500)
    assert (again.scan.classes, again.scan.columns) == (["floor", "wall", "chair"], COLUMNS)
    assert np.array_equal(again.label(points), network.label(points))
    voxels, small = network.voxelize(points), network.quantized([scan(0, 900)], budget=0.05)
    right, own = (
        np.asarray(n(voxels.features, voxels.coords)["seg_logits"]) for n in (network, small)
    )
    assert 0 < np.linalg.norm(own - right) < 0.06 * np.linalg.norm(right)


def test_a_large_scan_is_labelled_in_blocks_and_a_survey_is_refused(converted, tmp_path):
    converted[2].save(tmp_path / "model.safetensors")
    write_ply(tmp_path / "hall.ply", scan(3, 3000, 6), COLUMNS)
    start, model = (tmp_path / "hall.ply", "-o"), tmp_path / "model.safetensors"
    status, said = skerry_run(*start, tmp_path / "out.npy", "--tile-size", 1000, model=model)
    assert (status, "blocks of that size, which overlap by 2 m" in said) == (0, True), said
    status, said = skerry_run(*start, tmp_path / "survey", "--survey", model=model)
    assert (status, "the corner of the whole scan" in said) == (1, True), said


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"enable_rpe": True}, "enable_rpe"),
        ({"type": "Fork"}, "the network is not the model"),
        ({"transforms": [{"type": "RandomScale"}, GRID]}, "RandomScale"),
        ({"transforms": []}, "no GridSample"),
    ],
)
def test_what_has_no_rule_is_refused_with_its_cause(tmp_path, changes, cause):
    with pytest.raises(ValueError, match=cause):
        convert(*write_files(tmp_path, **changes)[2])
