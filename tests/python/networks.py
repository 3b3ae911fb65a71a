"""Small models and inputs for the tests of Network."""

import numpy as np
import torch
from torch import nn

import skerry as sk
import skerry.spconv.pytorch as spconv
import skerry.torch as skt
from spconv_models import SpUNet


def sparse_input(sites=300, channels=8, shape=(12, 14, 16), batch=2, seed=0, dtype=torch.float32):
    """Distinct sites in no order."""
    generator = torch.Generator().manual_seed(seed)
    cells = torch.randperm(batch * int(np.prod(shape)), generator=generator)[:sites]
    coords = torch.stack(torch.unravel_index(cells, (batch, *shape)), 1).int()
    features = torch.randn(sites, channels, generator=generator).to(dtype)
    return spconv.SparseConvTensor(features, coords, shape, batch)


def trained(model, seed=0):
    """In eval mode, with statistics that a wrong fold would show, and features that stay alive."""
    torch.manual_seed(seed)
    for module in model.modules():
        if isinstance(module, nn.BatchNorm1d):
            module.running_mean.normal_(0, 0.05)
            module.running_var.uniform_(0.1, 0.4)
        if isinstance(module, nn.BatchNorm1d | nn.LayerNorm | nn.GroupNorm):
            nn.init.uniform_(module.weight, 0.5, 1.5)
            nn.init.normal_(module.bias, 0, 0.2)
    return model.eval()


def small_unet(channels=8, classes=5):
    torch.manual_seed(0)
    return trained(SpUNet(spconv, channels, classes, 8, (16, 32, 16, 16), (1, 1, 1, 1)))


def scan_network(**settings):
    net = skt.export(small_unet(4), sparse_input(channels=4))
    defaults = {"fields": ["dx", "dy", "dz", "intensity"], "classes": [*"abcde"]}
    return net.with_scan(0.25, **{**defaults, **settings})


def run(net, x):
    return net(x.features, x.indices, x.spatial_shape, x.batch_size)


def error_of(actual, expected):
    actual, expected = torch.from_dlpack(actual).double(), expected.detach().double()
    assert actual.shape == expected.shape
    return float((actual - expected).norm() / expected.norm().clamp_min(1e-30))


def assert_same(actual, expected, tolerance=1e-5):
    if isinstance(expected, spconv.SparseConvTensor):
        assert isinstance(actual, sk.SparseOutput)
        assert torch.equal(torch.from_dlpack(actual.coords), expected.indices)
        assert list(actual.shape) == expected.spatial_shape
        actual, expected = actual.features, expected.features
    assert torch.from_dlpack(actual).dtype == expected.dtype
    assert error_of(actual, expected) <= tolerance


def check_export(model, tolerance=1e-5, **settings):
    """Exports on one input, and compares on others of another size, batch and grid."""
    net = skt.export(model, sparse_input(**settings))
    for sites, shape, batch in ((700, (15, 13, 18), 3), (40, (9, 8, 7), 1)):
        other = {**settings, "sites": sites, "shape": shape, "batch": batch, "seed": 1}
        with torch.no_grad():
            expected = model(sparse_input(**other))
        actual = run(net, sparse_input(**other))
        expected = expected if isinstance(expected, dict) else {"output": expected}
        assert list(actual) == list(expected)
        for name, value in expected.items():
            assert_same(actual[name], value, tolerance)
    return net
