"""Builds a model with no dataset on disk, and gives each of its modules a rule or follows it."""

import contextlib
import functools
import importlib
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

import skerry.torch as skt
from skerry.convert._checkout import find_checkout
from skerry.convert._mmdet3d.heads import HEADS, Head
from skerry.convert._mmdet3d.pipeline import Pipeline
from skerry.convert._mmdet3d.voxels import ENCODERS, scatter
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

_STAGES = ("voxel_encoder", "middle_encoder", "backbone", "neck", "bbox_head")


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The project warns of its own deprecations, whatever the config."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def load(config: Path) -> Source:
    find_checkout(config, "mmdet3d")
    with _quietly():
        engine = importlib.import_module("mmengine")
        # A registry would hide a missing package behind "is not in the registry".
        for name in ("mmdet3d.models", "mmdet3d.datasets"):
            importlib.import_module(name)
        own = engine.Config.fromfile(str(config))
        if "model" not in own:
            raise ValueError("it is not the config of a model: it has no 'model'")
        engine.init_default_scope(own.get("default_scope") or "mmdet3d")
        return MMDetection3D(own)


class MMDetection3D(Source):
    model: Any

    def __init__(self, config: Any) -> None:
        self._prefix = self._prefix_in(config.model)
        self.pipeline = Pipeline(config)
        self.notes, self.scores, self.codes = self.pipeline.notes, {}, {}
        config.model.train_cfg = None
        self.model = importlib.import_module("mmdet3d.registry").MODELS.build(config.model)
        self.trunk = [own for own in map(self._module, _STAGES[:-1]) if own is not None]
        self.head: Head | None = None
        self.scan = self.pipeline.settings | self._voxel_settings()

    @staticmethod
    def _prefix_in(model: Any) -> str:
        """Asked before it is built, since a camera branch may download weights."""
        name = getattr(model.type, "__name__", str(model.type))
        if model.get("img_backbone"):
            raise UnconvertibleError(name, "it reads camera images")
        prefix = "pts_" if "pts_voxel_encoder" in model else ""
        if f"{prefix}voxel_encoder" not in model:
            raise UnconvertibleError(name, "it has no voxel_encoder, and a network works on voxels")
        if not model.get(f"{prefix}bbox_head") or model.get("roi_head"):
            raise UnconvertibleError(name, "only one-stage detectors convert")
        return prefix

    def _module(self, stage: str) -> Any:
        return getattr(self.model, self._prefix + stage, None)

    def _voxel_settings(self) -> dict[str, Any]:
        preprocessor, module = self.model.data_preprocessor, self._module("voxel_encoder")
        if not getattr(preprocessor, "voxel", False) or preprocessor.voxel_type not in (
            "hard",
            "dynamic",
        ):
            raise UnconvertibleError("data_preprocessor", "its voxel_type must be hard or dynamic")
        layer = preprocessor.voxel_layer
        try:
            if (kind := rule_for(module, ENCODERS)) is None:
                raise ValueError(f"there are rules for {', '.join(ENCODERS)}")
            self.encoder = kind(module, self.pipeline.settings["fields"], layer)
        except ValueError as error:
            title = f"{self._prefix}voxel_encoder ({type(module).__name__})"
            raise UnconvertibleError(title, str(error)) from error
        settings = {
            "voxel_size": [float(size) for size in layer.voxel_size],
            "bounds": [float(limit) for limit in layer.point_cloud_range],
            "fields": self.encoder.fields,
            "rows": self.encoder.rows,
            "axes": "zyx",
        }
        if preprocessor.voxel_type == "hard":
            settings["max_points_per_voxel"] = layer.max_num_points
            settings["max_voxels"] = layer.max_voxels[1]
        return settings

    def run(self, points: Points) -> Found:
        with _quietly(), self.head.observed() if self.head else contextlib.nullcontext():
            found = self.model.test_step(self.pipeline.batch_of(points))[0].pred_instances_3d
        boxes = found.bboxes_3d
        centred = torch.cat([boxes.gravity_center, boxes.tensor[:, 3:]], 1)
        return Found(centred, found.scores_3d, found.labels_3d.long())

    def parts(self) -> list[Part]:
        encoder, middle, backbone, neck, head = (self._prefix + stage for stage in _STAGES)
        parts = [Part(encoder, self._encode, has_rule=True)]
        if rule := rule_for(self._module("middle_encoder"), {"PointPillarsScatter": scatter}):
            call = functools.partial(rule, self._module("middle_encoder"))
            parts.append(Part(middle, call, has_rule=True))
        else:
            parts.append(Part(middle, self._middle))
        parts.append(Part(backbone, functools.partial(self._follow, "backbone")))
        if self._module("neck") is not None:
            parts.append(Part(neck, functools.partial(self._follow, "neck")))
        return [*parts, self._head(head)]

    def _encode(self, state: State) -> State:
        """The middle encoder's grid may be larger than the voxels'."""
        middle, shape = self._module("middle_encoder"), state["shape"]
        if hasattr(middle, "sparse_shape"):
            shape = list(middle.sparse_shape)
        elif hasattr(middle, "output_shape"):
            shape = [shape[0], *middle.output_shape]
        voxels, cells = self.encoder.forward(state["features"], state["coords"], shape)
        return {"voxels": voxels, "cells": cells, "shape": shape}

    def _middle(self, state: State) -> State:
        return {"middle": self._module("middle_encoder")(state["voxels"], state["cells"], 1)}

    def _follow(self, stage: str, state: State) -> State:
        (given,) = state.values()
        return {stage: self._module(stage)(given)}

    def _head(self, name: str) -> Part:
        module = self._module("bbox_head")
        if (kind := rule_for(module, HEADS)) is None:
            return refused(name, f"there are rules for {', '.join(HEADS)}")
        try:
            self.head = head = kind(module, name)
        except ValueError as error:
            return refused(name, str(error))
        count = (
            module.num_classes if isinstance(module.num_classes, int) else sum(module.num_classes)
        )
        if count > len(self.scan["classes"]):
            return refused(
                name, f"it has {count} classes, but the config names {self.scan['classes']}"
            )
        self.scores, self.codes, self.trunk = head.scores, head.codes, self.trunk + head.trunk
        return Part(name, lambda state: head.forward(*state.values()), has_rule=True)

    def decode(self, raw: State) -> skt.Detections:
        assert self.head
        return self.head.decode(raw)
