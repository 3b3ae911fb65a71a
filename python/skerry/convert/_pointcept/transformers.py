"""Rules for the parts of PTv3, its Sonata form and LitePT that compute with coordinates.

Blocks keep their own Python. Their `Point` has features and a sparse tensor, and no orders.
"""

import dataclasses
import importlib
import itertools
from typing import Any

import torch
from torch import Tensor, nn

import skerry.spconv.pytorch as spconv
import skerry.torch as skt
from skerry.convert._source import UnconvertibleError, rule_for
from skerry.pointrope import frequencies_of


@dataclasses.dataclass
class Level:
    orders: list[str]
    finest: Any = None  # The level whose extent gives the curves' depth, if it is another.
    shift: int = 0
    patch_size: int = 0  # That of the level's first block, whose patches the later ones reuse.


def _point(x: spconv.SparseConvTensor, level: Level) -> Any:
    point = importlib.import_module("pointcept.models.utils.structure").Point()
    point.feat, point.sparse_conv_feat, point.level = x.features, x, level
    return point


def _backbone(module: Any, given: dict[str, Tensor]) -> Any:
    cells, counts = given["grid_coord"], given["offset"].diff(prepend=given["offset"].new_zeros(1))
    coords = torch.cat([torch.repeat_interleave(counts)[:, None], cells], 1).int()
    x = spconv.SparseConvTensor(given["feat"], coords, (cells.amax(0) + 1).tolist(), len(counts))
    point = module.enc(module.embedding(_point(x, Level([*module.order]))))
    is_encoder = getattr(module, "enc_mode", False) or getattr(module, "cls_mode", False)
    return point if is_encoder else module.dec(point)


def _segmentor(module: Any, given: dict[str, Tensor]) -> dict[str, Tensor]:
    """An encoder's levels are all taken back to the finest."""
    point = module.backbone(given)
    while "pooling_parent" in point:
        point, coarse = point.pooling_parent, point.merged.take(point.feat)
        point.feat = torch.cat([point.feat, coarse], 1)
    return {"seg_logits": module.seg_head(point.feat)}


def _attention(module: Any, point: Any) -> Any:
    if getattr(module, "enable_rpe", False):
        raise UnconvertibleError("enable_rpe", "attention has no step for relative positions")
    level, shrinks = point.level, not getattr(module, "enable_flash", True)
    level.patch_size = level.patch_size or (module.patch_size_max if shrinks else module.patch_size)
    rope, width = getattr(module, "rope", None), module.channels // module.num_heads
    attended = skt.patch_attention(
        point.sparse_conv_feat.replace_feature(module.qkv(point.feat)),
        module.num_heads,
        patch_size=level.patch_size,
        order=level.orders[module.order_index],
        scale=module.scale,
        shrinks=shrinks,
        frequencies=() if rope is None else frequencies_of(width, rope.base, rope.F0).tolist(),
        finest=level.finest,
        shift=level.shift,
    )
    point.feat = module.proj(attended)
    return point


def _pooling(module: Any, parent: Any) -> Any:
    x, level = parent.sparse_conv_feat, Level(parent.level.orders)
    merged = skt.merge_sites(x, cell=module.stride)
    if rule_for(module, {"SerializedPooling": True}):  # It cuts the finest level's codes short.
        level.finest = x if parent.level.finest is None else parent.level.finest
        level.shift = parent.level.shift + (module.stride - 1).bit_length()
    features = merged.pool(module.proj(parent.feat), module.reduce)
    point = _point(
        spconv.SparseConvTensor(features, merged.coords, merged.shape, x.batch_size), level
    )
    point.pooling_parent, point.merged = parent, merged
    for layer in (getattr(module, name, None) for name in ("norm", "act")):
        point = point if layer is None else layer(point)
    return point


def _unpooling(module: Any, point: Any) -> Any:
    parent = module.proj_skip(point.pop("pooling_parent"))
    parent.feat = parent.feat + point.merged.take(module.proj(point).feat)
    # PTv3's next convolution reads features that lack this sum, and its weights count on that.
    if not rule_for(module, {"SerializedUnpooling": True}):
        parent.sparse_conv_feat = parent.sparse_conv_feat.replace_feature(parent.feat)
    return parent


BACKBONES = {"PointTransformerV3": _backbone, "LitePT": _backbone}
RULES = BACKBONES | {
    "DefaultSegmentorV2": _segmentor,
    "SerializedAttention": _attention,
    "PointROPEAttention": _attention,
    "SerializedPooling": _pooling,
    "GridPooling": _pooling,
    "SerializedUnpooling": _unpooling,
    "GridUnpooling": _unpooling,
}


def fold_linears(model: Any) -> None:
    """A convolution and the `Linear` after it are one convolution."""
    for chain in [own for own in model.modules() if rule_for(own, {"PointSequential": True})]:
        for (_, conv), (name, linear) in itertools.pairwise([*chain.named_children()]):
            is_pair = type(conv) is spconv.SubMConv3d and type(linear) is nn.Linear
            if not is_pair or linear.in_features != linear.out_features:
                continue
            if conv.bias is None or linear.bias is None:
                continue
            weight = linear.weight.double()
            conv.weight.copy_((weight @ conv.weight.double().flatten(1)).view_as(conv.weight))
            conv.bias.copy_(weight @ conv.bias.double() + linear.bias)
            chain.add_module(name, nn.Identity())
