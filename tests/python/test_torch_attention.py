"""The attention ops of skerry.torch: gradients, autocast, compiling and checkpointing."""

import functools

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.utils.checkpoint import checkpoint

import skerry as sk
import skerry.torch as skt
from skerry.torch._pattern_ops import pattern_handle

# Unsorted, with a repeat and an empty row.
EDGES = sk.Pattern.from_edges([2, 0, 2, 0, 2, 3], [1, 4, 0, 2, 1, 3], (4, 5))


def leaves(*shapes, device="cpu", dtype=torch.float64):
    torch.manual_seed(0)
    return [torch.randn(shape, dtype=dtype, device=device, requires_grad=True) for shape in shapes]


def operands(pattern, **kind):
    """q, k, v, the bias and both edge vectors, with two query heads to a key head."""
    (m, n), nnz = pattern.shape, pattern.nnz
    shapes = (2, m, 2, 3), (2, 1, n, 3), (2, 1, n, 2), (2, nnz), (2, 2, nnz, 3), (2, nnz, 2, 2)
    q, k, v, bias, keys, values = leaves(*shapes, **kind)
    q, values = (x.detach().transpose(1, 2).requires_grad_() for x in (q, values))
    return q, k, v, bias, keys, values


def everything(q, k, v, bias, keys, values, pattern, seed=3):
    mask = torch.arange(k.shape[2], device=k.device) != 2
    return skt.sparse_attention(
        q, k, v, pattern, 0.7, bias, mask, None, keys, values, 0.3, seed, True
    )


def from_parts(q, k, v, pattern):
    scores = skt.sddmm(q, k, pattern) / q.shape[-1] ** 0.5
    return skt.spmm(skt.sparse_softmax(scores, pattern), pattern, v)


def with_gradients(outs, inputs):
    return *outs, *torch.autograd.grad(sum(out.square().sum() for out in outs), inputs)


def test_gradients_with_every_option(device):
    assert torch.autograd.gradcheck(
        lambda *x: everything(*x, EDGES), operands(EDGES, device=device)
    )


def test_gradients_on_tiles(device):
    window = sk.Pattern.sliding_window(80, 50, 9)
    assert window.tiled_fraction(device) > 0.9
    assert torch.autograd.gradcheck(
        lambda q, k, v, bias: everything(q, k, v, bias, None, None, window),
        operands(window, device=device)[:4],
        fast_mode=True,
    )


def test_the_parts_have_gradients_and_make_the_whole(device):
    inputs = leaves((1, 2, 4, 3), (1, 2, 5, 3), (1, 2, 5, 2), device=device)
    assert torch.autograd.gradcheck(lambda *x: from_parts(*x, EDGES), inputs)
    torch.testing.assert_close(from_parts(*inputs, EDGES), skt.sparse_attention(*inputs, EDGES))


@pytest.mark.parametrize("index", range(6))
def test_one_input_alone_may_need_a_gradient(index):
    inputs = operands(EDGES)
    expected = with_gradients(everything(*inputs, EDGES), inputs)[2 + index]
    alone = [x if i == index else x.detach() for i, x in enumerate(inputs)]
    assert torch.equal(with_gradients(everything(*alone, EDGES), [inputs[index]])[2], expected)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_computes_in_halves_and_gives_float32_gradients(dtype, device):
    inputs = operands(EDGES, device=device, dtype=torch.float32)
    q, k, v = inputs[0][:, :1], *inputs[1:3]
    with torch.autocast(device, dtype):
        outs = *everything(*inputs, EDGES), from_parts(q, k, v, EDGES)
    assert [out.dtype for out in outs] == [dtype] * 3
    exact = *everything(*inputs, EDGES), from_parts(q, k, v, EDGES)
    results = with_gradients([out.float() for out in outs], inputs)
    for result, wanted in zip(results, with_gradients(exact, inputs), strict=True):
        assert result.dtype == torch.float32
        # The inputs are rounded too, and the terms of the queries' gradient cancel.
        assert (result - wanted).norm() < 10 * torch.finfo(dtype).eps * wanted.norm()


@pytest.mark.slow
def test_the_registered_ops_pass_opcheck(device):
    ops, handle = torch.ops.skerry, pattern_handle("test", EDGES)
    inputs = operands(EDGES, device=device)
    detached = [x.detach() for x in inputs]
    options = (
        torch.ones(5, dtype=torch.bool, device=device),
        None,
        handle,
        torch.tensor(1),
        None,
        0.2,
    )
    results = ops.sparse_attention(*detached, *options, True)
    a, b, values = leaves((2, 4, 3), (2, 5, 3), (2, 6), device=device)
    x, y, z = a.detach(), b.detach(), values.detach()
    for op, arguments in [
        (ops.sparse_attention, (*inputs, *options, True)),
        (ops.sparse_attention, (*inputs[:3], *[None] * 5, handle, None, 1.0, 0.0, False)),
        (ops.sparse_attention_backward, (*detached, *options, *results, *results[:2], [True] * 6)),
        (ops.sddmm, (a, b, handle)),
        (ops.sddmm_backward, (z, x, y, handle, [False, True])),
        (ops.sparse_softmax, (values, handle)),
        (ops.sparse_softmax_backward, (z, z, handle)),
        (ops.spmm, (values, b, pattern_handle("test", EDGES, 1))),
        (ops.spmm, (values, b, pattern_handle("test", EDGES, 1), "max")),
        (ops.additive_scores, (a, b, a[..., 0, :].detach(), handle, 0.2)),
        (ops.additive_scores_backward, (z, x, y, x[..., 0, :], handle, [True, False, True], 0.2)),
        (ops.spmm_backward, (x, z, y, handle, [True, True])),
    ]:
        torch.library.opcheck(op, arguments)


def network(q, k, v, bias, keys, values, pattern):
    return *everything(q, k, v, bias, keys, values, pattern), from_parts(q[:, :1], k, v, pattern)


@pytest.mark.slow
def test_a_few_whole_graphs_serve_every_pattern(device):
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(network, backend=counter, fullgraph=True)
    for tokens in range(10, 90, 13):
        pattern = sk.Pattern.sliding_window(tokens, 20, 3)
        inputs = operands(pattern, device=device)
        torch.testing.assert_close(
            *(with_gradients(run(*inputs, pattern), inputs) for run in (compiled, network))
        )
    assert counter.frame_count <= 2


@pytest.mark.slow
def test_inductor_agrees_on_the_strides_of_results():
    def layer(q, k, v, pattern):
        return (skt.sparse_attention(q, k, v, pattern).transpose(1, 2).flatten(2),)

    inputs = operands(EDGES)[:3]
    compiled = torch.compile(layer, fullgraph=True)
    torch.testing.assert_close(
        *(with_gradients(run(*inputs, EDGES), inputs) for run in (compiled, layer))
    )


def unseeded(*inputs):
    return everything(*inputs, EDGES, seed=None)


@pytest.mark.slow
@pytest.mark.parametrize(
    "run",
    [
        lambda *x: checkpoint(unseeded, *x, use_reentrant=False),
        lambda *x: checkpoint(unseeded, *x, use_reentrant=True),
        lambda *x: torch.compile(unseeded, backend="aot_eager", fullgraph=True)(*x),
    ],
    ids=["checkpoint", "reentrant", "compile"],
)
def test_dropout_follows_the_generator_of_pytorch(run):
    inputs = operands(EDGES)
    expected = with_gradients(unseeded(*inputs), inputs)
    inputs = operands(EDGES)  # It seeds the generator again.
    outs = run(*inputs)
    sum(out.square().sum() for out in outs).backward()
    torch.testing.assert_close((*outs, *(x.grad for x in inputs)), expected, rtol=0, atol=0)
    assert not torch.equal(run(*inputs)[0], outs[0])


def test_a_seed_means_the_same_with_and_without_pytorch():
    x = torch.ones(1, 1, 99, 1)
    options = {"pattern": sk.Pattern.sliding_window(99, 0, 0), "dropout": 0.5, "seed": 2**64 - 5}
    plain = torch.from_dlpack(sk.sparse_attention(x, x, x, **options))
    assert torch.equal(skt.sparse_attention(x, x, x, **options), plain)


def test_a_wrong_type_is_named():
    x = torch.ones(1, 1, 4, 1)
    with pytest.raises(TypeError, match="pattern must be a Pattern, got Tensor"):
        skt.sparse_attention(x, x, x, x)
    with pytest.raises(TypeError, match=r"key_mask must be a torch\.Tensor, got list"):
        skt.sparse_attention(x, x, x, EDGES, key_mask=[1])


def looped_edges():
    return sk.Pattern.from_edges([0, 0, 2, 2, 2, 3], [1, 4, 0, 1, 3, 3], (4, 5))


@pytest.mark.parametrize(
    ("op", "shapes"),
    [
        (lambda p, values, b: skt.spmm(values, p, b), [(2, 6), (2, 5, 3)]),
        (lambda p, values, b: skt.spmm(values, p, b, "mean"), [(2, 6), (2, 5, 3)]),
        (lambda p, values, b: skt.spmm(values, p, b, "max"), [(2, 6), (2, 5, 3)]),
        (lambda p, a, b: skt.sddmm(a, b, p), [(4, 3), (5, 3)]),
        (lambda p, values: skt.sparse_softmax(values, p), [(2, 6)]),
        (lambda p, *given: skt.additive_scores(*given, p, 0.3), [(2, 4, 3), (2, 5, 3), (2, 3)]),
        (
            lambda p, q, k, bias: skt.sparse_attention(
                q, k, k, p, bias=bias, key_mask=torch.arange(5) != 3, dropout=0.4, seed=1
            ),
            [(1, 2, 4, 2), (1, 1, 5, 2), (6,)],
        ),
    ],
)
def test_first_and_second_derivatives_and_tangents(op, shapes):
    torch.manual_seed(0)
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    call = functools.partial(op, looped_edges())
    assert torch.autograd.gradcheck(call, inputs, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(call, inputs, fast_mode=True)
    grads = [
        torch.autograd.grad(call(*inputs).sin().sum(), inputs, create_graph=keeps)
        for keeps in (False, True)
    ]
    torch.testing.assert_close(*grads)
