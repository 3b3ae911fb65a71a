"""skerry.spconv by itself: faults that spconv's users reported, and what its users' models do."""

from collections import OrderedDict

import numpy as np
import pytest
import torch
from torch import nn

import skerry.spconv.pytorch as spconv


def sparse(sites, features, shape=(8, 8, 8), batch_size=1, device="cpu"):
    indices = torch.tensor(sites, dtype=torch.int32, device=device).reshape(-1, 1 + len(shape))
    rows = torch.tensor(features, dtype=torch.float32, device=device)
    return spconv.SparseConvTensor(
        rows[:, None] if rows.ndim == 1 else rows, indices, shape, batch_size
    )


def ones(kind, *arguments, bias=None, **options):
    """A layer of one channel whose weights are all 1."""
    layer = kind(1, 1, *arguments, bias=bias is not None, **options)
    layer.weight.data.fill_(1)
    if bias is not None:
        layer.bias.data.fill_(bias)
    return layer


def values(x):
    return x.features.flatten().tolist()


def test_kernel_1_reads_its_weight_as_in_by_out():
    x = sparse([0, 0, 0, 0], [[1, 10]])
    for layer, expected in [
        (spconv.SubMConv3d(2, 3, 1, stride=2, padding=1, bias=False), [41, 52, 63]),
        (spconv.SparseConv3d(2, 3, 1, bias=False), [41, 52, 63]),
        (spconv.SparseConv3d(2, 3, 1, stride=2, bias=False), [21, 43, 65]),
    ]:
        layer.weight.data = torch.arange(1.0, 7).view(3, 1, 1, 1, 2)
        assert values(layer(x)) == expected


@pytest.mark.parametrize("dtype", [None, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("kernel", [1, 3])
@pytest.mark.parametrize("training", [True, False])
def test_bias_and_autocast_in_both_modes(device, dtype, kernel, training):
    x = sparse([0, 1, 1, 1], [2], device=device)
    layer = ones(spconv.SubMConv3d, kernel, bias=0.5).to(device).train(training)
    with torch.autocast(device, dtype, enabled=bool(dtype)), torch.inference_mode(not training):
        out = layer(x.replace_feature(x.features.half()) if dtype else x)
    assert (values(out), out.features.dtype) == ([2.5], dtype or torch.float32)


def test_no_voxels(device):
    net = spconv.SparseSequential(
        spconv.SubMConv3d(4, 4, 3),
        nn.BatchNorm1d(4),
        spconv.SparseConv3d(4, 4, 3, 2, indice_key="down"),
        spconv.SubMConv3d(4, 4, 1),
        spconv.SparseInverseConv3d(4, 2, 3, "down"),
        spconv.SparseMaxPool3d(2),
    ).to(device)
    out = net(sparse([], np.empty((0, 4)), device=device))
    assert torch.equal(out.dense().cpu(), torch.zeros(1, 2, 4, 4, 4))
    out.dense().sum().backward()
    assert not any(net[index].weight.grad.any() for index in (0, 2, 3, -2))


def test_the_inverse_restores_a_row_that_no_window_covered():
    coarse = ones(spconv.SparseConv3d, 3, 2, indice_key="down")(sparse([0, 7, 0, 0], [2]))
    fine = ones(spconv.SparseInverseConv3d, 3, "down", bias=0.5)(coarse)
    assert (values(coarse), values(fine), fine.indices.tolist()) == ([], [0.5], [[0, 7, 0, 0]])


def test_a_grid_past_32_bits():
    x = sparse([[0, 0, 0, 0], [0, 1024, 0, 0], [0, 1024, 0, 1]], [1, 10, 100], [2048] * 3)
    assert values(ones(spconv.SubMConv3d, 3)(x)) == [1, 110, 110]
    out = ones(spconv.SparseConv3d, 2, 2)(x)
    assert (values(out), out.indices.tolist()) == ([1, 110], [[0, 0, 0, 0], [0, 512, 0, 0]])


def test_repeated_coordinates():
    x = sparse([[0, 0, 0, 1], [0, 0, 0, 1], [0, 0, 0, 2]], [1, 10, 100])
    assert values(ones(spconv.SubMConv3d, 3)(x)) == [101, 110, 101]


def test_strided_rows_ascend():
    x = sparse([[1, 0, 0, 0], [0, 0, 0, 4], [0, 0, 0, 0]], [1, 2, 3], batch_size=2)
    assert values(ones(spconv.SparseConv3d, 2, 2)(x)) == [3, 2, 1]


def test_an_even_kernel_grows_the_sites():
    layer = spconv.SparseConv3d(1, 1, (1, 1, 2), padding=(0, 0, 1), bias=False)
    layer.weight.data.view(-1)[:] = torch.tensor([2, 3])
    assert values(layer(sparse([[0, 0, 0, 0], [0, 0, 0, 1]], [1, 10], (1, 1, 2)))) == [3, 32, 20]


def test_a_negative_maximum_becomes_zero():
    x = sparse([[0, 0, 0, 0], [0, 0, 0, 1]], [[-5, 1], [-2, 3]])
    x.features.requires_grad_()
    out = spconv.SparseMaxPool3d(2)(x)
    out.features.sum().backward()
    assert (values(out), x.features.grad.tolist()) == ([0, 3], [[0, 0], [0, 1]])


def pair():
    return sparse([[0, 0, 0, 0], [0, 1, 0, 0]], [1, 10])


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (ones(spconv.SubMConv3d, 3, indice_key="a"), r"'a' has kernel_size \[1, 3, 3\], got \[3,"),
        (ones(spconv.SubMConv3d, (1, 3, 3), dilation=2, indice_key="a"), "'a' has dilation"),
        (ones(spconv.SubMConv3d, 3, indice_key="b"), "'b' is taken"),
        (ones(spconv.SparseConv3d, 3, indice_key="b"), "'b' is taken"),
        (ones(spconv.SparseInverseConv3d, 3, "a"), r"one of \['b'\], got 'a'"),
        (ones(spconv.SparseInverseConv3d, 3, "c"), r"one of \['b'\], got 'c'"),
        (ones(spconv.SparseInverseConv3d, 2, "b"), "'b' has kernel_size"),
        (ones(spconv.SubMConv3d, 2), "kernel_size must be odd"),
        (ones(spconv.SubMConv2d, 3), r"spatial_shape must have 2 axes, got \[8, 8, 8\]"),
        (spconv.SubMConv3d(2, 1, 1), "features must have 2 channels, got 1"),
    ],
)
def test_a_layer_that_does_not_fit_says_why(layer, message):
    x = ones(spconv.SubMConv3d, (1, 3, 3), indice_key="a")(pair())
    x = ones(spconv.SparseConv3d, 3, padding=1, indice_key="b")(x)
    with pytest.raises(ValueError, match=message):
        layer(x)


def test_a_key_shares_its_rulebook_only_while_the_sites_stay(device):
    layer = ones(spconv.SubMConv3d, 3, indice_key="a").to(device)
    first = sparse([[0, 0, 0, 0], [0, 1, 0, 0]], [1, 10], device=device)
    x = ones(spconv.SubMConv3d, 1, indice_key="a").to(device)(layer(first))
    assert first.indice_dict == {}
    assert layer(x).indice_dict["a"].book is x.indice_dict["a"].book
    assert values(layer(x)) == [22, 22]
    x.indices[:, 1:] *= 2
    assert values(layer(x)) == [11, 11]

    x = x.replace_feature(x.features[:1])
    with pytest.raises(ValueError, match=r"features must have shape \[2, channels\]"):
        layer(x)
    x.indices = x.indices[:1]
    with pytest.raises(ValueError, match="'a' has row count 2, got 1"):
        layer(x)


def test_changing_an_outputs_indices_leaves_its_rulebook_alone():
    coarse = ones(spconv.SparseConv3d, 2, 2, indice_key="down")(sparse([0, 2, 2, 3], [1]))
    up = ones(spconv.SparseInverseConv3d, 2, "down")
    coarse.indices[:, 1:] *= 2
    up(coarse).indices.zero_()
    assert (values(up(coarse)), up(coarse).indices.tolist()) == ([1], [[0, 2, 2, 3]])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: spconv.SubMConv3d(4, 6, 3, groups=4), "SubMConv3d: groups must divide .* got 4"),
        (lambda: spconv.conv.SparseConvolution(3, 4, 4, act_type="relu"), "act_type .* 'relu'"),
        (lambda: spconv.SparseConvTensor(None, None, [1], 1, benchmark=True), "benchmark=True"),
        (lambda: spconv.SparseConv3d(4, 4, (3, 3)), r"kernel_size .* or 3, got \(3, 3\)"),
        (lambda: spconv.SparseConv3d(4, 4, 3, padding="same"), "padding .* got 'same'"),
        (lambda: spconv.SparseConv3d(4, 4, 1, padding=1), r"padding .* got \[1, 1, 1\]"),
    ],
)
def test_an_unsupported_option_is_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_a_weight_layout_from_the_environment_is_refused(monkeypatch):
    monkeypatch.setenv("SPCONV_SAVED_WEIGHT_LAYOUT", "RSCK")
    with pytest.raises(ValueError, match="SPCONV_SAVED_WEIGHT_LAYOUT='RSCK'"):
        spconv.SubMConv3d(4, 4, 3)


@pytest.mark.parametrize("shape", [np.full(3, 8), torch.full((3,), 8), list(torch.full((3,), 8))])
def test_the_tensor_takes_what_models_give_it(shape):
    x = spconv.SparseConvTensor(pair().features, pair().indices, shape, 1, None, None, {})
    assert [(size, type(size)) for size in x.spatial_shape] == [(8, int)] * 3
    assert values(spconv.SparseConvTensor.from_dense(x.dense(channels_first=False)) + x) == [2, 20]
    assert values(x.select_by_index(torch.tensor([1]))) == [10]
    x._features = torch.ones(2, 3, 4)
    assert x.features.shape == (2, 3, 4)


def test_sequential_names_its_children_as_spconv_does():
    conv, relu = ones(spconv.SubMConv3d, 3, bias=-20), spconv.SparseReLU()
    net = spconv.SparseSequential(OrderedDict(conv=conv), act=relu)
    net.add(spconv.ToDense())
    net.add(nn.Flatten(), "flat")
    assert [name for name, _ in net.named_children()] == ["conv", "act", "2", "flat"]
    assert (len(net), net[0], net[-3], list(net.buffers())) == (4, conv, relu, [])
    assert torch.equal(net(pair()), torch.zeros(1, 512))
    with pytest.raises(ValueError, match="two modules are named '0'"):
        spconv.SparseSequential(conv, **{"0": relu})
