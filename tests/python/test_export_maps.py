"""Dense bird's-eye layers after `dense()`, held to PyTorch's."""

import itertools
import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import skerry as sk
import skerry.minkowski as ME
import skerry.torch as skt
import skerry.torchsparse as ts
from map_models import (
    GRID,
    BirdsEye,
    assert_agrees,
    assert_map,
    check_maps,
    on_cells,
    shifted,
    steps_of,
    unit,
)
from networks import error_of, run, sparse_input

torch.manual_seed(0)
# Its kernel is not square, so that a map with its axes exchanged cannot pass.
CONV = shifted(nn.Sequential(*unit(nn.Conv2d(8, 8, (3, 2), padding=(1, 0)))))
SAME = shifted(nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8)))
DOWN = nn.Conv2d(8, 8, 3, 2, 1).eval()
WEIGHT = torch.randn(4, 24, 3, 2)
SCALE = torch.randn(8, 1, 1)


def after(function):
    """On a map whose background is not zero."""
    return lambda x: function(SAME(x.dense()))


def random_layer(pick, channels):
    def pair(low, high):
        return pick.randint(low, high), pick.randint(low, high)

    width, groups = pick.choice(
        [(5, 1), (16, 1), (24, 1), (channels, channels), (2 * channels, channels)]
    )
    groups = 2 if channels % 2 == width % 2 == 0 and pick.random() < 0.2 else groups
    mode = pick.choice(["zeros", "zeros", "replicate", "reflect", "circular"])
    kernel, stride = pair(2, 3), pair(1, 2)
    extra = [pick.randrange(size) for size in stride]
    half = [pick.randint(0, 1), pick.randint(0, 1)]
    makers = [
        lambda: nn.Conv2d(channels, 16, 3, 1, 1),
        lambda: nn.Conv2d(channels, 19, 3, 1, pair(0, 2)),
        lambda: nn.Conv2d(
            channels, width, pair(1, 4), stride, pair(0, 2), pair(1, 2), groups, True, mode
        ),
        lambda: nn.Conv2d(channels, width, pair(1, 4), 1, "same", pair(1, 2), groups, False, mode),
        lambda: nn.ConvTranspose2d(
            channels, width, pair(1, 4), stride, half, extra, groups, True, pair(1, 2)
        ),
        lambda: nn.MaxPool2d(kernel, pair(1, 3), half, pair(1, 2), ceil_mode=pick.random() < 0.5),
        lambda: nn.AvgPool2d(kernel, pair(1, 3), half, pick.random() < 0.5, pick.random() < 0.5),
        lambda: nn.ZeroPad2d((*pair(-1, 2), *pair(-1, 2))),
        lambda: nn.ConstantPad2d((*pair(-1, 2), *pair(0, 2)), -0.7),
        lambda: pick.choice([nn.ReflectionPad2d, nn.ReplicationPad2d, nn.CircularPad2d])(
            (*pair(0, 2), *pair(0, 2))
        ),
        lambda: nn.Upsample(scale_factor=pick.choice([2, (1, 3), 1.5, (0.7, 1.3)])),
    ]
    layer = pick.choice(makers)()
    if not hasattr(layer, "out_channels"):
        return [layer], channels
    activation = pick.choice([nn.ReLU, nn.ReLU, nn.SiLU, nn.Identity])()
    return [layer, nn.BatchNorm2d(layer.out_channels), activation], layer.out_channels


def random_stack(seed):
    pick = random.Random(seed)
    torch.manual_seed(seed)
    layers, channels = [], 16
    while len(layers) < 8:
        more, width = random_layer(pick, channels)
        stack = shifted(nn.Sequential(*layers, *more))
        try:
            shape = stack(torch.zeros(1, 16, 17, 18)).shape
        except RuntimeError:  # The map has become smaller than the window.
            continue
        if min(shape[2:]) >= 3 and max(shape[1:]) <= 64:
            layers, channels = [*stack], width
    return nn.Sequential(*layers).eval()


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("seed", range(30))
def test_random_stacks(seed):
    stack = random_stack(seed)
    check_maps(
        lambda x: stack(x.dense()), (17, 18), (19 + seed % 5, 18 + seed % 7), 1 + seed % 2, 16
    )


SHAPE = (2, 24, 20)
CORNERS = [[0, 0, y, x] for y, x in itertools.product((0, 23), (0, 19))]
SCANS = {
    "no site": lambda: on_cells([], SHAPE),
    "corners": lambda: on_cells(CORNERS, SHAPE),
    "every cell": lambda: sparse_input(960, shape=SHAPE, batch=1),
    "an empty item between two": lambda: on_cells([[0, 1, 9, 9], [2, 0, 3, 17]], SHAPE, 4),
    "a larger grid": lambda: sparse_input(20, shape=(2, 58, 46), batch=2),
    "the smallest grid": lambda: sparse_input(2, shape=(2, 2, 2), batch=1),
}


@pytest.fixture(scope="module")
def detector():
    torch.manual_seed(0)
    model = shifted(BirdsEye())
    return model, skt.export(model, sparse_input(30, shape=SHAPE, batch=1))


@pytest.mark.parametrize("scan", SCANS.values(), ids=SCANS)
def test_a_backbone_after_saving_and_loading(detector, scan, tmp_path):
    model, net = detector
    net.save(tmp_path / "net.safetensors")
    assert_agrees(sk.Network.load(tmp_path / "net.safetensors"), model, scan())


def test_a_backbone_has_no_step_that_only_moves_cells_or_channels(detector):
    steps = steps_of(detector[1])
    assert not {"sum_pool", "columns"} & set(steps)
    assert steps.count("linear") == 2


def test_another_depth_is_an_error(detector):
    with pytest.raises(ValueError, match=r"depth|channels"):
        run(detector[1], sparse_input(30, shape=(3, 24, 20)))


def test_float64():
    model = shifted(BirdsEye()).double()
    net = skt.export(model, sparse_input(30, shape=SHAPE, dtype=torch.float64))
    assert_agrees(net, model, sparse_input(20, shape=SHAPE, seed=1, dtype=torch.float64), 1e-11)


@pytest.mark.parametrize("scan", SCANS.values(), ids=SCANS)
def test_bfloat16_and_int8(detector, scan):
    model, net = detector
    samples = [sparse_input(sites, shape=SHAPE, batch=1, seed=3) for sites in (30, 900)]
    small = net.quantized([(x.features, x.indices, SHAPE) for x in samples], budget=1)
    assert "quantize" in steps_of(small)
    for own, precision in ((net, "bfloat16"), (small, None)):
        loaded = sk.Network.from_bytes(own.to_bytes(), precision=precision)
        assert 0 < error_of(run(loaded, scan())["output"], model(scan())) < 0.05


def by_view(dense):
    n, c, d, h, w = dense.shape
    return dense.view(n, c * d, h, w)


FOLDS = {
    "view": by_view,
    "reshape with -1": lambda d: d.reshape(len(d), -1, *d.shape[3:]),
    "flatten": lambda d: d.flatten(1, 2),
    "depth first": lambda d: d.transpose(1, 2).flatten(1, 2),
    "axes exchanged": lambda d: d.permute(0, 1, 2, 4, 3).flatten(1, 2),
    "cat of unbind": lambda d: torch.cat(d.unbind(2), 1),
    "after a function": lambda d: by_view(d.sigmoid()),
    "extremes and sums": lambda d: torch.cat([d.sum(2), d.max(2)[0], d.mean(2)], 1),
    "chosen heights": lambda d: torch.cat([d[:, :, -1], d.amin(2), d[:, :, 0]], 1),
    "shuffled": lambda d: by_view(d).unflatten(1, (6, 4)).transpose(1, 2).flatten(1, 2),
}


@pytest.mark.parametrize(("depth", "batch"), [(3, 2), (1, 1)])
@pytest.mark.parametrize("fold", FOLDS.values(), ids=FOLDS)
def test_the_height_becomes_channels(fold, depth, batch):
    def model(x):
        return F.conv2d(fold(x.dense()), WEIGHT)

    channels = 8 if fold in (FOLDS["extremes and sums"], FOLDS["chosen heights"]) else 24 // depth
    check_maps(model, (depth, 5, 5), (depth, 6, 9), batch, channels)


@pytest.mark.parametrize(
    ("shape", "fold"),
    [
        ((1, 5, 5), lambda x: x.dense().squeeze(2)),
        ((5, 5, 1), lambda x: x.dense().squeeze(-1)),
        ((5, 5, 1), lambda x: x.dense(False).flatten(3).permute(0, 3, 2, 1)),
        ((5, 5, 7), lambda x: x.dense().amax(4)),
    ],
)
def test_any_axis_may_be_the_height(shape, fold):
    other = [size + 1 + axis if size == 5 else size for axis, size in enumerate(shape)]
    check_maps(lambda x: CONV(fold(x)), shape, other)


def in_place(y):
    y[:, :3].sigmoid_()
    y[:, 3:5] = SAME(y)[:, :2].exp()
    y += CONV(F.pad(y, (0, 1)))
    return y.permute(0, 2, 3, 1).mul_(SCALE.flatten())


def gated(y):
    a, b = y.chunk(2, 1)
    return torch.stack([a * b.sigmoid(), a - b.mean(1, keepdim=True)], 2).flatten(1, 2)


def as_heads(y):
    n, _, h, w = y.shape
    by_anchor = y.view(n, 2, 4, h, w).permute(0, 1, 3, 4, 2).reshape(n, -1, 4)
    return {
        "by cell": y.permute(0, 2, 3, 1).contiguous().view(n, -1, 4).sigmoid(),
        "by anchor": torch.cat([by_anchor, by_anchor * 2], 1).softmax(-1),
        "rows": y.permute(0, 3, 2, 1).reshape(-1, 8),
        "one class": y[:, :1].view(n, 1, h * w),
        "best": y.max(1)[0],
    }


ACTIVATIONS = [nn.GELU(), nn.Mish(), nn.ELU(), nn.CELU(), nn.SELU(), nn.Softplus(), nn.Tanh()]
ACTIVATIONS += [nn.LeakyReLU(), nn.ReLU6(), nn.Hardswish(), nn.Hardsigmoid(), nn.LogSigmoid()]
ACTIVATIONS += [nn.PReLU(8).eval(), nn.Softsign(), nn.Dropout2d().eval(), nn.Softmax2d()]
ON_LAST = nn.Sequential(nn.LayerNorm(8), nn.Linear(8, 5)).eval()
SYNCED = shifted(nn.SyncBatchNorm(8))
LAYERS = {
    "activations": lambda y: torch.cat([function(y) for function in ACTIVATIONS], 1),
    "constants": lambda y: (1 - y * SCALE + SCALE[None]) / 3,
    "between maps": lambda y: torch.maximum(y, SAME(y)) * SAME(SAME(y)) / (y.abs() + 1),
    "masks": lambda y: y * (F.max_pool2d(y, 3, 1, 1) > SAME(y) + 0.1).float(),
    "in place": in_place,
    "splits": gated,
    "chosen channels": lambda y: CONV(y[:, [1, 1, 7, 0]].flip(1).repeat(1, 2, 1, 1)),
    "normalize": lambda y: F.normalize(y, dim=1),
    "synced norm": SYNCED,
    "channels_last": lambda y: CONV(y.contiguous(memory_format=torch.channels_last)),
    "linear": lambda y: (
        CONV(y)[:, :5] + ON_LAST(y.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)[..., 1:]
    ),
    "crops": lambda y: CONV(y[:, :, 1:-2, 3:]),
    "strided crops": lambda y: CONV(y[..., ::2, 1:-1:3]),
    "exchanged": lambda y: F.max_pool2d(CONV(F.pad(y.mT, (2, 0, 0, 1))), (3, 2), (1, 2)),
    "padding twice": lambda y: SAME(F.pad(F.pad(y, (1, 0, 2, 1), "reflect"), (-1, 2))),
    "padding with -inf": lambda y: F.max_pool2d(F.pad(y, (0, 1, 1, 1), value=-torch.inf), 3, 2),
    "padded channels": lambda y: F.pad(y, (1, 0, 0, 0, 2, 1), value=2),
    "a divisor": lambda y: F.avg_pool2d(y, 3, 2, 1, True, divisor_override=2),
    "twice its size": lambda y: F.interpolate(y, (2 * y.shape[2], y.size(3) * 3)),
    "heads": as_heads,
}


@pytest.mark.parametrize("layer", LAYERS.values(), ids=LAYERS)
def test_layers(layer):
    check_maps(after(layer), (9, 9))


def test_a_write_reaches_the_tensor_that_dense_gave():
    def model(x):
        dense = x.dense()
        by_view(dense)[:, 3:].add_(1)
        return dense

    check_maps(model, (2, 5, 6), (2, 7, 4))


def test_in_inference_mode():
    with torch.inference_mode():
        check_maps(after(lambda y: F.max_pool2d(F.interpolate(CONV(y), scale_factor=2), 3)))


def test_a_depthwise_layer_is_one_step():
    layer = nn.Conv2d(8, 8, 3, groups=8).eval()
    assert steps_of(check_maps(after(layer))).count("depthwise") == 1


def test_a_pyramid_follows_the_finer_map():
    model = after(lambda y: y + F.interpolate(DOWN(y), size=y.shape[2:]))
    net = check_maps(model, (8, 10), (12, 6))
    with pytest.raises(ValueError, match=r"grids of \[9, 10\] and \[10, 10\]"):
        run(net, sparse_input(6, shape=(9, 10)))


ON_ONE_GRID = {
    "a crop": lambda y: y[:, :, 2:7],
    "a crop from the end": lambda y: y[..., -4:],
    "a crop that does nothing": lambda y: y[..., :12],
    "a crop to another map": lambda y: y[..., : CONV(y).shape[3]],
    "a size": lambda y: F.interpolate(y, size=(20, 13)),
    "an odd pyramid": lambda y: F.interpolate(DOWN(y), size=y.shape[2:]),
    "padding to a multiple": lambda y: F.pad(y, (0, -y.shape[3] % 4)),
    "a choice by a size": lambda y: y * int(y.shape[2] / DOWN(y).shape[2]),
    "a size as a number": lambda y: y / y.shape[2],
    "the width for the height": lambda y: y.view(-1, 8, y.shape[3], y.shape[2]),
}


@pytest.mark.parametrize("layer", ON_ONE_GRID.values(), ids=ON_ONE_GRID)
def test_what_holds_on_one_grid_refuses_another(layer):
    net = check_maps(after(layer), (9, 9), (9, 9))
    with pytest.raises(ValueError, match=r"grid|shape"):
        run(net, sparse_input(6, shape=(10, 16)))


def test_what_holds_on_one_grid_is_refused_if_the_grid_follows_the_coordinates():
    def model(features, coords):
        shape = (coords[:, 1:].amax(0) + 1).tolist()
        return skt.sparse_to_dense(features, coords, shape, 2)[..., :3]

    x = sparse_input(30, shape=GRID)
    with pytest.raises(ValueError, match=r"crop.*follows its coordinates"):
        skt.export(model, x.features, x.indices)


def check_drop_in(model, shift=0):
    example, x = (sparse_input(sites, shape=(8, 10, 6), seed=sites) for sites in (30, 50))
    net = skt.export(model, example.features, example.indices + shift)
    with torch.no_grad():
        expected = model(x.features, x.indices + shift)
    assert_map(net(x.features, x.indices + shift, batch_size=2)["output"], expected)


@pytest.mark.parametrize("low", [None, (-4, 0, -2)])
def test_minkowski_engine(low):
    down = ME.MinkowskiConvolution(8, 8, 2, 2, dimension=3).eval()

    def model(features, coords):
        x = down(ME.SparseTensor(features, coords))
        dense, *_ = x.dense(torch.Size([2, 8, 4, 5, 3]), low and torch.IntTensor(low))
        return F.conv2d(dense.permute(0, 1, 4, 3, 2).flatten(1, 2), WEIGHT)

    check_drop_in(model, torch.IntTensor([0, *(low or (0, 0, 0))]))


def test_minkowski_engine_needs_a_shape():
    x = sparse_input(30)
    with pytest.raises(ValueError, match=r"test_export_maps\.py.*give it a shape"):
        skt.export(lambda *given: ME.SparseTensor(*given).dense()[0], x.features, x.indices)


def test_torchsparse():
    ts.set_version("2.1")
    down = ts.nn.Conv3d(8, 8, 2, 2).eval()

    def model(features, coords):
        dense = down(ts.SparseTensor(features, coords, spatial_range=(2, 8, 10, 6))).dense()
        return F.conv2d(dense.flatten(3).permute(0, 3, 1, 2), WEIGHT)

    check_drop_in(model)


def overwrite(y):
    y[:, :, 0] = 0
    return y


def write_through_a_crop(y):
    y[..., 1:].relu_()
    return y


REFUSED = [
    ("cells of the map", lambda y: y * y.mean((2, 3), keepdim=True)),
    ("cells of the map", lambda y: F.adaptive_avg_pool2d(y, 1)),
    ("cells of the map", lambda y: F.group_norm(y, 2)),
    ("cells of the map", lambda y: y.flatten(2).softmax(2)),
    ("cells of the map", lambda y: torch.cat([y, y], 3)),
    ("cells of the map", lambda y: y.flip(3)),
    ("statistics", F.instance_norm),
    ("batch items", lambda y: y[0]),
    ("batch items", lambda y: y[:1]),
    ("batch items", lambda y: y.sum(0)),
    ("batch items", lambda y: torch.cat([y, y])),
    ("repeats", lambda y: y.repeat(y.shape[0], 1, 1, 1)),
    ("batch axis", lambda y: y.squeeze(0)),
    ("a size of the grid", lambda y: y / y.shape[0]),
    ("bilinear", lambda y: F.interpolate(y, scale_factor=2, mode="bilinear")),
    ("each cell", lambda y: y + torch.ones(9, 9)),
    ("different axes", lambda y: y + y.mT),
    ("different shapes", lambda y: y + F.max_pool2d(y, 9)),
    ("axes are not", lambda y: F.conv3d(y[:, :, None], torch.ones(1, 8, 1, 1, 1))),
    ("pixel_shuffle", lambda y: F.pixel_shuffle(y, 2)),
    ("result 1", lambda y: F.max_pool2d(y, 2, return_indices=True)[1]),
    ("first operand", lambda y: F.conv2d(y, y[:, :, 1:])),
    ("setitem", overwrite),
    ("shared memory", write_through_a_crop),
    ("int64", lambda y: y.long()),
]


@pytest.mark.parametrize(("cause", "layer"), REFUSED, ids=[cause for cause, _ in REFUSED])
def test_what_cannot_be_recorded_names_its_cause_and_line(cause, layer):
    with pytest.raises(ValueError, match=r"export: .*test_export_maps\.py:\d+") as caught:
        skt.export(after(layer), sparse_input(6, shape=(9, 9), batch=1))
    assert cause in str(caught.value)
