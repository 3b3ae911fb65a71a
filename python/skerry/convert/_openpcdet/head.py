"""What the rules for all heads share."""

import abc
from typing import Any

from torch import nn

import skerry.torch as skt
from skerry.convert._source import State

_NMS_MODES = {"nms_gpu": "bev", "nms_normal_gpu": "axis_aligned"}


class Head(abc.ABC):
    """Calls a head's own layers, and decodes their results by its settings."""

    def __init__(self, module: Any) -> None:
        self.module = module
        self.scores: dict[str, nn.Module] = {}
        self.codes: dict[str, nn.Module] = {}
        self._names = {own: name for name, own in module.named_modules(prefix="dense_head")}

    def add_scores(self, layer: nn.Module) -> str:
        self.scores[self._names[layer]] = layer
        return str(self._names[layer])

    def add_codes(self, layer: nn.Module) -> str:
        self.codes[self._names[layer]] = layer
        return str(self._names[layer])

    @abc.abstractmethod
    def forward(self, state: State) -> State: ...

    @abc.abstractmethod
    def decode(self, raw: State) -> skt.Detections: ...


def nms_of(config: Any, per_class: bool) -> skt.BoxNMS:
    if config.NMS_TYPE not in _NMS_MODES:
        raise ValueError(f"there is no rule for its NMS_TYPE, {config.NMS_TYPE}")
    return skt.BoxNMS(
        config.NMS_THRESH,
        mode=_NMS_MODES[config.NMS_TYPE],
        per_class=per_class,
        pre_limit=config.NMS_PRE_MAXSIZE,
        post_limit=config.NMS_POST_MAXSIZE,
    )
