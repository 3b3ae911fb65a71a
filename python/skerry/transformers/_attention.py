"""The attention function that Transformers calls."""

from typing import Any

import torch
from torch import Tensor, nn

from skerry.torch import sparse_attention
from skerry.torch._bridge import untraced
from skerry.transformers._masks import ANY, Mask, band

_UNSUPPORTED = ("softcap", "s_aux", "head_mask")


@untraced
def attend(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    position_bias: Tensor | None = None,
    **kwargs: Any,
) -> tuple[Tensor, None]:
    """[batch, tokens, heads, width], and no weights."""
    for name in _UNSUPPORTED:
        if kwargs.get(name) is not None:
            raise ValueError(f"skerry.transformers: {name} is not supported: use 'eager'")
    rows, columns = query.shape[2], key.shape[2]
    options: dict[str, Any] = {"scale": scaling, "dropout": dropout}
    if isinstance(attention_mask, Mask) and position_bias is None:
        patterns, options["key_mask"] = attention_mask.patterns, attention_mask.keys
    else:
        is_causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
        hides_future = is_causal and attention_mask is None and rows > 1
        if hides_future and position_bias is not None:
            attention_mask = query.new_ones(rows, columns, dtype=torch.bool).tril()
        is_triangle = hides_future and position_bias is None
        patterns = [band(range(rows), range(columns), ANY, 0 if is_triangle else ANY)]
        options |= _dense_options(attention_mask, position_bias, query, columns)
    if len(patterns) == 1:
        out = sparse_attention(query, key, value, patterns[0], **options)
    else:
        keys = options.pop("key_mask")
        out = torch.cat(
            [
                sparse_attention(
                    query[item, None],
                    key[item, None],
                    value[item, None],
                    pattern,
                    key_mask=None if keys is None else keys[item],
                    **options,
                )
                for item, pattern in enumerate(patterns)
            ]
        )
    return out.transpose(1, 2).contiguous(), None


def _dense_options(
    mask: Tensor | None, bias: Tensor | None, query: Tensor, columns: int
) -> dict[str, Tensor]:
    """For a model or a caller that has built rows x columns already."""
    options = {}
    if mask is not None and mask.dtype == torch.bool:
        options["attn_mask"] = mask[..., :columns]
    elif mask is not None:
        bias = mask[..., :columns] if bias is None else bias + mask[..., :columns]
    if bias is not None:
        full = bias.expand(*bias.shape[:-2], query.shape[2], columns)
        options["bias"] = full.flatten(-2).to(torch.promote_types(query.dtype, torch.float32))
    return options
