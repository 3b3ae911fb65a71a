"""Encoders and backbones. Each has 8 output channels."""

import numpy as np
import torch
from torch import nn

import skerry.spconv.pytorch as spconv


def block(convolution):
    if isinstance(convolution, spconv.SparseModule):
        return spconv.SparseSequential(convolution, nn.BatchNorm1d(8), nn.ReLU())
    return nn.Sequential(convolution, nn.BatchNorm2d(8), nn.ReLU())


class Part(nn.Module):
    def __init__(self, config, dataset):
        super().__init__()
        self.model_cfg, self.dataset = config, dataset
        self.build(config, dataset)

    def build(self, config, dataset):
        pass


class MeanVFE(Part):
    def forward(self, batch):
        return batch | {"voxel_features": batch["voxels"].sum(1) / batch["counts"][:, None]}


class PFNLayer(nn.Module):
    def __init__(self, channels, last_vfe):
        super().__init__()
        self.use_norm, self.last_vfe, width = True, last_vfe, 8 if last_vfe else 4
        self.linear, self.norm = nn.Linear(channels, width, bias=False), nn.BatchNorm1d(width)

    def forward(self, x):
        return self.norm(self.linear(x).flatten(0, -2)).relu().view(*x.shape[:-1], -1)


class PillarVFE(Part):
    def build(self, config, dataset):
        self.use_absolute_xyz, self.with_distance = config.USE_ABSLOTE_XYZ, config.WITH_DISTANCE
        channels = dataset.channels + 3 + 3 * self.use_absolute_xyz + self.with_distance
        self.pfn_layers = nn.ModuleList([PFNLayer(channels, False), PFNLayer(8, True)])

    def describe(self, points, means, cells):
        xyz = points[..., :3]
        centres = (cells + 0.5) * torch.tensor(self.dataset.voxel_size) + torch.tensor(
            self.dataset.low
        )
        parts = [points[..., 0 if self.use_absolute_xyz else 3 :], xyz - means, xyz - centres]
        return torch.cat(parts + [xyz.norm(dim=-1, keepdim=True)] * self.with_distance, -1)

    def forward(self, batch):
        voxels, counts = batch["voxels"], batch["counts"][:, None, None]
        means, cells = (
            voxels[..., :3].sum(1, True) / counts,
            batch["voxel_coords"][:, None, [3, 2, 1]],
        )
        x = self.describe(voxels, means, cells) * (torch.arange(voxels.shape[1])[:, None] < counts)
        x = self.pfn_layers[0](x)
        x = self.pfn_layers[1](torch.cat([x, x.amax(1, True).expand_as(x)], 2))
        return batch | {"pillar_features": x.amax(1)}


class DynamicPillarVFE(PillarVFE):
    def forward(self, batch):
        points, data = batch["points"], self.dataset
        cells = ((points[:, :3] - torch.tensor(data.low)) / torch.tensor(data.voxel_size)).floor()
        cells[:, 2] = 0
        inside = ((cells >= 0) & (cells < torch.tensor(data.grid_size))).all(1)
        points, cells = points[inside], cells[inside]
        pillars, index = cells.unique(dim=0, return_inverse=True)

        def pool(x, how):
            places = index[:, None].expand_as(x)
            return x[: len(pillars)].scatter_reduce(0, places, x, how, include_self=False)

        x = self.pfn_layers[0](self.describe(points, pool(points[:, :3], "mean")[index], cells))
        x = self.pfn_layers[1](torch.cat([x, pool(x, "amax")[index]], 1))
        coords = pillars[:, [2, 2, 1, 0]].long()
        return batch | {"pillar_features": pool(x, "amax"), "voxel_coords": coords}


class PointPillarScatter(Part):
    def forward(self, batch):
        canvas, coords = torch.zeros(1, 8, *self.dataset.grid_size[1::-1]), batch["voxel_coords"]
        canvas[0, :, coords[:, 2], coords[:, 3]] = batch["pillar_features"].T
        return batch | {"spatial_features": canvas}


class VoxelBackBone(Part):
    def build(self, config, dataset):
        self.sparse_shape = np.add(dataset.grid_size[::-1], [1, 0, 0])
        self.conv_input = block(spconv.SubMConv3d(dataset.channels, 8, 3))
        self.conv1 = block(spconv.SparseConv3d(8, 8, (dataset.grid_size[2] + 1, 1, 1)))

    def first(self, batch):
        features, coords = batch["voxel_features"], batch["voxel_coords"].int()
        x = spconv.SparseConvTensor(features, coords, self.sparse_shape, batch["batch_size"])
        return self.conv_input(x)

    def forward(self, batch):
        return batch | {"encoded_spconv_tensor": self.conv1(self.first(batch))}


class VoxelResBackBone8xVoxelNeXt(VoxelBackBone):
    def build(self, config, dataset):
        super().build(config, dataset)
        for number, stride in enumerate([1, 1, 1, 2, 2, 2], 1):
            kind = spconv.SubMConv3d if stride == 1 else spconv.SparseConv3d
            self.add_module(f"conv{number}", block(kind(8, 8, 3, stride, 1)))
        self.conv_out = block(spconv.SparseConv2d(8, 8, 3, 1, 1))
        self.shared_conv = block(spconv.SubMConv2d(8, 8, 3))

    def forward(self, batch):
        fine = self.conv4(self.conv3(self.conv2(self.conv1(self.first(batch)))))
        levels = {1: fine, 2: (middle := self.conv5(fine)), 4: self.conv6(middle)}
        cells = torch.cat([x.indices[:, [0, 2, 3]] * scale for scale, x in levels.items()])
        coords, index = cells.unique(dim=0, return_inverse=True)
        features = torch.cat([x.features for x in levels.values()])
        sums = torch.zeros(len(coords), 8).index_add(0, index, features)
        x = spconv.SparseConvTensor(sums, coords, fine.spatial_shape[1:], 1)
        return batch | {"encoded_spconv_tensor": self.shared_conv(self.conv_out(x))}


class HeightCompression(Part):
    def forward(self, batch):
        dense = batch["encoded_spconv_tensor"].dense()
        items, channels, depth, height, width = dense.shape
        return batch | {"spatial_features": dense.view(items, channels * depth, height, width)}


class BaseBEVBackbone(Part):
    def build(self, config, dataset):
        self.blocks = nn.Sequential(
            block(nn.Conv2d(8, 8, 3, 2, 1)), block(nn.Conv2d(8, 8, 3, 1, 1))
        )

    def forward(self, batch):
        return batch | {"spatial_features_2d": self.blocks(batch["spatial_features"])}
