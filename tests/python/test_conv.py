"""The convolution ops from Python, held to dense PyTorch, NumPy and spconv."""

import itertools
import re

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

import skerry as sk


def random_sites(rng, shape, batches=2, share=0.3):
    return rng.permutation(np.argwhere(rng.random((batches, *shape)) < share)).astype(np.int32)


def densify(features, coords, shape, batches=2):
    dense = np.zeros((batches, *shape, features.shape[1]))
    dense[tuple(coords.T)] = features
    return torch.from_numpy(dense).movedim(-1, 1)


def sample(dense, coords):
    return dense.movedim(1, -1).numpy()[tuple(np.asarray(coords).T)]


def per_axis(low, high):
    return st.tuples(*[st.integers(low, high)] * 3)


@given(
    kind=st.sampled_from(["submanifold", "regular", "transposed", "inverse"]),
    kernel=per_axis(1, 3),
    stride=per_axis(1, 3),
    padding=per_axis(0, 2),
    dilation=per_axis(1, 2),
    channels=st.tuples(st.integers(1, 20), st.integers(1, 20)),
    dtype=st.sampled_from([np.float32, np.float64]),
    seed=st.integers(0, 1000),
)
def test_layers_match_dense_conv3d(kind, kernel, stride, padding, dilation, channels, dtype, seed):
    rng = np.random.default_rng(seed)
    shape = (5, 6, 7)
    coords = random_sites(rng, shape)
    window = {"stride": stride, "padding": padding, "dilation": dilation}
    if kind == "submanifold":
        kernel = tuple(size | 1 for size in kernel)
        book = sk.Rulebook.submanifold(coords, shape, kernel, dilation)
        window = {"padding": "same", "dilation": dilation}
    elif kind == "transposed":
        book = sk.Rulebook.transposed(coords, shape, kernel, **window)
    else:
        book = sk.Rulebook.regular(coords, shape, kernel, **window)
    if kind == "inverse":
        book = book.inverse()
        span = np.multiply(dilation, np.subtract(kernel, 1)) + 1
        window["output_padding"] = tuple((shape + 2 * np.array(padding) - span) % stride)

    sites = np.asarray(book.in_coords)
    features = rng.standard_normal((len(sites), channels[0])).astype(dtype)
    weight = rng.standard_normal((*kernel, *channels)).astype(dtype)
    bias = rng.standard_normal(channels[1]).astype(dtype)

    def dense_conv(rows, matrices):
        spreads = kind in ("transposed", "inverse")
        matrices = (
            torch.tensor(matrices).double().permute(*((3, 4) if spreads else (4, 3)), 0, 1, 2)
        )
        conv = F.conv_transpose3d if spreads else F.conv3d
        return conv(densify(rows, sites, book.in_shape), matrices, **window)

    dense = dense_conv(features, weight)
    assert dense.shape[2:] == book.out_shape
    if kind in ("regular", "transposed"):
        reached = dense_conv(np.ones((len(sites), 1)), np.ones((*kernel, 1, 1)))[:, 0]
        np.testing.assert_array_equal(book.out_coords, np.argwhere(reached.numpy()))
    else:
        np.testing.assert_array_equal(book.out_coords, coords)
    result = np.asarray(sk.sparse_conv(features, weight, book, bias))
    expected = sample(dense, book.out_coords) + bias
    assert result.dtype == dtype
    tolerance = 1e-5 if dtype == np.float32 else 1e-12
    assert np.linalg.norm(result - expected) <= tolerance * np.linalg.norm(expected)


@pytest.fixture
def layer():
    rng = np.random.default_rng(0)
    book = sk.Rulebook.submanifold(random_sites(rng, (6, 6, 6)), (6, 6, 6), 3)
    return rng.standard_normal((book.num_inputs, 3)), rng.standard_normal((3, 3, 3, 3, 5)), book


def test_epilogue_writes_into_out(layer):
    plain = np.asarray(sk.sparse_conv(*layer))
    bias, scale, shift = np.random.default_rng(1).standard_normal((3, 5))
    out = np.ones_like(plain)
    result = sk.sparse_conv(
        *layer, bias, scale=scale, shift=shift, residual=out, relu=True, out=out
    )
    np.testing.assert_allclose(out, np.maximum((plain + bias) * scale + shift + 1, 0), atol=1e-12)
    assert np.shares_memory(out, np.asarray(result))


def test_pairs_drive_gather_gemm_scatter_to_the_same_layer(layer):
    features, weight, book = layer
    out = np.zeros((book.num_outputs, 5))
    grad = np.random.default_rng(2).standard_normal(out.shape)
    grad_features, grad_weight = np.zeros_like(features), []
    starts, in_rows, out_rows = map(np.asarray, book.pairs())
    for matrix, (begin, end) in zip(
        weight.reshape(27, 3, 5), itertools.pairwise(starts), strict=True
    ):
        i, o = in_rows[begin:end], out_rows[begin:end]
        sk.gather_gemm_scatter(features, matrix, out, a_rows=i, c_rows=o, beta=1, out=out)
        sk.gather_gemm_scatter(grad, matrix, grad_features, "NT", o, None, i, 1, 1, grad_features)
        grad_weight.append(sk.gather_gemm_scatter(features, grad, form="TN", a_rows=i, b_rows=o))
    np.testing.assert_allclose(out, sk.sparse_conv(*layer), atol=1e-12)
    grads = sk.sparse_conv_backward(grad, *layer, need_bias=False)
    np.testing.assert_allclose(grad_features, grads[0], atol=1e-12)
    np.testing.assert_allclose(np.reshape(grad_weight, weight.shape), grads[1], atol=1e-12)
    assert grads[2] is None


def test_max_pool_matches_the_dense_one():
    rng = np.random.default_rng(3)
    coords = random_sites(rng, (6, 6, 6))
    features = rng.random((len(coords), 4)) + 1
    book = sk.Rulebook.regular(coords, (6, 6, 6), 3, 2, 1)
    dense = sk.sparse_to_dense(features, coords, (6, 6, 6), batch_size=2)
    np.testing.assert_array_equal(dense, densify(features, coords, (6, 6, 6)))
    expected = sample(F.max_pool3d(torch.from_dlpack(dense), 3, 2, 1), book.out_coords)
    np.testing.assert_array_equal(sk.sparse_max_pool(features, book), expected)


def test_voxelize_reports_what_it_dropped():
    points = [
        [0.5, 0, 1.5, 10],
        [0.7, 0, 1.5, 20],
        [0.9, 0, 1.5, 90],
        [9, 0, 0, 0],
        [np.nan, 0, 0, 0],
    ]
    voxels = sk.voxelize(points, 1, [(0, 0, 0), (4, 3, 2)], max_points_per_voxel=2)
    np.testing.assert_allclose(voxels.features, [[0.6, 0, 1.5, 15]])
    np.testing.assert_array_equal(voxels.coords, [[0, 1, 0, 0]])
    np.testing.assert_array_equal(voxels.point_to_voxel, [0, 0, -1, -1, -1])
    assert (voxels.shape, voxels.origin) == ((2, 3, 4), (0, 0, 0))
    assert "dropped 1 not finite, 1 out of range, 1 over a cap" in repr(voxels)


@pytest.mark.parametrize(
    "shape", [[4, 4], np.array([4, 4]), torch.tensor([4, 4]), [torch.tensor(4), np.int32(4)]]
)
def test_sizes_come_in_any_form(shape):
    assert sk.Rulebook.regular([[0, 1, 1]], shape, np.int64(2), (2, 1)).out_shape == (2, 3)


SITE, ONE = [[0, 1, 1]], np.ones((1, 1))


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (
            TypeError,
            "kernel_size must be an integer",
            lambda: sk.Rulebook.regular(SITE, (4, 4), 2.5),
        ),
        (ValueError, "shape must be an integer", lambda: sk.Rulebook.regular(SITE, (2**70, 4), 2)),
        (IndexError, "coords[0] is [0, 1, 1]", lambda: sk.Rulebook.submanifold(SITE, (1, 4), 3)),
        (
            ValueError,
            "rows 0 and 1",
            lambda: sk.Rulebook.regular(SITE * 2, (4, 4), 1, duplicates="raise"),
        ),
        (ValueError, "got 'drop'", lambda: sk.Rulebook.regular(SITE, (4, 4), 1, duplicates="drop")),
        (TypeError, "voxelize: points must be an array", lambda: sk.voxelize("scan.bin", 1)),
        (ValueError, "voxel_size must be one number", lambda: sk.voxelize([[0.0] * 3], (1, 1))),
        (ValueError, "bounds must be the lowest", lambda: sk.voxelize([[0.0] * 3], 1, (0, 1))),
        (ValueError, "form must be", lambda: sk.gather_gemm_scatter(ONE, ONE, form="TT")),
        (TypeError, "out must be an array", lambda: sk.gather_gemm_scatter(ONE, ONE, out=[[0.0]])),
        pytest.param(
            ValueError,
            "out is read-only",
            lambda: sk.gather_gemm_scatter(ONE, ONE, out=np.broadcast_to(ONE, (1, 1))),
            marks=pytest.mark.needs(numpy="2.2"),
        ),
        (MemoryError, "no room", lambda: sk.sparse_to_dense(ONE, SITE, (2**25, 2**25), 1)),
    ],
)
def test_errors_name_their_cause(error, message, call):
    with pytest.raises(error, match=re.escape(message)):
        call()


def test_a_real_scan_gives_the_known_counts(real_scan):
    voxels = sk.voxelize(np.fromfile(real_scan("kitti_000000.bin"), "<f4").reshape(-1, 4), 0.05)
    book = sk.Rulebook.submanifold(voxels.coords, voxels.shape, 3)
    assert (book.num_outputs, book.num_pairs) == (91_888, 347_232)


@pytest.mark.filterwarnings("ignore")
def test_voxels_match_spconvs_on_a_real_scan(real_scan):
    utils, tensorview = pytest.importorskip("spconv.utils"), pytest.importorskip("cumm.tensorview")
    points = np.fromfile(real_scan("kitti_000005.bin"), "<f4").reshape(-1, 4)
    size, bounds = [0.05, 0.05, 0.1], [0, -40, -3, 70.4, 40, 1]
    generator = utils.Point2VoxelCPU3d(size, bounds, 4, 16000, 5)
    grouped, coords, counts = (
        part.numpy() for part in generator.point_to_voxel(tensorview.from_numpy(points))
    )
    voxels = sk.voxelize(points, size, bounds, max_voxels=16000, max_points_per_voxel=5)
    np.testing.assert_array_equal(np.asarray(voxels.coords)[:, 1:], coords)
    np.testing.assert_array_equal(voxels.counts, counts)
    np.testing.assert_allclose(voxels.features, grouped.sum(1) / counts[:, None], atol=1e-5)
