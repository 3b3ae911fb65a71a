"""The TorchSparse drop-in: 1.4 against the real library's results, 2.1 against dense PyTorch."""

import pickle

import pytest
import torch
from torch import nn

import skerry.torch as skt
import skerry.torchsparse as ts
import torchsparse_cases
from processes import python
from skerry.torchsparse import nn as spnn
from skerry.torchsparse.backbones import SparseResNet21D, SparseResUNet42
from skerry.torchsparse.nn import functional as spf
from stored_results import check, cloud, filled, noise
from torchsparse_cases import CASES

VARIABLE = "SKERRY_TORCHSPARSE_VERSION"
HASHMAP = {"kmap_mode": "hashmap"}


@pytest.fixture(autouse=True)
def use(monkeypatch):
    monkeypatch.setenv(VARIABLE, "2.1")
    return ts.set_version


@pytest.mark.parametrize("name", CASES)
def test_gives_the_real_librarys_results(name, use):
    use("1.4.0")
    check(torchsparse_cases.FILE, name, CASES[name](ts))


def tensor(count=90, name="cloud", **options):
    """In a grid of 8 cells a side, or with the batch last."""
    coords = cloud(count, 3, 4, name=name) + torch.IntTensor([0, 4, 4, 4])
    coords = coords if ts.__version__ == "2.1.0" else coords.roll(-1, 1)
    return ts.SparseTensor(noise(name, len(coords), 2).requires_grad_(), coords, **options)


def dense_weight(layer):
    """[out, in, x, y, z]. x varies fastest among an odd number of offsets."""
    sizes = layer.kernel_size
    if layer.kernel_volume % 2:
        return layer.kernel.view(*sizes[::-1], 2, 2).permute(4, 3, 2, 1, 0)
    return layer.kernel.view(*sizes, 2, 2).permute(4, 3, 0, 1, 2)


def at(grid, coords):
    return grid.movedim(1, -1)[tuple(coords.long().T)]


@pytest.mark.parametrize(
    ("kernel", "stride", "padding", "config", "before"),
    [
        (3, 1, 0, None, 1),
        ((1, 3, 5), 1, 0, None, (0, 1, 2)),
        (2, 1, 0, None, 0),
        (4, 1, 0, None, 0),
        (4, 1, 0, HASHMAP, 1),
        (2, 2, 0, None, 0),
        (2, 2, 0, HASHMAP, 0),
        (1, 2, 0, None, 0),
        (3, 2, 0, None, 0),
        (3, 2, 1, None, 1),
        (3, 2, 1, HASHMAP, 1),
        (3, 3, 0, HASHMAP, 1),
        ((3, 3, 2), (1, 2, 2), 0, None, (1, 0, 0)),
    ],
)
def test_2_1_is_a_dense_convolution_on_its_sites(kernel, stride, padding, config, before):
    sizes = 2, 2, kernel, stride, padding
    down, up = (filled(spnn.Conv3d(*sizes, transposed=t, config=config)) for t in (False, True))
    x = tensor()
    y = down(x)
    back = up(y)
    grid = skt.sparse_to_dense(x.F, x.C, [14] * 3, 2)
    wide = nn.functional.conv3d(grid, dense_weight(down), None, stride, before)
    kept = skt.sparse_to_dense(at(wide, y.C), y.C, wide.shape[2:], 2)
    again = nn.functional.conv_transpose3d(
        kept, dense_weight(up).transpose(0, 1), None, stride, before
    )
    assert torch.equal(back.C, x.C)
    assert (y.s, back.s) == (down.stride, (1, 1, 1))
    torch.testing.assert_close([y.F, back.F], [at(wide, y.C), at(again, x.C)])
    inputs = [x.F, down.kernel, up.kernel]
    grads = (torch.autograd.grad(out.square().sum(), inputs) for out in (back.F, at(again, x.C)))
    torch.testing.assert_close(*grads, rtol=1e-4, atol=1e-3)


def along_x(layer, places, **options):
    coords = torch.IntTensor([[0, place, 1, 1] for place in places])
    coords = coords if ts.__version__ == "2.1.0" else coords.roll(-1, 1)
    y = layer(ts.SparseTensor(torch.ones(len(places), 1), coords, **options))
    return sorted(set(y.C[:, int(ts.__version__ == "2.1.0")].tolist()))


def test_which_sites_each_release_keeps(use):
    halve = spnn.Conv3d(1, 1, 2, 2)
    assert along_x(halve, [-1, 1, 4]) == [0]  # The grid runs from 0 to the last site.
    assert along_x(halve, [-1, 1, 5]) == [0, 2]
    assert along_x(halve, [1, 4], spatial_range=(1, 6, 6, 6)) == [0, 2]
    assert along_x(spnn.Conv3d(1, 1, 2, 2, config=HASHMAP), [-1, 1, 4]) == [-1, 0, 2]
    assert along_x(spnn.Conv3d(1, 1, 3, 2, 1), [1, 5]) == [0, 1, 2]
    assert along_x(spnn.Conv3d(1, 1, 2, 2, transposed=True, generative=True), [3], stride=2) == [
        6,
        7,
    ]
    ts.tensor.set_allow_negative_coordinates(True)
    assert along_x(spnn.Conv3d(1, 1, (2, 1, 1), (2, 1, 1)), [-4, -3, 1]) == [0]
    assert along_x(spnn.Conv3d(1, 1, (2, 1, 1), (2, 1, 1)), [-3, -2, 1]) == [-1, 0]
    ts.tensor.set_allow_negative_coordinates(False)
    for version, expected in (("1.4", [-4, 4]), ("2.0", [-2, 4])):
        use(version)
        assert along_x(spnn.Conv3d(1, 1, 2, 2), [-3, 5]) == expected


def test_the_release_is_never_guessed(monkeypatch, use):
    assert spnn.Conv3d(1, 1, 3, 2, 1, 1, True).bias is not None
    use("2.0")
    assert spnn.Conv3d(1, 1, 3, 2, 1, False, True).transposed
    with pytest.raises(TypeError, match="padding"):
        spnn.Conv3d(1, 1, padding=1)
    monkeypatch.delenv(VARIABLE)
    for call in (ts.install, lambda: spnn.Conv3d(1, 1), lambda: use("3.0")):
        with pytest.raises(ValueError, match="say which TorchSparse"):
            call()


def test_changed_coordinates_get_a_new_rulebook():
    conv, x = filled(spnn.Conv3d(2, 2, 3)), tensor()
    conv(x)
    x.C[:, 1:] *= 3
    torch.testing.assert_close(conv(x).F, x.F @ conv.kernel[13])


def test_a_generative_layer_grows_the_range():
    grow = filled(spnn.Conv3d(2, 2, 2, 2, transposed=True, generative=True))
    x = ts.SparseTensor(torch.ones(1, 2), torch.IntTensor([[0, 5, 5, 5]]), 2, (1, 8, 8, 8))
    y = grow(x)
    assert (len(y.C), y.C.amax(0).tolist(), y.spatial_range) == (
        8,
        [0, 11, 11, 11],
        (1, 16, 16, 16),
    )
    assert (grow(y).s, grow(y).dense().shape) == ((1, 1, 1), (1, 32, 32, 32, 2))
    wide = spnn.Conv3d(1, 1, 4, 2, transposed=True, generative=True)
    assert along_x(wide, [0, 3], spatial_range=(1, 4, 4, 4)) == [0, 1, 2, 5, 6, 7]
    with pytest.raises(IndexError, match=r"\[4, 1, 1\] is outside spatial_range"):
        along_x(wide, [4], spatial_range=(1, 4, 4, 4))
    other = tensor(spatial_range=x.spatial_range, stride=2)
    result = skt.export(grow.eval(), x)(other.F.detach(), other.C)["output"]
    torch.testing.assert_close(torch.from_dlpack(result.features), grow(other).F)


@pytest.mark.parametrize("config", [None, HASHMAP, HASHMAP | {"downsample_mode": "minkowski"}])
@pytest.mark.parametrize("window", [(2, 1), (4, 1), (2, 2), (3, 3), (3, 2), (3, 2, 1)])
def test_the_range_holds_every_site(window, config):
    x = tensor(300, spatial_range=(2, 8, 8, 8))
    y = spnn.Conv3d(2, 2, *window, config=config)(x)
    assert (y.C.amax(0) < torch.tensor(y.spatial_range)).all()
    assert spnn.Conv3d(2, 2, *window, transposed=True)(y).spatial_range == x.spatial_range


def test_tensors_that_share_caches_return_to_their_own_sites():
    down, up = (spnn.Conv3d(2, 2, 2, 2, transposed=t) for t in (False, True))
    first, second = tensor(9), tensor(9, "other")
    second._caches = first._caches
    coarse = [down(first), down(second)]
    torch.testing.assert_close([up(x).C for x in coarse], [first.C, second.C])
    rebuilt = ts.SparseTensor(coarse[0].F, coarse[0].C, 2)
    rebuilt._caches = first._caches
    with pytest.raises(ValueError, match="another tensor that shares these caches"):
        up(rebuilt)


@pytest.mark.parametrize("version", ["1.4", "2.0"])
def test_a_strided_layer_refuses_sites_off_their_stride(version, use):
    use(version)
    with pytest.raises(ValueError, match="multiples of the tensor stride"):
        along_x(spnn.Conv3d(1, 1, 2, 2), [1, 3], stride=2)


@pytest.mark.parametrize("version", ["1.4", "2.1"])
def test_birds_eye_views_are_sums_over_a_dense_grid(version, use):
    cells, features = tensor().C, tensor().F
    grid = skt.sparse_to_dense(nn.functional.pad(features, (0, 1), value=1), cells, [8] * 3, 2)
    grid, counts = grid[:, :2], grid[:, 2:].sum(3)
    use(version)
    is_old = version == "1.4"
    coords = (cells * torch.IntTensor([1, 2, 2, 2])).roll(-1, 1) if is_old else cells
    x, column = ts.SparseTensor(features, coords, 2), 1 if is_old else 2

    def view(y, side=8):
        sites = y.C.roll(1, 1) // torch.IntTensor([1, *y.s]) if is_old else y.C
        return skt.sparse_to_dense(y.F, sites, [side, 1, side], 2)[:, :, :, 0]

    dense = filled(spnn.ToDenseBEVConvolution(2, 3, [8] * 3, bias=True))
    sparse = filled(spnn.ToBEVConvolution(2, 3, 8, 2, column, True))
    sums = (
        torch.einsum("bixyz,yio->boxz", grid, dense.kernel) + dense.bias[..., None, None] * counts
    )
    torch.testing.assert_close(dense(x), sums)
    torch.testing.assert_close(view(sparse(x), 4), 4 * nn.functional.avg_pool2d(sums, 2))
    torch.testing.assert_close(view(spnn.ToBEVReduction(column)(x)), grid.sum(3) / counts.clamp(1))
    stacked = spnn.ToBEVHeightCompression(2, [8] * 3)(x)
    torch.testing.assert_close(stacked, grid.movedim(3, 1).flatten(1, 2))
    with pytest.raises(IndexError, match="heights must be from 0 to 3"):
        spnn.ToBEVConvolution(2, 3, 4, dim=column)(x)
    with pytest.raises(ValueError, match=r"cannot record.*ToDenseBEVConvolution"):
        skt.export(dense.eval(), x)


@pytest.mark.parametrize("version", ["1.4", "2.1"])
def test_the_backbones_and_their_sites(version, use):
    use(version)
    x, options = tensor(), {"in_channels": 2, "width_multiplier": 0.125}
    stages = SparseResUNet42(**options).eval()(x)
    assert [(y.s[0], y.F.shape[1]) for y in stages] == [
        (1, 4), (2, 4), (4, 8), (8, 16), (16, 32), (8, 32), (4, 16), (2, 12), (1, 12)
    ]  # fmt: skip
    assert torch.equal(stages[1].C, spf.spdownsample(x.C))
    assert SparseResNet21D(**options).eval()(x)[-1].s == (8, 16, 8)


def test_spvcnns_look_up():
    x, table = tensor(), ts.backend.GPUHashTable(None, None)
    table.insert_coords(x.C.roll(-1, 1))
    found = (
        table.lookup_coords(x.C.roll(-1, 1), torch.tensor([2] * 3), torch.tensor([1] * 3), 8) - 1
    )
    corners = spf.sphash(x.C, spnn.utils.get_kernel_offsets(2))
    assert torch.equal(found.long(), spf.sphashquery(corners, spf.sphash(x.C)).T)
    weights = spf.calc_ti_weights(x.C[:, 1:].float(), found)
    torch.testing.assert_close(spf.spdevoxelize(x.F, found, weights), x.F)


class UNet(nn.Module):
    def __init__(self):
        super().__init__()

        def unit(*sizes, **options):
            return nn.Sequential(spnn.Conv3d(*sizes, **options), spnn.BatchNorm(4), spnn.ReLU(True))

        self.stem, self.down, self.deep = unit(2, 4, 3), unit(4, 4, 2, 2), unit(4, 4, 3, 2)
        self.rise, self.up = unit(4, 4, 3, 2, transposed=True), unit(4, 4, 2, 2, transposed=True)
        self.norm, self.head = spnn.GroupNorm(2, 8), spnn.Conv3d(8, 3, 1, bias=True)

    def forward(self, x):
        x = self.stem(x)
        half = self.down(x)
        deep = self.deep(half)
        y = self.head(self.norm(ts.cat([self.up(self.rise(deep) + half), x])))
        return y.F, deep, spf.global_avg_pool(x)


@pytest.mark.slow
@pytest.mark.parametrize("version", ["1.4", "2.0", "2.1"])
def test_exports_and_compiles(version, use):
    use(version)
    model, x = filled(UNet()), tensor(150, "other")
    compiled = torch.compile(model, backend="aot_eager")
    results = [torch.autograd.grad(run(x)[0].square().sum(), x.F) for run in (model, compiled)]
    torch.testing.assert_close(*results)
    network = skt.export(model.eval(), tensor())
    first = x.C if version == "2.1" else x.C.roll(1, 1)
    y, deep, means = network(x.F.detach(), first).values()
    expected = model(x)
    actual = [torch.from_dlpack(own) for own in (y, deep.features, means, deep.coords)]
    coords = expected[1].C if version == "2.1" else expected[1].C.roll(1, 1)
    torch.testing.assert_close(
        actual, [expected[0], expected[1].F, expected[2], coords], atol=1e-4, rtol=1e-4
    )


def test_tensors_cross_processes():
    y = pickle.loads(pickle.dumps(spnn.Conv3d(2, 2, 2, 2)(tensor()).detach()))
    assert torch.equal(spnn.Conv3d(2, 2, 2, 2, transposed=True)(y).C, tensor().C)


@pytest.mark.slow
def test_runs_a_script_unedited(tmp_path, monkeypatch):
    monkeypatch.delenv(VARIABLE)
    script = tmp_path / "train.py"
    script.write_text(
        "import sys, torchsparse, torchsparse.nn.functional as F\n"
        "from torchsparse.nn.functional.devoxelize import calc_ti_weights\n"
        "from torchsparse.utils.collate import sparse_collate_fn\n"
        "from torchsparse.nn.functional.hash import sphash\n"
        "from torchsparse.nn.modules.bev import ToBEVReduction\n"
        "from torchsparse.utils.to_dense import to_dense\n"
        "from torchsparse.version import __version__\n"
        "assert to_dense is torchsparse.utils.to_dense and __version__ == '1.4.0'\n"
        "print(torchsparse.__version__, sys.argv[1:])\n"
    )
    done = python("-m", "skerry.torchsparse", "--version", "1.4", script, "--version")
    assert done.stdout == "1.4.0 ['--version']\n", done.stderr
    assert "say which TorchSparse" in python("-m", "skerry.torchsparse", script).stderr
