import math
from types import SimpleNamespace

import torch
from torch import nn

import skerry.torch as skt

CELL, CORNER = 0.8, (-8.0, -9.6)


class DeltaXYZWLHRBBoxCoder:
    pass


class CenterPointBBoxCoder(SimpleNamespace):
    pass


def grid_anchors(sizes, device):
    """Two for each cell. They double in size from level to level, and stand on z = -1.7."""
    grids = []
    for level, size in enumerate(sizes):
        y, x, turn = torch.meshgrid(*map(torch.arange, (*size, 2)), indexing="ij")
        x, y = (
            low + (own + 0.5) * CELL * 2**level for low, own in zip(CORNER, (x, y), strict=True)
        )
        rest = [-1.7, *(side * 2**level for side in (2, 1, 1.5))]
        grids.append(
            torch.stack([x, y, *(torch.full_like(x, own) for own in rest), turn * 1.57], -1)
        )
    return grids


class Anchor3DHead(nn.Module):
    num_classes, box_code_size, use_sigmoid_cls = 3, 7, True
    dir_offset, dir_limit_offset = -0.7854, 0
    bbox_coder = DeltaXYZWLHRBBoxCoder()

    def __init__(self, levels, **test_cfg):
        super().__init__()
        self.test_cfg = SimpleNamespace(**test_cfg, get=test_cfg.get)
        self.prior_generator = SimpleNamespace(num_levels=levels, grid_anchors=grid_anchors)
        self.conv_cls, self.conv_reg, self.conv_dir_cls = (
            nn.Conv2d(8, 2 * n, 1) for n in (3, 7, 2)
        )

    def forward(self, levels):
        return [[layer(x) for x in levels] for layer in self.children()]

    def predict(self, levels):
        config, found = self.test_cfg, []
        grids = grid_anchors([x.shape[2:] for x in levels], "cpu")
        for grid, *maps in zip(grids, *self(levels), strict=True):
            anchors = grid.view(-1, 7)
            logits, codes, turns = (
                own[0].permute(1, 2, 0).reshape(len(anchors), -1) for own in maps
            )
            sizes = anchors[:, 3:6] * codes[:, 3:6].exp()
            xy = anchors[:, :2] + codes[:, :2] * anchors[:, 3:5].norm(dim=1, keepdim=True)
            z = anchors[:, 2] + anchors[:, 5] * (0.5 + codes[:, 2]) - sizes[:, 2] / 2
            heading = (anchors[:, 6] + codes[:, 6] - self.dir_offset) % math.pi + self.dir_offset
            boxes = torch.column_stack([xy, z, sizes, heading + math.pi * turns.argmax(1)])
            best = logits.amax(1).topk(config.nms_pre).indices
            found.append((boxes[best], logits[best].sigmoid()))
        boxes, scores = map(torch.cat, zip(*found, strict=True))
        mode, kept = "bev" if config.use_rotate_nms else "axis_aligned", []
        for label, own in enumerate(scores.T):
            rows = (own > config.score_thr).nonzero()[:, 0]
            kept += [
                (row, label)
                for row in rows[skt.nms(boxes[rows], own[rows], config.nms_thr, mode=mode)]
            ]
        kept = sorted(kept, key=lambda pair: -scores[pair])[: config.max_num]
        rows, labels = torch.tensor(kept, dtype=torch.long).view(-1, 2).T
        return boxes[rows], scores[rows, labels], labels


class SeparateHead(nn.ModuleDict):
    def __init__(self, classes):
        heads = {"reg": 2, "height": 1, "dim": 3, "rot": 2, "vel": 2, "heatmap": classes}
        super().__init__({name: nn.Conv2d(8, width, 3, padding=1) for name, width in heads.items()})
        self.heads = heads


class CenterHead(nn.Module):
    num_classes, norm_bbox = (1, 2), True
    bbox_coder = CenterPointBBoxCoder(
        pc_range=CORNER,
        out_size_factor=2,
        voxel_size=[CELL / 2] * 2,
        max_num=80,
        score_threshold=0.1,
        post_center_range=[-7, -9, -5, 17, 9, 5],
    )

    def __init__(self, **test_cfg):
        super().__init__()
        self.test_cfg, self.shared_conv = test_cfg, nn.Conv2d(8, 8, 1)
        self.task_heads = nn.ModuleList(map(SeparateHead, self.num_classes))

    def forward(self, levels):
        x = self.shared_conv(levels[0])
        return [[{name: layer(x) for name, layer in task.items()}] for task in self.task_heads]

    def predict(self, levels):
        found = [self._of_task(task, maps) for task, (maps,) in enumerate(self(levels))]
        return map(torch.cat, zip(*found, strict=True))

    def _of_task(self, task, maps):
        coder, config, heat = self.bbox_coder, self.test_cfg, maps["heatmap"][0].sigmoid()
        scores, places = heat.flatten().topk(coder.max_num)
        labels, y, x = torch.unravel_index(places, heat.shape)
        at = {name: own[0, :, y, x].T for name, own in maps.items()}
        xy = (torch.stack([x, y], 1) + at["reg"]) * CELL + torch.tensor(CORNER)
        heading = torch.atan2(*at["rot"].T)
        boxes = torch.column_stack([xy, at["height"], at["dim"].exp(), heading, at["vel"]])
        passes = (scores > coder.score_threshold) & _within(boxes, coder.post_center_range)
        if config["nms_type"] == "circle":
            kept = []
            for row in passes.nonzero()[:, 0]:
                if all(
                    (xy[row] - xy[own]).square().sum() > config["min_radius"][task] for own in kept
                ):
                    kept.append(row)
            rows = torch.tensor(kept[: config["post_max_size"]], dtype=torch.long)
        else:
            rows = (passes & (scores >= config["score_threshold"])).nonzero()[
                : config["pre_max_size"], 0
            ]
            rows = rows[skt.nms(boxes[rows], scores[rows], config["nms_thr"])][
                : config["post_max_size"]
            ]
            rows = rows[_within(boxes[rows], config["post_center_limit_range"])]
        boxes[:, 2] -= boxes[:, 5] / 2
        return boxes[rows], scores[rows], labels[rows] + sum(self.num_classes[:task])


def _within(boxes, limits):
    low, high = torch.tensor(limits).view(2, 3)
    return ((boxes[:, :3] >= low) & (boxes[:, :3] <= high)).all(1)
