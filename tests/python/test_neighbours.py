"""What PyTorch and the system do around Skerry's ops: state beside a tensor, and its transforms."""

import copy

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad

import skerry as sk
import skerry.torch as skt

OPTIMIZERS = [skt.SGD, skt.Adam, skt.Lamb, skt.RowwiseAdagrad]


def test_loaded_weights_reach_the_master_copy():
    layer = skt.Embedding(1, 1, _weight=torch.ones(1, 1, dtype=torch.bfloat16), sparse=True)
    optimizer = skt.SGD(layer.parameters(), lr=0.25)
    for loaded in (1, 5):
        layer.load_state_dict({"weight": torch.tensor([[loaded]])})
        optimizer.zero_grad()
        layer(torch.tensor([0])).backward()
        optimizer.step()
    assert layer.weight.item() == 4.75


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_a_write_that_no_counter_sees_changes_only_its_own_elements(kind, dtype, device):
    torch.manual_seed(0)
    half = nn.Parameter(torch.randn(3, 21, device=device).to(dtype))
    wide = nn.Parameter(half.detach().float())
    optimizers = kind([half], lr=1e-3), kind([wide], lr=1e-3)
    for step in range(3):
        for parameter, optimizer in zip((half, wide), optimizers, strict=True):
            parameter.data[step, ::2] = 5
            parameter.grad = torch.ones_like(parameter)
            optimizer.step()
    assert torch.equal(optimizers[0].state[half]["master"], wide)


def test_a_negated_view_is_read_right_and_never_written():
    view = torch.tensor([1 + 2j, 3 + 4j]).conj().imag
    assert (float(sk.sum(view)), float(sk.total_norm([view], 1))) == (-6, 6)
    assert torch.from_dlpack(sk.asarray(view)).tolist() == [-2, -4]
    with pytest.raises(ValueError, match="out is a negated view"):
        sk.add(torch.ones(2), 1, out=view)


@pytest.mark.parametrize(
    "write",
    [
        lambda x: sk.add(x, 10, out=x),
        lambda x: sk.sgd_step(x, torch.ones(1), 1),
        lambda x: sk.clip_grad_norm([x], 1),
    ],
)
def test_autograd_notices_a_write(write):
    w, x = torch.ones(1, requires_grad=True), torch.tensor([2.0])
    product = w * x
    sk.total_norm([x])
    product.backward(retain_graph=True)
    write(x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()


def test_lamb_corrects_its_bias_as_adam_does_when_the_betas_move():
    def trained(kind, resumes=False):
        p = nn.Parameter(torch.zeros(1))
        optimizer = kind([p], weight_decay=0)
        scheduler = torch.optim.lr_scheduler.CyclicLR(optimizer, 0.01, 0.1, step_size_up=5)
        for _ in range(10):
            p.grad = torch.ones(1)
            optimizer.step()
            scheduler.step()
            if resumes:
                optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
        return p.item()

    assert trained(skt.Lamb) == trained(skt.Lamb, resumes=True)
    assert trained(skt.Lamb) == pytest.approx(trained(torch.optim.Adam), abs=1e-5)
    assert trained(skt.Lamb) == pytest.approx(-0.503, abs=1e-3)


@pytest.mark.parametrize("kind", [skt.Embedding, skt.EmbeddingBag])
def test_torch_func_through_a_table(kind):
    layer = kind(2, 1) if kind is skt.Embedding else kind(2, 1, mode="sum")

    def total(weight):
        return torch.func.functional_call(layer, {"weight": weight}, torch.tensor([[1, 1]])).sum()

    assert torch.func.grad(total)(torch.ones(2, 1)).flatten().tolist() == [0, 2]


def test_a_look_up_has_second_derivatives():
    layer = skt.Embedding(2, 1, _weight=torch.ones(2, 1))
    (slope,) = torch.autograd.grad(
        layer(torch.tensor([1, 1])).pow(3).sum(), layer.weight, create_graph=True
    )
    assert torch.autograd.grad(slope.sum(), layer.weight)[0].flatten().tolist() == [0, 12]


def test_a_tangent_is_never_dropped():
    book = sk.Rulebook.submanifold([[0, 0]], [1], 1)
    x, label = torch.ones(1, 1), torch.tensor([0])
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(torch.ones(1), torch.ones(1))
        for call in [
            lambda: skt.sparse_conv(x, x[None], book, dual),
            lambda: skt.sparse_max_pool(dual[None], book),
            lambda: skt.hsigmoid_loss(x, label, 2, x, dual),
        ]:
            with pytest.raises(NotImplementedError, match="has a tangent"):
                call()


def test_the_maximum_of_bags():
    weight = torch.tensor([[1.0], [7.0], [3.0]])
    layer = skt.EmbeddingBag.from_pretrained(weight, mode="max", include_last_offset=True)
    assert layer(torch.arange(3), torch.tensor([0, 2, 3])).flatten().tolist() == [7, 3]


@pytest.mark.parametrize("options", [{}, {"padding_idx": 2}, {"max_norm": 1.0}], ids=str)
def test_max_bags_match_pytorchs(options):
    torch.manual_seed(0)
    ids, weight = torch.randint(6, (12,)), torch.randn(6, 5)

    def results(kind, *given):
        layer = kind(6, 5, mode="max", _weight=weight.clone(), **options)
        out = layer(*given)
        return out, torch.autograd.grad(out.sin().sum(), layer.weight)

    for given in [(ids, torch.tensor([0, 0, 1, 7])), (ids.view(3, 4),)]:
        torch.testing.assert_close(
            *(results(k, *given) for k in (skt.EmbeddingBag, nn.EmbeddingBag))
        )
