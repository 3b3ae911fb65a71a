"""Rules for the heads. Their layers are followed, and their settings give their decoding."""

import abc
import contextlib
import itertools
import math
from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn

import skerry.torch as skt
from skerry.convert._source import State, rule_for
from skerry.torch._export import hooks


def _require(part: object, base: str) -> None:
    if not rule_for(part, {base: True}):
        raise ValueError(f"there is a rule for {base}, and none for {type(part).__name__}")


class Head(abc.ABC):
    def __init__(self, module: Any, name: str) -> None:
        self.module, self.name = module, name
        self.scores: dict[str, nn.Module] = {}
        self.codes: dict[str, nn.Module] = {}
        self.trunk: list[nn.Module] = []

    def observed(self) -> contextlib.AbstractContextManager[None]:
        """Within it, the model's own run calls `scores` and `codes`."""
        return contextlib.nullcontext()

    @abc.abstractmethod
    def forward(self, levels: Any) -> State: ...

    @abc.abstractmethod
    def decode(self, raw: State) -> skt.Detections: ...


class Anchor3DHead(Head):
    """Its layers serve all levels of a pyramid, so each level's output gets its own module."""

    _LAYERS = ("conv_cls", "conv_reg", "conv_dir_cls")

    def __init__(self, module: Any, name: str) -> None:
        super().__init__(module, name)
        if not all(hasattr(module, layer) for layer in self._LAYERS):
            raise ValueError(f"there is a rule only for a head with {', '.join(self._LAYERS)}")
        if not module.use_sigmoid_cls:
            raise ValueError("there is a rule only for a loss_cls with use_sigmoid=True")
        _require(module.bbox_coder, "DeltaXYZWLHRBBoxCoder")
        self._levels = [
            [f"{name}.{layer}.{level}" for layer in self._LAYERS]
            for level in range(module.prior_generator.num_levels)
        ]
        for scores, *codes in self._levels:
            self.scores[scores] = nn.Identity()
            self.codes |= {own: nn.Identity() for own in codes}
        self._decoders: list[skt.AnchorDecoder] = []

    @contextlib.contextmanager
    def observed(self) -> Iterator[None]:
        taps = self.scores | self.codes
        with contextlib.ExitStack() as stack:
            for layer, names in zip(self._LAYERS, zip(*self._levels, strict=True), strict=True):

                def tap(_: Any, __: Any, result: Tensor, turn: Any = itertools.cycle(names)) -> Any:  # noqa: B008
                    return taps[next(turn)](result)

                stack.enter_context(getattr(self.module, layer).register_forward_hook(tap))
            yield

    def forward(self, levels: Any) -> State:
        outputs = itertools.chain(*zip(*self.module(levels), strict=True))
        raw = dict(zip(itertools.chain(*self._levels), outputs, strict=True))
        with hooks.recording(None):
            sizes = [tuple(raw[names[0]].shape[-2:]) for names in self._levels]
            grids = self.module.prior_generator.grid_anchors(sizes, device="cpu")
            self._decoders = list(map(self._decoder, grids, sizes))
        return raw

    def _decoder(self, anchors: Tensor, size: tuple[int, ...]) -> skt.AnchorDecoder:
        head, limit = self.module, self.module.test_cfg.get("nms_pre", -1)
        grid = anchors.reshape(*size, -1, head.box_code_size).clone()
        grid[..., 2] += grid[..., 5] / 2  # From their bottoms to their centres.
        return skt.AnchorDecoder.from_grid(
            grid,
            top_k=limit if limit > 0 else None,
            score_threshold=head.test_cfg.get("score_thr", 0),
            strict=True,
            classes="all",
            direction_offset=head.dir_offset,
            direction_limit_offset=head.dir_limit_offset,
        )

    def decode(self, raw: State) -> skt.Detections:
        config = self.module.test_cfg
        found = [
            decoder(*(raw[name] for name in names))
            for decoder, names in zip(self._decoders, self._levels, strict=True)
        ]
        mode = "bev" if config.use_rotate_nms else "axis_aligned"
        kept = skt.BoxNMS(config.nms_thr, mode=mode, per_class=True)(*found)
        best: skt.Detections = skt.BoxFilter(limit=config.max_num)(kept)
        return best


class CenterHead(Head):
    _BRANCHES = ("heatmap", "reg", "height", "dim", "rot", "vel")

    def __init__(self, module: Any, name: str) -> None:
        super().__init__(module, name)
        _require(module.bbox_coder, "CenterPointBBoxCoder")
        self.trunk = [module.shared_conv]
        self._tasks: list[dict[str, str]] = []
        for number, task in enumerate(module.task_heads):
            _require(task, "SeparateHead")
            branches = [branch for branch in self._BRANCHES if branch in task.heads]
            self._tasks.append({own: f"{name}.task_heads.{number}.{own}" for own in branches})
            for branch, own in self._tasks[-1].items():
                (self.scores if branch == "heatmap" else self.codes)[own] = getattr(task, branch)

    def forward(self, levels: Any) -> State:
        return {
            name: outputs[0][branch]
            for outputs, task in zip(self.module(levels), self._tasks, strict=True)
            for branch, name in task.items()
        }

    def decode(self, raw: State) -> skt.Detections:
        head, coder, found = self.module, self.module.bbox_coder, []
        for number, task in enumerate(self._tasks):
            first = sum(head.num_classes[:number])
            decoder = skt.CenterDecoder(
                [coder.out_size_factor * size for size in coder.voxel_size[:2]],
                list(coder.pc_range[:2]),
                top_k=coder.max_num,
                score_threshold=coder.score_threshold or None,
                labels=list(range(first, first + head.num_classes[number])),
                center_range=[float(limit) for limit in coder.post_center_range],
                sine_first=True,
                log_sizes=head.norm_bbox,
            )
            found.append(self._thinned(decoder(*(raw[name] for name in task.values())), number))
        joined: skt.Detections = skt.BoxFilter()(*found)
        return joined

    def _thinned(self, found: skt.Detections, task: int) -> Any:
        config = self.module.test_cfg
        limit = config["post_max_size"]
        if config["nms_type"] == "circle":
            # What the config calls a radius is compared with the square of a distance.
            radius = math.sqrt(config["min_radius"][task])
            return skt.BoxNMS(radius, mode="circle", post_limit=limit)(found)
        if config["score_threshold"] > 0:
            found = skt.BoxFilter(score_threshold=config["score_threshold"])(found)
        nms = skt.BoxNMS(config["nms_thr"], pre_limit=config["pre_max_size"], post_limit=limit)
        return skt.BoxFilter(center_range=config["post_center_limit_range"] or None)(nms(found))


HEADS: dict[str, type[Head]] = {"Anchor3DHead": Anchor3DHead, "CenterHead": CenterHead}
