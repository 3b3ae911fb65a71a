import torch
from torch import nn

import skerry.torch as skt
from pcdet import forks, heads, layers

_CLASSES = vars(layers) | vars(heads) | vars(forks)
_PARTS = {
    "VFE": "vfe",
    "BACKBONE_3D": "backbone_3d",
    "MAP_TO_BEV": "map_to_bev_module",
    "BACKBONE_2D": "backbone_2d",
    "DENSE_HEAD": "dense_head",
    "ROI_HEAD": "roi_head",
}


class Detector(nn.Module):
    def __init__(self, config, _, dataset):
        super().__init__()
        self.post = config.DENSE_HEAD.get("POST_PROCESSING", config.POST_PROCESSING)
        self.register_buffer("global_step", torch.zeros(1, dtype=torch.int64))
        for key, name in _PARTS.items():
            own = config.get(key)
            self.add_module(name, own and _CLASSES[own.NAME](own, dataset))
        self.module_list = [*self.children()]

    def forward(self, batch):
        for module in self.module_list:
            batch = module(batch)
        found = zip(*(self.suppress(*group) for group in batch["groups"]), strict=True)
        boxes, scores, labels = map(torch.cat, found)
        return [{"pred_boxes": boxes, "pred_scores": scores, "pred_labels": labels + 1}], {}

    def suppress(self, boxes, scores, labels):
        nms = self.post.NMS_CONFIG
        best = scores.topk(min(nms.NMS_PRE_MAXSIZE, int((scores >= self.post.SCORE_THRESH).sum())))
        kept = best.indices[skt.nms(boxes[best.indices], best.values, nms.NMS_THRESH)]
        return [own[kept[: nms.NMS_POST_MAXSIZE]] for own in (boxes, scores, labels)]


build_network = Detector


def load_data_to_gpu(batch):
    """The stand-in stays on the CPU."""
