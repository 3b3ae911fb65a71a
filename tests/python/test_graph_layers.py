"""The graph layers against PyG's, and among PyG's tools."""

import copy
import pickle
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad

import skerry as sk
import skerry.torch as skt

pyg = pytest.importorskip("pyg_peer")
pytestmark = pytest.mark.filterwarnings("ignore:Sparse", "ignore:::torch_geometric")

NAMES = ["GATConv", "GATv2Conv", "GCNConv", "SAGEConv", "TransformerConv"]
every_layer = pytest.mark.parametrize("name", NAMES)


def random_edges(sources=9, targets=9, count=40):
    """With repeats and loops, and none that reaches the last target."""
    torch.manual_seed(0)
    return torch.stack([torch.randint(sources, (count,)), torch.randint(targets - 1, (count,))])


def twins(name, *arguments, **options):
    own, peer = (getattr(module, name)(*arguments, **options).double() for module in (skt, pyg))
    for parameter in peer.parameters():
        parameter.data.normal_(0, 0.5)
    own.load_state_dict(peer.state_dict())
    return own, peer


def leaf(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def results(layer, inputs, *arguments, **options):
    found = layer(*arguments, **options)
    out, (edges, weights) = found if isinstance(found, tuple) else (found, (None, found))
    loss = weights.square().sum() + out.sin().sum()
    named = dict(layer.named_parameters()) | dict(enumerate(inputs))
    grads = torch.autograd.grad(loss, list(named.values()), materialize_grads=True)
    return out, edges, weights, dict(zip(named, grads, strict=True))


def assert_same(own, peer, inputs, *arguments, **options):
    torch.testing.assert_close(*(results(m, inputs, *arguments, **options) for m in (own, peer)))


@pytest.mark.parametrize("bipartite", [False, True])
@pytest.mark.parametrize("name", ["GATConv", "GATv2Conv"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"heads": 3, "concat": False, "bias": False, "negative_slope": 0.5},
        {"heads": 2, "edge_dim": 6, "residual": True},
        {"heads": 2, "edge_dim": 2, "fill_value": "max", "flow": "target_to_source"},
        {"edge_dim": 2, "fill_value": 0.5, "aggr": "mean"},
        {"heads": 2, "add_self_loops": False, "aggr": "max"},
    ],
    ids=str,
)
def test_attention_layers_match_pyg(name, options, bipartite):
    if bipartite:  # With that option, PyG swaps the pair's roles in some steps and not in others.
        options = {key: value for key, value in options.items() if key != "flow"}
    targets = 7 if bipartite else 9
    edges, nodes = random_edges(9, targets), [leaf(9, 5), leaf(targets, 3)][: 1 + bipartite]
    attributes = [leaf(40, options["edge_dim"])] if "edge_dim" in options else []
    own, peer = twins(name, (5, 3) if bipartite else 5, 4, **options)
    x = tuple(nodes) if bipartite else nodes[0]
    assert_same(own, peer, nodes + attributes, x, edges, *attributes, return_attention_weights=True)


def test_shared_weights_and_missing_targets():
    edges, x = random_edges(9, 7), leaf(9, 5)
    assert_same(*twins("GATv2Conv", 5, 4, 2, share_weights=True), [x], x, edges)
    for name in ("GATConv", "SAGEConv"):
        assert_same(*twins(name, 5, 4), [x], (x, None), edges, size=(9, 7))


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"improved": True, "bias": False},
        {"add_self_loops": False},
        {"normalize": False, "aggr": "mean"},
        {"flow": "target_to_source"},
    ],
    ids=str,
)
def test_gcn_matches_pyg(options, weighted):
    edges, x = random_edges().unique(dim=1), leaf(2, 9, 5)
    weights = [torch.rand(edges.shape[1]).double().requires_grad_()] if weighted else []
    # Without loops, PyG's gradient at a node of no edges is NaN.
    inputs = [x] if "add_self_loops" in options else [x, *weights]
    assert_same(*twins("GCNConv", 5, 4, **options), inputs, x, edges, *weights)


def test_a_cached_gcn_keeps_its_first_graph():
    (own, peer), x = twins("GCNConv", 5, 4, cached=True), leaf(9, 5)
    for edges in (random_edges(), random_edges(count=3)):
        assert_same(own, peer, [x], x, edges)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"aggr": "max", "normalize": True},
        {"aggr": "min", "root_weight": False},
        {"aggr": "sum", "project": True, "bias": False},
        {"aggr": ["mean", "std"]},
        {"aggr": "lstm"},
    ],
    ids=str,
)
def test_sage_matches_pyg(options):
    edges, nodes = random_edges(9, 7), [leaf(9, 5), leaf(7, 3)]
    edges = edges[:, edges[1].argsort()]
    assert_same(*twins("SAGEConv", (5, 3), 4, **options), nodes, tuple(nodes), edges)


@pytest.mark.parametrize("aggr", ["mean", "max", "std"])
@pytest.mark.parametrize("edge_dim", [None, 2])
def test_transformer_takes_other_aggregations(aggr, edge_dim):
    inputs = [leaf(9, 5), *([leaf(40, 2)] if edge_dim else [])]
    own, peer = twins("TransformerConv", 5, 4, 2, aggr=aggr, edge_dim=edge_dim)
    assert_same(own, peer, inputs, inputs[0], random_edges(), *inputs[1:])


@every_layer
def test_every_form_of_the_edges(name):
    edges, x, (own, peer) = random_edges().unique(dim=1), leaf(9, 5), twins(name, 5, 4)
    values = torch.rand(edges.shape[1]).double()
    matrix = torch.sparse_coo_tensor(edges.flip(0), values, (9, 9)).coalesce()
    for form in (matrix, matrix.to_sparse_csr(), pyg.EdgeIndex(edges.contiguous()), edges[:, :0]):
        assert_same(own, peer, [x], x, form)
    for form in (edges.int(), sk.Pattern.from_edges(edges[1], edges[0], (9, 9))):
        torch.testing.assert_close(own(x, form), peer(x, edges))
    with pytest.raises(IndexError, match="below 4"):
        own(x[:4], edges)


@every_layer
def test_an_explainers_mask_and_its_gradient(name):
    edges, x, (own, peer) = random_edges(), leaf(9, 5), twins(name, 5, 4)
    unmasked, mask = own(x, edges), leaf(40)
    for layer in (own, peer):
        pyg.explain.algorithm.utils.set_masks(layer, mask, edges)
    assert_same(own, peer, [x, mask], x, edges)
    pyg.explain.algorithm.utils.clear_masks(own)
    assert torch.equal(own(x, edges), unmasked)


def test_a_mask_of_zeros_leaves_nothing():
    layer, edges = skt.TransformerConv(5, 4, root_weight=False), random_edges()
    pyg.explain.algorithm.utils.set_masks(layer, torch.zeros(40), edges, apply_sigmoid=False)
    assert not layer(torch.randn(9, 5), edges).any()


def test_a_hook_sees_the_messages():
    layer, shapes = skt.GATConv(5, 4, 2, add_self_loops=False), []
    layer.register_message_forward_hook(lambda _, __, out: shapes.append(out.shape))
    layer(torch.randn(9, 5), random_edges())
    assert shapes == [(40, 2, 4)]


class Model(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x, edge_index):
        return self.layer(x, edge_index)


@pytest.mark.parametrize("name", ["GATConv", "GATv2Conv", "SAGEConv", "TransformerConv"])
def test_to_hetero_gives_a_layer_for_each_edge_type(name):
    kinds = [("a", "to", "b"), ("b", "to", "a")]
    options = {"add_self_loops": False} if "GAT" in name else {}
    own, peer = (
        pyg.to_hetero(Model(getattr(module, name)((-1, -1), 4, **options)), (["a", "b"], kinds))
        for module in (skt, pyg)
    )
    x = {"a": torch.randn(9, 5), "b": torch.randn(7, 3)}
    edges = dict(zip(kinds, (random_edges(9, 7), random_edges(7, 9)), strict=True))
    expected = peer(x, edges)
    own.load_state_dict(peer.state_dict())
    torch.testing.assert_close(own(x, edges), expected)


@every_layer
def test_second_derivatives_tangents_and_torch_func(name):
    edges, x, direction = random_edges(), leaf(9, 5), leaf(9, 5).detach()

    def derivatives(layer):
        (force,) = torch.autograd.grad(layer(x, edges).sin().sum(), x, create_graph=True)
        named = dict(layer.named_parameters())
        second = torch.autograd.grad(
            force.square().sum(), [*named.values()], materialize_grads=True
        )
        layer.requires_grad_(False)
        with forward_ad.dual_level():
            out = layer(forward_ad.make_dual(x.detach(), direction), edges)
            tangent = forward_ad.unpack_dual(out).tangent
        slope = torch.func.grad(lambda x, e: layer(x, e).sin().sum())(x.detach(), edges.clone())
        return dict(zip(named, second, strict=True)), tangent, slope

    torch.testing.assert_close(*map(derivatives, twins(name, 5, 4)))


@pytest.mark.slow
@every_layer
def test_copies_compiles_and_autocasts(name):
    layer, x, edges = getattr(skt, name)(-1, 4), torch.randn(9, 5), random_edges()
    layer(x, edges.clone())
    with torch.inference_mode():
        expected = layer(x, edges)
    layer(x, edges).relu_().sum().backward()
    compiled = torch.compile(layer, backend="aot_eager")
    for twin in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)), compiled):
        torch.testing.assert_close(twin(x, edges), expected)
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(layer(x, edges).float(), expected, atol=0.05, rtol=0.05)


@pytest.mark.slow
def test_the_layers_need_no_pyg(tmp_path):
    layers = [getattr(skt, name)(5, 4) for name in NAMES]
    given = torch.randn(9, 5), random_edges()
    torch.save((layers, given, [layer(*given) for layer in layers]), tmp_path / "all.pt")
    script = """
import sys, pytest, torch, skerry.torch as skt
sys.modules["torch_geometric"] = None
layers, given, expected = torch.load("all.pt", weights_only=False)
for layer, out in zip(layers, expected):
    fresh = type(layer)(5, 4)
    fresh.load_state_dict(layer.state_dict())
    assert torch.equal(layer(*given), out) and torch.equal(fresh(*given), out)
with pytest.raises(ValueError, match="unless PyG is imported, got 'std'"):
    skt.SAGEConv(5, 4, "std")"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_a_layer_pickled_in_format_1_opens(root):
    path = root / "tests/python/stored/transformer_conv_1.pt"
    layer, given, expected = torch.load(path, weights_only=False)
    torch.testing.assert_close(layer(*given), expected)
    assert isinstance(layer, pyg.GCNConv.__base__)
