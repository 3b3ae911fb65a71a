"""A Network under torch.compile and torch.export, and in ONNX Runtime."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

import skerry.onnx
import skerry.spconv.pytorch as spconv
import skerry.torch as skt
from networks import error_of, small_unet, sparse_input, trained

onnx = pytest.importorskip("onnx")


class Backbone(nn.Module):
    def __init__(self):
        super().__init__()
        self.unet = small_unet()
        self.down = trained(spconv.SparseSequential(spconv.SparseConv3d(8, 6, 3, 2, 1), nn.ReLU()))

    def forward(self, x):
        coarse = self.down(x)
        return {"scores": self.unet(x), "coarse": coarse, "map": coarse.dense().flatten(1, 2)}


class Detector(nn.Module):
    def __init__(self, backbone, batch_size):
        super().__init__()
        self.backbone, self.batch_size = backbone, batch_size
        torch.manual_seed(0)
        self.head = nn.Conv2d(36, 3, 3, padding=1)

    def forward(self, features, coords):
        found = self.backbone(features, coords, batch_size=self.batch_size)
        coarse = found["coarse"]
        return (
            self.head(found["map"]),
            found["scores"].softmax(1),
            coarse.features * 2,
            coarse.coords,
        )


@pytest.fixture(scope="module")
def backbone():
    return Backbone().eval()


@pytest.fixture(scope="module")
def net(backbone):
    return skt.export(backbone, sparse_input())


@pytest.fixture(params=[2, None])
def detector(request, net):
    return Detector(skt.Network(net), request.param).eval().requires_grad_(False)


def arguments(sites=300):
    x = sparse_input(sites, seed=sites)
    return x.features, x.indices


def check(run, backbone, detector):
    for sites in (200, 750, 31):
        with torch.no_grad():
            found = backbone(sparse_input(sites, seed=sites))
        coarse = found["coarse"]
        expected = (
            detector.head(found["map"]),
            found["scores"].softmax(1),
            coarse.features * 2,
            coarse.indices,
        )
        for actual, right in zip(run(*arguments(sites)), expected, strict=True):
            assert error_of(actual, right) < 1e-5


def test_the_module_survives_copies(backbone, detector):
    for module in (detector, copy.deepcopy(detector), pickle.loads(pickle.dumps(detector))):
        check(module, backbone, detector)


@pytest.mark.slow
def test_it_compiles_to_one_graph_for_any_number_of_sites(backbone, detector):
    graphs = []

    def record(graph, _):
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    check(torch.compile(detector, backend=record, fullgraph=True, dynamic=True), backbone, detector)
    assert [graph.code.count("skerry.network") for graph in graphs] == [1]
    check(torch.compile(detector, backend="aot_eager", fullgraph=True), backbone, detector)


@pytest.mark.slow
def test_an_exported_program_runs_in_another_process(backbone, detector, tmp_path):
    sites = torch.export.Dim("sites")
    program = torch.export.export(detector, arguments(), dynamic_shapes=({0: sites}, {0: sites}))
    check(program.module(), backbone, detector)
    if detector.batch_size is None:
        return
    torch.export.save(program, tmp_path / "program.pt2")
    torch.save((arguments(90), detector(*arguments(90))), tmp_path / "case.pt")
    script = """import torch, skerry.torch
given, expected = torch.load("case.pt")
torch.testing.assert_close(torch.export.load("program.pt2").module()(*given), expected)"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


@pytest.mark.slow
def test_the_op_is_well_formed(net):
    module = skt.Network(net)
    given = (module.file, *arguments(), module.shape, None, module._results)
    torch.library.opcheck(torch.ops.skerry.network, given)


@pytest.mark.slow
def test_a_detector_is_one_onnx_file_that_needs_no_pytorch(backbone, detector, tmp_path):
    skt.export_onnx(detector, arguments(), tmp_path / "detector.onnx")
    assert [path.name for path in tmp_path.iterdir()] == ["detector.onnx"]
    assert [node.domain for node in onnx.load(tmp_path / "detector.onnx").graph.node].count(
        "skerry"
    ) == 1
    session = skerry.onnx.session(tmp_path / "detector.onnx")
    check(
        lambda x, at: session.run(None, {"features": x.numpy(), "coords": at.numpy()}),
        backbone,
        detector,
    )
    script = """import sys, numpy as np, skerry.onnx
given = {"features": np.ones((1, 8), "f4"), "coords": np.array([[1, 2, 2, 2]], "i4")}
assert skerry.onnx.session("detector.onnx").run(None, given)[0].shape == (2, 3, 7, 8)
assert "torch" not in sys.modules"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_a_network_alone_as_an_onnx_model(net):
    model = skerry.onnx.to_model(net, shape_as_input=True)
    onnx.checker.check_model(model)
    session = skerry.onnx.session(model.SerializeToString())
    names = [output.name for output in session.get_outputs()]
    assert names == ["scores", "coarse.features", "coarse.coords", "map"]
    for sites in (500, 0):
        features, coords = (part.numpy() for part in arguments(sites))
        given = {"features": features, "coords": coords, "shape": np.array([20, 20, 20])}
        found = net(*given.values())
        expected = found["scores"], found["coarse"].features, found["coarse"].coords, found["map"]
        for actual, right in zip(session.run(None, given), expected, strict=True):
            np.testing.assert_array_equal(actual, right)


def test_errors_cross_onnx_runtime(net):
    model = skerry.onnx.to_model(net)
    given = {"features": np.ones((1, 8), "f4"), "coords": np.array([[0, 99, 0, 0]], "i4")}
    with pytest.raises(Exception, match="outside shape"):
        skerry.onnx.session(model.SerializeToString()).run(None, given)
    file = model.graph.initializer[0]
    file.raw_data = file.raw_data.replace(b"conv", b"cone")
    with pytest.raises(Exception, match="its op 'cone' is unknown"):
        skerry.onnx.session(model.SerializeToString())


def test_a_state_dict_holds_the_network(net):
    other = skt.export(spconv.SubMConv3d(8, 3, 3).eval(), sparse_input())
    a, b = (nn.Sequential(skt.Network(network)) for network in (net, other))
    b.load_state_dict(a.state_dict())
    for tensor in b.state_dict().values():
        tensor.zero_()
    assert torch.equal(b[0](*arguments())["scores"], a[0](*arguments())["scores"])
    b.load_state_dict({})  # As a release whose state dicts were empty saved it.
    emptied = a.state_dict()
    emptied.clear()
    with pytest.raises(RuntimeError, match="Missing key"):
        b.load_state_dict(emptied)
