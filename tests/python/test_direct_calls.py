"""Plain calls go around PyTorch's dispatcher, and must give what the registered ops give."""

import contextlib

import numpy as np
import pytest
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

import skerry as sk
import skerry.torch as skt
from skerry._core import fingerprint


class Watching(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        return func(*args, **kwargs or {})


def convolution():
    coords = torch.cartesian_prod(*map(torch.arange, (1, 3, 3))).int()
    book = sk.Rulebook.submanifold(coords, (3, 3), 3)
    weight = torch.randn(3, 3, 4, 5, requires_grad=True)
    return skt.sparse_conv(torch.randn(9, 4), weight, book), weight


def norm():
    module = nn.BatchNorm1d(4)
    return skt.batch_norm(torch.randn(9, 4), module, relu=True), module.weight


def embedding():
    module = skt.Embedding(7, 4)
    return module(torch.tensor([1, 5, 1])), module.weight


def bag():
    module = skt.EmbeddingBag(7, 4)
    return module(torch.tensor([[1, 5], [1, 2]])), module.weight


CASES = pytest.mark.parametrize("case", [convolution, norm, embedding, bag])


@CASES
def test_both_ways_give_the_same_bits(case):
    results, nodes = [], set()
    for way in (contextlib.nullcontext, Watching):
        torch.manual_seed(0)
        with way():
            out, weight = case()
        nodes.add(out.grad_fn.name())
        results.append((out, *torch.autograd.grad(out, weight, torch.randn_like(out))))
    assert len(nodes) == 2
    torch.testing.assert_close(*results, rtol=0, atol=0)


@CASES
def test_a_gradient_of_zeros_that_has_no_memory(case):
    out, weight = case()
    (gradient,) = torch.autograd.grad(out, weight, torch._efficientzerotensor(out.shape))
    assert torch.equal(gradient + 0, torch.zeros_like(weight))


@CASES
def test_a_later_change_of_the_result_in_place_is_followed_or_refused(case):
    torch.manual_seed(0)
    out, weight = case()
    (expected,) = torch.autograd.grad((2 * out).sum(), weight, retain_graph=True)
    if case is norm:  # Its backward reads the result.
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            torch.autograd.grad(out.mul_(2).sum(), weight)
    else:
        assert torch.equal(torch.autograd.grad(out.mul_(2).sum(), weight)[0], expected)


@pytest.mark.parametrize("fill", [0, 1])
def test_a_weights_fingerprint_follows_each_bit_and_each_swap(fill):
    weight = np.full(67, fill, np.float32)
    seen = {fingerprint(weight)}
    for byte, bit in np.ndindex(weight.nbytes, 8):
        changed = weight.copy()
        changed.view(np.uint8)[byte] ^= 1 << bit
        seen.add(fingerprint(changed))
    assert len(seen) == 1 + 8 * weight.nbytes
    ramp = np.arange(67, dtype=np.float32)
    assert len({fingerprint(np.roll(ramp, steps)) for steps in range(67)}) == 67


@pytest.mark.parametrize("way", [contextlib.nullcontext, Watching])
def test_a_sparse_gradient_is_marked_before_ddp_could_hand_it_on(way):
    table, seen = skt.Embedding(7, 4, sparse=True), []
    with way():
        out = table(torch.tensor([5, 1, 5]))
    accumulator = out.grad_fn.next_functions[0][0]
    accumulator.register_hook(lambda *_: seen.append(table.weight.grad.is_coalesced()))
    out.sum().backward()
    assert seen == [True]
    with way():
        torch.autograd.grad(table(torch.tensor([2])).sum(), table.weight)
    assert not table.weight._post_accumulate_grad_hooks
