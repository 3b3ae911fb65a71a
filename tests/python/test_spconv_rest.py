"""spconv's groups, pools, tables and index functions, and inputs at the edge of what it takes."""

import importlib
import pickle
import subprocess
import sys

import pytest
import torch
from torch import nn

import skerry.spconv.pytorch as spconv
import skerry.torch as skt
from skerry.spconv._cumm import tensorview
from skerry.spconv.pytorch.functional import sparse_add
from skerry.spconv.pytorch.utils import PointToVoxel

pytestmark = pytest.mark.filterwarnings("ignore:::spconv")

SHAPE = (6, 7, 8)


@pytest.fixture
def theirs():
    module = pytest.importorskip("spconv.pytorch")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # With more, its scatter races.
    yield module
    torch.set_num_threads(threads)


def scene(channels=4, seed=0):
    torch.manual_seed(seed)
    indices = (torch.rand(2, *SHAPE) < 0.2).nonzero().int().contiguous()
    features = torch.randn(len(indices), channels, dtype=torch.float64, requires_grad=True)
    return spconv.SparseConvTensor(features, indices, SHAPE, 2)


def at_sites(dense, sparse):
    return dense.movedim(1, -1)[tuple(sparse.indices.long().T)]


def assert_same_with_gradients(actual, expected, inputs):
    torch.testing.assert_close(actual, expected)
    seed = torch.randn_like(actual)
    gradients = [torch.autograd.grad(out, inputs, seed) for out in (actual, expected)]
    torch.testing.assert_close(*gradients)


def line(sites, features, length=8):
    indices = torch.tensor([[0, site] for site in sites], dtype=torch.int32).view(-1, 2)
    return spconv.SparseConvTensor(torch.tensor(features)[:, None].float(), indices, [length], 1)


def ones(kind, *arguments, **options):
    layer = kind(1, 1, *arguments, bias=False, **options)
    layer.weight.data.fill_(1)
    return layer


def read(x):
    return x.indices[:, 1].tolist(), x.features.flatten().tolist()


@pytest.mark.parametrize(("groups", "width"), [(2, 6), (4, 4), (4, 8)])
@pytest.mark.parametrize(
    ("kind", "window"),
    [(spconv.SubMConv3d, (3, 1, 1)), (spconv.SparseConv3d, (3, 2, 1)), (spconv.SubMConv3d, (1,))],
)
def test_groups_are_the_dense_layers(kind, window, groups, width):
    x, layer = scene(), kind(4, width, *window, groups=groups).double()
    out = layer(x)
    weight = layer.weight.movedim(-1, 1)
    dense = nn.functional.conv3d(x.dense(), weight, layer.bias, *window[1:], groups=groups)
    inputs = [x.features, *layer.parameters()]
    assert_same_with_gradients(out.features, at_sites(dense, out), inputs)


def test_an_average_divides_by_the_sites_that_are_there():
    x = scene()
    out = spconv.SparseAvgPool3d(3, 2, 1)(x)
    grids = x.dense(), x.replace_feature(torch.ones_like(x.features)).dense()
    total, count = (at_sites(nn.functional.avg_pool3d(grid, 3, 2, 1), out) for grid in grids)
    assert_same_with_gradients(out.features, total / count, [x.features])


@pytest.mark.parametrize(
    ("pool", "reduce"),
    [(spconv.SparseGlobalAvgPool, torch.mean), (spconv.SparseGlobalMaxPool, torch.amax)],
)
def test_a_global_pool_has_a_row_for_each_item(pool, reduce):
    x = scene()
    expected = torch.stack([reduce(x.features[x.indices[:, 0] == item], 0) for item in range(2)])
    assert_same_with_gradients(pool()(x), expected, [x.features])


def test_tables():
    x = line([0, 3], [1, 2])
    branches = spconv.ConcatTable().add(spconv.Identity()).add(ones(spconv.SubMConv1d, 7))
    assert read(spconv.SparseSequential(branches, spconv.AddTable())(x)) == ([0, 3], [4, 5])
    assert spconv.JoinTable()(branches(x)).features.tolist() == [[1, 3], [2, 3]]
    other = line([3, 5], [10, 20])
    assert read(spconv.tables.AddTableMisaligned()([x, other])) == ([0, 3, 5], [1, 12, 20])
    with pytest.raises(ValueError, match="AddTable: the tensors must have the same"):
        spconv.AddTable()([x, other])


@pytest.mark.parametrize(
    ("name", "expected"),
    [("None_", [-2, 3]), ("ReLU", [0, 3]), ("LeakyReLU", [-0.5, 3]), ("Sigmoid", [0.119, 0.953])],
)
def test_act_type(name, expected):
    kind = getattr(tensorview.gemm.Activation, name)
    layer = spconv.conv.SparseConvolution(1, 1, 1, 3, bias=False, subm=True, act_type=kind)
    layer.weight.data.fill_(1)
    layer.act_alpha = 0.25
    assert read(layer.eval()(line([0, 4], [-2, 3])))[1] == pytest.approx(expected, abs=1e-3)


def test_the_voxel_count_is_the_largest_so_far_under_spconvs_name(theirs):
    layer = spconv.SparseConv1d(1, 1, 2, 2, record_voxel_count=True)
    layer(line([0, 2, 4], [1, 1, 1]))
    layer(line([0], [1]))
    assert layer.get_max_num_voxels().tolist() == [3]
    theirs.SparseConv1d(1, 1, 2, 2, record_voxel_count=True).load_state_dict(layer.state_dict())


@pytest.mark.parametrize(
    ("stride", "subm", "transpose"), [(1, True, False), (2, False, False), (2, False, True)]
)
def test_index_pairs_are_spconvs(theirs, stride, subm, transpose):
    indices = scene().indices

    def pairs_from(module):
        sizes = [3] * 3, [stride] * 3, [1] * 3, [1] * 3, [0] * 3
        out, pairs, counts = module.ops.get_indice_pairs(
            indices, 2, list(SHAPE), module.ConvAlgo.Native, *sizes, subm, transpose
        )
        used = [own[:, own[0] >= 0].long() for own in pairs.unbind(1)]
        sites = [sorted(torch.cat([indices[i], out[o]], 1).tolist()) for i, o in used]
        return pairs.shape, pairs.dtype, counts.tolist(), sites

    assert pairs_from(spconv) == pairs_from(theirs)


def test_groups_pools_and_tables_export():
    torch.manual_seed(0)
    model = spconv.SparseSequential(
        spconv.SubMConv3d(4, 4, 3, groups=4),
        spconv.SparseConv3d(4, 6, 3, 2, groups=2),
        spconv.ConcatTable().add(spconv.Identity()).add(spconv.SubMConv3d(6, 6, 1, groups=3)),
        spconv.JoinTable(),
        spconv.SparseAvgPool3d(2, 1),
    )
    net, other = skt.export(model.double().eval(), scene()), scene(seed=1)
    out = net(other.features.detach(), other.indices)["output"]
    torch.testing.assert_close(torch.from_dlpack(out.features), model(other).features)


def test_a_fused_training_step_is_the_plain_one():
    def step(fuses):
        torch.manual_seed(0)
        layers = [spconv.SubMConv3d(4, 5, 3), nn.BatchNorm1d(5), nn.ReLU()]
        model = spconv.SparseSequential(*layers).double()
        if not fuses:
            layers[1].register_forward_hook(lambda *_: None)
        out = model(scene()).features
        assert ("batch_norm" in out.grad_fn.name()) == fuses
        out.square().sum().backward()
        return out, [p.grad for p in model.parameters()], model.state_dict()

    torch.testing.assert_close(step(True), step(False))


def down_and_up(kernel_size=2):
    down = ones(spconv.SparseConv1d, kernel_size, 2, indice_key="key")
    return down(line([0, 1, 4], [1, 2, 10])), ones(spconv.SparseInverseConv1d, kernel_size, "key")


def test_an_inverse_layer_follows_reordered_rows():
    coarse, up = down_and_up()
    coarse.features, coarse.indices = coarse.features.flip(0), coarse.indices.flip(0)
    assert read(up(coarse)) == ([0, 1, 4], [3, 3, 10])


def test_an_inverse_layer_refuses_other_sites():
    coarse = ones(spconv.SparseConv1d, 2, 2, indice_key="key")(line([0, 2, 4], [1, 2, 3]))
    coarse.indices[:, 1] = torch.tensor([1, 0, 3])
    with pytest.raises(ValueError, match=r"'key' gave the site \[0, 2\], which the input lacks"):
        ones(spconv.SparseInverseConv1d, 2, "key")(coarse)


def test_the_inverse_of_a_strided_kernel_of_1_returns_to_the_first_grid():
    coarse, up = down_and_up(1)
    assert (read(up(coarse)), up(coarse).spatial_shape) == (([0, 1, 4], [1, 0, 10]), [8])


def test_an_inverse_layer_runs_on_a_sum():
    coarse, up = down_and_up()
    assert read(up(sparse_add(line([2], [100], 4), coarse)))[1] == [3, 3, 110]


@pytest.mark.parametrize("training", [False, True])
def test_no_sites_still_pass_through_every_module(training):
    layers = spconv.SubMConv1d(2, 4, 3), nn.BatchNorm1d(4), nn.ReLU(), nn.Linear(4, 8)
    model = spconv.SparseSequential(*layers).train(training)
    out = model(line([], []).replace_feature(torch.zeros(0, 2))).features
    out.sum().backward()
    assert out.shape == (0, 8)
    assert not any(parameter.grad.any() for parameter in model.parameters())
    assert layers[1].running_var.tolist() == [1] * 4


def test_sites_one_past_the_edge_take_part_with_one_warning():
    model = spconv.SparseSequential(
        ones(spconv.SubMConv1d, 3), ones(spconv.SparseConv1d, 3, 2, 1, indice_key="key")
    )
    with pytest.warns(UserWarning, match="one past its edge") as warnings:
        out = model(line([0, 4, 5], [1, 2, 10], 5))
    assert (len(warnings), read(out), out.spatial_shape) == (1, ([0, 2], [1, 24]), [3])
    assert read(ones(spconv.SparseInverseConv1d, 3, "key")(out)) == ([0, 4, 5], [1, 24, 24])
    with pytest.raises(IndexError, match="outside"):
        model(line([0, 6], [1, 2], 5))


@pytest.mark.parametrize("axes", [1, 2, 3, 4])
def test_points_are_voxelised_in_one_to_four_axes(theirs, axes):
    torch.manual_seed(0)
    points = torch.rand(60, 5) * 2.2
    settings = [0.5, 1, 0.25, 2][:axes], [0] * axes + [2] * axes, 5, 40, 3
    expected = importlib.import_module("spconv.pytorch.utils").PointToVoxel(*settings)(points)
    torch.testing.assert_close(PointToVoxel(*settings)(points), expected)


@pytest.mark.slow
def test_a_whole_model_saved_under_spconv_loads(theirs, tmp_path):
    model = theirs.SparseSequential(
        theirs.SubMConv3d(4, 5, 3, bias=False, indice_key="same"),
        nn.BatchNorm1d(5),
        theirs.SparseConv3d(5, 3, 2, 2, bias=False, indice_key="down"),
        theirs.SparseInverseConv3d(3, 2, 2, "down", bias=False),
        theirs.SparseMaxPool3d(2),
        theirs.ToDense(),
    ).eval()
    x = scene()
    given = x.features.detach().float(), x.indices, SHAPE, 2
    with torch.no_grad():
        torch.save((model, given, model(theirs.SparseConvTensor(*given))), tmp_path / "all.pt")
    script = """
import torch, spconv.pytorch as spconv
model, given, expected = torch.load("all.pt", weights_only=False)
assert type(model).__module__.startswith("skerry")
torch.testing.assert_close(model(spconv.SparseConvTensor(*given)), expected)"""
    subprocess.run([sys.executable, "-m", "skerry.spconv", "-c", script], cwd=tmp_path, check=True)


def test_a_grouped_layer_survives_pickling():
    layer = spconv.SubMConv3d(4, 4, 3, groups=2).double()
    assert torch.equal(pickle.loads(pickle.dumps(layer))(scene()).features, layer(scene()).features)
