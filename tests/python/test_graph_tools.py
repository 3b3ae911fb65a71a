"""The graph layers beside PyG's, in what PyTorch and PyG do to a layer."""

import copy
import io
import pickle
import subprocess
import sys

import pytest
import torch
from torch import nn, package
from torch.nn.utils import parametrizations, parametrize
from torch.testing import assert_close

import skerry as sk
import skerry.torch as skt
from test_graph_layers import NAMES, every_layer, random_edges

pyg = pytest.importorskip("pyg_peer")
import torch_geometric  # noqa: E402

pytestmark = pytest.mark.filterwarnings(
    "ignore:Sparse", "ignore:::torch_geometric", "ignore:.*deprecated"
)

pytest.importorskip("torch", minversion="2.9")
DYNAMIC = torch.export.Dim.DYNAMIC


class Model(nn.Module):
    """With features on the edges, for the layers that take any."""

    def __init__(self, module, name, channels=5, **options):
        super().__init__()
        if name not in ("GCNConv", "SAGEConv"):
            options |= {"heads": 2, "edge_dim": 3}
        self.name, self.layer = name, getattr(module, name)(channels, 4, **options)

    def forward(self, x, edge_index, edge_attr):
        if self.name == "SAGEConv":
            return self.layer(x, edge_index)
        return self.layer(x, edge_index, edge_attr[:, 0] if self.name == "GCNConv" else edge_attr)


def inputs(nodes=9, count=40):
    edges = random_edges(nodes, nodes, count).unique(dim=1).contiguous()
    return torch.randn(nodes, 5), edges, torch.rand(edges.shape[1], 3)


def trained(model, *arguments):
    out = model(*arguments)
    named = dict(model.named_parameters())
    grads = torch.autograd.grad(out.sin().sum(), [*named.values()], materialize_grads=True)
    return out, dict(zip(named, grads, strict=True))


def assert_as_pyg(use):
    """One seed gives both the same weights."""

    def result(module):
        torch.manual_seed(0)
        return use(module)

    assert_close(result(skt), result(pyg), atol=2e-5, rtol=1e-4)


def kernels_called(model, *arguments):
    with torch.profiler.profile() as profile:
        model(*arguments)
    return {event.name for event in profile.events() if event.name.startswith("skerry::")}


@every_layer
def test_an_exported_model_runs_on_other_graphs(name):
    model, shapes = Model(skt, name), ({0: DYNAMIC}, {1: DYNAMIC}, {0: DYNAMIC})
    program = torch.export.export(model, inputs(), dynamic_shapes=shapes)
    assert "skerry" not in str(program.graph)
    for given in (inputs(13, 17), inputs(4, 30)):
        assert_close(program.module()(*given), model(*given))


def test_a_model_exports_with_its_pattern():
    x, edges, attributes = inputs()
    pattern, layer = sk.Pattern.from_edges(edges[1], edges[0], (9, 9)), skt.GATConv(5, 4)

    class Fixed(nn.Module):
        def forward(self, x):
            return skt.spmm(attributes[:, 0], pattern, layer(x, pattern))

    program = torch.export.export(Fixed(), (x,))
    assert "skerry" not in str(program.graph)
    assert_close(program.module()(2 * x), Fixed()(2 * x))


def test_an_export_leaves_no_cache_behind():
    layer, (x, edges, _) = skt.GCNConv(5, 4, cached=True), inputs()
    assert_close(torch.export.export(layer, (x, edges)).module()(x, edges), layer(x, edges))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["GATv2Conv", "GCNConv"])
def test_onnx_runtime_runs_other_graphs(name):
    model, shapes = Model(skt, name).eval(), ({0: DYNAMIC}, {1: DYNAMIC}, {0: DYNAMIC})
    program = torch.onnx.export(model, inputs(), dynamic_shapes=shapes, verbose=False)
    given = inputs(13, 17)
    assert_close(program(*given)[0], model(*given))


@pytest.mark.slow
@every_layer
def test_one_compiled_graph_runs_the_kernels_on_any_edges(name):
    torch.compiler.reset()
    model = Model(skt, name)
    compiled = copy.deepcopy(model)
    compiled.compile(backend="aot_eager", fullgraph=True, dynamic=True)
    for given in (inputs(), inputs(13, 17)):
        assert_close(trained(compiled, *given), trained(model, *given))
    assert kernels_called(compiled, *given) & {"skerry::spmm", "skerry::sparse_attention"}


@pytest.mark.slow
def test_inductor_takes_two_layers_that_add_the_same_loops():
    torch.compiler.reset()
    layers, (x, edges, _) = nn.ModuleList([skt.GCNConv(5, 5), skt.GATConv(5, 5)]), inputs()

    def run(x, edges):
        return layers[1](layers[0](x, edges), edges).sum()

    outputs = (call(x, edges) for call in (torch.compile(run, fullgraph=True), run))
    assert_close(*((out, torch.autograd.grad(out, [*layers.parameters()])) for out in outputs))


@every_layer
def test_ordinary_training_takes_the_kernels_until_a_hook_is_set(name):
    model, given = Model(skt, name), inputs()
    with model.layer.register_message_forward_hook(lambda *_: None):
        assert not kernels_called(model, *given)
    assert kernels_called(model, *given)


@every_layer
def test_fx_keeps_a_layer_whole(name):
    model, given = Model(skt, name), inputs()
    traced = torch.fx.symbolic_trace(model)
    assert [node.target for node in traced.graph.nodes if node.op == "call_module"] == ["layer"]
    assert_close(traced(*given), model(*given))


def test_torchscript_takes_a_layer():
    layer, (x, edges, _) = skt.SAGEConv(5, 4), inputs()
    assert_close(torch.jit._script.script(layer)(x, edges), layer(x, edges))


@every_layer
def test_a_vectorized_jacobian(name):
    x, *graph = inputs()

    def jacobian(module):
        model = Model(module, name)
        return torch.autograd.functional.jacobian(lambda x: model(x, *graph), x, vectorize=True)

    assert_as_pyg(jacobian)


def test_vmap_over_graphs():
    x, edges, _ = inputs()

    def batched(module):
        layer = module.SAGEConv(5, 4)
        return torch.vmap(lambda edges: layer(x, edges))(torch.stack([edges, edges.flip(0)]))

    assert_as_pyg(batched)


def with_parametrized_vectors(model):
    for name, _ in list(model.layer.named_parameters(recurse=False)):
        parametrize.register_parametrization(model.layer, name, nn.Tanh())
    parametrizations.weight_norm([*model.layer.children()][1])
    model.layer.reset_parameters()
    return copy.deepcopy(model)


def through_meta(model):
    model.to("meta").to_empty(device="cpu").layer.reset_parameters()
    return model


@every_layer
@pytest.mark.parametrize(
    "convert", [torch.ao.quantization.quantize_dynamic, with_parametrized_vectors, through_meta]
)
def test_converters(name, convert):
    given = inputs()
    assert_as_pyg(lambda module: trained(convert(Model(module, name)), *given))


@every_layer
def test_lazy_sizes_outlast_a_pickle(name):
    given = inputs()
    assert_as_pyg(lambda m: trained(pickle.loads(pickle.dumps(Model(m, name, -1))), *given))
    assert repr(Model(skt, name, -1)) == repr(Model(pyg, name, -1))


@pytest.mark.parametrize("name", ["SAGEConv", "TransformerConv"])
def test_shapes_on_the_meta_device(name):
    model, given = Model(skt, name), inputs()
    shape = model(*given).shape
    assert model.to("meta")(*(tensor.to("meta") for tensor in given)).shape == shape


@every_layer
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc])
def test_sparse_features(name, layout):
    model, (x, edges, attributes) = Model(skt, name), inputs()
    sparse = x.relu().to_sparse(layout=layout)
    assert_close(model(sparse, edges, attributes), model(x.relu(), edges, attributes))
    with pytest.raises(TypeError, match="must not be nested"):
        model(torch.nested.nested_tensor([x, x[:3]], layout=torch.jagged), edges, attributes)


@pytest.mark.parametrize("name", ["GATConv", "GATv2Conv", "TransformerConv"])
def test_a_matrix_holds_the_features_of_its_edges(name):
    x, edges, attributes = inputs()
    matrix = torch.sparse_coo_tensor(edges.flip(0), attributes, (9, 9, 3)).coalesce()
    assert_as_pyg(lambda module: trained(Model(module, name), x, matrix, None))


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc])
def test_the_values_of_a_matrix_have_a_gradient(layout):
    layer, (x, edges, _) = skt.GCNConv(5, 4, normalize=False), inputs()
    weights = torch.rand(edges.shape[1], requires_grad=True)
    matrix = torch.sparse_coo_tensor(edges.flip(0), weights, (9, 9)).to_sparse(layout=layout)
    outputs = layer(x, matrix), layer(x, edges, weights)
    assert_close(*(torch.autograd.grad(out.sin().sum(), weights) for out in outputs))


def test_stated_sizes():
    x, edges = torch.randn(9, 5), random_edges(9, 4)
    sized = pyg.EdgeIndex(edges, sparse_size=(9, 4))
    assert_as_pyg(lambda module: module.SAGEConv(5, 4)((x, None), sized))
    for loops in (False, True):
        assert_as_pyg(
            lambda m, loops=loops: m.GATConv(5, 4, add_self_loops=loops)((x, None), sized)
        )
    with pytest.raises(ValueError, match=r"size is \(9, 4\), but x has 9 nodes"):
        skt.SAGEConv(5, 4)(x, edges, size=(9, 4))


def test_edge_features_that_are_added_as_they_are():
    x, edges, _ = inputs()
    vectors = torch.randn(edges.shape[1], 2, 4)
    assert_as_pyg(lambda module: trained(module.TransformerConv(5, 4, 2), x, edges, vectors))


class Plain(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x, edge_index):
        return self.layer(x, edge_index)


@pytest.mark.parametrize("name", ["GATConv", "GATv2Conv", "TransformerConv"])
def test_the_attention_explainer(name):
    x, edges, _ = inputs()
    config = {"mode": "regression", "task_level": "node", "return_type": "raw"}

    def mask(module):
        model, algorithm = Plain(getattr(module, name)(5, 4, 2)), pyg.explain.AttentionExplainer()
        explainer = pyg.explain.Explainer(model, algorithm, "model", config, None, "object")
        return explainer(x, edges, index=2).edge_mask

    assert_as_pyg(mask)


def test_to_hetero_with_bases():
    x, edges, _ = inputs()
    graphs = {("a", "to", "a"): edges, ("a", "from", "a"): edges.flip(0)}

    def result(module):
        model = Plain(module.SAGEConv(5, 4))
        return torch_geometric.nn.to_hetero_with_bases(model, (["a"], [*graphs]), 2)(
            {"a": x}, graphs
        )

    assert_as_pyg(result)


def test_a_subclass_has_its_own_messages():
    x, edges, _ = inputs()

    def result(module):
        class Bent(module.GATConv):
            def message(self, x_j, alpha):
                return x_j.tanh() * alpha[..., None]

        return trained(Bent(5, 4, 2), x, edges)

    assert_as_pyg(result)


def test_a_cache_is_shared_with_pyg_and_cleared_by_its_name():
    (x, edges, _), other = inputs(), random_edges(count=5)

    def results(module):
        layer = module.GCNConv(5, 4, cached=True)
        first = layer(x, edges)
        with layer.register_message_forward_hook(lambda *_: None):
            hooked = layer(x, other)
        layer._cached_edge_index = None
        return first, hooked, layer(x, other)

    assert_as_pyg(results)


def test_layers_pickled_in_format_1_open(root):
    layers, x, edges, expected = torch.load(
        root / "tests/python/stored/graph_layers_1.pt", weights_only=False
    )
    for layer, out in zip(layers, expected, strict=True):
        assert_close(layer(x, edges), out)
        with layer.register_message_forward_hook(lambda *_: None):
            assert_close(layer(x, edges), out)


def test_a_package_needs_no_rule_for_skerry():
    layers, file = nn.ModuleList([skt.GCNConv(5, 4), skt.Embedding(9, 5)]), io.BytesIO()
    with package.PackageExporter(file) as exporter:
        exporter.save_pickle("model", "layers.pkl", layers)
    opened = package.PackageImporter(io.BytesIO(file.getvalue())).load_pickle("model", "layers.pkl")
    assert_close(
        *(conv(table(torch.arange(9)), random_edges()) for conv, table in (opened, layers))
    )


@pytest.mark.slow
def test_a_layer_that_was_made_before_pyg_was_imported(root):
    script = f"""
import sys, warnings, torch, skerry.torch as skt
layers = [getattr(skt, name)(5, 4) for name in {NAMES}]
given = torch.randn(3, 5), torch.tensor([[0, 1, 2], [1, 0, 0]])
expected = [layer(*given) for layer in layers]
assert "torch_geometric" not in sys.modules
import pyg_peer
warnings.simplefilter("error")
for layer, out in zip(layers, expected):
    assert isinstance(layer, getattr(pyg_peer, type(layer).__name__))
    assert torch.equal(layer(*given), out)
    layer.register_message_forward_hook(lambda _, __, messages: 0 * messages)
    assert not torch.equal(layer(*given), out)"""
    subprocess.run([sys.executable, "-c", script], cwd=root / "benchmarks", check=True)
