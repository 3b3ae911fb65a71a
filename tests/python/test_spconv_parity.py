"""skerry.spconv beside spconv itself, and beside dense layers for what spconv's CPU build lacks."""

import importlib
import math

import numpy as np
import pytest
import torch
from torch import nn

import skerry as sk
import skerry.spconv.pytorch as ours
from scan_file import read_scan
from skerry.spconv._cumm import tensorview
from skerry.spconv.utils import Point2VoxelCPU3d
from spconv_models import SECOND_BOUNDS, SECOND_SHAPE, SECOND_VOXEL, Second, SpUNet
from towns import simulate

pytestmark = pytest.mark.filterwarnings("ignore:::spconv")


@pytest.fixture
def theirs():
    module = pytest.importorskip("spconv.pytorch")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # With more, its scatter races.
    yield module
    torch.set_num_threads(threads)


def random_sparse(shape, channels=3, dtype=torch.float32):
    torch.manual_seed(0)
    indices = (torch.rand(2, *shape) < 0.2).nonzero().int()
    rows = len(indices)
    return torch.randn(rows, channels, dtype=dtype), indices[torch.randperm(rows)], shape, 2


def assert_near(actual, expected):
    assert actual.shape == expected.shape
    assert (actual - expected).norm() <= 1e-5 * expected.norm()


def assert_same_sparse(actual, expected):
    assert (actual.spatial_shape, actual.indices.dtype) == (expected.spatial_shape, torch.int32)
    orders = [np.lexsort(x.indices.numpy().T) for x in (actual, expected)]
    assert torch.equal(actual.indices[orders[0]], expected.indices[orders[1]])
    assert_near(actual.features[orders[0]], expected.features[orders[1]])


def both(build, theirs, sparse, training=False):
    """The results of the drop-in and of spconv, from a checkpoint of spconv's."""
    peer, own = build(theirs), build(ours)
    for module in peer.modules():
        if isinstance(module, nn.BatchNorm1d):
            module.weight.data.uniform_(1, 2)
            module.running_var.uniform_(0.3, 1)
            module.running_mean.normal_(0, 0.1)
            module.bias.data.normal_(0, 0.1)
    own.load_state_dict(peer.state_dict())
    with torch.no_grad():
        return [
            model.train(training)(spconv.SparseConvTensor(*sparse))
            for model, spconv in ((own, ours), (peer, theirs))
        ]


LAYERS = {
    "1d": (1, lambda m: [m.SubMConv1d(3, 4, 5), m.SparseConv1d(4, 2, 3, 2)]),
    "2d": (2, lambda m: [m.SubMConv2d(3, 4, (3, 5), 2, 7), m.SparseConv2d(4, 2, 3, 1, 1)]),
    "4d": (4, lambda m: [m.SubMConv4d(3, 4, 3), m.SparseConv4d(4, 2, 2, 2)]),
    "dilated": (3, lambda m: [m.SubMConv3d(3, 4, 3, dilation=2), m.SparseConv3d(4, 2, 3, 1, 1, 2)]),
    "kernel 1": (3, lambda m: [m.SubMConv3d(3, 4, 1, padding=1), m.SparseConv3d(4, 2, 1)]),
    "kernel 1, stride 2": (3, lambda m: [m.SparseConv3d(3, 4, 1, 2)]),
    "transposed": (3, lambda m: [m.SparseConvTranspose3d(3, 4, (3, 2, 4), 2, (1, 0, 1))]),
    "inverse": (
        2,
        lambda m: [m.SparseConv2d(3, 4, 3, 2, indice_key=1), m.SparseInverseConv2d(4, 2, 3, 1)],
    ),
    "pool": (3, lambda m: [m.SparseMaxPool3d(3, 2, 1), m.SparseBatchNorm(3), m.SparseReLU()]),
    "inverse of a pool": (
        3,
        lambda m: [m.SparseMaxPool3d(2, indice_key="p"), m.SparseInverseConv3d(3, 2, 2, "p")],
    ),
}


@pytest.mark.parametrize("kind", LAYERS)
def test_layers_give_what_spconvs_give(theirs, kind):
    axes, layers = LAYERS[kind]
    sparse = random_sparse([31, 8, 7, 6][:axes])
    own, peer = both(lambda m: m.SparseSequential(*layers(m)), theirs, sparse, training=True)
    assert_same_sparse(own, peer)
    assert_near(own.dense(), peer.dense())
    assert own.dense().is_contiguous()


def test_sparse_add(theirs):
    features, indices, *grid = random_sparse([6, 7])
    sums = [
        m.functional.sparse_add(
            m.SparseConvTensor(features[:9], indices[:9], *grid),
            m.SparseConvTensor(features[5:], indices[5:], *grid),
        )
        for m in (ours, theirs)
    ]
    assert_same_sparse(*sums)


def test_a_seed_gives_spconvs_initial_weights(theirs):
    states = []
    for spconv in (ours, theirs):
        torch.manual_seed(0)
        states.append(spconv.SparseConv3d(5, 7, (3, 1, 2)).state_dict())
    torch.testing.assert_close(*states)


@pytest.mark.parametrize(
    ("layer", "dense_layer", "order"),
    [
        (ours.SubMConv3d(3, 4, 3, padding=1), torch.conv3d, (0, 4, 1, 2, 3)),
        (ours.SparseConv3d(3, 4, (3, 2, 1), 2, 1), torch.conv3d, (0, 4, 1, 2, 3)),
        (ours.SparseConvTranspose3d(3, 4, 3, 2, 1, 2), torch.conv_transpose3d, (4, 0, 1, 2, 3)),
    ],
)
def test_gradients_are_a_dense_layers(layer, dense_layer, order):
    x = ours.SparseConvTensor(*random_sparse([5, 6, 7], dtype=torch.float64))
    inputs = [x.features.requires_grad_(), *layer.double().parameters()]
    out = layer(x)
    sizes = {"stride": layer.stride, "padding": layer.padding, "dilation": layer.dilation}
    dense = dense_layer(x.dense(), layer.weight.permute(order), layer.bias, **sizes)
    assert list(dense.shape[2:]) == out.spatial_shape
    rows = dense.movedim(1, -1)[tuple(out.indices.T)]
    results = [(y, *torch.autograd.grad(y.square().sum(), inputs)) for y in (out.features, rows)]
    torch.testing.assert_close(*results)


def street():
    xyz = simulate(seed=0)[0][::4].astype(np.float32)
    return np.column_stack([xyz, np.linspace(0, 1, len(xyz), dtype=np.float32)])


@pytest.fixture(params=["simulated", "kitti_000000.bin"])
def points(request, real_scan):
    return street() if request.param == "simulated" else read_scan(real_scan(request.param))


def weights_in(model):
    return sum(weight.numel() for weight in model.parameters() if weight.ndim == 5)


def test_second_loads_spconvs_checkpoint_and_gives_its_result(theirs, points):
    voxels = sk.voxelize(points, SECOND_VOXEL, SECOND_BOUNDS, max_voxels=16_000)
    sparse = (*map(torch.from_dlpack, (voxels.features, voxels.coords)), SECOND_SHAPE, 1)
    own, peer = both(Second, theirs, sparse)
    assert_same_sparse(own, peer)
    assert own.spatial_shape == [2, 200, 176]


@pytest.mark.parametrize("training", [False, True])
def test_spunet_loads_spconvs_checkpoint_and_gives_its_result(theirs, training):
    voxels = sk.voxelize(street(), 0.1, (0, -6, -3, 12, 6, 3))
    coords = torch.from_dlpack(voxels.coords)
    sparse = (torch.randn(len(coords), 6), coords, [size + 96 for size in voxels.shape], 1)
    assert len(coords) > 1000
    own, peer = both(SpUNet, theirs, sparse, training)
    assert (own - peer).norm() < 1e-4 * (peer - peer.mean(0)).norm()


def test_the_models_have_the_published_keys_and_sizes():
    with torch.device("meta"):
        second, spunet = Second(ours), SpUNet(ours)
    assert (round(weights_in(second) / 1e6, 2), math.floor(weights_in(spunet) / 1e5)) == (0.71, 391)
    for model, key, shape in [
        (second, "conv_input.0.weight", (16, 3, 3, 3, 4)),
        (second, "conv2.0.0.weight", (32, 3, 3, 3, 16)),
        (second, "conv4.2.1.running_var", (64,)),
        (second, "conv_out.0.weight", (128, 3, 1, 1, 64)),
        (spunet, "enc.3.block5.conv2.weight", (256, 3, 3, 3, 256)),
        (spunet, "up.2.0.weight", (128, 2, 2, 2, 256)),
        (spunet, "dec.3.block0.proj.0.weight", (256, 1, 1, 1, 384)),
        (spunet, "dec.0.block1.bn2.bias", (96,)),
        (spunet, "final.bias", (20,)),
    ]:
        assert model.state_dict()[key].shape == shape


@pytest.mark.parametrize("caps", [(40_000, 5), (1000, 2)])
def test_the_voxel_generators_give_spconvs_arrays(theirs, points, caps):
    points = points.copy()
    points[::100, 3] = np.nan
    arguments = (list(SECOND_VOXEL), np.float32(SECOND_BOUNDS), 4, *caps)
    peer = importlib.import_module("spconv.utils").Point2VoxelCPU3d(*arguments)
    own = Point2VoxelCPU3d(*arguments)
    assert own.grid_size == peer.grid_size
    wanted = peer.point_to_voxel(importlib.import_module("cumm.tensorview").from_numpy(points))
    for got, want in zip(own.point_to_voxel(tensorview.from_numpy(points)), wanted, strict=True):
        np.testing.assert_array_equal(got.numpy(), want.numpy(), strict=True)

    results = []
    for utils in (ours.utils, importlib.import_module("spconv.pytorch.utils")):
        voxels = utils.PointToVoxel(*arguments).generate_voxel_with_id(torch.from_numpy(points))
        results.append((*voxels, utils.gather_features_by_pc_voxel_id(voxels[1], voxels[3], -7)))
    torch.testing.assert_close(*results, rtol=0, atol=0, equal_nan=True)
