"""Rules for the heads that move anchors."""

import itertools
import math
from typing import Any

import torch
from torch import Tensor

import skerry.torch as skt
from skerry.convert._openpcdet.head import Head, nms_of
from skerry.convert._source import State, rule_for


class AnchorHeadSingle(Head):
    def __init__(self, module: Any, post: Any) -> None:
        super().__init__(module)
        self.post, self.is_by_class = post, bool(post.NMS_CONFIG.MULTI_CLASSES_NMS)
        self.decoders: list[tuple[skt.AnchorDecoder, list[str]]] = []
        self.add_branches()

    def add_branches(self) -> None:
        anchors = torch.cat([*self.module.anchors], dim=-3)
        grid = anchors.reshape(*anchors.shape[1:3], -1, anchors.shape[-1])
        self.add(self.module, grid, self.module.conv_dir_cls is not None)

    def add(self, branch: Any, grid: Tensor, has_directions: bool, **settings: Any) -> None:
        """`grid` has the anchors of each cell: [height, width, anchors, columns]."""
        config, coder = self.module.model_cfg, _coder(self.module.box_coder)
        threshold = self.post.SCORE_THRESH
        if self.post.get("OUTPUT_RAW_SCORE") and not self.is_by_class:
            threshold = math.log(threshold / (1 - threshold)) if threshold else None
            settings["logits"] = False
        names = [self.add_scores(branch.conv_cls)]
        if has_directions:
            settings["direction_offset"] = config.DIR_OFFSET
            settings["direction_limit_offset"] = config.DIR_LIMIT_OFFSET
            names.append(self.add_codes(branch.conv_dir_cls))
        boxes = [branch.conv_box[name] for name in getattr(branch, "conv_box_names", ())]
        names += map(self.add_codes, boxes or [branch.conv_box])
        decoder = skt.AnchorDecoder.from_grid(
            grid[..., :-1] if coder == "sincos" else grid,
            top_k=self.post.NMS_CONFIG.NMS_PRE_MAXSIZE,
            score_threshold=threshold,
            classes="each" if self.is_by_class else "best",
            coder=coder,
            **settings,
        )
        self.decoders.append((decoder, names))
        self.has_directions = has_directions

    def forward(self, state: State) -> State:
        x = state["spatial_features_2d"]
        return {name: module(x) for name, module in (self.scores | self.codes).items()}

    def decode(self, raw: State) -> skt.Detections:
        found = []
        for decoder, names in self.decoders:
            scores, *codes = (raw[name] for name in names)
            directions = codes.pop(0) if self.has_directions else None
            found.append(
                decoder(scores, torch.cat(codes, 1) if codes[1:] else codes[0], directions)
            )
        kept: skt.Detections = nms_of(self.post.NMS_CONFIG, self.is_by_class)(*found)
        return kept


class AnchorHeadMulti(AnchorHeadSingle):
    def add_branches(self) -> None:
        head = self.module
        if not head.use_multihead:
            raise ValueError("it needs USE_MULTIHEAD")
        has_directions = bool(head.model_cfg.get("USE_DIRECTION_CLASSIFIER"))
        # Each branch takes the next anchors, of which each covers the map.
        planes = itertools.chain(
            *(own.permute(3, 4, 0, 1, 2, 5).flatten(0, 2) for own in head.anchors)
        )
        for branch in head.rpn_heads:
            grid = torch.stack([*itertools.islice(planes, branch.num_anchors_per_location)], 2)
            labels = (branch.head_label_indices - 1).tolist() if head.separate_multihead else None
            self.add(branch, grid, has_directions, anchor_major=True, labels=labels)

    def forward(self, state: State) -> State:
        x = state["spatial_features_2d"]
        raw: dict[str, Any] = {}
        if self.module.shared_conv is not None:
            x = self.module.shared_conv(x)
        last = self.scores | self.codes
        for branch, (_, names) in zip(self.module.rpn_heads, self.decoders, strict=True):
            # A branch is a bird's-eye backbone too, mostly one without layers.
            bases: dict[str, Any] = {kind.__name__: kind for kind in type(branch).__mro__}
            backbone = bases["BaseBEVBackbone"]
            own = backbone.forward(branch, {"spatial_features": x})["spatial_features_2d"]
            raw |= {name: last[name](own) for name in names}
        return raw


def _coder(coder: Any) -> str:
    kind = rule_for(coder, {"ResidualCoder": "residual", "PreviousResidualDecoder": "previous"})
    if kind is None:
        raise ValueError(f"there is no rule for its box coder, {type(coder).__name__}")
    return "sincos" if getattr(coder, "encode_angle_by_sincos", False) else kind
