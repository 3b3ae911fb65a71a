"""TransformerConv against PyG's and as a module, and the example that trains it."""

import copy
import gc
import os
import pickle
import re
import sys
from pathlib import Path

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import graph_transformer
import skerry as sk
import skerry.torch as skt
from skerry.torch._graphs import graph

pyg = pytest.importorskip("pyg_peer")


def random_edges(sources=9, targets=9, count=40):
    """With repeats and loops, and none that reaches the last target."""
    torch.manual_seed(0)
    return torch.stack([torch.randint(sources, (count,)), torch.randint(targets - 1, (count,))])


def twins(*arguments, **options):
    kinds = skt.TransformerConv, pyg.TransformerConv
    own, peer = (kind(*arguments, **options).double() for kind in kinds)
    own.load_state_dict(peer.state_dict())
    return own, peer


def leaf(*shape, device="cpu"):
    return torch.randn(shape, dtype=torch.float64, device=device, requires_grad=True)


@pytest.mark.parametrize("bipartite", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"heads": 3, "beta": True},
        {"heads": 3, "concat": False, "beta": True, "bias": False},
        {"heads": 2, "edge_dim": 6},
        {"heads": 2, "root_weight": False, "beta": True},
        {"flow": "target_to_source", "edge_dim": 1, "concat": False},
    ],
    ids=str,
)
def test_outputs_weights_and_gradients_match_pyg(options, bipartite, device):
    edge_index = random_edges(9, 7 if bipartite else 9).to(device)
    edge_index = edge_index.flip(0) if "flow" in options else edge_index
    nodes = [leaf(9, 5, device=device), leaf(7, 3, device=device)][: 1 + bipartite]
    attributes = [leaf(40, options["edge_dim"], device=device)] if "edge_dim" in options else []
    x = tuple(nodes) if bipartite else nodes[0]

    def results(layer):
        out, (edges, weights) = layer(x, edge_index, *attributes, return_attention_weights=True)
        loss = out.relu_().square().sum() + weights.square().sum()
        inputs = [*nodes, *attributes, *layer.parameters()]
        grads = torch.autograd.grad(loss, inputs, materialize_grads=True)
        return out, edges, weights, grads, layer(x, edge_index, *attributes)

    own, peer = twins((5, 3) if bipartite else 5, 4, **options)
    assert list(own.state_dict()) == list(peer.state_dict())
    torch.testing.assert_close(results(own.to(device)), results(peer.to(device)))


@pytest.mark.filterwarnings("ignore:Sparse")
def test_every_form_of_the_edges_gives_the_same():
    edge_index = random_edges().unique(dim=1)
    (own, peer), x = twins(5, 4, 2), leaf(9, 5)
    adjacency = torch.sparse_coo_tensor(edge_index.flip(0), torch.ones(edge_index.shape[1]), (9, 9))
    for edges in [
        edge_index.int(),
        pyg.EdgeIndex(edge_index.contiguous()),
        adjacency,
        adjacency.to_sparse_csr(),
        sk.Pattern.from_edges(edge_index[1], edge_index[0], (9, 9)),
    ]:
        torch.testing.assert_close(own(x, edges), peer(x, edge_index))
    torch.testing.assert_close(own(x, edge_index[:, :0]), peer(x, edge_index[:, :0]))
    assert own(x[:0], edge_index[:, :0]).shape == (0, 8)


def test_a_kept_pattern_follows_its_edges_and_ends_with_them():
    gc.collect()
    before = len(graph._by_tensor)
    edge_index, (own, peer), x = random_edges(), twins(5, 4), leaf(10, 5)
    own(x[:9], edge_index)
    torch.testing.assert_close(own(x, edge_index), peer(x, edge_index))
    edge_index.numpy()[0] = 3
    torch.testing.assert_close(own(x, edge_index), peer(x, edge_index))
    del edge_index
    gc.collect()
    assert len(graph._by_tensor) == before


def test_lazy_sizes_come_from_the_input_or_a_checkpoint():
    edge_index, x = random_edges(), torch.randn(9, 5)
    first, second = (skt.TransformerConv((-1, -1), 4, 2) for _ in range(2))
    out = first(x, edge_index)
    second.load_state_dict(first.state_dict())
    assert torch.equal(second(x, edge_index), out)
    second.reset_parameters()
    assert not torch.equal(second(x, edge_index), out)


def test_dropout_acts_in_training_alone_and_keeps_the_mean():
    edge_index, (own, peer), x = random_edges(), twins(5, 4, dropout=0.3), leaf(9, 5)
    expected = peer.eval()(x, edge_index)
    samples = torch.stack([own(x, edge_index) for _ in range(200)])
    assert not torch.equal(samples[0], samples[1])
    torch.testing.assert_close(samples.mean(0), expected, atol=0.15, rtol=0)
    torch.testing.assert_close(own.eval()(x, edge_index), expected)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.pattern = sk.Pattern.from_edges(*random_edges(), (9, 9))
        self.layer = skt.TransformerConv(5, 4, 2, beta=True, edge_dim=3)
        self.attributes = torch.nn.Parameter(torch.randn(40, 3))

    def forward(self, x):
        return self.layer(x, self.pattern, self.attributes)


@pytest.mark.slow
def test_a_model_with_its_pattern_is_a_good_citizen(device):
    model, x = Model(), torch.randn(9, 5, requires_grad=True)
    with torch.inference_mode():
        inferred = model(x)

    def results(run):
        out = run(x)
        return out.cpu().float(), torch.autograd.grad(out.square().sum(), x)

    expected = results(model)
    assert torch.equal(inferred, expected[0])
    for run in [
        copy.deepcopy(model),
        pickle.loads(pickle.dumps(model)),
        lambda x: copy.deepcopy(model).to(device, torch.float64)(x.to(device, torch.float64)),
        lambda x: checkpoint(model, x, use_reentrant=False),
        torch.compile(model, backend="aot_eager", fullgraph=True),
    ]:
        torch.testing.assert_close(results(run), expected)
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(model(x).float(), inferred, atol=0.05, rtol=0.05)


@pytest.mark.slow
def test_an_edge_index_works_compiled_and_in_inference_mode():
    layer, x = skt.TransformerConv(5, 4), torch.randn(9, 5)
    expected = layer(x, random_edges())
    assert torch.equal(torch.compile(layer, backend="aot_eager")(x, random_edges()), expected)
    with torch.inference_mode():
        assert torch.equal(layer(x, random_edges()), expected)


def test_a_bad_argument_is_named():
    layer, x, edges = skt.TransformerConv(5, 4), torch.randn(9, 5), random_edges()
    for error, message, call in [
        (ValueError, "flow must be .* got 'up'", lambda: skt.TransformerConv(5, 4, flow="up")),
        (ValueError, r"edge_index must be \[2, edges\]", lambda: layer(x, edges.T)),
        (IndexError, "below 4", lambda: layer(x[:4], edges)),
        (ValueError, "x must be", lambda: layer(x[None], edges)),
        (ValueError, "edge_attr needs edge_dim", lambda: layer(x, edges, torch.ones(40, 2))),
        (TypeError, "edge_attr must be", lambda: skt.TransformerConv(5, 4, edge_dim=2)(x, edges)),
    ]:
        with pytest.raises(error, match=message):
            call()


@pytest.fixture
def example(monkeypatch, capsys):
    def accuracy(*arguments):
        monkeypatch.setattr(sys, "argv", ["graph_transformer", *map(str, arguments)])
        graph_transformer.main()
        return float(re.findall(r"held-out nodes: ([\d.]+)%", capsys.readouterr().out)[0])

    return accuracy


@pytest.mark.slow
def test_the_example_learns_a_generated_graph(example):
    assert example("--epochs=50") > 80


@pytest.mark.slow
def test_the_example_learns_cora(example):
    path = Path(os.environ.get("SKERRY_DATA", "")) / "graphs/cora.mtx"
    if not path.exists():
        pytest.skip("SKERRY_DATA has no graphs/cora.mtx")
    assert example(path) > 78


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("g.mtx", "1,2\n", "not a Matrix Market file"),
        ("g.mtx", "%%MatrixMarket matrix coordinate pattern general\n2 3 0\n", "must be square"),
        ("g_labels.txt", "a\n", "each of 2 nodes, got 1"),
        ("g_features.mtx", None, ""),
    ],
)
@pytest.mark.slow
def test_the_example_names_a_bad_file(name, text, cause, example, tmp_path):
    matrix = "%%MatrixMarket matrix coordinate pattern general\n2 2 1\n1 2\n"
    files = {"g.mtx": matrix, "g_features.mtx": matrix, "g_labels.txt": "a\r\nb\r\n", name: text}
    for file, content in files.items():
        if content is not None:
            (tmp_path / file).write_text(content)
    with pytest.raises(SystemExit, match=f"{name}.*{cause}"):
        example(tmp_path / "g.mtx")
