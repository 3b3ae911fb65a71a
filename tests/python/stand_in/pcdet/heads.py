"""Heads on a map of half the voxels' resolution. Each leaves candidates for NMS in `groups`."""

import math

import torch
from torch import nn

import skerry.spconv.pytorch as spconv
from pcdet.layers import BaseBEVBackbone, Part, block


class ResidualCoder:
    def decode(self, codes, anchors):
        diagonal = anchors[:, 3:5].norm(dim=1, keepdim=True)
        centres = anchors[:, :3] + codes[:, :3] * torch.cat(
            [diagonal, diagonal, anchors[:, 5:6]], 1
        )
        sizes = anchors[:, 3:6] * codes[:, 3:6].exp()
        return torch.cat([centres, sizes, anchors[:, 6:] + codes[:, 6:]], 1)


def add_layers(module, anchors, classes):
    module.conv_cls, module.conv_box, module.conv_dir_cls = (
        nn.Conv2d(8, anchors * width, 1) for width in (classes, 7, 2)
    )


class AnchorHeadSingle(Part):
    def build(self, config, dataset):
        self.box_coder, self.anchors = ResidualCoder(), []
        width, height = dataset.grid_size[:2] // 2
        for size in config.ANCHOR_SIZES:
            anchors = torch.tensor([0, 0, -1.0, *size, 0]).repeat(1, height, width, 1, 2, 1)
            for axis, steps in enumerate([torch.arange(width), torch.arange(height)[:, None]]):
                places = steps * 2 * dataset.voxel_size[axis] + float(dataset.low[axis])
                anchors[..., axis] = places[..., None, None]
            anchors[..., 1, 6] = 1.57
            self.anchors.append(anchors)
        self.add_branches(len(self.anchors))

    def add_branches(self, classes):
        add_layers(self, 2 * classes, classes)

    def candidates(self, branch, x, anchors):
        anchors = anchors.reshape(-1, 7)
        scores, codes, bins = (
            layer(x).permute(0, 2, 3, 1).reshape(len(anchors), -1)
            for layer in (branch.conv_cls, branch.conv_box, branch.conv_dir_cls)
        )
        boxes, offset = self.box_coder.decode(codes, anchors), self.model_cfg.DIR_OFFSET
        boxes[:, 6] = (boxes[:, 6] - offset) % math.pi + offset + math.pi * bins.argmax(1)
        return boxes, scores.sigmoid()

    def forward(self, batch):
        anchors = torch.cat(self.anchors, 3)
        boxes, scores = self.candidates(self, batch["spatial_features_2d"], anchors)
        return batch | {"groups": [(boxes, *scores.max(1))]}


class SingleHead(BaseBEVBackbone):
    def __init__(self, label):
        super().__init__(None, None)
        self.blocks, self.num_anchors_per_location = block(nn.Conv2d(8, 8, 1)), 2
        self.register_buffer("head_label_indices", torch.tensor([label + 1]))
        add_layers(self, 2, 1)


class AnchorHeadMulti(AnchorHeadSingle):
    use_multihead = separate_multihead = True

    def add_branches(self, classes):
        self.shared_conv = block(nn.Conv2d(8, 8, 3, 1, 1))
        self.rpn_heads = nn.ModuleList(map(SingleHead, reversed(range(classes))))

    def forward(self, batch):
        x, groups = self.shared_conv(batch["spatial_features_2d"]), []
        for branch, anchors in zip(self.rpn_heads, self.anchors, strict=True):
            boxes, scores = self.candidates(branch, branch.blocks(x), anchors)
            groups.append((boxes, scores[:, 0], branch.head_label_indices.expand(len(boxes)) - 1))
        return batch | {"groups": groups}


class CenterHead(Part):
    feature_map_stride, layer = 2, nn.Conv2d

    def build(self, config, dataset):
        self.voxel_size, self.point_cloud_range = dataset.voxel_size, dataset.low
        self.separate_head_cfg = config.SEPARATE_HEAD_CFG
        self.shared_conv = block(nn.Conv2d(8, 8, 3, 1, 1))
        self.class_id_mapping_each_head = [torch.tensor([1]), torch.tensor([2, 0])]
        self.heads_list = nn.ModuleList(
            nn.ModuleDict(
                {
                    name: self.layer(8, width, 3, 1, 1)
                    for name, width in (
                        config.SEPARATE_HEAD_CFG.HEAD_DICT | {"hm": len(own)}
                    ).items()
                }
            )
            for own in self.class_id_mapping_each_head
        )

    def rows(self, batch):
        """The cells' x and y, and what gives a layer's values there."""
        x = self.shared_conv(batch["spatial_features_2d"])
        cells = torch.cartesian_prod(*map(torch.arange, x.shape[2:])).flip(1)
        return cells, lambda layer: layer(x)[0].flatten(1).T

    def forward(self, batch):
        (cells, apply), post, groups = self.rows(batch), self.model_cfg.POST_PROCESSING, []
        low, high = torch.tensor(post.POST_CENTER_LIMIT_RANGE).view(2, 3)
        for task, labels in zip(self.heads_list, self.class_id_mapping_each_head, strict=True):
            out = {name: apply(layer) for name, layer in task.items()}
            xy = (cells + out["center"]) * 2 * torch.tensor(self.voxel_size[:2])
            xy += torch.tensor(self.point_cloud_range[:2])
            heading = out["rot"][:, 1:].atan2(out["rot"][:, :1])
            boxes = torch.cat([xy, out["center_z"], out["dim"].exp(), heading, out["vel"]], 1)
            scores, best = out["hm"].sigmoid().flatten().topk(post.MAX_OBJ_PER_SAMPLE)
            boxes = boxes[best // len(labels)]
            kept = ((boxes[:, :3] >= low) & (boxes[:, :3] <= high)).all(1)
            groups.append((boxes[kept], scores[kept], labels[best % len(labels)][kept]))
        return batch | {"groups": groups}


class VoxelNeXtHead(CenterHead):
    iou_branch, layer = False, spconv.SubMConv2d

    def rows(self, batch):
        x = batch["encoded_spconv_tensor"]
        return x.indices[:, [2, 1]], lambda layer: layer(x).features
