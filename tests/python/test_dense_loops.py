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
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int8, np.int32, np.int64])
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


@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", "i4", "i8", "f2", "f4", "f8", "c8", "c16"])
def test_reductions_take_each_element_once_at_any_width(dtype, rng):
    names = ["sum"] if dtype[0] == "c" else ["sum", "max", "min"]
    for width in (1, 7, 16, 17, 63, 64, 65, 131, 300):
        x = rng.integers(-3, 4, (2, 37, 2 * width))
        x = (x[0] + 1j * x[1] if dtype[0] == "c" else x[0]).astype(dtype)
        # Wholly below or above zero, which padding must then not bring in.
        for whole in (x, x - 5, x + 5):
            for part in (whole[:, :width], whole[:, ::2], whole[::-1, ::-2]):
                for name in names:
                    for axis in (None, 0, 1):
                        expected = getattr(np, name)(
                            part.astype("f8" if dtype == "f2" else dtype), axis
                        )
                        result = np.asarray(getattr(sk, name)(part, axis))
                        np.testing.assert_array_equal(result, expected.astype(result.dtype))


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float16, np.float32, np.float64])
def test_an_extreme_is_found_in_any_place(dtype):
    x = (5 + np.eye(131) * np.arange(131) % 7 - np.eye(131, k=1)).astype(dtype)
    for name in ("max", "min"):
        for axis in (0, 1):
            np.testing.assert_array_equal(getattr(sk, name)(x, axis), getattr(np, name)(x, axis))


def test_large_arrays_of_bytes_are_cut_into_longer_tasks(rng):
    x = rng.integers(0, 200, (701, 1003), np.uint8)
    x[-1, -1] = 255
    assert sk.max(x).item() == 255
    np.testing.assert_array_equal(sk.max(x, 1), x.max(1))
    np.testing.assert_array_equal(sk.subtract(3, x), 3 - x)


@pytest.mark.parametrize("ord", [2, 3])
def test_norms_of_bfloat16_columns_keep_the_range_that_float32_would_lose(ord):
    for size in (0, 1e-37, 1e-23, 1e-14, 1, 1e13, 1e19, 1e37, torch.inf, torch.nan):
        x = torch.rand(35, 64, generator=torch.Generator().manual_seed(0))
        x[:, 21] *= size
        x = x.bfloat16()
        expected = torch.linalg.vector_norm(x.double(), ord, 0).bfloat16()
        result = torch.from_dlpack(sk.linalg.vector_norm(x, ord, 0))
        torch.testing.assert_close(result, expected, rtol=2**-7, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_complex_quotients_of_special_values_and_of_the_ends_of_the_range(dtype):
    parts = [0.0, -0.0, 1, -3, 7, np.inf, np.nan]
    z = np.array([complex(re, im) for re in parts for im in parts], dtype)
    a, b = np.repeat(z, len(z)), np.tile(z, len(z))
    with np.errstate(all="ignore"):
        expected = (a / b).view(z.real.dtype)
    sk.divide(a, b, out=a)
    result = a.view(z.real.dtype)
    np.testing.assert_allclose(result, expected, rtol=4 * np.finfo(dtype).eps)
    assert np.array_equal(np.signbit(result[expected == 0]), np.signbit(expected[expected == 0]))
    for size in (np.finfo(dtype).smallest_subnormal, np.finfo(dtype).max / 8):
        a, b = (np.full(70, value, dtype) * size for value in (1 + 7j, 3 + 1j))
        np.testing.assert_allclose(sk.divide(a, b), 1 + 2j, rtol=4 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_a_complex_result_does_not_depend_on_its_place(dtype, rng):
    for x, y in rng.normal(size=(20, 2, 2)).view(complex)[..., 0].astype(dtype):
        a, b = np.full(67, x), np.full(67, y)
        updated = sk.addr(np.tile(a, (2, 1)), a[:2], b, beta=0.3j, alpha=0.7)
        for result in (sk.multiply(a, b), sk.multiply(a, b[:1]), sk.divide(a, b), updated):
            assert len(np.unique(result)) == 1
        np.testing.assert_allclose(sk.multiply(a[:1], b), a * b, rtol=4 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_a_complex_quotient_does_not_depend_on_its_neighbours(dtype, rng):
    a, b = rng.normal(size=(2, 203, 2)).view(complex)[..., 0].astype(dtype)
    expected = np.asarray(sk.divide(a, b))
    b[::2] = 0
    np.testing.assert_array_equal(np.asarray(sk.divide(a, b))[1::2], expected[1::2])


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize("step", [1, 3, -2])
def test_where_keeps_the_bits_of_complex_numbers(dtype, step, rng):
    a, b = rng.integers(0, 256, (2, 3216), np.uint8).view(dtype)[:, ::step]
    chosen = rng.random(len(a)) < 0.5
    for other in (b, b[:1]):
        result = np.asarray(sk.where(chosen, a, other))
        assert result.tobytes() == np.where(chosen, a, other).tobytes()


@pytest.mark.parametrize("stored", ["int64", "float64", "complex64", "complex128"])
@pytest.mark.parametrize("wanted", ["float16", "float32", "float64"])
def test_wide_elements_are_cast_from_any_steps(stored, wanted, rng):
    x = rng.uniform(-2000, 2000, (3, 203, 2)).view(complex)[..., 0]
    if "complex" in stored:
        x, wanted = x.astype(stored), np.result_type(wanted, np.complex64).name
    else:
        x = x.real.astype(stored)
    for view in (x[:, ::3], x[::2, ::-1], np.broadcast_to(x[:, :1], x.shape)):
        np.testing.assert_array_equal(sk.astype(view, wanted), view.astype(wanted), strict=True)


PRODUCTS = [
    (300, 3, 3, 3),
    (300, 4, 1, 2),
    (5, 1, 3, 1),
    (70, 4, 4, 4),
    (9, 7, 1, 1),
    (9, 1, 9, 1),
    (3, 11, 17, 5),
    (2, 29, 40, 257),
    (1, 13, 49, 600),
    (1, 801, 300, 9),
    (2, 9, 523, 31),
    (2, 1, 70, 45),
    (1, 999, 2, 3),
]


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64, np.complex128])
@pytest.mark.parametrize(("count", "m", "n", "k"), PRODUCTS)
def test_products_of_whole_numbers_are_exact_at_any_shape(count, m, n, k, dtype, rng):
    def layouts(rows, columns):
        """With NaN beside each row or column."""
        values = rng.integers(-9, 10, (count, rows, columns)).astype(dtype)
        if np.iscomplexobj(values):
            values.imag = rng.integers(-9, 10, values.shape)
        for order in ((0, 1, 2), (0, 2, 1)):
            padded = np.pad(values.transpose(order), 1, constant_values=np.nan)
            yield padded[1:-1, 1:-1, 1:-1].transpose(order)
        yield values[0]

    for a in layouts(m, k):
        for b in layouts(k, n):
            expected = a @ b
            memory = np.full(expected.size + 16, -7, dtype)
            sk.matmul(a, b, out=memory[:-16].reshape(expected.shape))
            np.testing.assert_array_equal(memory, np.append(expected, 16 * [-7]))


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_a_product_has_the_same_bits_at_any_thread_count(dtype, rng):
    a, b = rng.normal(size=(2, 301, 302)).astype(np.float32).view(dtype)
    b = b.T
    usual, results = sk.get_num_threads(), set()
    for threads in (1, 2, 5):
        sk.set_num_threads(threads)
        results.add(np.asarray(sk.matmul(a, b)).tobytes())
    sk.set_num_threads(usual)
    assert len(results) == 1
