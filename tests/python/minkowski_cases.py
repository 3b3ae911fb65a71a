"""Calls of MinkowskiEngine's interface. stored_results.py says how they are used."""

import importlib

import numpy as np
import torch
from torch import nn

from minkunet import MinkUNet
from stored_results import cloud, filled, in_order, noise, store

FILE = "minkowski_0_5_4.npz"
CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def tensor(me, axes=3, count=40, side=3, channels=2, name="cloud", **options):
    coords = cloud(count, axes, side, name=name) * options.get("tensor_stride", 1)
    features = noise(name + " features", len(coords), channels).requires_grad_()
    return features, me.SparseTensor(features, coords, **options)


def with_gradients(y, features, *modules):
    coords, rows = in_order(y.C, y.F)
    parameters = [parameter for module in modules for parameter in module.parameters()]
    grads = torch.autograd.grad(rows, [features, *parameters], noise("grad", *rows.shape), True)
    return [coords, y.tensor_stride, rows, *grads]


def layers(name, build, **options):
    def run(me):
        model = filled(nn.Sequential(*build(me, options.get("axes", 3))))
        features, x = tensor(me, **options)
        return with_gradients(model(x), features, model)

    CASES[name] = run


def window(kind, *args, **kwargs):
    return lambda me, axes: getattr(me, f"Minkowski{kind}")(*args, **kwargs, dimension=axes)


def chain(name, *windows, **options):
    layers(name, lambda me, axes: [make(me, axes) for make in windows], **options)


def conv(*sizes, kind="Convolution", **kwargs):
    return window(kind, 2, 2, *sizes, **kwargs)


for sizes in [
    (1,),
    (1, 2),
    (2,),
    (3,),
    (4,),
    (2, 2),
    (3, 2),
    (3, 3),
    (3, 1, 2),
    ([1, 2, 3], [1, 2, 3]),
]:
    chain(f"conv {sizes}", conv(*sizes, bias=True))
    chain(f"there and back {sizes}", conv(*sizes), conv(*sizes, kind="ConvolutionTranspose"))
for sizes in [(2, 2), (3, 2), (3, 1), (3, 3)]:
    for kind in ("Avg", "Sum", "Max"):
        chain(f"{kind} pool {sizes}", window(f"{kind}Pooling", *sizes))
    chain(f"unpool {sizes}", window("SumPooling", *sizes), window("PoolingTranspose", *sizes))
    chain(f"depthwise {sizes}", window("ChannelwiseConvolution", 2, *sizes, bias=True))
for sizes in [(2, 2), (3, 2)]:
    few = {"tensor_stride": 4, "count": 6}
    chain(f"generative {sizes}", conv(*sizes, kind="GenerativeConvolutionTranspose"), **few)
    chain(f"transposed onto nothing {sizes}", conv(*sizes, kind="ConvolutionTranspose"), **few)
    chain(f"expanding {sizes}", conv(*sizes, expand_coordinates=True), **few)
chain("one axis", conv(3, 2), conv(3), axes=1, side=20)
chain("six axes", conv([3, 3, 1, 3, 1, 3], 2), conv([1, 1, 3, 3, 3, 1]), axes=6, side=2)
chain(
    "time is not strided",
    conv([2, 2, 2, 1], [2, 2, 2, 1]),
    conv([3, 1, 3, 3]),
    conv([2, 2, 2, 1], [2, 2, 2, 1], kind="ConvolutionTranspose"),
    axes=4,
)
for kind in ("Sum", "Avg", "Max"):
    layers(
        f"global {kind}", lambda me, _, kind=kind: [getattr(me, f"MinkowskiGlobal{kind}Pooling")()]
    )
layers("instance norm", lambda me, _: [me.MinkowskiInstanceNorm(2)])
layers(
    "row-wise",
    lambda me, _: [me.MinkowskiLinear(2, 3), me.MinkowskiBatchNorm(3), me.MinkowskiELU()],
)


@case
def cross(me):
    kernel = me.KernelGenerator([5, 3, 3], 2, region_type=me.RegionType.HYPER_CROSS, dimension=3)
    layer = filled(me.MinkowskiConvolution(2, 2, kernel_generator=kernel, dimension=3))
    features, x = tensor(me)
    return with_gradients(layer(x), features, layer)


@case
def onto_given_sites(me):
    layer = filled(me.MinkowskiConvolution(2, 2, 3, dimension=3))
    features, x = tensor(me)
    other = tensor(me, name="other", coordinate_manager=x.coordinate_manager)[1]
    return with_gradients(layer(x, other), features, layer)


@case
def bottleneck(me):
    block = importlib.import_module(f"{me.__name__}.modules.resnet_block").Bottleneck
    skip = me.MinkowskiConvolution(2, 8, 1, 2, dimension=3)
    layer = filled(block(2, 2, 2, downsample=skip, dimension=3))
    features, x = tensor(me)
    return [*with_gradients(layer(x), features, layer), *layer.buffers()]


@case
def unet(me):
    model = filled(MinkUNet(me, 2, 2, (1,) * 4, (2, 3, 3, 2)))
    features, x = tensor(me, count=120, side=5)
    return [*with_gradients(model(x), features, model.head), model.eval()(x).F, x.C]


@case
def broadcasts(me):
    features, x = tensor(me)
    pooled = me.MinkowskiGlobalAvgPooling()(x)
    kinds = ("", "Addition", "Multiplication", "Concatenation")
    spread = [getattr(me, f"MinkowskiBroadcast{kind}")()(x, pooled) for kind in kinds]
    return with_gradients(me.cat(spread), features)


@case
def different_sites(me):
    features, x = tensor(me)
    y = tensor(me, name="other", coordinate_manager=x.coordinate_manager)[1]
    results = [x + y, x - y, x * y, x / y, me.MinkowskiUnion()(x, y)]
    return [part for result in results for part in with_gradients(result + result, features)[:3]]


@case
def pruned(me):
    down = filled(me.MinkowskiConvolution(2, 2, 2, 2, dimension=3))
    up = filled(me.MinkowskiConvolutionTranspose(2, 2, 2, 2, dimension=3))
    features, x = tensor(me)
    kept = me.MinkowskiPruning()(x, x.F[:, 0] > 0)
    return [*in_order(kept.C, kept.F), *with_gradients(up(down(kept)), features)]


@case
def repeated_coordinates(me):
    coords, features = cloud(30, 3, 3)[torch.arange(50) * 7 % 20], noise("features", 50, 2)
    modes = ("RANDOM_SUBSAMPLE", "UNWEIGHTED_AVERAGE", "UNWEIGHTED_SUM")
    made = [
        me.SparseTensor(features, coords, quantization_mode=me.SparseTensorQuantizationMode[mode])
        for mode in modes
    ]
    first = made[0]
    maps = [first.C, first.unique_index, first.inverse_mapping, first.slice(first).F]
    return [*maps, *(x.F for x in made)]


@case
def field(me):
    points = torch.cat([torch.arange(60.0)[:, None] % 2, noise("points", 60, 3) * 2], 1)
    features = noise("features", 60, 2).requires_grad_()
    given = me.TensorField(features, points)
    x = given.sparse()
    coarse = me.MinkowskiAvgPooling(2, 2, dimension=3)(x)
    # On a CPU, but not on a GPU, the library turns a negative maximum into 0.
    largest = me.TensorField(features + 1, points).sparse(
        2, quantization_mode=me.SparseTensorQuantizationMode.MAX_POOL
    )
    splat = given.splat()
    at_points = [x.cat_slice(given).F, coarse.interpolate(given).F]
    both = torch.cat([*at_points, splat.interpolate(given).F], 1)
    grad = torch.autograd.grad(both, features, noise("grad", *both.shape))[0]
    return [x.C, x.F, largest.C, largest.F, *in_order(splat.C, splat.F), both, grad]


@case
def decomposed(me):
    x = tensor(me)[1]
    pairs = zip(x.decomposed_coordinates, x.decomposed_features, strict=True)
    return [x.coordinates_at(1).sum(0), *(part for pair in pairs for part in in_order(*pair))]


@case
def dense(me):
    x = tensor(me, tensor_stride=2)[1]
    grid, low, stride = x.dense(min_coordinate=torch.IntTensor([-8, -6, -6]))
    back = me.to_sparse(grid.detach())
    return [grid, low, stride, back.C, back.F, me.to_sparse_all(grid[:1, :, :2, :2].detach()).C]


@case
def kernel_map(me):
    x = tensor(me)[1]
    key = x.coordinate_map_key
    maps = x.coordinate_manager.kernel_map(key, key, kernel_size=3)
    return [sorted((offset, *pair) for offset, own in maps.items() for pair in own.T.tolist())]


@case
def quantize(me):
    points, features = noise("points", 50, 3), noise("features", 50, 2)
    labels = (points[:, 0] > 0).int()  # The same within a cell.
    maps = {"return_index": True, "return_inverse": True, "quantization_size": 0.5}
    results = [
        *me.utils.sparse_quantize(points, features, **maps),
        *me.utils.sparse_quantize(points.numpy(), features.numpy(), **maps),
        *me.utils.sparse_quantize(points.numpy(), features.numpy(), labels.numpy(), **maps),
        me.utils.sparse_quantize(points, quantization_size=[1, 0.5, 2], return_maps_only=True),
        *me.utils.sparse_collate([points[:9] * 9, points.numpy()], [features[:9], features]),
        me.utils.batched_coordinates([points[:2], points[2:5]], dtype=torch.float32),
    ]
    cells = np.floor(points.numpy() * 9).astype(np.int32)
    hashes = [me.utils.fnv_hash_vec(cells), me.utils.ravel_hash_vec(cells)]
    kinds = [isinstance(result, np.ndarray) for result in results]
    return [*results, kinds, *(own.view(np.int32) for own in hashes)]


if __name__ == "__main__":
    store(FILE, CASES, importlib.import_module("MinkowskiEngine"))
