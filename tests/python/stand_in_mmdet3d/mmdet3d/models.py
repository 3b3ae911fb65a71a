from types import SimpleNamespace

import torch
from torch import nn

import skerry.spconv.pytorch as spconv
from mmdet3d import heads as heads
from mmdet3d.registry import build
from mmdet3d.structures import Boxes
from skerry.spconv.pytorch.utils import PointToVoxel


class HardSimpleVFE(nn.Module):
    num_features = 4

    def forward(self, voxels, cells, counts):
        return voxels[..., :4].sum(1) / counts[:, None]


class SaturatingVFE(HardSimpleVFE):
    """A fork."""

    def forward(self, *voxels):
        return super().forward(*voxels).clamp(max=5)


class PillarFeatureNet(nn.Module):
    _with_cluster_center = _with_voxel_center = _with_distance = True

    def __init__(self, voxel_size, point_cloud_range, legacy):
        super().__init__()
        self.vx, self.vy, self.vz = voxel_size
        self.legacy, self.size = legacy, torch.tensor(voxel_size)
        self.first = torch.tensor(point_cloud_range[:3]) + self.size / 2
        self.x_offset, self.y_offset, self.z_offset = self.first.tolist()
        self.pfn_layers = nn.ModuleList(
            nn.ModuleDict({"linear": nn.Linear(width, 4, bias=False), "norm": nn.BatchNorm1d(4)})
            for width in (11, 8)
        )

    def forward(self, voxels, cells, counts):
        xyz, rest = voxels[..., :3], voxels[..., 3:]
        from_mean = xyz - xyz.sum(1, keepdim=True) / counts[:, None, None]
        from_centre = xyz - (self.first + cells.flip(1) * self.size)[:, None]
        xyz = from_centre if self.legacy else xyz
        x = torch.cat([xyz, rest, from_mean, from_centre, xyz.norm(dim=2, keepdim=True)], 2)
        x = x * (torch.arange(x.shape[1]) < counts[:, None])[..., None]
        for layer in self.pfn_layers:
            each = layer.norm(layer.linear(x).mT).mT.relu()
            x = torch.cat([each, each.amax(1, keepdim=True).expand_as(each)], 2)
        return each.amax(1)


class PointPillarsScatter(nn.Module):
    def __init__(self, output_shape):
        super().__init__()
        self.ny, self.nx = self.output_shape = output_shape

    def forward(self, features, cells, batch_size):
        canvas = torch.zeros(batch_size, self.ny, self.nx, features.shape[1])
        canvas[cells[:, 0], cells[:, 2], cells[:, 3]] = features
        return canvas.permute(0, 3, 1, 2)


class SparseEncoder(nn.Module):
    def __init__(self, sparse_shape):
        super().__init__()
        self.sparse_shape, self.conv = (
            sparse_shape,
            spconv.SparseConv3d(4, 2, 3, (2, 1, 1), (0, 1, 1)),
        )

    def forward(self, features, cells, batch_size):
        x = spconv.SparseConvTensor(features, cells.int(), self.sparse_shape, batch_size)
        return self.conv(x).dense().flatten(1, 2)


class Pyramid(nn.ModuleList):
    def __init__(self, levels):
        super().__init__(
            nn.Sequential(nn.Conv2d(width, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU())
            for width in [4, 8][:levels]
        )

    def forward(self, x):
        return [x := layer(x) for layer in self]


class Detector(nn.Module):
    def __init__(self, voxel_layer, train_cfg, **parts):
        super().__init__()
        self.data_preprocessor = SimpleNamespace(
            voxel=True, voxel_type="hard", voxel_layer=voxel_layer
        )
        for name, config in parts.items():
            self.add_module(name, build(config))

    def test_step(self, batch):
        layer, points = self.data_preprocessor.voxel_layer, batch[0]["points"]
        limits = points.shape[1], layer.max_voxels[1], layer.max_num_points
        voxels, cells, counts = PointToVoxel(layer.voxel_size, layer.point_cloud_range, *limits)(
            points
        )
        encoder, middle, backbone, head = self.children()
        x = middle(encoder(voxels, cells, counts), nn.functional.pad(cells, (1, 0)), 1)
        boxes, scores, labels = head.predict(backbone(x))
        found = SimpleNamespace(bboxes_3d=Boxes(boxes), scores_3d=scores, labels_3d=labels)
        return [SimpleNamespace(pred_instances_3d=found)]
