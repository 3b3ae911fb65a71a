"""A Network's file, and all that releases have stored with one in it."""

import gzip
import io
import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import skerry as sk
import skerry.onnx
import skerry.torch as skt
from networks import error_of, scan_network, small_unet, sparse_input

STORED = Path(__file__).parent / "stored"
CASE = dict(np.load(STORED / "graph_1_case.npz"))
NAMES = ["rows", "sparse", "map", "global"]


@pytest.fixture(scope="module")
def model():
    return small_unet()


@pytest.fixture(scope="module")
def net(model):
    return skt.export(model, sparse_input())


def assert_as_stored(results, names=NAMES):
    for name, result in zip(names, results, strict=True):
        assert error_of(getattr(result, "features", result), torch.from_numpy(CASE[name])) < 1e-6


def test_a_graph_of_version_1_builds():
    tensors = dict(np.load(STORED / "graph_1_tensors.npz"))
    built = sk.Network.from_graph((STORED / "graph_1.json").read_text(), tensors)
    for net in built, sk.Network.from_bytes(built.to_bytes()):
        assert_as_stored(net(CASE["features"], CASE["coords"], None, 2).values())


def test_a_file_of_version_1_without_a_grid_opens():
    net = sk.Network.load(STORED / "network_1_edgeless.safetensors")
    outputs = net(CASE["features"], CASE["edgeless_coords"])
    assert_as_stored(outputs.values(), ["gated", "grown"])
    assert np.array_equal(outputs["grown"].coords, CASE["grown_coords"])


def test_an_onnx_node_of_version_1_runs():
    pytest.importorskip("onnxruntime")
    session = skerry.onnx.session(STORED / "node_1.onnx")
    given = {name: CASE[name] for name in ("features", "coords")}
    assert_as_stored(session.run(["rows", "sparse.features", "map", "global"], given))


@pytest.mark.needs(torch="2.9")
def test_a_program_and_a_module_of_version_1_run():
    given = [torch.from_numpy(CASE[name]) for name in ("features", "coords")]
    program = io.BytesIO(gzip.decompress((STORED / "program_1.pt2.gz").read_bytes()))
    assert_as_stored(torch.export.load(program).module()(*given))
    module = pickle.loads(gzip.decompress((STORED / "network_module_1.pkl.gz").read_bytes()))
    assert_as_stored(module(*given, batch_size=2).values())


def test_any_changed_bit_is_noticed():
    whole = sk.Network.load(STORED / "network_1_int8.safetensors").to_bytes()
    random = np.random.default_rng(0)
    for place in random.choice(len(whole), 400, replace=False):
        damaged = bytearray(whole)
        damaged[place] ^= 1 << random.integers(8)
        with pytest.raises(ValueError, match="Network"):
            sk.Network.from_bytes(bytes(damaged))


def test_any_safetensors_tool_opens_the_file(model, net, tmp_path):
    safetensors = pytest.importorskip("safetensors")
    classes = ['a "quoted"\nname', "道路", "\\", "{}", "e"]
    net.with_scan(0.1, fields=[*"abcdefgh"], classes=classes).save(tmp_path / "model")
    with safetensors.safe_open(tmp_path / "model", "pt") as file:
        assert file.metadata()["format_version"] == "2"
        assert json.loads(file.metadata()["graph"])["outputs"][0]["name"] == "output"
        weight = file.get_tensor("conv_input.0.weight")
    assert torch.equal(weight, model.conv_input[0].weight.movedim(0, -1))
    assert sk.Network.load(tmp_path / "model").scan.classes == classes


@pytest.mark.parametrize("name", ["float32", "int8"])
@pytest.mark.parametrize("version", [1, 2])
def test_files_of_each_version_open(version, name):
    net = sk.Network.load(STORED / f"network_{version}_{name}.safetensors")
    case = np.load(STORED / "network_1_case.npz")
    voxels = net.voxelize(case["points"])
    output = net(voxels.features, voxels.coords, voxels.shape)["output"]
    assert error_of(output, torch.from_numpy(case[name])) < 1e-5
    assert (net.precision.name, net.scan.classes) == (name, ["a", "b", "c"])


def test_saving_over_a_file_keeps_its_mode_and_its_links(net, tmp_path):
    (tmp_path / "model").touch(0o600)
    (tmp_path / "latest").symlink_to("model")
    net.save(tmp_path / "latest")
    assert (tmp_path / "latest").is_symlink()
    assert (tmp_path / "model").read_bytes() == net.to_bytes()
    assert (tmp_path / "model").stat().st_mode & 0o777 == 0o600


def test_names_from_a_file_are_shown_as_text():
    net = scan_network(
        classes=["\x1b[2J", "\x9b2J", "\u202eab", "道路", "e"], codes=[2, 1, 6, 5, 1]
    )
    assert r"0 \x1b[2J, 1 \x9b2J, 2 \u202eab, 3 道路" in str(net)
    assert sk.Network.from_bytes(net.to_bytes()).scan.codes == [2, 1, 6, 5, 1]


def test_a_damaged_file_is_named(net, tmp_path):
    path = tmp_path / "model.safetensors"
    path.write_bytes(net.to_bytes()[:-7])
    with pytest.raises(ValueError, match=r"model\.safetensors: is cut short"):
        sk.Network.load(path)


def test_inspect_prints_the_graph_after_each_pass(net, tmp_path):
    net.save(tmp_path / "model")
    command = [sys.executable, "-m", "skerry", "inspect", "--passes", tmp_path / "model"]
    shown = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    tables = dict(part.split("\n", 1) for part in shown.split("== ")[1:])
    assert "conv+batch_norm" not in tables["share rulebooks"]
    assert "conv+batch_norm" in tables["fold affines"]
    assert "conv+batch_norm+relu" not in tables["fold affines"]
    assert "conv+batch_norm+relu" in tables["fuse chains"]
