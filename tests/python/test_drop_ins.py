"""What holds for all three drop-ins: narrow and whole dtypes, and large pools."""

import itertools

import numpy as np
import pytest
import torch
from torch import nn

import skerry.minkowski as ME
import skerry.spconv.pytorch as spconv
import skerry.torch as skt
import skerry.torchsparse as ts
from skerry.spconv.pytorch.spatial import RemoveDuplicate
from skerry.torch._drop_in import boxes
from skerry.torchsparse.nn import functional as spf
from skerry.torchsparse.utils.collate import sparse_collate
from skerry.torchsparse.utils.quantize import ravel_hash, sparse_quantize
from stored_results import cloud, noise

pytestmark = pytest.mark.filterwarnings("error")

WHOLE = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]


@pytest.fixture(autouse=True)
def _release(monkeypatch):
    monkeypatch.setenv("SKERRY_TORCHSPARSE_VERSION", "2.1")


@pytest.mark.parametrize("dtype", [*WHOLE, torch.uint16, torch.float16])
def test_coordinates_may_have_any_dtype(dtype):
    points = torch.tensor([[0, 127], [0, 3], [0, 127]]).to(dtype)
    for given in (points, points.numpy(), points.numpy()[::-1], points.numpy().astype(">f4")):
        assert ME.utils.sparse_quantize(given).tolist() == [[0, 127], [0, 3]]
        assert ME.utils.sparse_quantize(given, quantization_size=2**-10)[0, 1] == 127 << 10
        assert ME.utils.batched_coordinates([given] * 300)[-1].tolist() == [299, 0, 127]
        assert sparse_quantize(given, 2**-10)[1, 1] == 127 << 10
    coarse = ME.TensorField(torch.ones(3, 1), points).sparse(1000)
    assert coarse.C.tolist() == [[0, 0]]
    batch = sparse_collate([ts.SparseTensor(torch.ones(3, 1), points.numpy().astype("u1"))] * 300)
    assert batch.C[-1].tolist() == [299, 0, 127]


def test_large_whole_numbers_stay_exact():
    ends = torch.tensor([[0, -(2**31)], [0, 2**24], [0, 2**24 + 1], [0, 2**31 - 1]])
    for given in (ends, ends.int(), ends.double()):
        assert ME.utils.sparse_quantize(given, quantization_size=1).tolist() == ends.tolist()
        assert ME.TensorField(torch.ones(4, 1), given).sparse().C.tolist() == ends.tolist()
    x = ME.SparseTensor(torch.ones(4, 1), ends)
    manager, key = x.coordinate_manager, x.coordinate_map_key
    assert manager.stride_map(key, manager.stride(key, 2))[1].tolist() == [0, 1, 1, 2]
    assert x.sparse()[0].shape[1] == 2**32
    labels = np.array([2**31 + 5, 1, 2, 3], np.uint32)
    assert ME.utils.sparse_quantize(ends.numpy(), labels=labels)[1].tolist() == labels.tolist()
    assert ravel_hash(np.array([[-100], [100]], np.int8)).tolist() == [0, 200]
    assert spconv.ops.get_conv_output_size(np.int8([127]), [3], [1], [2], [1]) == [129]


@pytest.mark.parametrize(
    "call",
    [
        lambda far: ME.utils.sparse_quantize(far),
        lambda far: ME.utils.batched_coordinates([far]),
        lambda far: ME.SparseTensor(torch.ones(1, 1), far),
        lambda far: spf.sphash(far),
        lambda far: sparse_quantize(far.numpy()),
    ],
)
@pytest.mark.parametrize("place", [2**31, -(2**63)])
def test_coordinates_past_int32_are_refused(call, place):
    with pytest.raises(ValueError, match="fit int32"):
        call(torch.tensor([[0, 0, 0, place]]))


def test_halves_are_summed_in_float32():
    coords, features = cloud(40, 3, 3), (noise("features", 40, 2) * 1000).half()
    x = ME.SparseTensor(features[: len(coords)], coords)
    rough = ME.MinkowskiInstanceNorm(2).half()(x).F
    torch.testing.assert_close(rough, ME.MinkowskiInstanceNorm(2)(x.float()).F.half())
    many, counts = torch.full((100, 1), 1000.0).half(), torch.tensor([100])
    assert spf.spvoxelize(many, torch.zeros(100).int(), counts).item() == 1000


@pytest.mark.parametrize("axes", [2, 3])
def test_points_may_be_integers(axes):
    voxels = spconv.utils.PointToVoxel([0.5] * axes, [0] * axes + [4] * axes, axes, 9, 2)
    points = torch.tensor([[1] * axes, [3] * axes])
    assert voxels(points)[1].tolist() == (2 * points).tolist()


@pytest.mark.parametrize("dtype", [*WHOLE, torch.bool])
def test_labels_are_moved_unchanged(dtype):
    coords = torch.IntTensor([[0, 0, 1, 2], [1, 2, 0, 1]])
    most = 1 if dtype == torch.bool else torch.iinfo(dtype).max
    labels = torch.tensor([[most, 0], [1, most]], dtype=dtype)
    grid = torch.zeros(2, 3, 2, 3, 2, dtype=dtype).index_put_(coords.unbind(1), labels)
    theirs = spconv.SparseConvTensor(labels, coords, [3, 2, 3], 2)
    results = [
        ME.SparseTensor(labels, coords).dense()[0].movedim(1, -1),
        ME.to_sparse(grid, "BXXXC").dense()[0].movedim(1, -1),
        theirs.dense(False),
        spconv.SparseConvTensor.from_dense(grid).dense(False),
        ts.SparseTensor(labels, coords, 1, (2, 3, 2, 3)).dense(),
    ]
    torch.testing.assert_close(results, [grid] * 5)


@pytest.mark.parametrize("dtype", [*WHOLE, torch.bool])
def test_labels_are_pooled(dtype):
    coords, labels = torch.IntTensor([[0, 0], [0, 1], [0, 2]]), torch.tensor([[127], [126], [0]])
    labels = labels.to(dtype)
    total, most = int(labels.sum()), int(labels.max())
    x = ME.SparseTensor(labels, coords)
    for size in (2, 99_999):
        assert ME.MinkowskiSumPooling(size, size, dimension=1)(x).F[0] == total
        largest = spconv.SparseMaxPool1d(size)(spconv.SparseConvTensor(labels, coords, [10**5], 1))
        assert (largest.features.dtype, largest.features[0].item()) == (dtype, most)
    assert ME.MinkowskiGlobalAvgPooling()(x).F.item() == pytest.approx(total / 3)
    assert x.features_at_coordinates(torch.tensor([[0, 0.5]])).item() == total / 2
    other = ME.SparseTensor(
        labels[:1] * 0 if dtype != torch.bool else ~labels[:1],
        coords[:1] + 1,
        coordinate_manager=x.coordinate_manager,
    )
    for joined in (x + other, x * other):
        torch.testing.assert_close(joined.F[:3], labels)
    with pytest.raises(ValueError, match=r"under 2\^53"):
        skt.pool_rows(torch.tensor([[2**53 + 1]]), torch.tensor([0]), 1)


def both_ways(monkeypatch, run, features):
    """`run` by rulebook and by search: its sites, features and gradient."""
    for is_listed in (True, False):
        monkeypatch.setattr(boxes.Box, "is_listed", lambda *_, answer=is_listed: answer)
        coords, y = run()
        yield [coords, y, *torch.autograd.grad(y, features, noise("grad", *y.shape))]


WINDOWS = [(2, 2, 1), (3, 3, 1), (3, 2, 1), (4, 1, 2), (5, 1, 1), ([1, 2, 5], [3, 2, 2], [1, 3, 1])]


@pytest.mark.parametrize(("window", "kind"), [*itertools.product(WINDOWS, ["Sum", "Avg", "Max"])])
def test_a_searched_minkowski_pool_is_the_listed_one(monkeypatch, window, kind):
    coords = cloud(300, 3, 5) * torch.IntTensor([1, 2, 2, 2])
    features = noise("features", len(coords), 2).requires_grad_()

    def run():
        pool = getattr(ME, f"Minkowski{kind}Pooling")(*window, dimension=3)
        y = pool(ME.SparseTensor(features, coords, 2))
        if kind == "Sum":
            y = ME.MinkowskiPoolingTranspose(*window, dimension=3)(y)
        return y.C, y.F

    torch.testing.assert_close(*both_ways(monkeypatch, run, features), atol=1e-3, rtol=1e-5)


@pytest.mark.parametrize(("window", "kind"), [*itertools.product(WINDOWS, ["Avg", "Max"])])
def test_a_searched_spconv_pool_is_the_listed_one(monkeypatch, window, kind):
    coords = (cloud(300, 3, 5) + torch.IntTensor([0, 5, 5, 5]))[torch.arange(300) % 250]
    features = noise("features", len(coords), 2).requires_grad_()
    pool = getattr(spconv, f"Sparse{kind}Pool3d")(*window[:2], 1, window[2], "key")
    inverse = spconv.SparseInverseConv3d(2, 2, window[0], "key")

    def run():
        y = pool(spconv.SparseConvTensor(features, coords, [10] * 3, 2))
        return [y.indices, y.spatial_shape], torch.cat([y.features, inverse(y).features])

    torch.testing.assert_close(*both_ways(monkeypatch, run, features), atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("size", [64, 10**5])
def test_a_pool_may_have_any_size(size):
    coords = torch.IntTensor([[0, 0, 0, 0], [0, size - 1, size - 1, 5], [0, size, 0, 0]])
    features = torch.tensor([[1.0], [2], [4]])
    x = ME.SparseTensor(features, coords)
    coarse = ME.MinkowskiMaxPooling(size, size, dimension=3)(x)
    back = ME.MinkowskiPoolingTranspose(size, size, dimension=3)(coarse)
    near = ME.MinkowskiSumPooling(2 * size - 1, dimension=3)(x)
    theirs = spconv.SparseAvgPool3d(size)(
        spconv.SparseConvTensor(features, coords, [2 * size] * 3, 1)
    )
    results = [own.flatten().tolist() for own in (coarse.F, back.F, near.F, theirs.features)]
    assert results == [[2, 4], [2, 2, 4], [3, 7, 6], [1.5, 4]]


@pytest.mark.parametrize("library", [ME, spconv])
def test_a_large_pool_is_exported_or_refused(library):
    def pool(size):
        if library is ME:
            layer = ME.MinkowskiAvgPooling(size, size, dimension=3)
            return lambda f, c: layer(ME.SparseTensor(f, c)).F
        layer = spconv.SparseAvgPool3d(size)
        return lambda f, c: layer(spconv.SparseConvTensor(f, c, [128] * 3, 2)).features

    coords = cloud(60, 3, 30) + torch.IntTensor([0, 64, 64, 64])
    features = noise("features", len(coords), 2)
    other = features[5:], coords[5:] + torch.IntTensor([0, 9, 9, 9])
    exported = skt.export(pool(17), features, coords)(*other)["output"]
    torch.testing.assert_close(torch.from_dlpack(exported), pool(17)(*other))
    with pytest.raises(ValueError, match=r"cannot record.*a pool of over 32768 offsets"):
        skt.export(pool(64), features, coords)


def test_torchsparses_instance_norm_is_over_channels():
    x = ts.SparseTensor(noise("features", 5, 3), torch.zeros(5, 4).int())
    torch.testing.assert_close(ts.nn.InstanceNorm(3)(x).F, nn.InstanceNorm1d(5)(x.F))


def test_spconv_removes_repeated_sites():
    x = spconv.SparseConvTensor(
        torch.arange(3.0)[:, None], torch.IntTensor([[0, 2], [0, 1], [0, 2]]), [3], 1
    )
    assert RemoveDuplicate()(x).dense().flatten().tolist() == [0, 1, 0]
    model = spconv.SparseSequential(RemoveDuplicate(), nn.ReLU()).eval()
    with pytest.raises(ValueError, match=r"cannot record.*RemoveDuplicate"):
        skt.export(model, x)
