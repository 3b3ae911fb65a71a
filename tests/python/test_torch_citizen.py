"""skerry.torch among PyTorch's other machinery: compiling, copying, checkpointing and workers."""

import copy
import gc
import io
import pickle

import numpy as np
import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.utils.checkpoint import checkpoint

import skerry as sk
import skerry.torch as skt
from skerry.torch import _handle

SHAPE = (6, 7, 6)


def sites(seed, count=40, device="cpu"):
    generator = torch.Generator().manual_seed(seed)
    columns = [torch.randint(size, (count,), generator=generator) for size in (2, *SHAPE)]
    return torch.stack(columns, 1).to(device)


def books(seed, count=40, device="cpu"):
    down = sk.Rulebook.regular(sites(seed, count, device), SHAPE, 3, 2, 1)
    return sk.Rulebook.submanifold(down.in_coords, SHAPE, 3), down, down.inverse()


def network(features, weight, bias, same, down, up):
    features = features + skt.sparse_conv(features, weight, same, bias).relu()
    coarse = skt.sparse_conv(features, weight, down) * skt.sparse_max_pool(features, down)
    return skt.sparse_conv(coarse.tanh(), weight, up)


def leaves(count=40, device="cpu"):
    torch.manual_seed(count)
    shapes = [(count, 3), (3, 3, 3, 3, 3), (3,)]
    return [torch.randn(shape, device=device, requires_grad=True) for shape in shapes]


def with_gradients(out, inputs):
    return out, *torch.autograd.grad(out.square().sum(), inputs)


def assert_like_eager(function, plans, count=40, device="cpu"):
    inputs = leaves(count, device)
    torch.testing.assert_close(
        with_gradients(function(*inputs, *plans), inputs),
        with_gradients(network(*inputs, *plans), inputs),
        rtol=1e-4,
        atol=1e-4,
    )


@pytest.fixture
def _leaves_no_plan():
    gc.collect()
    before = len(_handle._plans)
    yield
    gc.collect()
    assert len(_handle._plans) == before
    torch.compiler.reset()


@pytest.mark.slow
@pytest.mark.usefixtures("_leaves_no_plan")
def test_a_few_whole_graphs_serve_every_plan(device):
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(network, backend=counter, fullgraph=True)
    for seed, count in enumerate([40, 40, *range(30, 90, 5)]):
        assert_like_eager(compiled, books(seed, count, device), count, device)
    assert counter.frame_count <= 3


@pytest.mark.slow
def test_plans_of_equal_sizes_are_told_apart():
    class Layer(torch.nn.Module):
        def forward(self, features):
            return skt.sparse_max_pool(features, self.book)

    layer, features = Layer(), leaves()[0]
    compiled = torch.compile(layer, backend="aot_eager", fullgraph=True)
    for seed in range(3):
        layer.book = books(seed)[0]
        with torch.compiler.set_stance("fail_on_recompile" if seed else "default"):
            assert torch.equal(compiled(features), layer(features))


@pytest.mark.slow
@pytest.mark.usefixtures("_leaves_no_plan")
def test_inductor_keeps_the_plan_for_the_backward_pass():
    inputs = leaves()
    book = books(0)[1]

    def layer(features, weight, bias, book):
        return skt.sparse_conv(features, weight, book, bias)

    expected = with_gradients(layer(*inputs, book), inputs)
    out = torch.compile(layer, fullgraph=True)(*inputs, book)
    del book
    gc.collect()
    torch.testing.assert_close(with_gradients(out, inputs), expected)


@pytest.mark.slow
def test_the_registered_ops_pass_opcheck(device):
    features, weight, bias = leaves(device=device)
    coords, book = sites(0, device=device), books(0, device=device)[1]
    handle = _handle.handle_of("test", "book", book, sk.Rulebook)
    grad = torch.randn(book.num_outputs, 3, device=device)
    x, w = features.detach(), weight.detach()
    for name, arguments in {
        "sparse_conv": (features, weight, handle, bias),
        "sparse_conv_inference": (x, w, handle, bias.detach(), -bias.detach(), True),
        "sparse_conv_backward": (grad, x, w, handle, [True, False, True]),
        "sparse_max_pool": (features, handle),
        "sparse_sum_pool": (features, handle, True),
        "sparse_sum_pool_backward": (grad, handle, True, len(x)),
        "pool_rows": (features, coords[:, 0].long(), 2, "mean"),
        "pool_rows_backward": (x[:2], x, coords[:, 0].long(), "max"),
        "take_rows": (features, coords[:, 0].long()),
        "channel_moments": (x,),
        "batch_norm": (features, x[:2].abs(), bias, bias, 1e-5, False, features, True),
        "batch_norm_backward": (x, x, x[:2].abs(), None, x, 1e-5, True, True),
        "sparse_max_pool_backward": (grad, x, handle),
        "sparse_to_dense": (features, coords, list(SHAPE), 2, False),
        "sparse_to_dense_backward": (x.new_ones(2, 3, *SHAPE), coords, True),
        "dense_to_sparse": (weight, True),
    }.items():
        torch.library.opcheck(getattr(torch.ops.skerry, name), arguments)


@pytest.mark.slow
def test_a_plan_first_used_in_inference_mode_still_trains():
    with torch.inference_mode():
        plans = books(0)
        inferred = network(*leaves(), *plans)
    assert torch.equal(inferred, network(*leaves(), *plans))
    assert_like_eager(torch.compile(network, backend="aot_eager", fullgraph=True), plans)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_with_plans_built_inside(reentrant):
    inputs = leaves()
    out = checkpoint(lambda *x: network(*x, *books(0)), *inputs, use_reentrant=reentrant)
    out.square().sum().backward()
    expected = with_gradients(network(*inputs, *books(0)), inputs)
    torch.testing.assert_close((out, *(x.grad for x in inputs)), expected, rtol=0, atol=0)


def through_a_file(value):
    file = io.BytesIO()
    torch.save(value, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize(
    "build",
    [
        lambda c: sk.Rulebook.submanifold(c, SHAPE, (3, 1, 5), (2, 1, 1)),
        lambda c: sk.Rulebook.regular(c.int(), SHAPE, (2, 3, 1), (2, 3, 1), (1, 0, 2), (1, 2, 1)),
        lambda c: sk.Rulebook.transposed(c, SHAPE, (2, 3, 1), 3, (1, 0, 2), (1, 2, 1), (0, 1, 2)),
        lambda c: sk.Rulebook.regular(c[:0], SHAPE, 2),
    ],
)
def test_a_rulebook_survives_copying_pickling_and_moving(build, device):
    def contents(book):
        arrays = (book.in_coords, book.out_coords, *book.pairs())
        return repr(book), [(a.dtype, np.asarray(a.to("cpu")).tolist()) for a in arrays]

    forward = build(sites(0, device=device))
    for book in (forward, forward.inverse()):
        twins = [copy.deepcopy(book), through_a_file(book), book.to("cpu").to(book.device)]
        assert list(map(contents, twins)) == [contents(book)] * 3


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda state: (2, *state[1:]), "has format 2, and this Skerry reads format 1"),
        (lambda state: state[:-1], "damaged"),
        (lambda state: (*state[:-1], state[-1][:-1]), r"23 bytes for shape \[3\]"),
    ],
)
def test_a_foreign_pickle_is_refused(damage, message):
    state = sk.asarray(np.ones(3)).__getstate__()
    with pytest.raises(ValueError, match=message):
        sk.Tensor.__new__(sk.Tensor).__setstate__(damage(state))


def test_a_strided_tensor_pickles_as_its_values():
    values = torch.arange(12.0).view(3, 4).bfloat16().T
    assert torch.equal(torch.from_dlpack(pickle.loads(pickle.dumps(sk.asarray(values)))), values)


def voxelize_scan(seed):
    return sk.voxelize(np.random.default_rng(seed).normal(size=(100_000, 4)), 0.5)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_workers_voxelize_after_their_parent_has():
    expected = [voxelize_scan(seed) for seed in range(4)]
    loader = torch.utils.data.DataLoader(
        range(4),
        batch_size=None,
        collate_fn=voxelize_scan,
        num_workers=2,
        multiprocessing_context="fork",
        timeout=120,
    )
    for voxels, wanted in zip(loader, expected, strict=True):
        assert (repr(voxels), voxels.origin) == (repr(wanted), wanted.origin)
        np.testing.assert_array_equal(voxels.features, wanted.features)
        np.testing.assert_array_equal(voxels.coords, wanted.coords)
