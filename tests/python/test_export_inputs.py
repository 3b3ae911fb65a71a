"""Models whose grid, further inputs or sites are known only when they run."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

import skerry as sk
import skerry.minkowski as ME
import skerry.onnx
import skerry.spconv.pytorch as spconv
import skerry.torch as skt
from networks import assert_same, check_export, error_of, small_unet, sparse_input, trained

UNET = small_unet()
DOWN = trained(spconv.SparseConv3d(8, 6, 3, 2, 1))


def other_inputs():
    for sites, shape, batch in ((700, (25, 13, 18), 3), (40, (9, 8, 7), 1)):
        yield sparse_input(sites, shape=shape, batch=batch, seed=1)


def reopened(net):
    return sk.Network.from_bytes(net.to_bytes())


GRIDS = {
    "the largest": lambda coords: torch.max(coords, 0)[0][1:],
    "one more": lambda coords: (coords[:, 1:].amax(0) + 1).tolist(),
    "96 more": lambda coords: np.asarray(coords)[:, 1:].max(0) + 96,
}


@pytest.mark.filterwarnings("ignore:.*one past its edge")
@pytest.mark.parametrize("grid", GRIDS.values(), ids=GRIDS)
def test_a_grid_that_follows_the_coordinates(grid):
    def model(features, coords):
        x = spconv.SparseConvTensor(features, coords, grid(coords), 3)
        return {"scores": UNET(x), "coarse": DOWN(x)}

    example = sparse_input()
    net = reopened(skt.export(model, example.features, example.indices))
    for x in other_inputs():
        actual = net(x.features, x.indices)
        for name, expected in model(x.features, x.indices).items():
            assert_same(actual[name], expected)


def test_a_fixed_grid_stays_fixed():
    def model(features, coords):
        return DOWN(spconv.SparseConvTensor(features, coords, (12, 14, 16), 2))

    example, small = sparse_input(), sparse_input(9, shape=(4, 4, 4))
    net = skt.export(model, example.features, example.indices)
    assert_same(net(small.features, small.indices)["output"], model(small.features, small.indices))


class Conditioned(nn.Module):
    def __init__(self):
        super().__init__()
        self.film, self.kinds = nn.Linear(3, 5), nn.Embedding(4, 5)

    def forward(self, x, condition, kind, weight):
        batch = x.indices[:, 0].long()
        scores = UNET(x) * self.film(condition)[batch] + self.kinds(kind)[batch]
        return {"scores": scores * weight, "labels": scores.argmax(1), "sure": scores > 0.5}


def further(x):
    torch.manual_seed(x.batch_size)
    return {
        "condition": torch.randn(x.batch_size, 3),
        "kind": torch.randint(4, (x.batch_size,)),
        "weight": torch.rand(len(x.features), 1),
    }


@pytest.fixture(scope="module")
def conditioned():
    model, example = trained(Conditioned()), sparse_input(shape=(25, 14, 18))
    return model, reopened(skt.export(model, example, **further(example)))


def assert_follows(model, run):
    for x in other_inputs():
        x.spatial_shape, given = [25, 14, 18], further(x)
        (scores, *exact), expected = run(x, given), model(x, **given)
        assert error_of(scores, expected["scores"]) < 1e-5
        assert torch.equal(torch.from_dlpack(exact[0]), expected["labels"])
        assert torch.equal(torch.from_dlpack(exact[1]), expected["sure"])


def test_further_inputs_go_by_name(conditioned):
    model, net = conditioned
    assert {own.name for own in net.inputs()} == {"features", "coords", *further(sparse_input())}
    assert_follows(model, lambda x, given: net(x.features, x.indices, **given).values())


@pytest.mark.needs(torch="2.9")
def test_further_inputs_in_pytorch_and_onnx_runtime(conditioned):
    pytest.importorskip("onnxruntime")
    model, net = conditioned
    module = torch.compile(skt.Network(net), fullgraph=True, backend="aot_eager")
    assert_follows(model, lambda x, given: module(x.features, x.indices, **given).values())
    session = skerry.onnx.session(skerry.onnx.to_model(net).SerializeToString())

    def run(x, given):
        given = {**given, "features": x.features, "coords": x.indices}
        return session.run(None, {k: v.reshape(len(v), -1).numpy() for k, v in given.items()})

    assert_follows(model, run)


def test_further_inputs_calibrate(conditioned):
    model, net = conditioned
    x = sparse_input(shape=(25, 14, 18))
    small = net.quantized([(x.features, x.indices, None, further(x))])
    scores = small(x.features, x.indices, **further(x))["scores"]
    assert 0 < error_of(scores, model(x, **further(x))["scores"]) < 0.1


@pytest.mark.parametrize(
    ("change", "error", "cause"),
    [
        ({"condition": None}, TypeError, "'condition'"),
        ({"colour": torch.ones(2, 3)}, TypeError, "'colour'"),
        ({"condition": torch.ones(2, 4)}, ValueError, "condition must have shape"),
        ({"weight": torch.ones(7, 1)}, ValueError, "weight must have shape"),
        ({"kind": torch.ones(2)}, TypeError, "kind"),
        ({"kind": torch.tensor([0, 4])}, IndexError, "step"),
        ({"condition": torch.ones(1, 3), "kind": torch.tensor([0])}, IndexError, "batch"),
    ],
)
def test_bad_further_inputs(conditioned, change, error, cause):
    x = sparse_input()
    given = {name: value for name, value in (further(x) | change).items() if value is not None}
    with pytest.raises(error, match=cause):
        conditioned[1](x.features, x.indices, **given)


def test_an_argument_that_python_reads_is_refused():
    with pytest.raises(ValueError, match=r"cannot record \.item\(\) at .*test_export_inputs"):
        skt.export(lambda x, gain: UNET(x) * gain.item(), sparse_input(), torch.ones(1))


def test_masks_and_integers():
    def model(x):
        scores = UNET(x)
        best, label = scores.max(1, keepdim=True)
        return {"gated": scores * ((scores > 0) & (scores < best)), "label": label}

    check_export(model)


class Completion(nn.Module):
    """Grows sites, and keeps those that it scores well."""

    def __init__(self):
        super().__init__()
        self.down = ME.MinkowskiConvolution(8, 8, 2, 2, dimension=3)
        self.grow = ME.MinkowskiGenerativeConvolutionTranspose(8, 8, 2, 2, dimension=3)
        self.score = ME.MinkowskiConvolution(8, 1, 1, dimension=3)
        self.last = ME.MinkowskiConvolution(8, 4, 3, dimension=3)
        self.prune = ME.MinkowskiPruning()

    def forward(self, x):
        grown = self.grow(self.down(x))
        kept = self.prune(grown, (self.score(grown).F > 0).squeeze())
        return {"kept": self.last(kept), "united": kept + x}


@pytest.mark.parametrize("gain", [1, 0], ids=["some are kept", "none is kept"])
def test_pruning_and_generative_layers(gain):
    model, example = trained(Completion()), sparse_input()
    net = reopened(skt.export(model, ME.SparseTensor(example.features, example.indices)))
    for x in other_inputs():
        given = x.features * gain, x.indices
        actual = net(*given)
        for name, right in model(ME.SparseTensor(*given)).items():
            assert np.array_equal(actual[name].coords, right.C)
            assert error_of(actual[name].features, right.F) < 1e-5


@pytest.mark.parametrize("mode", ["UNWEIGHTED_AVERAGE", "MAX_POOL", "RANDOM_SUBSAMPLE"])
def test_a_field_is_merged_and_sliced(mode):
    torch.manual_seed(0)
    first, conv = ME.MinkowskiLinear(4, 6), ME.MinkowskiConvolution(6, 5, 3, dimension=3)
    down = ME.MinkowskiConvolution(5, 3, 2, 2, dimension=3)

    def model(features, points):
        merging = ME.SparseTensorQuantizationMode[mode]
        field = first(ME.TensorField(features, points, quantization_mode=merging))
        fine = conv(field.sparse())
        return ME.cat(fine.slice(field), down(fine).slice(field), field).F

    def cloud(count):
        batch = torch.randint(2, (count, 1))
        return torch.randn(count, 4), torch.cat([batch, torch.randn(count, 3) * 3], 1)

    for layer in first, conv, down:
        layer.eval()
    net = reopened(skt.export(model, *cloud(300)))
    for given in cloud(900), cloud(1):
        assert error_of(net(*given)["output"], model(*given)) < 1e-5


def cloud(count, batch=2, spread=3):
    torch.manual_seed(count)
    items = torch.randint(batch, (count, 1))
    return torch.randn(count, 8), torch.cat([items, torch.randn(count, 3) * spread], 1)


@pytest.mark.parametrize("kind", ["Max", "Avg", "Sum"])
def test_a_global_pool_of_a_field(kind):
    pool, last = getattr(ME, f"MinkowskiGlobal{kind}Pooling")(), ME.MinkowskiLinear(8, 3).eval()

    def model(features, points):
        return last(pool(ME.TensorField(features, points)))

    net = reopened(skt.export(model, *cloud(100)))
    given = cloud(300, batch=3, spread=1)
    assert error_of(net(*given)["output"].features, model(*given).F) < 1e-5


def test_splatting_is_refused_by_name():
    with pytest.raises(ValueError, match=r"needs TensorField\.splat at"):
        skt.export(lambda field: field.splat(), ME.TensorField(*cloud(50)))


def test_arguments_that_share_a_manager():
    conv = ME.MinkowskiConvolution(8, 8, 3, dimension=3).eval()

    def model(x, gate, target):
        x.coordinate_manager.kernel_map(x.coordinate_map_key, target)
        return (conv(x) * gate).F.view(len(x), -1)

    def arguments(x):
        first = ME.SparseTensor(x.features, x.indices)
        manager = first.coordinate_manager
        gate = ME.SparseTensor(x.features.cos(), None, 1, first.coordinate_map_key, manager)
        return first, gate, manager.insert_and_map(x.indices[:9], string_id="target")[0]

    net, x = skt.export(model, *arguments(sparse_input())), next(other_inputs())
    actual = net(x.features, x.indices, gate=x.features.cos())["output"]
    assert error_of(actual, model(*arguments(x))) < 1e-5


def on_its_grid(features, coords, grid=GRIDS["one more"]):
    return spconv.SparseConvTensor(features, coords, grid(coords), 3)


def from_the_corner(coords):
    return torch.cat([coords[:, :1], coords[:, 1:] - coords[:, 1:].amin(0)], 1)


@pytest.mark.parametrize(
    ("given", "coords_of"),
    [
        (lambda coords: coords + torch.tensor([0, 5, 5, 5]).int(), from_the_corner),
        (lambda coords: coords / 4, lambda points: (points * 4).int()),
        (lambda coords: coords.roll(-1, 1), lambda coords: coords.roll(1, 1)),
        (lambda coords: coords.split(30), torch.cat),
        (lambda coords: SimpleNamespace(cells=coords, log=sys.stderr), lambda data: data.cells),
    ],
    ids=["shifted", "in metres", "batch last", "in parts", "in an object"],
)
def test_a_grid_follows_coordinates_that_the_model_makes(given, coords_of):
    def model(features, source):
        return DOWN(on_its_grid(features, coords_of(source)))

    example = sparse_input()
    net = skt.export(model, example.features, given(example.indices))
    for x in other_inputs():
        source = given(x.indices)
        assert_same(net(x.features, coords_of(source))["output"], model(x.features, source))


@pytest.mark.parametrize(
    "grid",
    [
        lambda coords: (coords[:, 1:].amax(0) + 9).clamp(min=11),
        lambda coords: (coords[:, 1:].amax(0) + 9).clamp(max=512),
        lambda coords: (coords[:, 1:].amax(0) + 2) // 2 * 2,
        lambda coords: [int(coords.max()) + 1] * 3,
    ],
    ids=["floor", "ceiling", "rounded", "cube"],
)
def test_any_other_grid_is_the_callers(grid):
    example, x = sparse_input(shape=(16, 16, 16)), next(other_inputs())
    net = skt.export(lambda *x: DOWN(on_its_grid(*x, grid)), example.features, example.indices)
    for run in reopened(net), skt.Network(net):
        with pytest.raises(ValueError, match="give the model's shape"):
            run(x.features, x.indices)
    x = on_its_grid(x.features, x.indices, grid)
    assert_same(net(x.features, x.indices, x.spatial_shape)["output"], DOWN(x))


def test_a_formula_with_a_following_grid_is_refused():
    def model(features, coords):
        x = on_its_grid(features, coords)
        return UNET(x) / x.spatial_shape[0]

    example = sparse_input()
    with pytest.raises(ValueError, match=r"another way at .*spatial_shape"):
        skt.export(model, example.features, example.indices)


@pytest.mark.parametrize("batch", [1, 2])
def test_arguments_with_a_row_for_each_item_go_together(batch):
    pool = ME.MinkowskiGlobalAvgPooling()

    def model(features, coords, data):
        pooled = pool(ME.SparseTensor(features, coords)).F
        product = data.gain * data.size
        return {"output": torch.cat([pooled, product], 1), "spare": data.spare + product}

    def arguments(x):
        both = torch.randn(x.batch_size, 4)
        data = SimpleNamespace(spare=both[:, :1], gain=both[:, :2], size=both[:, 2:])
        return x.features, x.indices, data

    net = reopened(skt.export(model, *arguments(sparse_input(batch=batch)), outputs=["output"]))
    for x in other_inputs():
        given = arguments(x)
        actual = net(*given[:2], gain=given[2].gain, size=given[2].size)
        assert error_of(actual["output"], model(*given)["output"]) < 1e-5


def test_a_table_as_long_as_the_example_is_refused():
    x = sparse_input()
    with pytest.raises(ValueError, match="another number of sites"):
        skt.export(lambda x, table: table[UNET(x).argmax(1)], x, torch.randn(len(x.features), 2))


@pytest.mark.parametrize("outputs", [None, ["output"]])
@pytest.mark.parametrize("read", [int, bool, lambda kind: 1 in kind, torch.is_nonzero])
def test_a_layer_that_an_argument_chooses_is_refused(read, outputs):
    def model(features, coords, kind):
        return (UNET, DOWN)[read(kind)](on_its_grid(features, coords))

    x = sparse_input()
    with pytest.raises(ValueError, match="would hold the example's 'kind'"):
        skt.export(model, x.features, x.indices, torch.tensor([1]), outputs=outputs)


def test_offsets_that_python_reads_go_into_the_input():
    def model(features, cells, counts):
        batch = torch.tensor([[item] for item, count in enumerate(counts) for _ in range(count)])
        return DOWN(on_its_grid(features, torch.cat([batch.int(), cells], 1)))

    def arguments(x):
        order = x.indices[:, 0].argsort()
        return x.features[order], x.indices[order, 1:], x.indices[:, 0].bincount()

    net, x = skt.export(model, *arguments(sparse_input())), next(other_inputs())
    assert_same(net(x.features, x.indices)["output"], model(*arguments(x)))


@pytest.mark.parametrize(
    ("early", "cause"),
    [
        (lambda coords, gain: torch.tensor([gain[0, 0]]), "a list of tensors"),
        (lambda coords, gain: torch.from_dlpack(gain), "the example's 'gain'"),
        (lambda coords, gain: 1 + torch.equal(torch.ones(1, 1), gain), "the example's 'gain'"),
        (lambda coords, gain: int(coords.max()), "goes another way"),
    ],
)
def test_values_from_before_the_input_become_no_constants(early, cause):
    def model(features, coords, gain):
        factor = early(coords, gain)
        return UNET(spconv.SparseConvTensor(features, coords, [64] * 3, 2)) * factor

    x = sparse_input()
    with pytest.raises(ValueError, match=cause):
        skt.export(model, x.features, x.indices, torch.tensor([[0.5]]))


def test_an_early_batch_column_and_a_row_for_all():
    def model(features, coords, items, limit):
        batch = coords[:, 0].long()
        scores = UNET(on_its_grid(features, coords)) * items[batch]
        return torch.cat([scores * (scores > limit), limit.expand_as(scores)], 1)

    def arguments(x):
        return x.features, x.indices, torch.randn(x.batch_size, 5), torch.randn(1, 5)

    net, given = skt.export(model, *arguments(sparse_input())), arguments(next(other_inputs()))
    actual = net(*given[:2], items=given[2], limit=given[3])["output"]
    assert error_of(actual, model(*given)) < 1e-5
