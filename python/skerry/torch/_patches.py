"""Attention within patches along a space-filling curve, as in Point Transformer V3."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import skerry as sk
from skerry.torch._attention import sparse_attention
from skerry.torch._bridge import placed_like, untraced
from skerry.torch._export import hooks
from skerry.torch._points import serialize
from skerry.torch._pool import take_rows


def patch_attention(
    qkv: Any,
    heads: int,
    *,
    patch_size: int = 1024,
    order: str = "z",
    scale: float | None = None,
    shrinks: bool = False,
    frequencies: Sequence[float] = (),
    finest: Any = None,
    shift: int = 0,
) -> Tensor:
    """Each site attends to its patch of `patch_size` sites along the curve `order`.

    `qkv` is a `SparseConvTensor` whose channels are all the queries' heads, then the keys', then
    the values'. A batch item's last patch takes the keys that it lacks from the one before. If it
    `shrinks`, no patch is longer than the smallest item. `frequencies` rotate queries and keys by
    their coordinates, as PointROPE does. The curve has the depth that `serialize` gives the sites
    of `finest`, or by default these, less `shift`.
    """
    channels = qkv.features.shape[1]
    if min(heads, patch_size) < 1 or channels % (3 * heads) or len(qkv.spatial_shape) != 3:
        raise ValueError(
            "patch_attention: it needs 3 axes, a positive patch_size and channels for 3 x heads, "
            f"got {len(qkv.spatial_shape)}, {patch_size}, and {channels} for {heads} heads"
        )
    width = channels // (3 * heads)
    if len(frequencies) not in (0, width / 6):
        raise ValueError(
            f"patch_attention: heads of {width} take no {len(frequencies)} frequencies"
        )
    fields = {
        "heads": heads,
        "patch": patch_size,
        "scale": width**-0.5 if scale is None else float(scale),
        "shrinks": bool(shrinks),
    }
    curve = {"order": order, "shift": shift}
    return _attend(
        qkv, qkv if finest is None else finest, curve, fields, [*map(float, frequencies)]
    )


def rotated(heads: Tensor, places: Tensor, frequencies: Tensor) -> Tensor:
    """`heads` is [..., heads, width], with a third of each for each of `places`, [..., 3]."""
    angles = (places[..., None] * frequencies)[..., None, :, :]
    cos, sin = angles.cos(), angles.sin()
    u, v = heads.unflatten(-1, (3, 2, -1)).unbind(-2)  # type: ignore[no-untyped-call]
    return torch.stack([u * cos - v * sin, v * cos + u * sin], -2).flatten(-3).to(heads.dtype)


def _patches(items: Tensor, size: int, shrinks: bool) -> sk.Pattern:
    _, own, counts = torch.unique_consecutive(items, return_inverse=True, return_counts=True)
    size = min(size, int(counts.min())) if shrinks else size
    end = counts.cumsum(0)[own]
    start = end - counts[own]
    places = torch.arange(len(items), device=items.device) - start
    end = end.minimum(start + (places // size + 1) * size)
    with placed_like(items):
        return sk.Pattern.from_ranges(start.maximum(end - size), end, len(items))


@untraced
@hooks.with_rule
def _attend(
    qkv: Any, finest: Any, curve: dict[str, Any], fields: dict[str, Any], frequencies: list[float]
) -> Tensor:
    features, coords = qkv.features, qkv.indices
    if not len(coords):
        return features.new_zeros(0, features.shape[1] // 3)  # type: ignore[no-any-return]
    depth = max((int(finest.indices[:, 1:].max()) + 1).bit_length() - curve["shift"], 0)
    order = serialize(coords, curve["order"], depth).argsort(stable=True)
    q, k, v = take_rows(features, order).view(len(order), 3, fields["heads"], -1).unbind(1)
    if frequencies:
        table = torch.tensor(frequencies, dtype=torch.float32, device=coords.device)
        q, k = (rotated(own, coords[order, 1:], table) for own in (q, k))
    pattern = _patches(coords[order, 0], fields["patch"], fields["shrinks"])
    q, k, v = (own.transpose(0, 1)[None] for own in (q, k, v))
    out = sparse_attention(q, k, v, pattern, fields["scale"])
    return take_rows(out[0].transpose(0, 1).flatten(1), order.argsort())
