"""Builds a segmentor from its config, records it, and compares the network with it."""

import functools
import gc
import importlib
import re
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

import skerry as sk
import skerry.torch as skt
from skerry.convert._checkout import explaining, find_checkout
from skerry.convert._checkpoint import load_checkpoint
from skerry.convert._pointcept import oacnn, transformers
from skerry.convert._pointcept.pipeline import Pipeline
from skerry.convert._source import Points, UnconvertibleError, rule_for
from skerry.scans._errors import naming
from skerry.scans._read import Columns, read_points
from skerry.torch._bridge import to_torch
from skerry.torch._conv import forget_packed_weights

_SEGMENTORS = ("DefaultSegmentor", "DefaultSegmentorV2")

# The points on which the network is compared with the model. The first are also recorded.
_SAMPLE_SIZES = (4_000, 12_000)
_SPREAD_ERROR = 2e-3  # Of the scores' spread about their classes' means.
_BLOCK_MARGIN = 2.0  # The metres that a block of a large scan sees around itself.


def is_its_config(config: Path) -> bool:
    folders = config.absolute().parents
    owners = (name for at in folders for name in ("pointcept", "mmdet3d") if (at / name).is_dir())
    return bool(re.search(rb"""["']\w*Segmentor|semseg-""", config.read_bytes())) or (
        next(owners, None) == "pointcept"
    )


class InFloat32(TorchFunctionMode):
    """The models round to half precision before attention, which would hide a small difference."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, halves = getattr(func, "__name__", ""), (torch.float16, torch.bfloat16)
        if name in ("half", "bfloat16") or (name == "to" and args[1:] and args[1] in halves):
            return args[0]
        return func(*args, **(kwargs or {}))


def build(config: Path, drop_ins: list[str] | None = None) -> tuple[nn.Module, Pipeline, list[str]]:
    """The model in eval mode, with its curves in the order in which they are listed."""
    sk.install(drop_ins)
    with explaining(str(config)):
        find_checkout(config, "pointcept")
        own = importlib.import_module("pointcept.utils.config").Config.fromfile(str(config))
        if "model" not in own or "data" not in own:
            raise ValueError("it is not the config of a model: it needs 'model' and 'data'")
        if own.model.type not in _SEGMENTORS:
            raise UnconvertibleError(
                own.model.type, f"there are rules for {', '.join(_SEGMENTORS)}"
            )
        pipeline = Pipeline(own)
        model = importlib.import_module("pointcept.models").build_model(own.model)
    for module in model.modules():
        if getattr(module, "shuffle_orders", False):
            module.shuffle_orders = False
            if not any("curves" in note for note in pipeline.notes):
                pipeline.notes.append(
                    "The model shuffles its curves. The network takes them as listed."
                )
    return model.eval(), pipeline, [*map(str, own.data.get("names") or ())]


def _samples(points: Points) -> list[Points]:
    """The points nearest to the middle of the scan, and then more of them, turned."""
    nearest = np.abs(points[:, :2] - np.median(points[:, :2], 0)).max(1).argsort(kind="stable")
    few, more = (points[np.sort(nearest[:size])] for size in _SAMPLE_SIZES)
    cos, sin = np.cos(0.5), np.sin(0.5)
    more[:, :2] = more[:, :2] @ np.array([[cos, sin], [-sin, cos]])
    return [few, more]


def _apply_rules(model: Any) -> None:
    rules: dict[str, Any] = {}
    if rule_for(model.backbone, transformers.BACKBONES):
        rules = transformers.RULES
        transformers.fold_linears(model)
    elif rule_for(model.backbone, {"OACNNs": True}):
        rules = oacnn.RULES
    for module in model.modules():
        if rule := rule_for(module, rules):
            vars(module)["forward"] = functools.partial(rule, module)


def _is_local(network: sk.Network) -> bool:
    try:
        return bool(network.reach)
    except ValueError:
        return False


def _in_order_of_cells(cells: Tensor, *rows: Tensor) -> list[Tensor]:
    order = torch.from_numpy(np.lexsort(cells.numpy().T))
    return [own[order].double() for own in (cells, *rows)]


def _compare(network: sk.Network, points: Points, given: dict[str, Tensor], scores: Tensor) -> None:
    voxels = network.voxelize(points)
    made = (voxels.coords, voxels.features, network(voxels.features, voxels.coords)["seg_logits"])
    coords, *rows = map(to_torch, made)
    cells, features, own = _in_order_of_cells(coords[:, 1:], *rows)
    right_cells, right_features, right = _in_order_of_cells(
        given["grid_coord"], given["feat"], scores
    )
    if not (torch.equal(cells, right_cells) and features.allclose(right_features, 1e-5, 1e-5)):
        raise ValueError(
            "the network's voxels are not the model's: one of the config's transforms does not do "
            "what Skerry's rule for it does"
        )
    if not right.isfinite().all():
        raise ValueError("on the example, the model's own scores are not finite")
    error, spread = torch.dist(own, right), torch.dist(right, right.mean(0))
    if not error <= _SPREAD_ERROR * spread + 2e-5 * right.norm():
        raise ValueError(
            f"the network is not the model: its scores differ by {error / spread:.2g} of their "
            "spread. A class of the backbone does not do what Skerry's rule for it does"
        )


@torch.no_grad()
def convert(
    config: Path, checkpoint: Path, example: Path, trust: bool, columns: Columns
) -> tuple[sk.Network, list[str]]:
    model, pipeline, classes = build(config)
    points = read_points(example, pipeline.columns, columns=columns)
    points = points[np.isfinite(points).all(1)]
    with naming(example):
        if not len(points):
            raise ValueError("it has no finite point")
        pipeline.fit_units(points)
    with naming(checkpoint):
        load_checkpoint(model, checkpoint, trust)
    samples = _samples(points)
    with explaining("the model itself fails on the example"), InFloat32():
        inputs = [*map(pipeline.input_for, samples)]
        expected = [model(dict(given))["seg_logits"] for given in inputs]
    forget_packed_weights()  # Each copy of the weights takes hundreds of megabytes.
    sk.find_device("cpu").pool.trim()
    _apply_rules(model)
    with explaining(f"backbone ({type(model.backbone).__name__}) cannot be converted"):
        network = skt.export(model, dict(inputs[0]), outputs=["seg_logits"])
    del model
    gc.collect()  # The model and its records have cycles.
    settings = pipeline.scan_settings()
    if not _is_local(network):
        settings["block_margin"] = round(_BLOCK_MARGIN / settings["voxel_size"][0])
    network = network.with_scan(**settings, classes=classes)
    for sample, given, scores in zip(samples, inputs, expected, strict=True):
        _compare(network, sample, given, scores)
    return network, pipeline.notes
