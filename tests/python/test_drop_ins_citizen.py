"""What PyTorch does to the layers of each drop-in."""

import copy
import gzip
import io
import pickle

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune
from torch.optim.swa_utils import AveragedModel, update_bn
from torch.utils.checkpoint import checkpoint

import skerry.minkowski as ME
import skerry.spconv.pytorch as spconv
import skerry.torchsparse as ts
from skerry.torchsparse import nn as spnn
from stored_results import FOLDER, cloud, filled, noise

pytestmark = pytest.mark.filterwarnings("error")

COORDS = cloud(60, 3, 3) + torch.IntTensor([0, 3, 3, 3])
FEATURES = noise("features", len(COORDS), 2)
OFFSETS = torch.tensor([[0, 0, 0], [1, 0, -1]])


class Minkowski(nn.Sequential):
    def __init__(self):
        custom = ME.KernelGenerator(
            region_type=ME.RegionType.CUSTOM, region_offsets=OFFSETS, dimension=3
        )
        super().__init__(
            ME.MinkowskiConvolution(2, 4, 3, dimension=3),
            ME.MinkowskiBatchNorm(4),
            ME.MinkowskiReLU(),
            ME.MinkowskiChannelwiseConvolution(4, 2, 2, dimension=3),
            ME.MinkowskiConvolutionTranspose(4, 4, 2, 2, dimension=3),
            ME.MinkowskiInstanceNorm(4),
            ME.MinkowskiConvolution(4, 4, kernel_generator=custom, dimension=3),
            ME.MinkowskiConvolution(4, 3, 1, bias=True, dimension=3),
        )

    def forward(self, features):
        return super().forward(ME.SparseTensor(features, COORDS)).F


class TorchSparse(nn.Sequential):
    def __init__(self):
        super().__init__(
            spnn.Conv3d(2, 4, 3),
            spnn.BatchNorm(4),
            spnn.ReLU(True),
            spnn.Conv3d(4, 4, 2, 2),
            spnn.Conv3d(4, 4, 2, 2, transposed=True),
            spnn.GroupNorm(2, 4),
            spnn.Conv3d(4, 3, 1, bias=True),
            spnn.ToDenseBEVConvolution(3, 2, [6] * 3, bias=True),
        )

    def forward(self, features):
        return super().forward(ts.SparseTensor(features, COORDS))


class Spconv(nn.Sequential):
    def __init__(self):
        first = spconv.SubMConv3d(2, 4, 3, bias=False), nn.BatchNorm1d(4), nn.ReLU()
        super().__init__(
            spconv.SparseSequential(*first),
            spconv.SparseConv3d(4, 4, 2, 2, bias=False, indice_key="key"),
            spconv.SparseBatchNorm(4),
            spconv.SparseInverseConv3d(4, 4, 2, "key"),
            spconv.SubMConv3d(4, 3, 1),
        )

    def forward(self, features):
        return super().forward(spconv.SparseConvTensor(features, COORDS, [6] * 3, 2)).features


@pytest.fixture(params=[Minkowski, TorchSparse, Spconv])
def model(request, monkeypatch):
    monkeypatch.setenv("SKERRY_TORCHSPARSE_VERSION", "2.1")
    return filled(request.param())


def behaviour(model, run=None, dtype=torch.float32):
    """A training step's result and gradient, and then the result in inference."""
    run, features = run or model, FEATURES.to(dtype, copy=True).requires_grad_()
    model.train()
    y = run(features)
    y.backward(noise("grad", *y.shape).to(y.dtype))
    model.eval()
    with torch.no_grad():
        return [y.detach().float(), features.grad.float(), run(features).float()]


def weights(model):
    names = ("kernel", "weight")
    return [(own, name) for own in model.modules() for name in names if name in own._parameters]


def each_weight(change):
    def convert(model):
        for module, name in weights(model):
            change(module, name)
        return model

    return convert


def from_meta(model, assign):
    with torch.device("meta"):
        hollow = type(model)()
    hollow = hollow if assign else hollow.to_empty(device="cpu")
    hollow.load_state_dict(model.state_dict(), assign=assign)
    return hollow


def reloaded(model):
    torch.save(model, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


def averaged(model):
    mean = AveragedModel(model, use_buffers=True)
    for _ in range(2):
        mean.update_parameters(model)
    return mean


CONVERTERS = {
    "sync": nn.SyncBatchNorm.convert_sync_batchnorm,
    "sync and save": lambda model: reloaded(nn.SyncBatchNorm.convert_sync_batchnorm(model)),
    "to_empty": lambda model: from_meta(model, False),
    "assign": lambda model: from_meta(model, True),
    "save": reloaded,
    "average": averaged,
    "channels last": lambda model: model.to(memory_format=torch.channels_last_3d),
    "parametrize": each_weight(
        lambda *own: parametrize.register_parametrization(*own, nn.Identity())
    ),
    "weight_norm": each_weight(parametrizations.weight_norm),
    "prune": each_weight(prune.identity),
}


@pytest.mark.parametrize("name", CONVERTERS)
def test_a_converted_model_behaves_as_before(model, name):
    converted = CONVERTERS[name](copy.deepcopy(model))
    torch.testing.assert_close(behaviour(converted), behaviour(model), atol=2e-4, rtol=2e-4)


def test_a_pruned_weight_is_used_in_inference(model):
    twin = copy.deepcopy(model)
    for pruned, plain in zip(weights(model), weights(twin), strict=True):
        prune.l1_unstructured(*pruned, 0.3)
        with torch.no_grad():
            getattr(pruned[0], f"{pruned[1]}_orig").neg_()
            getattr(*plain).mul_(-getattr(pruned[0], f"{pruned[1]}_mask"))
    torch.testing.assert_close(behaviour(model), behaviour(twin), atol=2e-4, rtol=2e-4)


def test_functional_call_uses_the_given_state(model):
    state, blank = copy.deepcopy(model.state_dict()), type(model)()
    results = behaviour(blank, lambda x: torch.func.functional_call(blank, state, (x,)))
    torch.testing.assert_close([results, state], [behaviour(model), dict(model.state_dict())])


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_keeps_the_gradient(model, reentrant):
    results = behaviour(model, lambda x: checkpoint(model, x, use_reentrant=reentrant))
    torch.testing.assert_close(results[:2], behaviour(model)[:2], atol=2e-4, rtol=2e-4)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16])
def test_other_dtypes_and_autocast(model, dtype):
    twins = [copy.deepcopy(model).to(dtype), copy.deepcopy(model)]
    expected, results = behaviour(model), [behaviour(twins[0], dtype=dtype)]
    if dtype != torch.float64:
        results.append(behaviour(twins[1], torch.autocast("cpu", dtype)(twins[1].forward)))
    for result in results:
        for actual, exact in zip(result, expected, strict=True):
            assert (actual - exact).norm() < max(1e-5, 30 * torch.finfo(dtype).eps) * exact.norm()


def test_statistics_are_estimated_anew_or_dropped(model):
    plain = copy.deepcopy(model)
    for module in plain.modules():
        module.register_forward_hook(lambda *_: None)  # So that PyTorch's own norms run.
    for own in (model, plain):
        update_bn([FEATURES, 2 * FEATURES], own)
    torch.testing.assert_close(model.state_dict(), plain.state_dict())
    for module in model.modules():
        if isinstance(module, nn.BatchNorm1d):
            module.running_mean = module.running_var = module.num_batches_tracked = None
    in_training, _, in_inference = behaviour(model)
    torch.testing.assert_close(in_training, in_inference, atol=2e-4, rtol=2e-4)


def test_the_first_releases_pickles_run(monkeypatch):
    """Each is a model of one drop-in, a tensor in the middle of a network, and their result."""
    monkeypatch.setenv("SKERRY_TORCHSPARSE_VERSION", "2.1")
    cases = pickle.loads(gzip.decompress((FOLDER / "drop_ins_1.pkl.gz").read_bytes()))
    assert len(cases) == 3
    for model, x, expected in cases:
        y = model(x)
        torch.testing.assert_close(y.F if hasattr(y, "F") else y.features, expected)
