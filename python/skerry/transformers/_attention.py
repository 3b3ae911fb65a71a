"""The attention function that Transformers calls."""

import warnings
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from transformers.utils.generic import TransformersKwargs

from skerry.torch._bridge import untraced
from skerry.transformers._code import eager_function
from skerry.transformers._formula import attention
from skerry.transformers._lazy_mask import Mask
from skerry.transformers._masks import make_mask
from skerry.transformers._probe import TERMS, difference
from skerry.transformers._users_pattern import UsersPattern, with_tensor

# Transformers hands these to every attention function. The mask already says what they say.
_PASSED_ALONG = {*TransformersKwargs.__annotations__, "sliding_window", "use_cache", "return_dict"}

_differences: weakref.WeakKeyDictionary[nn.Module, dict[Any, str | None]]
_differences = weakref.WeakKeyDictionary()


def _is_served(
    own: Callable[..., Any], layer: nn.Module, tensors: Any, has_mask: bool, given: dict[str, Any]
) -> bool:
    known = _differences.setdefault(layer, {})
    arguments = [(name, x if isinstance(x, bool) else type(x)) for name, x in given.items()]
    kind = own, has_mask, layer.training, *arguments
    if kind not in known:
        known[kind] = difference(own, layer, tensors, has_mask, given)
        if known[kind]:
            warnings.warn(
                f"skerry.transformers: {type(layer).__name__} runs as under 'eager', since its "
                f"attention function {known[kind]}",
                stacklevel=1,
            )
    return not known[kind]


def _implied_mask(
    layer: nn.Module, query: Tensor, key: Tensor, mask: Tensor | None, given: dict[str, Any]
) -> Tensor | None:
    """A layer without an attention function of its own means what `sdpa` would do."""
    unknown = given.keys() - {*TERMS, "dropout", "is_causal", *_PASSED_ALONG}
    if mask is None:
        unknown |= given.keys() & {"sliding_window", "cu_seq_lens_q"}
    if given.get("output_attentions"):
        unknown.add("output_attentions")
    if unknown:
        raise ValueError(
            f"skerry.transformers: {type(layer).__name__} passes {', '.join(sorted(unknown))}, "
            "which Skerry cannot apply, and has no eager attention function that could"
        )
    rows, columns = query.shape[2], key.shape[2]
    if mask is None and rows > 1 and given.get("is_causal", getattr(layer, "is_causal", True)):
        sizes: Any = {"batch_size": len(query), "q_length": rows, "kv_length": columns}
        return make_mask(None, **sizes, dtype=query.dtype, device=query.device)
    return mask


def _additive(mask: Tensor | None, dtype: torch.dtype) -> Tensor | None:
    """A mask as `eager` takes it. In one of bools, as `sdpa` takes it, true keeps."""
    if mask is None or mask.dtype != torch.bool:
        return mask.plain() if isinstance(mask, Mask) else mask
    return torch.zeros_like(mask, dtype=dtype).masked_fill(~mask, torch.finfo(dtype).min)


def _find_documents(mask: Mask, positions: Tensor | None) -> None:
    """Transformers looks for packed documents only without a cache, yet makes one by default."""
    for_positions, mask.for_positions = mask.for_positions, None
    if for_positions is None or positions is None or positions.shape[1:] != mask.shape[3:]:
        return
    if (positions[:, 1:] == 0).any():
        mask.patterns = for_positions(positions)


@untraced
def attend(
    pattern: UsersPattern | None,
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None = None,
    *,
    own_attention: Callable[..., Any] | None = None,
    **kwargs: Any,
) -> Any:
    """[batch, tokens, heads, width], and weights if they are asked for.

    `own_attention` is what the layer calls under "eager". It defines the result, and computes it
    where Skerry cannot.
    """
    own, mask = own_attention or eager_function(module.__class__), attention_mask
    given = {name: x for name, x in kwargs.items() if x is not None}
    if own is None:
        mask = _implied_mask(module, query, key, mask, given)
    if pattern is not None and not (isinstance(mask, Mask) and mask.origin.has_users_pattern):
        mask = with_tensor(pattern, mask, query, key.shape[2])
    if isinstance(mask, Mask):
        _find_documents(mask, given.get("position_ids"))
    if own is not None and (
        given.get("output_attentions")
        or not _is_served(own, module, (query, key, value), mask is not None, kwargs)
    ):
        return own(module, query, key, value, _additive(mask, query.dtype), **kwargs)
    terms = {name: given[name] for name in TERMS if name in given}
    dropout = given.get("dropout", 0.0) if module.training else 0.0
    return attention(query, key, value, mask, dropout, **terms), None
