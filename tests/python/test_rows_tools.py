"""The row layers and the optimisers beside PyTorch's, in what PyTorch does to them."""

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.ao import quantization
from torch.nn.utils import parametrizations, parametrize, prune
from torch.optim import lr_scheduler
from torch.testing import assert_close

import skerry as sk
import skerry.torch as skt

pytestmark = pytest.mark.filterwarnings(
    "error", "ignore:.*deprecated", "ignore:.*prototype stage", "ignore:Sparse"
)

IDS, OTHER_IDS = torch.tensor([[1, 2, 2], [0, 5, 1]]), torch.tensor([[3, 4], [6, 6], [0, 1]])
pytest.importorskip("torch", minversion="2.9")
DYNAMIC = torch.export.Dim.DYNAMIC

every_table = pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Embedding", {"padding_idx": 2}),
        ("Embedding", {"max_norm": 1.0}),
        ("EmbeddingBag", {"mode": "sum", "sparse": True}),
        ("EmbeddingBag", {"mode": "max"}),
    ],
    ids=str,
)


def assert_as_pytorch(use, theirs=nn):
    def result(module):
        torch.manual_seed(0)
        return use(module)

    assert_close(result(skt), result(theirs))


def trained(model, *arguments):
    out = model(*arguments)
    out = out.values() if out.is_nested else out
    grads = torch.autograd.grad(out.sin().sum(), [*model.parameters()])
    return out, [grad.to_dense() for grad in grads]


def jagged(values, offsets=(0, 2, 2, 6)):
    return torch.nested.nested_tensor_from_jagged(values, torch.tensor(offsets))


@every_table
def test_jagged_ids(name, options):
    layer, ids = getattr(skt, name)(7, 4, **options), jagged(IDS.flatten())
    flat = (ids.values(),) if name == "Embedding" else (ids.values(), ids.offsets()[:-1])
    assert_close(trained(layer, ids), trained(layer, *flat))
    assert layer(ids).shape[: 1 + (name == "Embedding")] == ids.shape[: 1 + (name == "Embedding")]
    with pytest.raises(TypeError, match=r"dense or nested, got layout .*sparse_coo"):
        layer(IDS.to_sparse())


def test_other_nested_ids():
    ids = jagged(IDS.flatten())
    shares = torch.nested.nested_tensor_from_jagged(torch.rand(6), ids.offsets())
    assert_as_pytorch(lambda m: trained(m.EmbeddingBag(7, 4, mode="sum"), ids, None, shares))
    strided = torch.nested.nested_tensor([IDS[0], IDS[1, :2]])
    assert_as_pytorch(lambda module: module.Embedding(7, 4)(strided).unbind())
    with pytest.raises(ValueError, match=r"in layout torch\.jagged"):
        skt.EmbeddingBag(7, 4)(strided)


def exported(layer):
    shapes = ({0: DYNAMIC, 1: DYNAMIC},)
    program = torch.export.export(layer, (IDS,), dynamic_shapes=shapes)
    assert "skerry" not in str(program.graph)
    return program.module()


def with_dropout(layer):
    return parametrize.register_parametrization(layer, "weight", nn.Dropout(0.5))


def in_a_traced_model(layer):
    traced = torch.fx.symbolic_trace(nn.Sequential(layer))
    assert [node.op for node in traced.graph.nodes] == ["placeholder", "call_module", "output"]
    return traced


@every_table
@pytest.mark.parametrize(
    "convert",
    [
        exported,
        in_a_traced_model,
        torch.fx.symbolic_trace,
        torch.jit._script.script,
        with_dropout,
        parametrizations.spectral_norm,
    ],
)
def test_converters(name, options, convert):
    assert_as_pytorch(lambda module: convert(getattr(module, name)(7, 4, **options))(OTHER_IDS))


@every_table
def test_shapes_on_the_meta_device(name, options):
    outputs = (getattr(m, name)(7, 4, **options, device="meta")(IDS.to("meta")) for m in (skt, nn))
    assert_close(*outputs)


@pytest.mark.slow
def test_max_norm_compiles_whole():
    def result(module):
        layer = module.Embedding(7, 4, max_norm=1.0)
        return trained(torch.compile(layer, backend="aot_eager", fullgraph=True), IDS), layer.weight

    assert_as_pytorch(result)


def test_a_table_of_integers():
    assert_as_pytorch(lambda m: m.Embedding.from_pretrained(torch.arange(28).view(7, 4))(IDS))


@pytest.mark.parametrize(
    ("name", "options"), [("Embedding", {}), ("EmbeddingBag", {"mode": "sum"})]
)
def test_quantize_dynamic(name, options):
    def result(module):
        kind = getattr(module, name)
        config = {kind: quantization.float_qparams_weight_only_qconfig}
        return quantization.quantize_dynamic(nn.Sequential(kind(7, 4, **options)), config)(IDS)

    assert_as_pytorch(result)


def test_quantizing_refuses_to_turn_a_mean_into_a_sum():
    config = {"0": quantization.float_qparams_weight_only_qconfig}
    with pytest.raises(ValueError, match="cannot have mode='mean'"):
        quantization.quantize_dynamic(nn.Sequential(skt.EmbeddingBag(7, 4)), config)


class Recommender(nn.Module):
    def __init__(self):
        super().__init__()
        self.tables = skt.EmbeddingBagCollection([(7, 3), (7, 2)])
        self.head = skt.HSigmoidLoss(5, 6, tree=sk.ClassTree.huffman([9, 1, 4, 4, 30, 2]))
        nn.init.normal_(self.head.bias)

    def forward(self, ids, offsets, label):
        return self.head(self.tables(ids, offsets), label)


def requests(lengths):
    offsets = torch.tensor([0, *lengths]).cumsum(0)
    return torch.arange(sum(lengths)) % 7, offsets, torch.arange(len(lengths) // 2)


def test_a_recommender_is_exported_traced_and_quantized():
    model, other = Recommender(), requests([1, 0, 4, 2, 2, 3, 0, 1, 1, 1])
    shapes = [{0: torch.export.Dim.AUTO}] * 3
    program = torch.export.export(model, requests([2, 1, 3, 0, 1, 2]), dynamic_shapes=shapes)
    assert "skerry" not in str(program.graph)
    quantized = quantization.quantize_dynamic(model, dtype=torch.quint8)
    for twin in (program.module(), torch.fx.symbolic_trace(model), quantized):
        assert_close(twin(*other), model(*other))


def test_a_collection_takes_jagged_ids():
    tables, (ids, offsets, _) = Recommender().tables, requests([2, 1, 3, 0])
    assert_close(trained(tables, jagged(ids, offsets.tolist())), trained(tables, ids, offsets))


def test_a_pruned_softmax_follows_its_weight():
    head, x, label = Recommender().head, torch.randn(3, 5), torch.arange(3)
    prune.l1_unstructured(head.nodes, "weight", 0.5)
    optimizer = skt.SGD(head.parameters(), lr=1)
    for _ in range(2):
        head(x, label).sum().backward()
        optimizer.step()
    loss = head(x, label)
    prune.remove(head.nodes, "weight")
    assert torch.equal(loss, head(x, label))


def test_the_softmax_gives_a_gradient_for_each_sample():
    head, x, label = Recommender().head, torch.randn(4, 1, 5), torch.arange(4)[:, None]

    def loss(parameters, *sample):
        return torch.func.functional_call(head, parameters, sample).sum()

    named = dict(head.named_parameters())
    grads = torch.vmap(torch.func.grad(loss), (None, 0, 0))(named, x, label)
    for i in range(4):
        expected = torch.autograd.grad(loss(named, x[i], label[i]), [*named.values()])
        assert_close([grad[i] for grad in grads.values()], list(expected))


every_twin = pytest.mark.parametrize(
    ("name", "options"), [("Adam", {}), ("SGD", {"momentum": 0.9})]
)


@every_twin
@pytest.mark.parametrize(
    "schedule",
    [
        lambda optimizer: lr_scheduler.OneCycleLR(optimizer, 0.1, 10),
        lambda optimizer: lr_scheduler.CyclicLR(optimizer, 0.01, 0.1, 2),
    ],
)
def test_schedulers_on_a_tensor_rate_and_named_parameters(name, options, schedule):
    def result(module):
        model = nn.Linear(3, 2)
        optimizer = getattr(module, name)(model.named_parameters(), torch.tensor(0.01), **options)
        scheduler, scaler = schedule(optimizer), torch.amp.GradScaler("cpu")
        for _ in range(5):
            optimizer.zero_grad()
            scaler.scale(model(torch.randn(4, 3)).square().sum()).backward()
            scaler.step(optimizer)
            scaler.update()
            scheduler.step()
        return model.state_dict()

    assert_as_pytorch(result, torch.optim)


def stepped(module, name, options, values, grad):
    """After two clipped steps."""
    parameter = nn.Parameter(values.clone())
    optimizer = getattr(module, name)([parameter], lr=0.1, **options)
    for _ in range(2):
        parameter.grad = grad.clone()
        (skt if module is skt else nn.utils).clip_grad_norm_(parameter, 0.5, foreach=False)
        optimizer.step()
    return parameter.detach()


@every_twin
@pytest.mark.parametrize("place", [{"dtype": torch.complex64}, {"device": "meta"}], ids=str)
def test_complex_and_meta_parameters(name, options, place):
    assert_as_pytorch(
        lambda m: stepped(m, name, options, *torch.randn(2, 3, 2, **place)), torch.optim
    )


@every_twin
def test_a_gradient_with_two_sparse_axes(name, options):
    values, grad = torch.randn(2, 5, 3).relu()
    expected = stepped(torch.optim, name, options, values, grad)
    assert_close(stepped(skt, name, options, values, grad.to_sparse()), expected)


@every_twin
def test_a_jagged_parameter(name, options):
    values, grad = torch.randn(2, 6, 3)
    parameter = nn.Parameter(jagged(values.clone()))
    parameter.grad = torch.nested.nested_tensor_from_jagged(grad, parameter.offsets())
    plain = nn.Parameter(values)
    plain.grad = grad
    getattr(skt, name)([parameter, plain], lr=0.1, **options).step()
    assert_close(parameter.values(), plain)


@pytest.mark.slow
@every_twin
def test_sharded_parameters(name, options):
    from torch.distributed.tensor import DTensor, Shard, init_device_mesh
    from torch.testing._internal.distributed.fake_pg import FakeStore

    dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=1)
    try:
        mesh = init_device_mesh("cpu", (1,))
        values, grad = (DTensor.from_local(x, mesh, [Shard(0)]) for x in torch.randn(2, 4, 3))
        assert_as_pytorch(lambda m: stepped(m, name, options, values, grad).to_local(), torch.optim)
        with pytest.raises(TypeError, match="cannot be sharded"):
            stepped(skt, "Lamb", {}, values, grad)
    finally:
        dist.destroy_process_group()


@pytest.mark.parametrize("option", ["maximize", "amsgrad", "dampening", "lr_decay"])
def test_an_option_that_would_be_ignored_is_refused(option):
    group = {"params": [nn.Parameter(torch.ones(2))]}
    skt.SGD([group | {option: 0}])
    with pytest.raises(ValueError, match=f"{option} must be off"):
        skt.SGD([group | {option: 1}])


def test_a_sparse_parameter_is_refused():
    with pytest.raises(TypeError, match=r"must be dense, got layout .*sparse_coo"):
        stepped(skt, "SGD", {}, *[torch.eye(3).to_sparse()] * 2)
