"""Builds a model with no dataset on disk, and gives each of its modules a rule or follows it."""

import functools
import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import skerry.torch as skt
from skerry.convert._openpcdet import data
from skerry.convert._openpcdet.anchor_heads import AnchorHeadMulti, AnchorHeadSingle
from skerry.convert._openpcdet.center_heads import CenterHead, VoxelNeXtHead
from skerry.convert._openpcdet.config import read_config
from skerry.convert._openpcdet.head import Head
from skerry.convert._openpcdet.voxels import ENCODERS, RULES
from skerry.convert._source import (
    Found,
    Part,
    Points,
    Source,
    State,
    UnconvertibleError,
    refused,
    rule_for,
)

_HEADS: dict[str, Callable[[Any, Any], Head]] = {
    kind.__name__: kind for kind in (AnchorHeadSingle, AnchorHeadMulti, CenterHead, VoxelNeXtHead)
}
_SECOND_STAGE = ("pfe", "point_head", "roi_head")


def load(config: Path) -> Source:
    return OpenPCDet(read_config(config))


class OpenPCDet(Source):
    model: Any

    def __init__(self, config: Any) -> None:
        self.config, self.scores, self.codes = config, {}, {}
        datasets, self.models = map(importlib.import_module, ("pcdet.datasets", "pcdet.models"))
        self._refuse_other_inputs()
        data.refuse_double_flip(config)
        self.notes = data.stop_shuffling(config.DATA_CONFIG) + data.loader_notes(config.DATA_CONFIG)
        self.dataset = datasets.DatasetTemplate(
            config.DATA_CONFIG, config.CLASS_NAMES, training=False, root_path=Path()
        )
        self.model = self.models.build_network(config.MODEL, len(config.CLASS_NAMES), self.dataset)
        shared = getattr(self.model.dense_head, "shared_conv", None)
        self.trunk = self.model.module_list[:-1] + [shared] * (shared is not None)
        if (encoder := rule_for(self.model.vfe, ENCODERS)) is None:
            raise UnconvertibleError(
                f"vfe ({type(self.model.vfe).__name__})",
                f"there are rules for {', '.join(ENCODERS)}",
            )
        self.encoder = encoder
        self.scan = data.scan_settings(config.DATA_CONFIG, self.dataset, encoder.is_dynamic)
        fields = encoder.fields(self.model.vfe, self.scan["fields"])
        self.scan |= {"fields": fields, "rows": encoder.rows, "axes": encoder.axes}

    def _refuse_other_inputs(self) -> None:
        """Before it is built, since such a model may download weights."""
        model = self.config.MODEL
        if "VFE" not in model:
            raise UnconvertibleError(model.NAME, "it has no VFE, and a network works on voxels")
        if "IMAGE_BACKBONE" in model or model.VFE.NAME == "ImageVFE":
            raise UnconvertibleError(model.NAME, "it reads camera images")

    def run(self, points: Points) -> Found:
        batch = self.dataset.collate_batch([self.dataset.prepare_data({"points": points})])
        self.models.load_data_to_gpu(batch)
        found = self.model(batch)[0][0]
        # The head keeps its outputs for a loss.
        getattr(self.model.dense_head, "forward_ret_dict", {}).clear()
        return Found(found["pred_boxes"], found["pred_scores"], found["pred_labels"] - 1)

    def parts(self) -> list[Part]:
        names = {module: name for name, module in self.model.named_children()}
        return [self._part(names[module], module) for module in self.model.module_list]

    def _part(self, name: str, module: Any) -> Part:
        if name in _SECOND_STAGE:
            return refused(name, "only one-stage detectors convert")
        if name == "vfe":
            shape = getattr(self.model.backbone_3d, "sparse_shape", None)
            grid = None if shape is None else [int(size) for size in shape]
            return Part(name, functools.partial(self.encoder.forward, module, grid), has_rule=True)
        if name == "dense_head":
            return self._head(name, module)
        if rule := rule_for(module, RULES):
            return Part(name, functools.partial(rule, module), has_rule=True)
        return Part(name, module)

    def _head(self, name: str, module: Any) -> Part:
        if (kind := rule_for(module, _HEADS)) is None:
            return refused(name, f"there are rules for {', '.join(_HEADS)}")
        try:
            self.head = kind(module, self.config.MODEL.POST_PROCESSING)
        except (ValueError, AttributeError) as error:
            return refused(name, str(error))
        self.scores, self.codes = self.head.scores, self.head.codes
        return Part(name, self.head.forward, has_rule=True)

    def decode(self, raw: State) -> skt.Detections:
        return self.head.decode(raw)
