"""The CPU's special loops, each on the inputs that reach it and on every SIMD target."""

import numpy as np
import pytest
import torch

import skerry as sk


@pytest.fixture(params=sk.simd_targets(), autouse=True)
def _each_target(request):
    usual = sk.get_simd_target()
    sk.set_simd_target(request.param)
    yield
    sk.set_simd_target(usual)


@pytest.fixture
def rng():
    return np.random.default_rng(6)


@pytest.mark.parametrize(("dtype", "reach"), [(np.float32, 110), (np.float64, 760)])
def test_exp_is_within_two_units_of_the_last_place_over_its_range(dtype, reach):
    x = np.append(np.linspace(-reach, reach, 100_001), [-np.inf, np.inf, 1e30, -1e30]).astype(dtype)
    with np.errstate(over="ignore"):
        expected = np.exp(x.astype(np.longdouble)).astype(dtype)
    np.testing.assert_array_max_ulp(np.asarray(sk.exp(x)), expected, 2)


def positive_numbers(rng, dtype):
    """Of every exponent, subnormals included."""
    bits = np.dtype(dtype).str.replace("f", "i")
    return rng.integers(1, np.array(np.inf, dtype).view(bits), 200_000, bits).view(dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_log_is_within_two_units_of_the_last_place_over_its_range(dtype, rng):
    near_one = 1 + np.finfo(dtype).epsneg * np.arange(-99, 99)
    x = np.concatenate([positive_numbers(rng, dtype), np.linspace(0.5, 2, 100_000), near_one])
    x = x.astype(dtype)
    expected = np.log(x.astype(np.longdouble)).astype(dtype)
    np.testing.assert_array_max_ulp(np.asarray(sk.log(x)), expected, 2)


def squares_beside_midpoints():
    """Numbers m² - k for small k, where the odd m of 54 bits is halfway between two float64."""
    for k in range(-3999, 4000, 8):
        root = 1
        for bit in range(3, 55):  # Hensel's lifting, to root² = k modulo 2^55.
            root += (root * root - k) % 2 ** (bit + 1) // 2
        for m in (root % 2**53 + 2**53, -root % 2**53 + 2**53):
            if float(m * m - k) == m * m - k:
                yield float(m * m - k)


def test_sqrt_is_correctly_rounded(rng):
    hard = np.array(list(squares_beside_midpoints()))
    assert len(hard) > 1000
    edges = [0, -0.0, np.inf, -1, np.nan, np.finfo(float).max, 5e-324, 1 - 2**-53, 1 + 2**-52]
    # One doubtful element sends its whole vector the slow way, so each of these has its own.
    alone = np.repeat([*hard, *np.ldexp(hard, -1100), *edges], 8)
    x = np.concatenate([alone, np.sort(positive_numbers(rng, np.float64)), np.arange(9999.0) ** 2])
    with np.errstate(invalid="ignore"):
        expected = np.sqrt(x)
    result = np.asarray(sk.sqrt(x))
    np.testing.assert_array_equal(result, expected)
    assert np.array_equal(np.signbit(result[x == 0]), np.signbit(x[x == 0]))


@pytest.mark.parametrize("name", ["subtract", "multiply", "maximum", "less"])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int32, np.int64])
def test_long_lines_may_have_any_steps(name, dtype, rng):
    x, y = rng.normal(0, 20, (2, 5, 402)).astype(dtype)
    lines = [np.s_[:, :67], np.s_[:, :134:2], np.s_[::-1, ::-6], np.s_[:, :1], np.s_[0, 0, ...]]
    for a in (x[line] for line in lines):
        for b in (y[line] for line in lines):
            np.testing.assert_array_equal(getattr(sk, name)(a, b), getattr(np, name)(a, b))
    if name != "less":
        expected = getattr(np, name)(x[:, :201], y[:, ::2])
        getattr(sk, name)(x[:, :201], y[:, ::2], out=x[:, :201])
        np.testing.assert_array_equal(x[:, :201], expected)


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.int64, np.complex128])
def test_short_rows_and_small_matrices_are_transposed(dtype, rng):
    for shape in [(1, 333, 2), (1, 70, 3), (1, 9001, 4), (9001, 2, 2), (2, 601, 3, 5), (50, 7, 7)]:
        x = rng.uniform(0, 60, shape).astype(dtype)
        crossed = x.swapaxes(-1, -2)
        np.testing.assert_array_equal(sk.astype(crossed, dtype), crossed)
        np.testing.assert_array_equal(sk.add(crossed.copy(), crossed), 2 * crossed)
        np.testing.assert_allclose(sk.sum(x, -1), x.sum(-1), rtol=1e-3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("ord", [1, 2, 3])
def test_norms_of_long_lines_keep_the_range_that_float32_would_lose(dtype, ord):
    sizes = [0, 1e-37, 1e-23, 1e-20, 1e-14, 1e-12, 1, 1e13, 1e19, 1e30, 3e38, torch.inf, torch.nan]
    lines = torch.rand(len(sizes), 1013, generator=torch.Generator().manual_seed(0))
    x = (torch.tensor(sizes)[:, None] * lines).to(dtype)
    expected = torch.linalg.vector_norm(x.double(), ord, 1).to(dtype)
    result = torch.from_dlpack(sk.linalg.vector_norm(x, ord, 1))
    torch.testing.assert_close(
        result, expected, rtol=2 * torch.finfo(dtype).eps, atol=0, equal_nan=True
    )


def test_sums_of_the_largest_bfloat16_do_not_overflow_on_the_way():
    x = torch.full((512, 512), torch.finfo(torch.bfloat16).max, dtype=torch.bfloat16)
    for axis in (0, 1):
        assert torch.equal(torch.from_dlpack(sk.mean(x, axis)), x[0])


def test_a_sum_of_float32_keeps_what_is_left_when_terms_cancel():
    x = np.repeat(np.float32([1e9, 1, -1e9]), 64)
    assert sk.sum(np.tile(x, 10)).item() == 640


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_nan_wins_from_any_place(dtype):
    x = np.where(np.eye(131, 132), np.nan, -np.arange(132)).astype(dtype)
    for name in ("max", "min"):
        for axis in (0, 1):
            np.testing.assert_array_equal(getattr(sk, name)(x, axis), getattr(np, name)(x, axis))
