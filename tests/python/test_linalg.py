"""addr, vector norms, matmul and LU, beside PyTorch, and on inputs that it gets wrong."""

import os
from math import inf, nan
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import torch

import skerry as sk
from dense_arrays import (
    DTYPES,
    INEXACT,
    as_torch,
    assert_matches,
    narrowed,
    pick,
    random_shape,
    sample,
)
from skerry.linalg import lu_factor, lu_factor_ex, lu_solve, lu_unpack, unpack_pivots, vector_norm

f16, bf16, f32, f64 = torch.float16, torch.bfloat16, torch.float32, torch.float64


@pytest.fixture
def rng():
    return np.random.default_rng(6)


def widened(tensor):
    return tensor.to(torch.promote_types(tensor.dtype, f64))


@pytest.mark.filterwarnings("ignore:Casting complex")  # From inside PyTorch's own norm.
@pytest.mark.parametrize("ord", [0, 1, 2, 3, 4, 0.5, -1, -2.5, inf, -inf])
def test_norms_agree_with_pytorch_in_float64(ord, rng, device):
    for dtype in 8 * INEXACT:
        shape = (int(rng.integers(1, 4)), *random_shape(rng, 90))
        x, values = sample(rng, shape, dtype, device, special=rng.random() < 0.2)
        axis = tuple(axis for axis in range(x.ndim) if rng.random() < 0.6) or None
        keepdims = pick(rng, [False, True])
        try:
            expected = torch.linalg.vector_norm(widened(values), ord, axis, keepdims)
        except RuntimeError:
            with pytest.raises(ValueError, match="empty"):
                vector_norm(x, ord, axis, keepdims)
            continue
        result = vector_norm(x, ord, axis, keepdims)
        if dtype in (f64, torch.complex128):
            torch.testing.assert_close(
                as_torch(result), expected, rtol=1e-12, atol=0, equal_nan=True
            )
        else:
            assert_matches(result, expected.to(dtype.to_real()), scale=1e-4)


@pytest.mark.parametrize(
    ("value", "count", "ord", "expected"),
    [
        (0.1, 2**20, 2, 102.4),
        (0.1, 2**24, 2, 409.6),
        (0.1, 2**20, 1, 104857.6),
        (1, 2**25, 0, 33554432),
        (1, 2**25, 1, 33554432),
        (1, 2**25, 2, 5792.619),
    ],
)
def test_long_norms_do_not_drift(value, count, ord, expected, device):
    repeated = sk.broadcast_to(sk.asarray(np.float32(value), device), count)
    for x in (repeated, repeated.astype(sk.float32)):
        assert vector_norm(x, ord).item() == pytest.approx(expected, rel=2e-7)


@pytest.mark.parametrize(
    ("values", "dtype", "ord", "expected"),
    [
        ([3e30, 4e30], f32, 2, 5e30),
        ([3e-30, 4e-30], f32, 2, 5e-30),
        ([3e-22, 4e-22], f32, 2, 5e-22),
        ([3e200, 4e200], f64, 2, 5e200),
        ([3e-200, 4e-200], f64, 2, 5e-200),
        ([10, 20], f32, 100, 20),
        ([10, 20], f32, -100, 10),
        ([1e-30, 1e-30], f32, -2, 7.071068e-31),
        ([1, 2], f32, 1e40, 2),
        ([1, nan, 2], f32, inf, nan),
        ([1, nan, 2], f32, -inf, nan),
        ([1, nan, 2], f32, 0, 3),
        ([300, 400], f16, 2, 500),
        ([1] * 4096, f16, 1, 4096),
        ([1e-300, 1e300], f64, 0.01, 1.0001000049501617e300),
        ([5e-324, 5e-324], f64, 0.5, 2e-323),
        ([3e38 + 3e38j, 3e38], torch.complex64, -1, 1.7573593e38),
    ],
)
def test_hard_norms(values, dtype, ord, expected, device):
    x = sk.asarray(torch.tensor(values, dtype=dtype), device)
    close = pytest.approx(expected, rel=1e-12 if dtype == f64 else 2e-7, abs=0, nan_ok=True)
    assert vector_norm(x, ord).item() == close
    columns = sk.broadcast_to(x[:, None], (len(x), 19)).astype(x.dtype)
    assert vector_norm(columns, ord, axis=0)[18].item() == close


def test_a_norms_dtype_axes_and_out():
    x = np.array([60000, -60000], np.float16)
    assert vector_norm(x, 1).item() == inf
    assert vector_norm(x, 1, dtype=sk.float32).item() == 120000
    np.testing.assert_array_equal(vector_norm(x, axis=()), abs(x))
    assert vector_norm(-2.0, axis=-1).item() == 2
    out = np.zeros((), np.float16)
    vector_norm(x, np.float32(0), out=out)
    assert out == 2
    for bad in [{"ord": "fro"}, {"ord": 2j}, {"dtype": sk.bfloat16}, {"out": np.zeros(())}]:
        with pytest.raises(TypeError, match=f"vector_norm: {next(iter(bad))} must be"):
            vector_norm(x, **bad)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.complex64, torch.int32])
def test_addr_has_the_same_bits_in_any_layout(dtype):
    torch.manual_seed(0)
    drawn = dtype if dtype.is_complex else torch.float64
    wide, x, y = (9 * torch.randn(own, dtype=drawn) for own in ((67, 150), 67, 75))
    m, x, y = wide.to(dtype)[:, ::2], x.to(dtype), y.to(dtype)
    right = as_torch(sk.addr(m, x, y, beta=3, alpha=7))
    torch.testing.assert_close(right, 3 * m + (7 * x)[:, None] * y)
    for own in (m.contiguous(), m.T.contiguous().T):
        assert torch.equal(as_torch(sk.addr(own, x, y, beta=3, alpha=7)), right)
        sk.addr(own, x, y, beta=3, alpha=7, out=own)
        assert torch.equal(own, right)


def test_addr_agrees_with_pytorch(rng, device):
    for dtype in 12 * DTYPES:
        rows, columns = (int(extent) for extent in rng.integers(0, 90, 2))
        shapes = [narrowed(rng, (rows, columns)), (rows,), (columns,)]
        samples = [sample(rng, s, pick(rng, [dtype, dtype, *DTYPES[:3]]), device) for s in shapes]
        m, x, y = (values for _, values in samples)
        common = torch.promote_types(m.dtype, torch.promote_types(x.dtype, y.dtype))
        numbers = [0, 1, 3, *[-0.75] * (common in INEXACT), *[2 - 1j] * common.is_complex]
        scales = {"beta": pick(rng, numbers), "alpha": pick(rng, numbers)}
        computed = f32 if common in (f16, bf16) else common
        expected = torch.addr(*(t.to(common).to(computed) for t in (m, x, y)), **scales).to(common)
        result = sk.addr(*(tensor for tensor, _ in samples), **scales)
        assert_matches(result, expected, scale=1 if common in (f16, bf16) else 100)


@pytest.mark.parametrize(
    ("dtype", "m", "x", "y", "scales", "allowed"),
    [
        (f16, -60000, 300, [300], {}, [[30000]]),
        (f16, 0, 512, [2**-6], {"alpha": 256}, [[2048]]),
        (f16, 0, 1024, [1024], {"alpha": 2**-26}, [[2**-6]]),
        (bf16, -288, 17, [17], {}, [[1]]),
        (f32, -16785408, 4097, [4097] * 67, {}, [[0] * 67, [1] * 67]),
        (f32, [nan, inf], 2, [3, 4], {"beta": 0}, [[6, 8]]),
    ],
)
def test_hard_addr(dtype, m, x, y, scales, allowed, device):
    operands = (torch.tensor(values, dtype=dtype, device=device) for values in (m, [x], y))
    assert as_torch(sk.addr(*operands, **scales))[0].tolist() in allowed


def test_hard_overlaps(device):
    m = torch.tensor([[1.0, 2], [3, 4]], device=device)
    sk.addr(m, m[:, 0], torch.tensor([1.0, 2], device=device), out=m)
    assert m.tolist() == [[2, 4], [6, 10]]
    v = sk.asarray(np.ones(8, np.float32), device)
    v[2::2] += v[:-2:2]
    assert as_torch(v[2::2]).tolist() == [2, 2, 2]


def test_matmul_agrees_with_pytorch(rng, device):
    for dtype in 20 * INEXACT:
        m, k, n = (int(extent) for extent in rng.integers(0, 12, 3))
        shapes = [
            pick(rng, [(k,), core, (*narrowed(rng, (2, 3)), *core)]) for core in [(m, k), (k, n)]
        ]
        a, left = sample(rng, shapes[0], dtype, device)
        b, right = sample(rng, shapes[1], pick(rng, [dtype, *INEXACT]), device)
        common = torch.promote_types(left.dtype, right.dtype)
        expected = widened(left.to(common)) @ widened(right.to(common))
        assert_matches(a @ b, expected.to(common), scale=1 if common in (f16, bf16) else 16)


@pytest.mark.parametrize("dtype", INEXACT[2:])
def test_lu_agrees_with_pytorch(dtype, rng, device):
    for shape in [(1, 1), (9, 9), (3, 2, 6, 6), (2, 11, 4), (4, 11), (0, 3, 3), (2, 0, 0), (3, 0)]:
        a, values = sample(rng, shape, dtype, device)
        lu, pivots = lu_factor(a)
        assert_matches(pivots, torch.linalg.lu_factor(values).pivots)
        p, lower, upper = lu_unpack(lu, pivots)
        expected = torch.lu_unpack(as_torch(lu), as_torch(pivots))
        for part, same in zip((p, lower, upper), expected, strict=True):
            assert_matches(part, same)
        assert_matches(p @ lower @ upper, values, scale=8)
        order = as_torch(unpack_pivots(pivots, shape[-2]))
        assert_matches(lower @ upper, values.take_along_dim(order[..., None], -2), scale=8)
        if shape[-1] == shape[-2]:
            b, sides = sample(rng, (*narrowed(rng, shape[:-2]), shape[-1], 3), dtype, device)
            x = lu_solve(lu, pivots, b)
            assert_matches(a @ x, sides.expand(x.shape), scale=vector_norm(x).item())


@pytest.fixture
def four_threads():
    usual = sk.get_num_threads()
    sk.set_num_threads(4)
    yield
    sk.set_num_threads(usual)


@pytest.mark.usefixtures("four_threads")
@pytest.mark.parametrize("dtype", INEXACT[2:])
@pytest.mark.parametrize("shape", [(192, 192), (2, 250, 250), (333, 200), (200, 333), (192, 200)])
def test_threads_share_a_large_lu(dtype, shape):
    a = torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(0))
    a[..., 100] = a[..., 150] = 0
    lu, pivots, info = lu_factor_ex(a)
    assert (as_torch(info) == 101).all()
    p, lower, upper = map(as_torch, lu_unpack(lu, pivots))
    assert lower.abs().max() <= (1.5 if dtype.is_complex else 1)
    assert (p @ lower @ upper - a).norm() < 50 * torch.finfo(dtype).eps * a.norm()


@pytest.mark.usefixtures("four_threads")
@pytest.mark.parametrize("shape", [(90, 70), (2, 40, 33), (5, 5000), (90, 1)])
def test_threads_share_the_right_hand_sides(shape, rng):
    a, b = rng.normal(size=(*shape[:-1], shape[-2])), rng.normal(size=shape)
    np.testing.assert_allclose(a @ np.asarray(lu_solve(*lu_factor(a), b)), b, atol=1e-9)


@pytest.mark.parametrize("side", [2, 3, 4, 5])
def test_the_first_of_equal_pivots_is_taken(side, rng):
    a = torch.from_numpy(rng.choice([-2.0, -1, 1, 2], (500, side, side)))
    lu, pivots, _ = lu_factor_ex(a)
    assert torch.equal(as_torch(pivots)[:, 0].long(), a[:, :, 0].abs().argmax(1) + 1)
    p, lower, upper = lu_unpack(lu, pivots)
    assert_matches(p @ lower @ upper, a, scale=8)


@pytest.mark.parametrize("name", ["west0479.mtx", "young1c.mtx"])
def test_real_matrices_leave_small_residuals(name, device):
    path = Path(os.environ.get("SKERRY_DATA", "")) / "graphs" / name
    if not path.exists():
        pytest.skip(f"SKERRY_DATA has no graphs/{name}")
    a = sk.asarray(scipy.io.mmread(path).toarray(), device)
    lu, pivots = lu_factor(a)
    p, lower, upper = lu_unpack(lu, pivots)
    assert vector_norm(p @ lower @ upper - a) < 1e-14 * vector_norm(a)
    b = sk.sum(a, axis=1)
    x = lu_solve(lu, pivots, b)
    assert vector_norm(a @ x - b) < 1e-15 * vector_norm(a) * vector_norm(x)


def test_hard_pivots():
    assert np.asarray(unpack_pivots([3, 3, 3], 3)).tolist() == [2, 0, 1]
    assert np.asarray(unpack_pivots([3, 3], 3)).tolist() == [2, 0, 1]
    p, lower, upper = lu_unpack(np.ones((3, 2)), [3, 3], unpack_data=False)
    assert np.asarray(p).argmax(axis=0).tolist() == [2, 0, 1]
    assert lower.shape == upper.shape == (0,)
    for pivots in ([1, 0, 3], [1, 4, 3], [1, 2**32 + 2, 3]):
        with pytest.raises(IndexError, match=f"pivots.* {pivots[1]}"):
            unpack_pivots(pivots, 3)
    for pivots in ([1, 2], []):
        with pytest.raises(ValueError, match=r"lu_unpack: pivots must have shape \[3\]"):
            lu_unpack(np.eye(3), pivots)
    with pytest.raises(TypeError, match="pivots must be int32, got int64"):
        lu_unpack(np.eye(3), np.array([1, 2, 3]))


def test_a_singular_matrix_is_reported_with_its_position(device):
    a = sk.asarray(np.float32([np.eye(2), [[1, 2], [2, 4]]]), device)
    _, pivots, info = lu_factor_ex(a[1])
    assert (as_torch(pivots).tolist(), info.item()) == ([2, 2], 2)
    with pytest.raises(ValueError, match=r"a\[1\] is singular: pivot 2"):
        lu_factor(a)


def test_nan_is_not_singular():
    assert lu_factor_ex(np.full((3, 3), nan))[2].item() == 0
