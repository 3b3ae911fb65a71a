"""Classes that someone has changed."""

import torch

from pcdet import heads, layers


class ShiftedPillars(layers.PillarVFE):
    def describe(self, points, means, cells):
        return super().describe(points, means, cells - 0.5)


class SortingBackbone(layers.BaseBEVBackbone):
    def forward(self, batch):
        batch = super().forward(batch)
        return batch | {"spatial_features_2d": batch["spatial_features_2d"].sort(3).values}


class WiderBackbone(layers.BaseBEVBackbone):
    def forward(self, batch):
        x = self.blocks[0](batch["spatial_features"])
        return batch | {"spatial_features_2d": x + torch.tanh(self.blocks[1](x))}


class RaisedBoxes(heads.AnchorHeadSingle):
    def candidates(self, branch, x, anchors):
        boxes, scores = super().candidates(branch, x, anchors)
        boxes[:, 2] += 0.05
        return boxes, scores


class StricterScores(heads.AnchorHeadSingle):
    def candidates(self, branch, x, anchors):
        boxes, scores = super().candidates(branch, x, anchors)
        return boxes, scores * (scores > 0.2)


class OwnHead(layers.Part):
    def forward(self, batch):
        return batch | {"groups": []}
