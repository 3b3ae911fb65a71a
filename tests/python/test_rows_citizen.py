"""The row layers among PyTorch's other machinery: compiling, copying, moving and checkpointing."""

import copy
import pickle

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import skerry as sk
import skerry.torch as skt
from skerry.torch import _handle

COUNTS = [9, 1, 4, 4, 30, 2]


class Model(nn.Module):
    def __init__(self, sparse):
        super().__init__()
        torch.manual_seed(0)
        self.words = skt.Embedding(6, 4, padding_idx=0, sparse=sparse)
        self.bags = skt.EmbeddingBag(6, 4, mode="sum", sparse=sparse)
        self.shares = nn.Parameter(torch.randn(3))
        self.head = skt.HSigmoidLoss(4, 6, sparse=sparse, tree=sk.ClassTree.huffman(COUNTS))

    def forward(self, ids):
        pooled = self.bags(ids, per_sample_weights=self.shares.expand(ids.shape))
        return self.head((self.words(ids[:, 0]) + pooled).tanh(), ids[:, 1])


def batch(samples=5, device="cpu"):
    ids = torch.randint(6, (samples, 3), generator=torch.Generator().manual_seed(samples))
    return ids.to(device)


def results(model, ids, call=None):
    model.zero_grad()
    loss = (call or model)(ids)
    loss.sum().backward()
    return loss, [parameter.grad for parameter in model.parameters()]


both_layouts = pytest.mark.parametrize("sparse", [False, True])


@pytest.mark.slow
@both_layouts
def test_compiled_training_matches_eager(sparse, device):
    torch.compiler.reset()
    model = Model(sparse).to(device)
    compiled = torch.compile(model, backend="aot_eager", fullgraph=not sparse)
    for samples in (5, 8):
        ids = batch(samples, device)
        assert_close(results(model, ids, compiled), results(model, ids))


@pytest.mark.slow
def test_inference_with_sparse_layers_is_one_graph():
    torch.compiler.reset()
    model = Model(sparse=True)

    @torch.no_grad()
    def predict(ids):
        x = model.bags(ids)
        return model(ids), model.head.log_prob(x), model.head.top_k(x, 2)

    compiled = torch.compile(predict, backend="aot_eager", fullgraph=True)
    assert_close(compiled(batch()), predict(batch()))


@pytest.mark.slow
def test_a_compiled_step_updates_as_an_eager_one():
    def trained(wrap):
        parameter = nn.Parameter(torch.arange(3.0))
        parameter.grad = torch.ones(3)
        wrap(skt.Lamb([parameter]).step)()
        return parameter

    assert torch.equal(trained(torch.compile(backend="eager")), trained(lambda step: step))


@pytest.mark.slow
def test_the_registered_ops_pass_opcheck(device):
    ids, tree = batch(device=device), sk.ClassTree.huffman(COUNTS, device)
    label = ids[:, 0].contiguous()
    classes, depth = (_handle.handle_of("test", "tree", tree, sk.ClassTree, i) for i in range(2))
    table, weight, x, bias, shares = (
        torch.randn(shape, device=device) for shape in [(6, 4), (5, 4), (5, 4), (5, 1), (5, 3)]
    )
    tree_options = (label, None, None, 6)

    def leaves(*tensors):
        return [tensor.clone().requires_grad_() for tensor in tensors]

    for name, arguments in [
        ("embedding", (*leaves(table), ids, 0, False, False)),
        ("embedding_backward", (x, label, 6, None, True, False)),
        (
            "embedding_bag",
            (*leaves(table), ids, None, *leaves(shares), "sum", False, 1, False, False),
        ),
        ("embedding_bag_backward", (x, ids, 6, None, None, "mean", False, None, False, True)),
        ("per_sample_weights_backward", (x, table, ids, None, shares, False, None)),
        ("hsigmoid_loss", (*leaves(weight, x, bias), *tree_options, False)),
        ("hsigmoid_loss_backward", (bias, weight, x, None, *tree_options, True)),
        ("class_tree_paths", (label, depth)),
        ("hsigmoid_log_prob", (x, classes, weight, bias)),
        ("hsigmoid_top_k", (x, classes, 2, weight, None)),
    ]:
        torch.library.opcheck(getattr(torch.ops.skerry, name), arguments)


@both_layouts
def test_copies_and_moved_models_train_alike(sparse, device):
    model = Model(sparse).to(device)
    expected = results(model, batch(device=device))
    model.zero_grad()
    with torch.device("meta"):
        deferred = Model(sparse)
    deferred.to_empty(device=device).load_state_dict(model.state_dict())
    moved = copy.deepcopy(model).to("cpu", torch.float64).to(device, torch.float32)
    for twin in (moved, pickle.loads(pickle.dumps(model)), deferred):
        assert_close(results(twin, batch(device=device)), expected, rtol=0, atol=0)


@both_layouts
def test_a_model_first_used_in_inference_mode_still_trains(sparse):
    model = Model(sparse)
    with torch.inference_mode():
        inferred = model(batch())
    assert torch.equal(results(model, batch())[0], inferred)


@both_layouts
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(sparse, reentrant):
    model = Model(sparse)

    def checkpointed(ids):  # The reentrant kind needs an input with a gradient.
        return checkpoint(lambda _: model(ids), model.shares, use_reentrant=reentrant)

    assert_close(results(model, batch(), checkpointed), results(model, batch()), rtol=0, atol=0)


def test_autocast_leaves_the_tables_in_their_dtype():
    head, linear = skt.HSigmoidLoss(4, 6, sparse=True), nn.Linear(4, 4)
    with torch.autocast("cpu", torch.bfloat16):
        x = linear(torch.ones(5, 4))
        loss = head(x, batch()[:, 0])
    loss.sum().backward()
    assert torch.equal(loss, head(x.float(), batch()[:, 0]))
    assert head.weight.grad.dtype == linear.weight.grad.dtype == torch.float32
