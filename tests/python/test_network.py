import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn

import skerry as sk
import skerry.spconv.pytorch as spconv
import skerry.torch as skt
from networks import assert_same, error_of, run, scan_network, small_unet, sparse_input, trained
from spconv_models import SECOND_BOUNDS, SECOND_SHAPE, SECOND_VOXEL, Second


@pytest.fixture(scope="module")
def model():
    return small_unet()


@pytest.fixture(scope="module")
def net(model):
    return skt.export(model, sparse_input())


def sample(x):
    return x.features, x.indices, x.spatial_shape


def bits(net, x):
    return np.asarray(run(net, x)["output"]).tobytes()


def test_second_from_a_file_gives_pytorchs_output_on_a_real_scan(real_scan, tmp_path):
    model = trained(Second(spconv))
    example = sparse_input(channels=4, shape=(41, 20, 20))
    skt.export(model, example).with_scan(SECOND_VOXEL, SECOND_BOUNDS).save(tmp_path / "second")
    net = sk.Network.load(tmp_path / "second")
    voxels = net.voxelize(np.fromfile(real_scan("kitti_000005.bin"), "f4").reshape(-1, 4))
    assert voxels.shape == SECOND_SHAPE
    x = spconv.SparseConvTensor(
        *map(torch.from_dlpack, (voxels.features, voxels.coords)), voxels.shape, 1
    )
    with torch.no_grad():
        assert_same(run(net, x)["output"], model(x))


@pytest.mark.parametrize("rows", [[0], [3, 1, 3, 2, 1, 3], list(range(299, -1, -1))])
def test_one_repeated_and_shuffled_sites(rows, model, net):
    x = sparse_input()
    x = spconv.SparseConvTensor(x.features[: len(rows)], x.indices[rows], x.spatial_shape, 2)
    assert_same(run(net, x)["output"], model(x))


def test_no_sites(net):
    assert run(net, sparse_input(0))["output"].shape == (0, 5)


@pytest.mark.parametrize(("precision", "tolerance"), [("bfloat16", 3e-2), (sk.float16, 4e-3)])
def test_a_lower_precision_needs_no_calibration(precision, tolerance, model, net):
    half = sk.Network.from_bytes(net.to_bytes(), precision=precision)
    x = sparse_input(seed=1)
    assert 1e-5 < error_of(run(half, x)["output"], model(x)) < tolerance
    assert len(half.to_bytes()) < 0.6 * len(net.to_bytes())
    assert bits(sk.Network.from_bytes(half.to_bytes()), x) == bits(half, x)
    with pytest.raises(ValueError, match="quantized"):
        sk.Network.from_bytes(net.to_bytes(), precision="int8")


def test_threads_a_pickle_and_a_forked_child_give_the_same_bits(net):
    inputs = [sparse_input(200 + 50 * seed, seed=seed) for seed in range(8)]
    expected = [bits(net, x) for x in inputs]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda x: bits(net, x), inputs * 5)) == expected * 5
    assert bits(pickle.loads(pickle.dumps(net)), inputs[0]) == expected[0]
    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()
    child = context.Process(target=lambda: results.put(bits(net, inputs[0])))
    child.start()
    child.join()
    assert child.exitcode == 0
    assert results.get() == expected[0]


def test_memory_follows_the_input(net):
    pool = sk.find_device("cpu").pool
    large, small = sparse_input(40_000, shape=(40, 40, 40)), sparse_input()
    own = sk.Network.from_bytes(net.to_bytes())
    before = pool.stats().bytes_in_use
    run(own, large)
    held = pool.stats().bytes_in_use - before
    for _ in range(6):
        run(own, small)
    assert pool.stats().bytes_in_use - before < held / 4


def test_the_reach_is_what_an_input_can_change():
    net, side = scan_network(), 96
    line = np.zeros((side, 4), np.int32)
    line[:, 3] = np.arange(side)
    features = np.random.default_rng(0).normal(size=(side, 4)).astype(np.float32)
    before = np.asarray(net(features, line, (8, 8, side))["output"])
    farthest = 0
    for moved in range(44, 48):
        changed = features.copy()
        changed[moved] += 100
        after = np.asarray(net(changed, line, (8, 8, side))["output"])
        farthest = max(farthest, np.abs(np.flatnonzero((after != before).any(1)) - moved).max())
    assert (net.reach[2], net.stride) == (farthest, (4, 4, 4))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"fields": ["x"]}, "4 input channels"),
        ({"classes": ["a"]}, "the 5 scores"),
        ({"codes": [2, 6]}, "for each of the 5 scores"),
        ({"codes": [1, 2, 3, 4, 256]}, "from 0 to 255"),
        ({"output": "other"}, "no output named 'other'"),
        ({"axes": "yxz"}, "axes must be"),
        ({"bounds": (0, 0, 0, 1, 1, -1)}, "bounds must be"),
    ],
)
def test_bad_scan_settings(settings, cause):
    with pytest.raises(ValueError, match=cause):
        scan_network(**settings)


def test_int8_is_small_close_and_the_same_on_every_target(model, net):
    small = net.quantized(sample(sparse_input(2000, seed=seed)) for seed in range(3))
    assert all(layer.is_integer for layer in small.quantization.layers)
    assert "error of the outputs" in str(small.quantization)
    x = sparse_input(2000, seed=9)
    assert error_of(run(small, x)["output"], model(x)) < 0.05
    assert len(small.to_bytes()) < 0.35 * len(net.to_bytes())
    ops = {step.op for step in small.profile(*sample(x), runs=1).steps}
    assert {"conv+batch_norm+relu+quantize", "conv+batch_norm+add+relu+quantize"} <= ops
    assert not {"quantize", "conv+affine+relu", "conv+affine+add+relu"} & ops
    usual, results = sk.get_simd_target(), set()
    try:
        for target in sk.simd_targets():
            sk.set_simd_target(target)
            results |= {bits(small, x), bits(sk.Network.from_bytes(small.to_bytes()), x)}
    finally:
        sk.set_simd_target(usual)
    assert len(results) == 1


def test_the_layer_that_needs_it_stays_in_float32():
    torch.manual_seed(0)
    layers = [nn.Linear(8, 8), nn.Linear(8, 8, bias=False), nn.Linear(8, 8)]
    with torch.no_grad():
        # The second layer takes away an offset that dwarfs its signal.
        layers[0].bias.fill_(1000)
        layers[1].weight -= layers[1].weight.mean(1, keepdim=True)
    net = skt.export(spconv.SparseSequential(*layers).eval(), sparse_input())
    samples = [sample(sparse_input())]
    report = net.quantized(samples).quantization
    assert [layer.is_integer for layer in report.layers] == [True, False, True]
    assert report.layers[1].error > 0.5 > 0.03 > report.error
    assert not any(layer.is_integer for layer in net.quantized(samples, 0).quantization.layers)


def test_bad_samples(net):
    x = sparse_input()
    with pytest.raises(TypeError, match=r"samples\[0\] must be a tuple"):
        net.quantized(sample(x))
    x.features[7, 0] = np.nan
    with pytest.raises(ValueError, match=r"samples\[1\] gives a value that is not finite"):
        net.quantized([sample(sparse_input()), sample(x)])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("channels", [(3, 5), (32, 64), (48, 200), (0, 4), (4, 0)])
def test_a_packed_weight_gives_the_same_bits(dtype, channels):
    x = sparse_input(channels=channels[0], dtype=dtype)
    book = sk.Rulebook.submanifold(x.indices, x.spatial_shape, 3)
    weight = torch.randn(channels[1], 3, 3, 3, channels[0]).to(dtype).movedim(0, -1)
    packed = pickle.loads(pickle.dumps(sk.PackedWeight(weight)))
    assert torch.equal(torch.from_dlpack(packed.unpack()), weight)
    results = (sk.sparse_conv(x.features.relu(), given, book) for given in (packed, weight))
    assert torch.equal(*map(torch.from_dlpack, results))


@torch.no_grad()
def test_the_drop_in_sees_every_change_to_a_packed_weight():
    layer, x = spconv.SubMConv3d(8, 16, 3).eval(), sparse_input()
    for change in (
        lambda w: w.neg_(),
        lambda w: w.copy_(w.flip(1)),
        lambda w: w[3, 1, 1, 1, 2].add_(1),
    ):
        layer(x)
        change(layer.weight.data)
        with torch.enable_grad():
            expected = layer(x).features
        assert torch.equal(layer(x).features, expected)


def test_a_run_with_a_capacity_is_captured_by_pytorch(net, device):
    features, coords, shape = sample(sparse_input())
    if device == "cpu":
        with pytest.raises(ValueError, match="must be a GPU"):
            net.enqueue(features, coords, shape, capacity=100)
        return
    on_gpu = sk.Network.from_bytes(net.to_bytes(), device)
    features, coords = features.to(device), coords.to(device)
    batches = int(coords[:, 0].max()) + 1
    graph, still = torch.cuda.CUDAGraph(), torch.zeros_like(features)
    with torch.cuda.graph(graph), sk.Stream.adopt(device, torch.cuda.current_stream().cuda_stream):
        queued = on_gpu.enqueue(still, coords, shape, batches, capacity=8 * len(coords))
    still.copy_(features)
    graph.replay()
    expected = on_gpu(features, coords, shape)["output"]
    assert torch.equal(torch.from_dlpack(queued.wait()["output"]), torch.from_dlpack(expected))
