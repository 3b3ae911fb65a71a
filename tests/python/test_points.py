"""The point ops, beside SciPy and PyTorch."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import cKDTree
from torch.testing import assert_close

import skerry as sk
import skerry.spconv.pytorch as spconv
import skerry.torch as skt


@given(st.integers(0, 400), st.integers(1, 5), st.integers(1, 40), st.sampled_from(["f4", "f8"]))
def test_neighbours_are_scipys(count, axes, k, dtype):
    random = np.random.default_rng(count)
    points, queries = (random.normal(size=(n, axes)).astype(dtype) for n in (count, 30))
    for radius in (np.inf, 0.6):
        distances, rows = cKDTree(points).query(queries, [*range(1, k + 1)], 0, 2, radius)
        found = (
            sk.radius_search(points, queries, radius, k)
            if radius < 1
            else sk.knn(points, queries, k)
        )
        assert np.array_equal(found.indices, np.where(rows < count, rows, -1))
        np.testing.assert_allclose(found.distances, distances, rtol=1e-6)


def test_a_real_scan_has_scipys_distances(real_scan):
    points = np.fromfile(real_scan("office_rgbd.bin"), "<f4").reshape(-1, 4)[:, :3]
    is_finite = np.isfinite(points).all(1)
    found = sk.knn(points, points[::20], 8)
    right = cKDTree(points[is_finite]).query(points[::20][is_finite[::20]], 8)[0]
    np.testing.assert_allclose(np.asarray(found.distances)[is_finite[::20]], right, rtol=1e-6)
    assert (np.asarray(found.indices)[~is_finite[::20]] == -1).all()


def test_equal_points_go_by_their_rows():
    """Comparing all of these pairs would take minutes."""
    points = np.zeros((300_000, 3), np.float32)
    points[0] = 1e9
    assert (np.asarray(sk.knn(points, points[1:], 3).indices) == [1, 2, 3]).all()


def test_offsets_may_lack_their_zero(device):
    points = torch.tensor([[0.0], [5], [1], [6]], device=device)
    for offsets in (torch.tensor(own, device=device) for own in ([0, 2, 4], [2, 4])):
        found = skt.knn(points, points, 3, offsets, offsets)
        assert found.indices.tolist() == [[0, 1, -1], [1, 0, -1], [2, 3, -1], [3, 2, -1]]
        assert skt.farthest_points(points, [2, 1], offsets).tolist() == [0, 1, 2]


@pytest.mark.parametrize("reduce", ["sum", "mean", "min", "max"])
def test_segments_are_pytorchs(reduce, device):
    values = torch.randn(700, 2, 3, dtype=torch.float64, device=device, requires_grad=True)
    offsets = torch.tensor([0, 1, 600, 700], device=device)
    own, right = (
        skt.segment_reduce(values, offsets, reduce),
        torch.segment_reduce(values, reduce, offsets=offsets),
    )
    assert_close(own, right)
    grad = torch.randn_like(own)
    assert_close(*(torch.autograd.grad(out, values, grad) for out in (own, right)))
    torch.library.opcheck(torch.ops.skerry.segment_reduce, (values, offsets, reduce))


def test_codes_are_those_that_pointcept_gives():
    coords = np.array([[0, 5, 2, 7], [1, 300, 17, 41], [0, 1, 0, 0]])
    codes = {order: np.asarray(sk.serialize(coords, order, 9)).tolist() for order in CODES}
    assert codes == CODES


CODES = {
    "z": [349, 201501443, 4],
    "z-trans": [235, 167888517, 2],
    "hilbert": [406, 260591840, 1],
    "hilbert-trans": [178, 198800450, 7],
}


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda x: sk.knn(x, x, 0), "k must"),
        (lambda x: sk.knn(x, x[:, :2], 1), "points and queries"),
        (lambda x: sk.knn(x, x, 1, [0, 3, 2, 4], [0, 1, 2, 4]), "point_offsets must ascend"),
        (lambda x: sk.radius_search(x, x, 1, 0), "limit must"),
        (lambda x: sk.segment_reduce(x, [0, 5]), r"offsets\[1\] is 5"),
        (lambda x: sk.segment_reduce(x, [0, 4], "median"), "reduce must"),
        (lambda x: sk.serialize(x.astype(int) - 1), "coords must not be negative"),
        (lambda x: sk.serialize(x.astype(int), "peano"), "order must"),
    ],
)
def test_errors_name_the_argument(call, cause):
    with pytest.raises((ValueError, IndexError), match=cause):
        call(np.zeros((4, 3)))


@pytest.mark.parametrize("scale", [0.25, 30, 1e6])
def test_narrow_attention_keeps_its_statistics_and_gradients_at_any_scale(scale):
    torch.manual_seed(0)
    q, k, v = (torch.randn(1, heads, 400, 16, requires_grad=True) for heads in (4, 2, 2))
    pattern = sk.Pattern.from_ranges(np.zeros(400, int), np.full(400, 400), 400)
    scores = q.double() @ k.double().repeat_interleave(2, 1).mT * scale
    right = scores.softmax(3) @ v.double().repeat_interleave(2, 1)
    own = skt.sparse_attention(q, k, v, pattern, scale)
    assert_close(own, right.float(), atol=2e-4, rtol=0)
    assert_close(*(torch.autograd.grad(out.sum(), v) for out in (own, right)), atol=2e-3, rtol=1e-3)
    given = (q.detach(), k.detach(), v.detach(), pattern)
    statistics = np.asarray(sk.sparse_attention(*given, scale=scale, return_statistics=True)[1])
    np.testing.assert_allclose(statistics[..., 0], scores.detach().amax(3), rtol=1e-5)


@pytest.mark.parametrize("options", [{}, {"shrinks": True}, {"frequencies": [1, 0.1], "shift": 0}])
def test_patch_attention_exports_for_batches_of_any_size(options):
    def sites(count):
        coords = torch.randint(40, (count, 4)) % torch.tensor([3, 40, 40, 40])
        coords = coords.unique(dim=0).int()
        coords = coords[torch.randperm(len(coords))]
        return spconv.SparseConvTensor(torch.randn(len(coords), 72), coords, (40, 40, 40), 3)

    def model(x):
        return skt.patch_attention(x, 2, patch_size=32, order="hilbert-trans", **options)

    torch.manual_seed(0)
    network = skt.export(model, sites(200))
    for x in map(sites, (40, 500)):
        [own] = network(x.features, x.indices, batch_size=3).values()
        assert_close(torch.from_dlpack(own), model(x))
