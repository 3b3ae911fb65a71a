"""The mask function that Transformers calls. It builds nothing of size tokens x tokens."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers import masking_utils

import skerry as sk
from skerry.torch._bridge import untraced
from skerry.transformers._lazy_mask import Mask, Origin
from skerry.transformers._mask_functions import documents, evaluated, reach
from skerry.transformers._patterns import ANY, band, band_limits, edges, from_edges, whole
from skerry.transformers._users_pattern import UsersPattern, with_function, with_positions


def _as_one(patterns: list[sk.Pattern], keys: Tensor | None) -> tuple[list[sk.Pattern], Tensor]:
    """With one query, each item's pattern is a mask of keys, so one call can serve all items."""
    seen = torch.zeros(len(patterns), patterns[0].shape[1], dtype=torch.bool, device="cpu")
    for row, pattern in zip(seen, patterns, strict=True):
        row[edges(pattern)[1]] = True
    j = seen.any(0).nonzero()[:, 0]
    union = from_edges(torch.zeros_like(j), j, *patterns[0].shape)
    return [union], seen if keys is None else keys & seen.to(keys.device)


def _blind_in_band(starts: Tensor, ends: Tensor, mask: Mask) -> Tensor | None:
    if mask.keys is not None:
        keys_before = torch.nn.functional.pad(mask.keys.cumsum(1), (1, 0))
        starts, ends = keys_before[:, starts], keys_before[:, ends]
    blind = (starts == ends).view(-1, 1, mask.shape[2], 1)
    return blind.to(mask.device) if blind.any() else None


@untraced
def make_mask(
    pattern: UsersPattern | None,
    *,
    batch_size: int,
    q_length: int,
    kv_length: int,
    q_offset: Any = 0,
    kv_offset: Any = 0,
    mask_function: Any = masking_utils.causal_mask_function,
    attention_mask: Tensor | None = None,
    allow_is_bidirectional_skip: bool = False,
    use_vmap: bool = False,
    dtype: torch.dtype = torch.float32,
    device: Any = "cpu",
    config: Any = None,
    **_: Any,
) -> Mask | None:
    rows = range(int(q_offset), int(q_offset) + q_length)
    columns = range(int(kv_offset), int(kv_offset) + kv_length)
    keys = masking_utils.prepare_padding_mask(attention_mask, kv_length, columns.start)
    if keys is not None:
        keys = keys[:, columns.start : columns.stop].bool()
        keys = None if keys.all() else keys
    sizes, how = (batch_size, rows, columns), {"use_vmap": use_vmap, "device": device}
    sides, has_pattern = reach(mask_function), pattern is not None
    if sides == (ANY, ANY) and getattr(config, "is_decoder", False):  # So it is cross-attention.
        pattern = None if getattr(config, "is_causal", True) else pattern
    if pattern is not None:
        patterns = with_function(pattern, mask_function, attention_mask, *sizes, **how)
    elif sides == (ANY, ANY):
        if allow_is_bidirectional_skip and keys is None and not has_pattern:
            return None
        patterns = [whole(q_length, kv_length)]
    elif sides:
        patterns = [band(rows, columns, *sides)]
    else:
        patterns = evaluated(mask_function, *sizes, **how)
    if len(patterns) > 1 and q_length == 1:
        patterns, keys = _as_one(patterns, keys)
    mask = Mask(patterns, keys, batch_size, Origin(has_pattern), dtype=dtype, device=device)
    if pattern is None and sides:
        mask.blind_rows = _blind_in_band(*band_limits(rows, columns, *sides), mask)
    is_plain = attention_mask is None and rows == columns
    if pattern is not None and is_plain and documents(mask_function) is None:
        mask.for_positions = partial(with_positions, pattern, mask_function, batch_size, **how)
    return mask
