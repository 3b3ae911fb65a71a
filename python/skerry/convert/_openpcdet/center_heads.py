"""Rules for the heads that score each cell as a box's centre."""

from typing import Any

import skerry.torch as skt
from skerry.convert._openpcdet.head import Head, nms_of
from skerry.convert._source import State

_CODES = {"center": "offset", "center_z": "z", "dim": "size", "rot": "rotation"}


class CenterHead(Head):
    def __init__(self, module: Any, _: Any) -> None:
        super().__init__(module)
        self.post = module.model_cfg.POST_PROCESSING
        weights, codes = self.iou_weights(), dict(_CODES)
        if "vel" in module.separate_head_cfg.HEAD_ORDER:
            codes["vel"] = "velocity"
        if weights is not None:
            codes["iou"] = "iou"
        self.tasks: list[tuple[skt.CenterDecoder, str, dict[str, str]]] = []
        for task, labels in zip(module.heads_list, module.class_id_mapping_each_head, strict=True):
            decoder = skt.CenterDecoder(
                [module.feature_map_stride * float(size) for size in module.voxel_size[:2]],
                [float(low) for low in module.point_cloud_range[:2]],
                top_k=self.post.MAX_OBJ_PER_SAMPLE,
                score_threshold=self.post.SCORE_THRESH,
                labels=labels.tolist(),
                center_range=self.post.POST_CENTER_LIMIT_RANGE,
                iou_weights=weights,
            )
            names = {role: self.add_codes(getattr(task, name)) for name, role in codes.items()}
            self.tasks.append((decoder, self.add_scores(task.hm), names))

    def iou_weights(self) -> list[float] | None:
        has_iou = "iou" in self.module.separate_head_cfg.HEAD_DICT
        is_used = has_iou and self.post.get("USE_IOU_TO_RECTIFY_SCORE")
        return list(self.post.IOU_RECTIFIER) if is_used else None

    def features(self, state: State) -> Any:
        return self.module.shared_conv(state["spatial_features_2d"])

    def forward(self, state: State) -> State:
        x = self.features(state)
        return {name: layer(x) for name, layer in (self.scores | self.codes).items()}

    def decode(self, raw: State) -> skt.Detections:
        return self.suppress(
            [
                decoder(raw[scores], **{role: raw[name] for role, name in codes.items()})
                for decoder, scores, codes in self.tasks
            ]
        )

    def suppress(self, tasks: list[skt.Detections]) -> skt.Detections:
        config = self.post.NMS_CONFIG
        if config.NMS_TYPE == "class_specific_nms":
            if (threshold := config.get("SCORE_THRESH")) is not None:
                tasks = [*map(skt.BoxFilter(score_threshold=threshold, strict=True), tasks)]
            # OpenPCDet makes no use of NMS_POST_MAXSIZE here.
            nms = skt.BoxNMS(config.NMS_THRESH, per_class=True, pre_limit=config.NMS_PRE_MAXSIZE)
        else:
            nms = nms_of(config, per_class=False)
        kept: skt.Detections = skt.BoxFilter()(*map(nms, tasks)) if tasks[1:] else nms(*tasks)
        return kept


class VoxelNeXtHead(CenterHead):
    def iou_weights(self) -> list[float] | None:
        return list(self.module.rectifier) if self.module.iou_branch else None

    def features(self, state: State) -> Any:
        return state["encoded_spconv_tensor"]

    def suppress(self, tasks: list[skt.Detections]) -> skt.Detections:
        if not self.module.iou_branch:
            return super().suppress(tasks)
        kept: skt.Detections = nms_of(self.post.NMS_CONFIG, per_class=True)(*tasks)
        return kept
