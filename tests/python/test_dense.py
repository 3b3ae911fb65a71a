"""Elementwise ops, reductions and views, beside PyTorch and NumPy."""

import itertools
import operator
import re

import numpy as np
import pytest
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

ORDERED = ["maximum", "minimum", "less", "less_equal", "greater", "greater_equal"]
BINARY = ["add", "subtract", "multiply", "divide", "equal", "not_equal", *ORDERED]
UNARY = ["negative", "abs", "sqrt", "exp", "log", "isnan", "isinf", "isfinite"]


@pytest.fixture
def rng():
    return np.random.default_rng(6)


def test_promotion_is_pytorchs():
    operands = [torch.ones(shape, dtype=dtype) for dtype in DTYPES for shape in [(), (2,)]]
    for a, b in itertools.product([*operands, True, 1, 2.5, 1j], repeat=2):
        expected = str(torch.result_type(a, b)).replace("complex32", "complex64")
        assert expected.endswith(str(sk.result_type(a, b))), (a, b)


@pytest.mark.parametrize("name", BINARY)
@pytest.mark.needs(torch="2.9")
def test_binary_ops_agree_with_pytorch(name, rng, device):
    for first, second in itertools.product(DTYPES, repeat=2):
        shape = random_shape(rng, 40)
        special = not (first.is_complex or second.is_complex or name == "divide")
        a, left = sample(rng, narrowed(rng, shape), first, device, special)
        b, right = sample(rng, narrowed(rng, shape), second, device, special)
        common = getattr(torch, str(sk.result_type(a, b)))
        if (name in ORDERED and common.is_complex) or (name, common) == ("subtract", torch.bool):
            with pytest.raises(TypeError, match=name):
                getattr(sk, name)(a, b)
            continue
        if name == "divide" and common not in INEXACT:
            common = torch.float32
        expected = getattr(torch, "eq" if name == "equal" else name)(
            left.to(common), right.to(common)
        )
        result = getattr(sk, name)(a, b)
        # Beside halves, an operand without axes keeps its digits.
        assert_matches(result, expected, scale=100 * (min(a.ndim, b.ndim) == 0))

        wider = torch.promote_types(expected.dtype, pick(rng, DTYPES))
        out, _ = sample(rng, expected.shape, wider, device)
        getattr(sk, name)(a, b, out=out)
        assert_matches(out, as_torch(result).to(wider))


@pytest.mark.parametrize("name", UNARY)
def test_unary_ops_agree_with_pytorch(name, rng, device):
    for dtype in 3 * DTYPES[name in ("negative", "abs") :]:
        x, values = sample(rng, random_shape(rng), dtype, device, special=True)
        expected = getattr(torch, name)(values)
        assert_matches(getattr(sk, name)(x), expected, scale=1 if dtype.is_complex else 1e-37)


@pytest.mark.parametrize("name", ["sqrt", "exp", "log", "abs", "isnan", "isinf", "isfinite"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64, np.complex128])
def test_the_edges_of_the_range_agree_with_numpy(name, dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, 1, 88.5, 709.5, info.max / 2, np.inf]
    values = [np.nan, *sizes, *(-float(size) for size in sizes)]
    if np.issubdtype(dtype, np.complexfloating):
        values = [complex(*parts) for parts in itertools.product(values, repeat=2)]
    x = np.array(values, dtype)
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(x)
    result = np.asarray(getattr(sk, name)(x))
    for part in (np.real, np.imag):
        np.testing.assert_allclose(
            part(result), part(expected), rtol=8 * info.eps, atol=float(info.tiny)
        )


def test_where_and_casts_agree_with_pytorch(rng, device):
    for first, second in itertools.product(DTYPES, repeat=2):
        shape = (2, *random_shape(rng, 30))
        condition, mask = sample(rng, narrowed(rng, shape), torch.bool, device)
        a, left = sample(rng, shape, first, device)
        b, right = sample(rng, shape, second, device)
        assert_matches(sk.where(condition, a, b), torch.where(mask, left, right))
        if second.is_complex or not first.is_complex:
            b[...] = a
            whole = first.is_floating_point and second == torch.uint8
            assert_matches(b, (left.long() if whole else left).to(second))


@pytest.mark.parametrize("name", ["sum", "mean", "max", "min", "any", "all"])
def test_reductions_agree_with_numpy(name, rng, device):
    dtypes = {"mean": INEXACT, "max": DTYPES[:-2], "min": DTYPES[:-2]}.get(name, DTYPES)
    for dtype in 10 * dtypes:
        x, values = sample(rng, random_shape(rng), dtype, device, special=rng.random() < 0.2)
        if x.size == 0 and name in ("mean", "max", "min"):
            continue
        axes = tuple(axis - pick(rng, [0, x.ndim]) for axis in range(x.ndim) if rng.random() < 0.6)
        options = {"axis": pick(rng, [axes, axes, None]), "keepdims": pick(rng, [False, True])}
        wide = values.to(torch.promote_types(dtype, torch.float64)).numpy()
        with np.errstate(invalid="ignore"):
            expected = torch.tensor(np.asarray(getattr(np, name)(wide, **options)))
        if name not in ("any", "all"):
            expected = expected.to(torch.int64 if name == "sum" and dtype not in INEXACT else dtype)
        assert_matches(getattr(sk, name)(x, **options), expected, scale=x.size**0.5)


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.complex128])
def test_large_crossed_and_unaligned_operands(dtype, rng):
    for side in (512, 515):
        memory = np.empty(side * side * np.dtype(dtype).itemsize + 1, np.uint8)
        for x in (memory[:-1], memory[1:]):
            x = x.view(dtype).reshape(side, side)
            x[:] = rng.integers(0, 4, x.shape)
            np.testing.assert_array_equal(sk.add(x, x.T), x + x.T)
            np.testing.assert_array_equal(
                sk.add(x.T, x.T[::-1], out=np.empty_like(x)), x.T + x.T[::-1]
            )
            np.testing.assert_array_equal(sk.astype(x.T, dtype), x.T)
            np.testing.assert_array_equal(sk.sum(x, axis=0), x.sum(axis=0))


def test_any_overlap_gives_what_copies_give(rng):
    def window(memory):
        start = rng.integers(3)
        view = memory[start : start + 70, start : start + 70][:: pick(rng, [1, -1])]
        return view.T if rng.random() < 0.3 else view

    for _ in range(40):
        memory = rng.random((72, 72))
        a, b, out = (window(memory) for _ in range(3))
        expected = a - b
        sk.subtract(a, b, out=out)
        np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize(
    "name", ["add", "sub", "mul", "truediv", "matmul", "eq", "ne", "lt", "le", "gt", "ge"]
)
def test_operators_agree_with_numpy(name):
    op = getattr(operator, name)
    x, y = np.array([[1.0, 2], [4, 8]]), np.array([[2.0, 2], [1, 16]])
    for other in [y, y.tolist()] + ([] if name == "matmul" else [2, 0.5]):
        for result, expected in [
            (op(sk.asarray(x), other), op(x, other)),
            (op(other, sk.asarray(x)), op(other, x)),
        ]:
            np.testing.assert_array_equal(result, expected, strict=True)
    if in_place := getattr(operator, f"i{name}", None):
        expected, tensor = op(x, y), sk.asarray(x)
        assert in_place(tensor, sk.asarray(y)) is tensor
        np.testing.assert_array_equal(x, expected)


def test_operators_leave_other_objects_alone():
    x = sk.asarray([1.0, -2.0])
    np.testing.assert_array_equal(-abs(x), [-1, -2])
    assert (x == None) is False  # noqa: E711
    with pytest.raises(TypeError, match="unsupported operand"):
        x + object()


def test_numbers_keep_their_kind_and_never_widen():
    small = np.array([100], np.int8)
    assert (sk.add(small, 1000).item(), sk.add(small, 1000).dtype) == (76, sk.int8)
    assert sk.add(small, small, out=np.zeros(1, np.int32)).item() == -56
    assert sk.less(small, 1000).item() is True
    assert sk.add(np.array([2**62]), 1).item() == 2**62 + 1
    assert sk.multiply(np.ones(1, np.float16), 1j).dtype == sk.complex64
    assert sk.add(1, 2.5).item() == 3.5
    with pytest.raises(ValueError, match="add: b must fit in int64"):
        sk.add(small, 2**63)


@pytest.mark.parametrize(
    "key",
    [1, -1, None, (), ..., np.s_[::-1], np.s_[1, :, -2], np.s_[..., None, 3:0:-2], np.s_[5:, 9:-9]],
)
def test_indexing_gives_numpys_views(key):
    source = np.arange(24).reshape(2, 3, 4)
    expected = source.copy()
    np.testing.assert_array_equal(sk.asarray(source)[key], expected[key], strict=True)
    sk.asarray(source)[key] = expected[key] = -1
    np.testing.assert_array_equal(source, expected)


def test_views_share_memory():
    source = np.arange(6).reshape(2, 3) * (1 + 2j)
    x = sk.asarray(source)
    for view, expected in [
        (x.T, source.T),
        (x[None].mT, source.T[None]),
        (x.real, source.real),
        (sk.imag(source), source.imag),
        (x.reshape((3, -1)), source.reshape(3, 2)),
        (x.reshape(1, 6), source.reshape(1, 6)),
        (sk.broadcast_to(x, (2, 2, 3)), [source, source]),
        *zip(x, source, strict=True),
    ]:
        np.testing.assert_array_equal(view, expected)
        assert np.shares_memory(view, source)
    np.testing.assert_array_equal(sk.reshape(x.T, -1), source.T.ravel())


def test_some_names_take_both_arrays_and_selected_rows():
    values = np.array([[1.0, np.nan, np.inf]])
    rows = sk.SelectedRows([2], values, height=4)
    for name in ("isnan", "isinf", "isfinite"):
        np.testing.assert_array_equal(getattr(sk, name)(values), getattr(np, name)(values))
        np.testing.assert_array_equal(getattr(sk, name)(rows).values, getattr(np, name)(values))
    np.testing.assert_array_equal(sk.add(rows, rows).values, sk.add(values, values))
    for x in (values, rows):
        np.testing.assert_array_equal(sk.shape(x), np.int32([1, 3]), strict=True)
        np.testing.assert_array_equal(sk.shape64(x), np.int64([1, 3]), strict=True)
    assert sk.shape(2.5).shape == (0,)
    with pytest.raises(ValueError, match="use shape64"):
        sk.shape(sk.broadcast_to(1, 2**31))
    with pytest.raises(TypeError, match="add: a must be an array"):
        sk.add(rows, values)


def test_one_element_is_a_python_number(device):
    x = sk.zeros((), "int16", device)
    x += 3
    assert (int(x), float(x), complex(x), bool(x), "abcd"[x]) == (3, 3.0, 3 + 0j, True, "d")
    assert f"{x:03}" == "003"
    assert repr(x) == f"{x}" == f"Tensor(3, dtype=int16, device='{x.device.name}')"
    with pytest.raises(ValueError, match=r"one element, got shape \[2\]"):
        bool(sk.zeros(2))
    with pytest.raises(TypeError, match="no axes"):
        iter(x)


@pytest.mark.parametrize("dtype", [sk.int16, np.int16, np.dtype("i2"), torch.int16, "int16"])
def test_a_dtype_may_be_any_librarys(dtype):
    assert sk.empty(1, dtype).dtype == sk.int16


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: sk.add(x, x.T, out=x), ValueError, r"add: b must broadcast .* got \[3, 2\]"),
        (lambda x: sk.add(x[0], 1, out=x), ValueError, "out must have shape"),
        (
            lambda x: sk.exp(x, out=np.broadcast_to(x, (2, 3))),
            (ValueError, TypeError),
            "out .*read-?only",
        ),
        (lambda x: sk.divide(1, 2, out=np.zeros((), int)), TypeError, "got int64"),
        (lambda x: sk.add(x, "one"), TypeError, "add: b must be an array of numbers"),
        (lambda x: sk.sum(x, axis=2), IndexError, "sum: axis 2"),
        (lambda x: sk.sum(x, axis=1.0), TypeError, "sum: axis must be an integer"),
        (lambda x: sk.astype(x, np.uint16), TypeError, "astype: dtype .*uint16"),
        (lambda x: sk.exp(sk.broadcast_to(x[0, 0], 2**59)), MemoryError, "cpu"),
        (lambda x: x[0, 0, 0], IndexError, "too many indices"),
        (lambda x: x[2], IndexError, "index 2"),
        (lambda x: x[True], TypeError, "an index must be an integer"),
        (lambda x: x[[0]], TypeError, "an index must be an integer"),
    ],
)
def test_bad_arguments_are_named_and_change_nothing(call, error, message):
    source = np.ones((2, 3))
    with pytest.raises(error, match=message):
        call(sk.asarray(source))
    assert (source == 1).all()


def test_the_guide_shows_the_code_that_is_built(root):
    blocks = re.findall(r"```cpp\n(.*?)```", (root / "docs/adding-an-op.md").read_text(), re.DOTALL)
    assert blocks
    files = "examples/custom_ops.cc", "src/network/ops/argmax.cc"
    for block in blocks:
        assert any(block in (root / file).read_text() for file in files)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_every_half_gives_the_rounded_float32_result(dtype):
    x = torch.arange(-(2**15), 2**15).to(torch.int16).view(dtype)
    y = x.roll(12345)
    unary = [(name, (x,)) for name in ("negative", "abs", "sqrt", "exp", "log")]
    binary = ("add", "subtract", "multiply", "divide", "maximum", "minimum")
    for name, operands in unary + [(name, (x, other)) for name in binary for other in (y, 1e5)]:
        wide = [operand.float() if torch.is_tensor(operand) else operand for operand in operands]
        actual, expected = (torch.from_dlpack(getattr(sk, name)(*o)) for o in (operands, wide))
        torch.testing.assert_close(actual, expected.to(dtype), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("shape", [(31, 2), (32, 3), (8193, 4), (20_001, 15)])
def test_the_columns_of_a_narrow_matrix_are_reduced_apart(shape):
    x = np.random.default_rng(0).normal(size=shape)
    np.testing.assert_allclose(sk.sum(x, 0), x.sum(0), atol=1e-10)
    np.testing.assert_array_equal(sk.max(x, 0), x.max(0))
    for ord in (2, 2.5):
        np.testing.assert_allclose(sk.linalg.vector_norm(x, ord, 0), np.linalg.norm(x, ord, 0))
