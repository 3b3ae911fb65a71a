"""EmbeddingBagCollection against one of PyTorch's layers for each table."""

import copy

import pytest
import torch
from torch.nn.functional import embedding_bag

import skerry.torch as skt

SHAPES = {"user": (50, 16), "item": (7, 5), "hour": (300, 72)}


def batch(seed=0, size=6):
    torch.manual_seed(seed)
    lengths = torch.randint(5, (len(SHAPES), size))
    lengths[-1, :1] = 300  # Longer than a chunk.
    heights = [rows for rows, _ in SHAPES.values()]
    ids = [
        torch.randint(rows, (int(own.sum()),)) for rows, own in zip(heights, lengths, strict=True)
    ]
    return torch.cat(ids), torch.cat([torch.zeros(1).long(), lengths.flatten().cumsum(0)])


def expected(weights, ids, offsets, shares=None, mode="sum"):
    size, pooled = (len(offsets) - 1) // len(weights), []
    for number, weight in enumerate(weights):
        own = offsets[number * size : (number + 1) * size + 1]
        part = slice(own[0], own[-1])
        options = {"per_sample_weights": None if shares is None else shares[part], "mode": mode}
        pooled.append(embedding_bag(ids[part], weight, own[:-1] - own[0], **options))
    return torch.cat(pooled, 1)


@pytest.mark.parametrize(("mode", "weighted"), [("sum", False), ("sum", True), ("mean", False)])
def test_outputs_and_gradients(mode, weighted, device):
    tables = skt.EmbeddingBagCollection(SHAPES, mode, dtype=torch.float64, device=device)
    given = [x.to(device) for x in batch()]
    shares = [torch.rand_like(given[0], dtype=torch.float64).requires_grad_()] if weighted else []
    weights = list(tables.parameters())

    def results(out):
        return out, [g.to_dense() for g in torch.autograd.grad(out.sin().sum(), weights + shares)]

    theirs = expected(weights, *given, *shares, mode=mode)
    torch.testing.assert_close(results(tables(*given, *shares)), results(theirs))


@pytest.mark.parametrize(("mode", "weighted"), [("sum", False), ("sum", True), ("mean", False)])
@pytest.mark.parametrize("form", ["float32", "bfloat16", "bytes", "mixed"])
def test_a_lookup_without_gradients_has_the_same_bits(mode, weighted, form, device):
    tables = skt.EmbeddingBagCollection(SHAPES, mode, device=device)
    tables = tables.quantized() if form == "bytes" else tables
    {"bfloat16": tables, "mixed": tables.embedding_bags["item"]}.get(
        form, torch.nn.Module()
    ).bfloat16()
    for given in (batch(), batch(size=0), [torch.randint(7, (3, 4, 2)), None]):
        ids, offsets = (None if x is None else x.to(device) for x in given)
        shares = torch.rand(ids.shape, device=device) if weighted else None
        right = tables(ids, offsets, shares)
        with torch.no_grad():
            torch.testing.assert_close(tables(ids, offsets, shares), right, atol=0, rtol=0)


@torch.no_grad()
def test_a_tables_hook_and_options_hold_without_gradients():
    tables, ids = skt.EmbeddingBagCollection([(5, 2), (5, 3)]), torch.ones(2, 4, 1).long()
    hook = tables.embedding_bags["0"].register_forward_hook(lambda _, given, out: 0 * out)
    assert tables(ids).any(0).tolist() == [False, False, True, True, True]
    hook.remove()
    tables.embedding_bags["1"].padding_idx = 1
    assert tables(ids).any(0).tolist() == [True, True, False, False, False]


def test_even_bags_need_no_offsets():
    tables, ids = skt.EmbeddingBagCollection([(9, 4), (5, 3)]), torch.randint(5, (2, 6, 3))
    assert torch.equal(tables(ids), tables(ids.flatten(), torch.arange(0, 37, 3)))
    assert list(tables.state_dict()) == ["embedding_bags.0.weight", "embedding_bags.1.weight"]
    assert tables(ids.flatten()[:0], torch.zeros(1).long()).shape == (0, 7)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("kind", [skt.RowwiseAdagrad, skt.Adam])
def test_a_step_in_backward_is_the_usual_step(kind, dtype):
    usual = skt.EmbeddingBagCollection(SHAPES, dtype=dtype)
    fused, optimizer = copy.deepcopy(usual), kind(usual.parameters(), lr=0.1)
    fused.step_in_backward(kind(fused.parameters(), lr=0.1))
    for seed in range(3):
        for tables in (usual, fused):
            # PyTorch cannot add two sparse gradients in float16.
            again = 1 if dtype == torch.float16 else tables(*batch(9))
            (tables(*batch(seed)) * again).sin().sum().backward()
        optimizer.step()
        optimizer.zero_grad()
        assert all(weight.grad is None for weight in fused.parameters())
        torch.testing.assert_close(fused.state_dict(), usual.state_dict(), rtol=0, atol=0)
        fused = copy.deepcopy(fused)
    fused.step_in_backward(None)
    fused(*batch()).sum().backward()
    assert all(weight.grad.is_sparse for weight in fused.parameters())


@pytest.mark.parametrize("mode", ["sum", "mean"])
def test_8_bit_rows_are_pytorchs(mode):
    tables = skt.EmbeddingBagCollection(SHAPES, mode)
    tables.embedding_bags["item"].weight.data[2] = 3
    served = skt.EmbeddingBagCollection(SHAPES, mode, dtype=torch.uint8)
    served.load_state_dict(tables.quantized().state_dict())
    decoded = [torch.ops.quantized.embedding_bag_byte_unpack(codes) for codes in served.buffers()]
    for rows, weight in zip(decoded, tables.parameters(), strict=True):
        step = (weight.amax(1) - weight.amin(1))[:, None] / 255
        assert ((rows - weight).abs() <= 0.501 * step).all()
    close = {"atol": 1e-4, "rtol": 1e-5}
    torch.testing.assert_close(served(*batch()), expected(decoded, *batch(), mode=mode), **close)


def test_bad_input_is_named():
    tables, (ids, offsets) = skt.EmbeddingBagCollection(SHAPES), batch()
    foreign = torch.optim.SGD([torch.ones(1, requires_grad=True)])
    for error, message, call in [
        (IndexError, r"table 'item'.*\[0, 7\), got 7", lambda: tables(ids * 0 + 7, offsets)),
        (ValueError, r"offsets 3 x batch \+ 1", lambda: tables(ids, offsets[:-1])),
        (IndexError, "offsets must rise from 0", lambda: tables(ids[1:], offsets)),
        (ValueError, r"ids must be \[3, batch, bag\]", lambda: tables(ids)),
        (ValueError, "mode must be", lambda: skt.EmbeddingBagCollection(SHAPES, "max")),
        (ValueError, "not tables", lambda: tables.step_in_backward(foreign)),
    ]:
        with pytest.raises(error, match=message):
            call()
