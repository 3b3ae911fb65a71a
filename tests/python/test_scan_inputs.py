"""`with_scan` and `merge_sites` against detectors' input stages, written out on padded voxels."""

import numpy as np
import pytest
import torch
from torch import nn

import skerry as sk
import skerry.spconv.pytorch as spconv
import skerry.torch as skt
from networks import assert_same, check_export, error_of, scan_network, sparse_input, trained

SIZE, BOUNDS = (0.16, 0.16, 4), (0, -0.96, -3, 2.56, 0.96, 1)
OFFSETS = [f"{axis}-{place}" for place in ("mean", "centre") for axis in "xyz"]


def scan(count=900, seed=0, columns=4):
    """In centimetres, so that many points lie on the faces of cells."""
    points = np.random.default_rng(seed).normal(0.5, 1, (count, columns))
    return points.round(2).astype(np.float32)


def padded_voxels(points, size, most_points, most_voxels):
    """[voxels, most_points, columns], the counts, and z, y, x."""
    low, size = np.float32(BOUNDS[:3]), np.float32(size)
    grid, voxels = np.round((np.float32(BOUNDS[3:]) - low) / size), {}
    for point, cell in zip(points, np.floor((points[:, :3] - low) / size), strict=True):
        key = tuple(cell[::-1].astype(int))
        if ((cell >= 0) & (cell < grid)).all() and (key in voxels or len(voxels) < most_voxels):
            voxels[key] = [*voxels.get(key, []), point][:most_points]
    slots = [np.pad(own, ((0, most_points - len(own)), (0, 0))) for own in voxels.values()]
    counts = [len(own) for own in voxels.values()]
    return torch.tensor(np.array(slots)), torch.tensor(counts), torch.tensor([*voxels])


def reader(channels, axes=3):
    x = sparse_input(3, channels, shape=(1, 2, 2)[-axes:])
    return skt.export(lambda x: x.replace_feature(x.features * 2), x)


@pytest.mark.parametrize("most_voxels", [150, 10_000])
def test_means_are_those_of_the_first_points_of_the_first_voxels(most_voxels):
    size, points = (0.16, 0.16, 0.8), scan(2000, columns=5)
    net = reader(4).with_scan(
        size,
        BOUNDS,
        fields=["x", "y", "z", "time"],
        columns=["x", "y", "z", "ring", "time"],
        max_points_per_voxel=2,
        max_voxels=most_voxels,
    )
    slots, counts, cells = padded_voxels(points, size, 2, most_voxels)
    points[:, 3] = np.nan
    voxels = sk.Network.from_bytes(net.to_bytes()).voxelize(points)
    assert np.array_equal(np.asarray(voxels.coords)[:, 1:], cells)
    assert error_of(voxels.features, (slots.sum(1) / counts[:, None])[:, [0, 1, 2, 4]]) < 1e-7
    assert net.scan.used_columns == ["x", "y", "z", "time"]


class Pillars(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(nn.Linear(11, 8), nn.BatchNorm1d(8), nn.ReLU())
        self.second = nn.Sequential(nn.Linear(16, 6), nn.BatchNorm1d(6), nn.ReLU())

    def forward(self, x):
        merged, own = skt.merge_sites(x), self.first(x.features)
        own = self.second(torch.cat([own, merged.take(merged.pool(own, "max"))], 1))
        top = merged.pool(own, "max")
        return spconv.SparseConvTensor(top, merged.coords, merged.shape, x.batch_size)

    def on_slots(self, slots):
        own = self.first(slots.flatten(0, 1)).unflatten(0, slots.shape[:2])
        both = torch.cat([own, own.amax(1, keepdim=True).expand_as(own)], 2)
        return self.second(both.flatten(0, 1)).unflatten(0, slots.shape[:2]).amax(1)


def test_padded_points_give_the_maximum_over_padded_slots():
    model, points = trained(Pillars()), scan()
    net = skt.export(model, sparse_input(40, 11, shape=(1, 12, 16))).with_scan(
        SIZE,
        BOUNDS,
        fields=["x", "y", "z", "intensity", *OFFSETS, "|xyz|"],
        rows="padded_points",
        max_points_per_voxel=3,
        max_voxels=120,
    )
    slots, counts, cells = padded_voxels(points, SIZE, 3, 120)
    assert set(counts.tolist()) == {1, 2, 3}
    xyz = slots[..., :3]
    mean = xyz.sum(1, keepdim=True) / counts[:, None, None]
    centre = (cells.flip(1) + 0.5) * torch.tensor(SIZE) + torch.tensor(BOUNDS[:3])
    made = [slots, xyz - mean, xyz - centre[:, None], xyz.norm(dim=2, keepdim=True)]
    expected = model.on_slots(torch.cat(made, 2) * (torch.arange(3) < counts[:, None])[..., None])
    voxels = net.voxelize(points)
    found, order = net(voxels.features, voxels.coords)["output"], np.lexsort(cells.numpy().T[::-1])
    assert np.array_equal(np.asarray(found.coords)[:, 1:], cells[order])
    assert error_of(found.features, expected[order]) < 1e-6


class Levels(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.ModuleList(spconv.SparseConv3d(8, 8, 3, 2, 1) for _ in range(2))
        self.out = spconv.SparseConv2d(8, 4, 3, padding=1)

    def levels(self, x):
        return [x, half := self.down[0](x), self.down[1](half)]

    def forward(self, x):
        levels = self.levels(x)
        merged = skt.merge_sites(levels, axes=[1, 2], scales=[1, 2, 4])
        total = sum(merged.pool(own.features, part=i) for i, own in enumerate(levels))
        return self.out(spconv.SparseConvTensor(total, merged.coords, merged.shape, x.batch_size))

    def by_hand(self, x):
        levels = self.levels(x)
        scaled = [
            own.indices[:, [0, 2, 3]] * torch.tensor([1, 2**i, 2**i]).int()
            for i, own in enumerate(levels)
        ]
        coords, index = torch.cat(scaled).unique(dim=0, return_inverse=True)
        rows = torch.cat([own.features for own in levels])
        total = torch.zeros(len(coords), 8).index_add(0, index, rows)
        return self.out(spconv.SparseConvTensor(total, coords, x.spatial_shape[1:], x.batch_size))


def test_levels_are_summed_from_above_with_gradients_and_in_a_network():
    model, x = Levels().eval(), sparse_input()
    actual, expected = model(x), model.by_hand(x)
    assert torch.equal(actual.indices, expected.indices)
    weight = model.down[0].weight
    gradients = (torch.autograd.grad(y.features.square().sum(), weight) for y in (actual, expected))
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)
    assert_same(check_export(model)(x.features, x.indices)["output"], expected)


def test_merging_refuses_what_does_not_fit():
    x = sparse_input()
    with pytest.raises(IndexError, match=r"outside shape \[3\]"):
        skt.merge_sites(x, axes=[2], shape=[3])
    with pytest.raises(ValueError, match="scales must be 2 positive"):
        skt.merge_sites([x, x], scales=[1])
    with pytest.raises(ValueError, match=r"features must have shape \[300, channels\]"):
        skt.merge_sites(x).pool(x.features[:5])
    with pytest.raises(ValueError, match="not on the merged sites"):
        skt.export(lambda x: skt.merge_sites(x).take(x.features), x)


def test_a_network_of_pillars_labels_each_point():
    net = reader(2, axes=2).with_scan(
        SIZE, BOUNDS, fields=["x-mean", "y-mean"], axes="yx", rows="points"
    )
    points = [[0.01, 0.04, 50], [9, 0, 0], [0.05, 0.02, -50]]
    assert np.asarray(net.label(points)).tolist() == [1, sk.UNLABELLED, 0]


def test_a_cap_on_voxels_holds_across_tiles():
    net, points = scan_network(max_voxels=200), scan()
    labels = np.asarray(net.label(points))
    assert np.array_equal(
        labels == sk.UNLABELLED, np.asarray(net.voxelize(points).point_to_voxel) < 0
    )
    assert np.array_equal(net.label(points, tile_size=50), labels)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rows": "pillars"}, "rows must be"),
        ({"rows": "padded_points"}, "need max_points_per_voxel"),
        ({"max_voxels": 0}, "max_voxels must be"),
        ({"crop": [0, 0, 0, 1, 1, np.nan]}, "crop must be"),
        ({"crop": [0, 1]}, "crop must be"),
        ({"axes": "yx"}, "the network has 3"),
        ({"columns": ["y", "x", "z", "intensity"]}, "must begin with x, y and z"),
        ({"columns": ["x", "y", "z", "ring"]}, "must have 'intensity'"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        reader(4).with_scan(SIZE, BOUNDS, **settings)
