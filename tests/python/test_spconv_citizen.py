"""skerry.spconv among PyTorch's other machinery: copies, hooks, compiling and workers."""

import copy
import pickle

import numpy as np
import pytest
import torch
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend
from torch.utils.checkpoint import checkpoint

import skerry as sk
import skerry.spconv.pytorch as spconv
from skerry.spconv._cumm import tensorview
from skerry.spconv.utils import Point2VoxelCPU3d


def scene(seed=0, dtype=torch.float32):
    torch.manual_seed(seed)
    indices = (torch.rand(2, 6, 7, 8) < 0.2).nonzero().int()
    return spconv.SparseConvTensor(torch.randn(len(indices), 3).to(dtype), indices, (6, 7, 8), 2)


def norm(channels, **options):
    module = nn.BatchNorm1d(channels, **options)
    for tensor in (*module.parameters(), *module.buffers()):
        if tensor.is_floating_point():
            tensor.data.uniform_(0.1, 0.5)
    return module


def unet():
    torch.manual_seed(0)
    return spconv.SparseSequential(
        spconv.SubMConv3d(3, 20, 3, bias=False, indice_key="same"),
        norm(20),
        nn.ReLU(),
        spconv.SparseConv3d(20, 4, 2, 2, bias=False, indice_key="down"),
        norm(4, affine=False),
        nn.Tanh(),
        spconv.SparseInverseConv3d(4, 4, 2, "down"),
        norm(4),
        spconv.SubMConv3d(4, 4, 3, bias=False, indice_key="same"),
        norm(4, track_running_stats=False),
        spconv.SubMConv3d(4, 2, 1),
        spconv.SparseMaxPool3d(2),
    ).eval()


def test_modules_survive_copying_and_conversion():
    net = unet()
    expected = net(scene()).features
    with torch.device("meta"):
        hollow = unet()
    hollow.to_empty(device="cpu").load_state_dict(net.state_dict())
    for twin in (copy.deepcopy(net), pickle.loads(pickle.dumps(net)), hollow.double().float()):
        assert torch.equal(twin(scene()).features, expected)
    for dtype in (torch.float64, torch.float16, torch.bfloat16):
        out = unet().to(dtype)(scene(dtype=dtype)).features
        assert out.dtype == dtype
        assert (out - expected).norm() < max(1e-5, 20 * torch.finfo(dtype).eps) * expected.norm()


def test_a_sparse_tensor_is_copied_with_its_rulebooks():
    net = unet()
    with torch.inference_mode():
        coarse = net[3](net[0](scene()))
        for twin in (copy.deepcopy(coarse), pickle.loads(pickle.dumps(coarse))):
            assert torch.equal(net[6](twin).features, net[6](coarse).features)


def count_calls(op, run):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        run()
    return sum(event.name == op for event in profile.events())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_inference_fuses_batch_norm_and_gives_the_same_values(mode, dtype):
    net, x = unet().to(dtype), scene(dtype=dtype)
    both_have_fma = sk.get_simd_target() == torch.backends.cpu.get_cpu_capability().lower()
    tolerances = {"rtol": 0, "atol": 0} if both_have_fma else {}
    for _ in range(2):
        expected = net(x).features
        with mode():
            torch.testing.assert_close(net(x).features, expected, **tolerances)
        net[0].weight.data.neg_()  # Which no version counter sees.
        net[1].running_mean.data.neg_()
    with mode():
        assert count_calls("skerry::sparse_conv_inference", lambda: net(x)) == 4
        assert count_calls("aten::relu", lambda: net(x)) == 1  # The pool's.
        assert count_calls("skerry::sparse_conv_inference", lambda: net.train()(x)) == 0


@pytest.mark.parametrize("index", range(3))
@pytest.mark.parametrize("register", ["register_forward_hook", "register_forward_pre_hook"])
def test_hooks_are_called_in_inference(index, register):
    net, called = unet(), []
    getattr(net[index], register)(lambda module, *_: called.append(module))
    with torch.no_grad():
        torch.testing.assert_close(net(scene()).features, unet()(scene()).features)
    assert called == [net[index]]


def gradients(run, net, seed=0):
    x = scene(seed)
    inputs = [x.features.requires_grad_(), *net.parameters()]
    net.zero_grad()
    run(x).square().sum().backward()
    return [tensor.grad for tensor in inputs]


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_leaves_the_gradients_as_they_are(reentrant):
    net = unet().train()

    def run(x):
        def block(features):
            return net(x.replace_feature(features)).features

        return checkpoint(block, x.features, use_reentrant=reentrant)

    expected = gradients(lambda x: net(x).features, net)
    torch.testing.assert_close(gradients(run, net), expected, rtol=0, atol=0)


@pytest.mark.slow
def test_compiled_modules_are_right_on_scans_of_changing_size():
    net, counter = unet(), CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(net, backend=counter)
    graphs = []
    for seed in range(5):
        torch.testing.assert_close(
            gradients(lambda x: compiled(x).dense(), net, seed),
            gradients(lambda x: net(x).dense(), net, seed),
        )
        graphs.append(counter.frame_count)
    assert graphs[-1] == graphs[-2] > 0
    torch.compiler.reset()


class Scans(torch.utils.data.Dataset):
    """Voxelises with both generators, and then runs a layer."""

    def __init__(self):
        arguments = ([0.2] * 3, [-4] * 3 + [4] * 3, 4, 20_000, 3)
        self.for_numpy = Point2VoxelCPU3d(*arguments)
        self.for_torch = spconv.utils.PointToVoxel(*arguments)
        self.layer = spconv.SparseConv3d(4, 4, 3, 2).requires_grad_(False)

    def __len__(self):
        return 4

    def __getitem__(self, seed):
        points = np.random.default_rng(seed).normal(size=(100_000, 4)).astype(np.float32)
        arrays = [
            part.numpy() for part in self.for_numpy.point_to_voxel(tensorview.from_numpy(points))
        ]
        voxels, cells, _ = self.for_torch(torch.from_numpy(points))
        x = spconv.SparseConvTensor(voxels[:, 0], nn.functional.pad(cells, (1, 0)), [40] * 3, 1)
        return [*map(torch.from_numpy, arrays), voxels, self.layer(x).features]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_workers_voxelize_after_their_parent_has():
    scans = pickle.loads(pickle.dumps(Scans()))
    expected = [scans[seed] for seed in range(len(scans))]
    loader = torch.utils.data.DataLoader(
        scans, batch_size=None, num_workers=2, multiprocessing_context="fork", timeout=120
    )
    torch.testing.assert_close(list(loader), expected, rtol=0, atol=0)
