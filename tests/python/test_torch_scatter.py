"""The stand-in for torch_scatter, against loops over the groups."""

import itertools
import math

import pytest
import torch
from torch.testing import assert_close

import skerry as sk
from skerry import torch_scatter as ts

NAN, INF = math.nan, math.inf
OF_A_GROUP = {
    "sum": torch.sum,
    "mul": torch.prod,
    "mean": lambda x: x.sum() / max(len(x), 1),
    "min": lambda x: x.min() if len(x) else 0,
    "max": lambda x: x.max() if len(x) else 0,
    "logsumexp": lambda x: x.logsumexp(0) if len(x) else 0,
    "std": lambda x: (x.var() * (len(x) - 1) / (len(x) - 1 + 1e-6)).sqrt() if len(x) > 1 else 0,
}
# The values are [4, 5, 3]. These are `dim`, the index's shape, and how it lines up with them.
LAYOUTS = [
    (0, [4], [4, 1, 1]),
    (1, [5], [1, 5, 1]),
    (-1, [3], [1, 1, 3]),
    (1, [4, 5], [4, 5, 1]),
    (0, [4, 5, 3], [4, 5, 3]),
]


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def first(result):
    return result[0] if isinstance(result, tuple) else result


def by_loops(src, index, dim, size, function):
    src, index = src.movedim(dim, -1), index.expand_as(src).movedim(dim, -1)
    result = src.new_empty(*src.shape[:-1], size)
    for *lane, group in itertools.product(*map(range, result.shape)):
        result[(*lane, group)] = function(src[tuple(lane)][index[tuple(lane)] == group])
    return result.movedim(-1, dim)


@pytest.mark.parametrize("name", OF_A_GROUP)
@pytest.mark.parametrize(("dim", "shape", "lined_up"), LAYOUTS)
def test_values_and_gradients(name, dim, shape, lined_up):
    src = torch.randn(4, 5, 3, dtype=torch.float64, requires_grad=True)
    index = torch.randint(2, shape) * 2
    own = first(getattr(ts, f"scatter_{name}")(src, index, dim, dim_size=4))
    right = by_loops(src, index.view(lined_up), dim, 4, OF_A_GROUP[name])
    assert_close(own, right)
    assert own.is_contiguous()
    weights = torch.randn_like(right)
    assert_close(*(torch.autograd.grad(result, src, weights) for result in (own, right)))


def test_softmax_and_second_derivatives():
    src, index = torch.randn(5, 2, dtype=torch.float64) + 1000, torch.tensor([2, 0, 2, 2, 0])
    right = torch.empty_like(src)
    for group in (0, 2):
        right[index == group] = src[index == group].softmax(0)
    assert_close(ts.scatter_softmax(src, index, 0), right)
    assert_close(ts.scatter_log_softmax(src, index, 0), right.log())
    assert torch.autograd.gradgradcheck(
        lambda x: ts.scatter_softmax(x, index, 0), src.requires_grad_()
    )


def test_a_maximum_is_the_first_entry_that_wins():
    src = torch.tensor([-3, -1, -1, NAN, 2, NAN, -INF, INF], requires_grad=True)
    values, places = ts.scatter_max(src, torch.tensor([0, 0, 0, 1, 1, 2, 3, 5]))
    assert (values.tolist(), places.tolist()) == ([-1, 2, 0, 0, 0, INF], [1, 4, 8, 8, 8, 7])
    values.backward(torch.ones(6))
    assert src.grad.tolist() == [0, 1, 0, 0, 1, 0, 0, 1]


@pytest.mark.parametrize(
    ("name", "right"),
    [
        ("sum", [8, 5, 12]),
        ("mul", [10, 5, 35]),
        ("mean", [4, 5, 12]),
        ("min", [1, 5, 5]),
        ("max", [5, 5, 7]),
        (
            "logsumexp",
            [math.log(math.e + math.e**2 + math.e**5), 5, math.log(math.e**5 + math.e**7)],
        ),
    ],
)
def test_out_takes_part(name, right):
    out, src = torch.full([3], 5.0), torch.tensor([1.0, 2, 7], requires_grad=True)
    assert first(getattr(ts, f"scatter_{name}")(src, torch.tensor([0, 0, 2]), out=out)) is out
    assert out.tolist() == pytest.approx(right)
    out.sum().backward()
    assert src.grad.isfinite().all()


def test_integers_are_exact_and_halves_are_rounded_once():
    index = torch.tensor([0, 0, 1, 1])
    whole = torch.tensor([2**60, 1, -1, -2])
    assert ts.scatter_sum(whole, index).tolist() == [2**60 + 1, -3]
    assert ts.scatter_mean(whole, index).tolist() == [2**59, -2]
    assert ts.scatter_min(whole, index)[0].tolist() == [1, -2]
    assert ts.scatter_sum(torch.tensor([1j, 2, 3, 4j]), index).tolist() == [2 + 1j, 3 + 4j]
    halves = torch.full([3000], 100, dtype=torch.float16)
    assert ts.scatter_mean(halves, torch.zeros(3000, dtype=torch.long)).tolist() == [100]


@pytest.mark.parametrize("name", OF_A_GROUP)
def test_nothing_to_reduce(name):
    reduce, none = getattr(ts, f"scatter_{name}"), torch.zeros(0, dtype=torch.long)
    assert first(reduce(torch.zeros(0, 3), none, 0)).shape == (0, 3)
    assert first(reduce(torch.zeros(0, 1), none, 0, dim_size=2)).tolist() == [[name == "mul"]] * 2
    assert first(reduce(torch.zeros(2, 0), torch.tensor([0, 2]), 0)).shape == (3, 0)


def test_a_result_can_be_changed_in_place():
    src = torch.tensor([[1.0], [-3], [2]], requires_grad=True)
    ts.scatter_sum(src, torch.tensor([0, 0, 1]), 0).relu_().sum().backward()
    assert src.grad.flatten().tolist() == [0, 0, 1]


def test_the_same_bits_at_any_thread_count():
    src, index = torch.randn(40_000, 4, requires_grad=True), torch.randint(7, [40_000])
    before, results = (torch.get_num_threads(), sk.get_num_threads()), []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            sk.set_num_threads(threads)
            own = ts.scatter_std(src, index, 0)
            results.append([own, *torch.autograd.grad(own, src, own)])
    finally:
        torch.set_num_threads(before[0])
        sk.set_num_threads(before[1])
    assert_close(*results, rtol=0, atol=0)


def test_segments():
    src, offsets = torch.arange(12.0).view(6, 2), torch.tensor([1, 3, 3, 5])
    sums = [[6, 8], [0, 0], [14, 16]]
    assert ts.segment_csr(src, offsets).tolist() == sums
    assert ts.segment_sum_csr(src, offsets, torch.ones(3, 2)).tolist() == sums
    assert ts.segment_coo(src[1:5], torch.tensor([0, 0, 2, 2])).tolist() == sums
    assert ts.segment_max_csr(src, offsets)[1].tolist() == [[2, 2], [6, 6], [4, 4]]
    both = torch.tensor([[0, 1, 6], [0, 4, 6]])
    assert ts.segment_mean_csr(src.T, both).tolist() == [[0, 6], [4, 10]]
    assert ts.segment_csr(src.T, both[:1], reduce="min").tolist() == [[0, 2], [1, 3]]
    assert ts.gather_csr(src[:3, 0], torch.tensor([0, 2, 2, 3])).tolist() == [0, 0, 4]
    assert ts.gather_coo(src, torch.tensor([1, 1, 5])).tolist() == [[2, 3], [2, 3], [10, 11]]


@pytest.mark.parametrize(
    ("change", "error", "cause"),
    [
        ({"index": torch.tensor([0, -1, 1])}, IndexError, "index has -1"),
        ({"index": torch.tensor([0, 2, 1])}, IndexError, r"index has 2, which is outside \[0, 2\)"),
        ({"index": torch.tensor([0, 1])}, ValueError, r"shape \[2\] does not broadcast"),
        ({"index": torch.zeros(3)}, TypeError, "index must be int64"),
        ({"src": torch.ones(3).double()}, ValueError, "out must be torch.float64"),
        ({"reduce": "median"}, ValueError, "'median'"),
    ],
)
def test_bad_arguments_leave_out_unchanged(change, error, cause):
    out = torch.ones(2)
    with pytest.raises(error, match=f"scatter: .*{cause}"):
        ts.scatter(**{"src": torch.ones(3), "index": torch.tensor([0, 0, 1]), "out": out} | change)
    assert out.tolist() == [1, 1]
    with pytest.raises(ValueError, match="indptr must ascend"):
        ts.segment_csr(out, torch.tensor([0, 3]))
