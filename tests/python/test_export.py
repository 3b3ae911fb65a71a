import dataclasses
import inspect
import math
import threading

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import skerry as sk
import skerry.spconv.pytorch as spconv
import skerry.torch as skt
from networks import assert_same, check_export, run, small_unet, sparse_input, trained
from spconv_models import Second

torch.manual_seed(0)
CONV = spconv.SubMConv3d(8, 12, 3).eval()
NEXT = spconv.SubMConv3d(12, 12, 3).eval()
VECTOR = torch.linspace(0.5, 2, 12)
MATRIX = torch.randn(12, 5)


def on_features(function):
    return lambda x: function(CONV(x).features)


def ops_of(net, x):
    profile = net.profile(x.features, x.indices, x.spatial_shape, runs=1)
    return [step.op for step in profile.steps if step.out_channels]


def in_place(f):
    alias = f[:, 2:9]
    f += 1
    f[:, :4] *= f[:, 4:8]
    f[:, 9:] = f[:, :3].sigmoid()
    alias.relu_()
    return torch.cat([f, alias], 1)


MODULES = [
    *(nn.ReLU(), nn.ReLU(True), nn.ReLU6(), nn.LeakyReLU(0.2), nn.LeakyReLU(inplace=True)),
    *(nn.ELU(0.7), nn.SELU(), nn.CELU(0.5), nn.GELU(), nn.GELU("tanh"), nn.SiLU(), nn.Mish()),
    *(nn.Sigmoid(), nn.Tanh(), nn.Softplus(2, 1), nn.Softsign(), nn.LogSigmoid(), nn.Tanhshrink()),
    *(nn.Hardswish(), nn.Hardsigmoid(), nn.Hardtanh(), nn.PReLU(), nn.PReLU(12)),
    *(nn.Softmax(1), nn.LogSoftmax(-1), nn.Identity(), nn.Dropout(), nn.Flatten()),
    *(nn.Linear(12, 7), nn.Linear(12, 1, bias=False), nn.BatchNorm1d(12), nn.LayerNorm(12)),
    *(nn.GroupNorm(3, 12), nn.RMSNorm(12)),
]

FUNCTIONS = {
    "scalars": lambda f: (2 - f) * 3 / 7 + 1 / (f * f + 1) - (-f),
    "vectors": lambda f: (f - VECTOR) / VECTOR + VECTOR[None] * f + VECTOR / f.exp(),
    "alpha": lambda f: torch.add(f, f.tanh(), alpha=3).sub(f.abs(), alpha=0.5),
    "powers": lambda f: f**2 + f.abs() ** 1.5 + (f.square() + 1).rsqrt() + f.exp().sqrt().log(),
    "extremes": lambda f: torch.maximum(f, f.flip(1)) + torch.minimum(f, torch.tensor(0.1)),
    "clamp": lambda f: f.clamp(-0.1, 0.2) + f.clamp(min=0) + f.clamp_max(0.1),
    "normalize": lambda f: F.normalize(f) + F.normalize(f, p=1) + f / f.norm(dim=1, keepdim=True),
    "gate": lambda f: f * f[:, :1].sigmoid() - f[:, 3, None] / (1 + f.exp()),
    "slices": lambda f: torch.cat([f[:, 1:9:2], f[..., -2:], f[:, [5, 0, 5]], f[:]], dim=-1),
    "chunks": lambda f: f.chunk(2, 1)[0] * f.split([6, 6], dim=1)[1],
    "channel reduction": lambda f: f.view(f.shape[0], 4, -1).sum(dim=2),
    "middle axis": lambda f: f.reshape(-1, 3, 4).mean(1) + f.view(len(f), 3, 4).amax(dim=1) * 0.5,
    "shuffle": lambda f: f.unflatten(1, (3, 4)).transpose(1, 2).softmax(1).flatten(1),
    "stack": lambda f: torch.stack([f, f.relu()], 2).max(2).values + f.repeat(1, 2)[:, 3:15],
    "outer": lambda f: (f[:, :3, None] * f[:, None, 3:7]).flatten(1),
    "matmul": lambda f: f @ MATRIX + torch.addmm(f[:, :5], f, MATRIX, beta=2, alpha=3),
    "copies": lambda f: f.clone().contiguous().detach().double().float().to(f.device).data,
    "a new constant": lambda f: f * f.new_tensor([0.5]) + f.new_ones(12) + torch.arange(12),
    "in place": in_place,
}


@pytest.mark.parametrize("module", MODULES, ids=repr)
def test_a_module_on_features(module):
    check_export(trained(spconv.SparseSequential(CONV, module)))


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_a_function_of_features(function):
    check_export(on_features(function))


@pytest.mark.parametrize(
    "layers",
    [
        lambda: [spconv.SubMConv3d(8, 4, (3, 1, 5), dilation=(1, 1, 2))],
        lambda: [spconv.SubMConv3d(8, 4, 1)],
        lambda: [spconv.SparseConv3d(8, 4, 1, 2)],
        lambda: [spconv.SparseConv3d(8, 4, (3, 2, 3), (2, 2, 1), (1, 0, 2), (1, 1, 2))],
        lambda: [spconv.SparseConvTranspose3d(8, 4, 3, 2, 1), spconv.SparseConv3d(4, 4, 2, 2)],
        lambda: [
            spconv.SparseMaxPool3d(3, 2, 1, indice_key=0),
            spconv.SparseInverseConv3d(8, 4, 3, 0),
        ],
        lambda: [
            spconv.SparseConvTranspose3d(8, 4, 2, 2, indice_key=0),
            spconv.SparseInverseConv3d(4, 4, 2, 0),
        ],
        lambda: [nn.BatchNorm1d(8), spconv.SubMConv3d(8, 4, 3)],
        lambda: [CONV, nn.ReLU(), NEXT, nn.ReLU(), NEXT],
        lambda: [CONV, spconv.ToDense()],
    ],
    ids=lambda layers: "-".join(type(layer).__name__ for layer in layers()),
)
def test_sparse_layers(layers):
    check_export(trained(spconv.SparseSequential(*layers())))


@pytest.mark.parametrize("ndim", [1, 2, 4])
def test_other_numbers_of_axes(ndim):
    model = spconv.SparseSequential(getattr(spconv, f"SparseConv{ndim}d")(8, 4, 3, 2, 1)).eval()
    net = skt.export(model, sparse_input(10, shape=(7,) * ndim))
    x = sparse_input(15, shape=(9,) * ndim, seed=1)
    assert_same(run(net, x)["output"], model(x))


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float64, 1e-12), (torch.float16, 4e-3), (torch.bfloat16, 3e-2)]
)
def test_other_dtypes(dtype, tolerance):
    check_export(small_unet().to(dtype), tolerance, dtype=dtype)


def test_a_unet_is_fused_into_its_products():
    net = check_export(small_unet())
    assert set(ops_of(net, sparse_input())) == {
        *("input_rows", "concat", "linear", "linear+batch_norm"),
        *("conv+batch_norm+relu", "conv+batch_norm+add+relu"),
    }


def test_any_activation_is_folded():
    model = trained(spconv.SparseSequential(CONV, nn.BatchNorm1d(12), nn.GELU()))
    assert ops_of(check_export(model), sparse_input()) == ["input_rows", "conv+batch_norm+gelu"]


def test_a_skip_sees_the_value_before_its_norm():
    norm = trained(nn.BatchNorm1d(12))

    def model(x):
        raw = CONV(x)
        normed = raw.replace_feature(norm(raw.features).relu_())
        return {"raw": raw, "sum": NEXT(normed) + raw, "normed": normed.features}

    check_export(model)


def test_sparse_addition():
    left, right = (spconv.SparseConv3d(8, 4, size, 1, size // 2).eval() for size in (3, 1))
    last = spconv.SubMConv3d(4, 4, 3).eval()
    check_export(lambda x: last(spconv.functional.sparse_add(left(x), right(x), right(x))))


def height_compression(dense):
    n, c, d, h, w = dense.shape
    return dense.view(n, c * d, h, w)


def channels_last(dense):
    n, c, d, h, w = dense.shape
    return dense.permute(0, 3, 4, 2, 1).reshape(n, h, w, d * c)


@pytest.mark.parametrize("shape", [(3, 3, 3), (1, 4, 5), (1, 1, 5), (4, 5, 1)])
@pytest.mark.parametrize(
    "reshape",
    [
        height_compression,
        channels_last,
        lambda dense: dense.flatten(1),
        lambda dense: (
            dense.view(dense.size(0), 3, 4, *dense.shape[2:]).transpose(1, 2).contiguous()
        ),
    ],
)
def test_reshapes_hold_for_any_batch_and_grid(reshape, shape):
    check_export(lambda x: reshape(CONV(x).dense()), sites=4, batch=1, shape=shape)


def test_the_functions_of_skerry_torch():
    weights = [torch.randn(*shape) for shape in ((3, 3, 3, 8, 6), (2, 2, 2, 6, 6), (3, 3, 3, 6, 2))]

    def model(features, coords, shape):
        same = sk.Rulebook.submanifold(coords, shape, 3)
        x = skt.sparse_conv(features, weights[0], same).relu()
        down = sk.Rulebook.regular(coords, shape, 2, 2)
        pooled = skt.sparse_max_pool(x, down)
        x = skt.sparse_conv(pooled, weights[1], down.inverse())
        dense = skt.sparse_to_dense(pooled, down.out_coords, down.out_shape, 2, False)
        return skt.sparse_conv(x, weights[2], same.inverse()), dense

    example, x = sparse_input(), sparse_input(500, seed=1)
    net = skt.export(model, example.features, example.indices, shape=example.spatial_shape)
    outputs = net(x.features, x.indices)
    for name, expected in zip("01", model(x.features, x.indices, x.spatial_shape), strict=True):
        assert_same(outputs[name], expected)


class Detector(nn.Module):
    """It reads and returns a dict, as OpenPCDet's backbones do."""

    def __init__(self):
        super().__init__()
        self.backbone = Second(spconv)

    def forward(self, batch):
        shape = torch.add(batch["coords"].max(0).values[1:], 30).tolist()
        size = batch["coords"][-1, 0].tolist() + 1
        x = spconv.SparseConvTensor(batch["features"], batch["coords"].int(), shape, size)
        first = self.backbone.conv_input(x)
        batch.update(levels={"first": first, "both": [first.features, self.backbone(x)]}, stride=8)
        return batch


def test_outputs_are_named_by_their_keys_and_the_callers_own_are_left_out():
    x = sparse_input(channels=4)
    batch = {"features": x.features, "coords": x.indices.long(), "truth": torch.ones(3)}
    model = trained(Detector())
    net = skt.export(model, batch)
    outputs = net(x.features, x.indices)
    assert list(outputs) == ["levels.first", "levels.both.0", "levels.both.1"]
    assert_same(outputs["levels.both.1"], batch["levels"]["both"][1])
    assert "backbone.conv2.0.0 " in str(net)


def test_sizes_may_be_tensors():
    def model(features, coords):
        x = spconv.SparseConvTensor(
            features, coords, coords.amax(0)[1:] + 1, coords[:, 0].max() + 1
        )
        return CONV(x).dense()

    example, x = sparse_input(), sparse_input(400, batch=3, seed=1)
    net = skt.export(model, example.features, example.indices)
    assert_same(net(x.features, x.indices)["output"], model(x.features, x.indices))


def test_a_dataclass_names_its_fields():
    result = dataclasses.make_dataclass("Result", ["scores"])
    assert [o.name for o in skt.export(lambda x: result(CONV(x)), sparse_input()).outputs()] == [
        "scores"
    ]


def with_coords(x, change):
    y = CONV(x)
    y.indices = change(y.indices.clone())
    return NEXT(y)


def overwrite(f):
    f[:, 0] = 1
    return f


def fill_buffer(f):
    buffer = torch.zeros(300, 20)
    buffer[:, :12] = f
    return buffer


REFUSED = {
    "cumsum": on_features(lambda f: f.cumsum(1)),
    "mean": on_features(lambda f: f - f.mean(0)),
    "sum": on_features(lambda f: f / f.sum()),
    "softmax": on_features(lambda f: f.softmax(0)),
    "cat": on_features(lambda f: torch.cat([f, f])),
    "chooses sites": on_features(lambda f: f[:100000]),
    "gt": on_features(lambda f: f[f[:, 0] > 0]),
    "argmin": on_features(lambda f: f.argmin(1, keepdim=True)),
    "item": on_features(lambda f: f / f.max().item()),
    "float": on_features(lambda f: f * float(f[0, 0])),
    "numpy": on_features(lambda f: torch.from_numpy(np.sin(f.numpy()))),
    "tolist": on_features(lambda f: f + torch.tensor(f.tolist()[0])),
    "bool": on_features(lambda f: f.relu() if f.max() > 0 else f),
    "comparison": on_features(lambda f: f.relu() if f.shape[0] > 100 else f),
    "number of sites": on_features(lambda f: f / f.shape[0]),
    "the number of sites": on_features(lambda f: f / math.sqrt(f.size(0))),
    "len": on_features(lambda f: f / len(f)),
    "random": on_features(lambda f: f + torch.randn(12)),
    "each of the example's sites": on_features(lambda f: f + torch.ones(300, 12)),
    "statistics": on_features(lambda f: F.batch_norm(f, None, None, training=True)),
    "setitem": on_features(overwrite),
    "copy": on_features(fill_buffer),
    "coordinates": lambda x: CONV(x).features * x.indices[:, 1:2],
    "clamp": lambda x: with_coords(x, lambda coords: coords.clamp_(max=1000)),
    "cells of the map": lambda x: CONV(x).dense().mean((2, 3, 4)),
    "splits an axis": lambda x: CONV(x).dense().view(2, 12, 6, 2, 14, 16),
}


@pytest.mark.parametrize("outputs", [None, ["output"]])
@pytest.mark.parametrize("cause", REFUSED)
def test_what_cannot_be_recorded_names_its_op_and_line(cause, outputs):
    with pytest.raises(ValueError, match=r"export: .*test_export\.py:\d+") as caught:
        skt.export(REFUSED[cause], sparse_input(), outputs=outputs)
    assert cause in str(caught.value)


def test_the_line_is_the_one_that_called_the_op():
    def model(x):
        y = CONV(x).features.sort(1).values
        return y.relu()

    line = inspect.getsourcelines(model)[1] + 1
    with pytest.raises(ValueError, match=rf"sort at .*test_export\.py:{line} \(y = CONV"):
        skt.export(model, sparse_input())


@pytest.mark.parametrize(
    "aside", [lambda f: f.mean(0), lambda f: f.max().item(), lambda f: f.detach().numpy()]
)
def test_outputs_leaves_out_what_cannot_be_recorded(aside):
    def model(x):
        y = CONV(x)
        return {"aside": aside(y.features), "out": NEXT(y)}

    with pytest.raises(ValueError, match="outputs="):
        skt.export(model, sparse_input())
    x = sparse_input(seed=1)
    assert_same(run(skt.export(model, sparse_input(), outputs=["out"]), x)["out"], model(x)["out"])
    with pytest.raises(ValueError, match=r"no output 'other'; there are .*'out'"):
        skt.export(model, sparse_input(), outputs=["other"])


@pytest.mark.parametrize("read", [lambda f: f.mean(), lambda f: f.mean().item()])
def test_nothing_from_before_the_input_becomes_a_constant(read):
    def model(features, coords):
        mean = read(features)
        return CONV(spconv.SparseConvTensor(features, coords, (12, 14, 16), 2)).features - mean

    x = sparse_input()
    with pytest.raises(ValueError, match=r"argument 0|item"):
        skt.export(model, x.features, x.indices)


def test_training_mode_is_refused():
    model = spconv.SparseSequential(spconv.SubMConv3d(8, 4, 3), nn.BatchNorm1d(4))
    for call in (model, lambda x: model(x)):
        with pytest.raises(ValueError, match=r"eval\(\)"):
            skt.export(call, sparse_input())
    model.eval()[1].train()
    with pytest.raises(ValueError, match=r"'1' is in training mode"):
        skt.export(model, sparse_input())
    assert model[1].num_batches_tracked == 0


def test_an_example_needs_a_sparse_tensor_with_sites():
    with pytest.raises(ValueError, match="no sparse tensor"):
        skt.export(nn.ReLU().eval(), torch.ones(3))
    with pytest.raises(ValueError, match="must have sites"):
        skt.export(CONV, sparse_input(0))


def test_later_changes_to_the_weights_do_not_reach_the_network():
    model, x = small_unet(), sparse_input()
    net, expected = skt.export(model, x), model(x)
    for tensor in model.state_dict().values():
        tensor.zero_()
    assert_same(run(net, x)["output"], expected)


@pytest.mark.slow
def test_inference_mode_and_a_compiled_model():
    with torch.inference_mode():
        check_export(small_unet())
        check_export(on_features(in_place))
    net = skt.export(torch.compile(small_unet(), backend="eager"), sparse_input())
    assert_same(run(net, sparse_input(seed=1))["output"], small_unet()(sparse_input(seed=1)))


def test_other_threads_are_not_recorded():
    other = spconv.SparseSequential(spconv.SubMConv3d(8, 4, 3), nn.BatchNorm1d(4))

    def model(x):
        thread = threading.Thread(target=lambda: other(sparse_input()))
        thread.start()
        thread.join()
        return CONV(x)

    skt.export(model, sparse_input())
    assert other[1].num_batches_tracked == 3  # The example, and the two checks.
