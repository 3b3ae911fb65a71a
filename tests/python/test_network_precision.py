"""A lower precision must not hide what it cannot hold."""

import os
import signal
import threading

import numpy as np
import pytest
import torch
from torch import nn

import skerry as sk
import skerry.spconv.pytorch as spconv
import skerry.torch as skt
from networks import error_of, run, scan_network, small_unet, sparse_input


def two_layers(bias=True):
    torch.manual_seed(0)
    first, second = spconv.SubMConv3d(4, 32, 3, bias=bias), spconv.SubMConv3d(32, 8, 3, bias=bias)
    return spconv.SparseSequential(first, nn.ReLU(), second).eval().requires_grad_(False)


def scaled(factors, seed=1):
    x = sparse_input(3000, 4, seed=seed)
    return x.replace_feature(x.features * torch.tensor(factors))


def calibrated(model, x):
    return skt.export(model, x).quantized([(x.features, x.indices, x.spatial_shape)])


def features_of(output):
    return getattr(output, "features", output)


@pytest.mark.parametrize("make", [two_layers, lambda: small_unet(4)], ids=["two layers", "U-Net"])
@pytest.mark.parametrize(
    ("seen", "given"),
    [
        (1, 10),
        (1, -1e6),
        ([1, 1, 1, 0], 1),
        ([1, 0, 0, 0], 1),
        ([1, 1, 1e-6, 1], 1),
        ([1, 1, 1, 0], [1, 1, 1, 255]),
        ([50, 50, 2, 1], [1, 1, 100, 1]),
    ],
    ids=str,
)
def test_int8_stays_within_its_budget_on_what_calibration_did_not_see(seen, given, make):
    model, x = make(), scaled(given)
    small = calibrated(model, scaled(seen, seed=0))
    assert all(layer.is_integer for layer in small.quantization.layers)
    assert error_of(features_of(run(small, x)["output"]), features_of(model(x))) < 0.05


def is_in_int8(net, x):
    return any("quantize" in step.op for step in net.profile(x.features, x.indices, runs=1).steps)


@pytest.mark.parametrize(
    "make", [lambda: two_layers(False), lambda: small_unet(4)], ids=["two layers", "U-Net"]
)
@pytest.mark.parametrize(
    ("seen", "given"),
    [
        (1, 1e-2),
        (1, 1e-6),
        ([1, 1, 1, 255], 1),
        ([1, 1, 1, 255], [1, 1, 1, 0]),
        ([50, 50, 2, 1], [5, 5, 2, 1]),
    ],
    ids=str,
)
def test_a_faint_input_runs_with_real_features(seen, given, make):
    model, x = make(), scaled(given)
    small = sk.Network.from_bytes(calibrated(model, scaled(seen, seed=0)).to_bytes())
    assert error_of(features_of(run(small, x)["output"]), features_of(model(x))) < 0.05
    assert not is_in_int8(small, x)
    assert is_in_int8(small, scaled(seen))


@pytest.mark.parametrize("stray", [30, 100, 1000, 1e6])
@pytest.mark.parametrize("make", [two_layers, lambda: small_unet(4)], ids=["two layers", "U-Net"])
def test_a_stray_in_the_samples_does_not_spoil_other_inputs(make, stray):
    model, sample, x = make(), scaled(1, seed=0), scaled(1)
    sample.features[7, 1] = stray
    small = calibrated(model, sample)
    assert error_of(features_of(run(small, x)["output"]), features_of(model(x))) < 0.1


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_int8_is_not_finite_just_where_float32_is_not(value):
    model, x = two_layers(), scaled(1)
    small = calibrated(model, scaled(1, seed=0))
    x.features[7, 2] = value
    right, own = model(x).features, torch.from_dlpack(run(small, x)["output"].features)
    assert 0 < right.isnan().sum() < right.numel() / 2
    assert own[right.isnan()].isnan().all()
    assert torch.equal(own.isfinite(), right.isfinite())
    assert error_of(own.nan_to_num(0, 0, 0), right.nan_to_num(0, 0, 0)) < 0.05


def test_int8_tiles_give_the_labels_of_one_run_beyond_the_calibration():
    net = scan_network()
    points = np.random.default_rng(0).random((6000, 4), np.float32) * np.float32([40, 10, 0.5, 1])
    voxels = net.voxelize(points)
    small = net.quantized([(voxels.features, voxels.coords, voxels.shape)])
    points[::3, 3] *= 50
    whole = np.asarray(small.label(points))
    assert np.array_equal(small.label(points, tile_size=2000), whole)
    assert np.mean(whole == np.asarray(net.label(points))) > 0.98


@pytest.mark.parametrize(("factor", "cause"), [(1e7, "too large"), (1e-7, "too small")])
def test_float16_refuses_weights_that_it_cannot_hold(factor, cause):
    model, x = two_layers(bias=False), scaled(1)
    model[0].weight *= factor
    file = skt.export(model, x).to_bytes()
    with pytest.raises(ValueError, match=rf"'0\.weight' .* {cause} for float16"):
        sk.Network.from_bytes(file, precision="float16")
    wide = sk.Network.from_bytes(file, precision="bfloat16")
    assert error_of(run(wide, x)["output"].features, model(x).features) < 0.01


def test_a_signal_stops_calibration(request):
    # A shell makes its background jobs ignore the signal.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    x = sparse_input(20_000, shape=(40, 40, 40))
    net, finished = skt.export(small_unet(), sparse_input()), []

    def samples():
        yield from [(x.features, x.indices, x.spatial_shape)] * 300
        threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()

    # `map` and `extend` run no Python code, so only the call itself can raise before it returns.
    with pytest.raises(KeyboardInterrupt):
        finished.extend(map(net.quantized, [samples()]))
    assert not finished
