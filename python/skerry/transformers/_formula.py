"""Transformers' attention, with its bias, cap and sinks, on Skerry's kernels."""

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

import skerry as sk
from skerry.torch import sddmm, sparse_attention
from skerry.torch._bridge import sum_dtype
from skerry.transformers._lazy_mask import Mask
from skerry.transformers._patterns import edges, from_edges, whole


def _once_for_each(function: Callable[[sk.Pattern], Any]) -> Callable[[sk.Pattern], Any]:
    """All layers share a pattern, and so what is derived from it."""
    known: weakref.WeakKeyDictionary[sk.Pattern, Any] = weakref.WeakKeyDictionary()

    def cached(pattern: sk.Pattern) -> Any:
        if pattern not in known:
            with torch.inference_mode(False):  # A later call may need it for a gradient.
                known[pattern] = function(pattern)
        return known[pattern]

    return cached


@_once_for_each
def _places(pattern: sk.Pattern) -> Tensor:
    """Of the entries in a flattened matrix."""
    i, j = edges(pattern)
    return i * pattern.shape[1] + j


@_once_for_each
def _with_sink(pattern: sk.Pattern) -> sk.Pattern:
    """Each row gains an entry in one more column. These come after all others."""
    (i, j), (rows, columns) = edges(pattern), pattern.shape
    own = torch.arange(rows, device=i.device)
    return from_edges(torch.cat([i, own]), pad(j, (0, rows), value=columns), rows, columns + 1)


def with_four_axes(x: Tensor, rows: int, columns: int) -> Tensor:
    """A mask or a bias, as [batch or 1, heads or 1, rows, columns]."""
    return x.expand(*(1, 1, *x.shape[:-2])[-2:], rows, columns)


def _capped(products: Tensor, scale: float, softcap: float) -> Tensor:
    return (products * (scale / softcap)).tanh() * softcap


def _over_pattern(
    pattern: sk.Pattern,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    keys: Tensor | None,
    kept: Tensor | None = None,
    bias: Tensor | None = None,
    sinks: Tensor | None = None,
    *,
    scale: float = 1.0,
    softcap: float | None = None,
    dropout: float = 0.0,
) -> Tensor:
    """`kept` and `bias` are [batch or 1, heads or 1, rows, columns]. `sinks` has one column."""
    wide = sum_dtype(q)
    if bias is not None:
        bias = bias.flatten(2).to(wide)
        if pattern is not whole(*pattern.shape):
            bias = bias.index_select(2, _places(pattern).to(bias.device))
    if softcap is not None:
        scores = sddmm(q, k.repeat_interleave(q.shape[1] // k.shape[1], 1), pattern).to(wide)
        scores = _capped(scores, scale, softcap)
        bias = scores if bias is None else bias + scores
        q, k, scale = q[..., :1], k[..., :1], 0.0  # The bias is now the whole score.
    if sinks is not None:  # A sink is a key and a value of zeros, with a bias of its own.
        bias = sinks.new_zeros(1, 1, pattern.nnz, dtype=wide) if bias is None else bias
        leading = tuple(map(max, bias.shape[:2], sinks.shape[:2]))
        bias = torch.cat([x.expand(*leading, -1) for x in (bias, sinks[..., 0].to(wide))], 2)
        pattern, k, v = _with_sink(pattern), pad(k, (0, 0, 0, 1)), pad(v, (0, 0, 0, 1))
        keys, kept = (None if x is None else pad(x, (0, 1), value=True) for x in (keys, kept))
    out: Tensor = sparse_attention(q, k, v, pattern, scale, bias, keys, kept, dropout=dropout)
    return out


def _over_patterns(patterns: list[sk.Pattern], *tensors: Any, **options: Any) -> Tensor:
    if len(patterns) == 1:
        return _over_pattern(patterns[0], *tensors, **options)
    items = [[x] * len(patterns) if x is None or len(x) == 1 else x.split(1) for x in tensors]
    return torch.cat([_over_pattern(*own, **options) for own in zip(patterns, *items, strict=True)])


def _blind_rows(mask: Mask, heads: int) -> Tensor | None:
    if not hasattr(mask, "blind_rows"):
        heads = heads if mask.patterns[0].batch_shape else 1
        q, k = (
            torch.ones(len(mask), heads, size, 1, device=mask.device) for size in mask.shape[2:]
        )
        blind = _over_patterns(mask.patterns, q, k, k, mask.keys) == 0
        mask.blind_rows = blind if blind.any() else None
    return mask.blind_rows


def _evenly(
    q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, scale: float, softcap: float | None
) -> Tensor:
    """What `eager` gives a query that sees no key: its mask swallows the scores in rounding.

    Such rows are padding, yet they reach the loss of the first token, and some models' pooling.
    """
    groups = q.shape[1] // k.shape[1]
    mean = v.mean(2, keepdim=True).repeat_interleave(groups, 1)
    if not torch.is_grad_enabled():
        return mean.expand(-1, -1, q.shape[2], -1)
    # Rounding does not stop the softmax's gradient.
    k = k.repeat_interleave(groups, 1)
    spread = (v.repeat_interleave(groups, 1) - mean).detach() / k.shape[2]
    if softcap is None:
        change = q @ (k.mT @ spread * scale)
    else:
        change = _capped(q @ k.mT, scale, softcap) @ spread
    if bias is not None:
        change = change + bias[:, :, : q.shape[2]].to(v.dtype) @ spread
    return mean + (change - change.detach())


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    dropout: float = 0.0,
    scaling: Tensor | float | None = None,
    softcap: float | None = None,
    position_bias: Tensor | None = None,
    s_aux: Tensor | None = None,
    sinks: Tensor | None = None,
) -> Tensor:
    """[batch, rows, heads, width]. `s_aux` has a sink for each head, `sinks` for each query."""
    batch, (heads, rows), columns = max(len(q), len(k)), q.shape[1:3], k.shape[2]
    if len(q) != len(k):
        q, k, v = (x.expand(batch, -1, -1, -1) for x in (q, k, v))
    if isinstance(scaling, Tensor):  # It may be learnt.
        q, scaling = q * scaling, 1.0
    scale = q.shape[3] ** -0.5 if scaling is None else scaling
    if isinstance(mask, Mask) and (
        mask.origin.is_exposed or mask.shape != (batch, 1, rows, columns)
    ):
        mask = mask.plain()
    bias, kept = position_bias, None
    if isinstance(mask, Mask):
        patterns, keys = mask.patterns, mask.keys
    else:
        patterns, keys = [whole(rows, columns)], None
        if mask is not None and mask.dtype == torch.bool:
            kept = mask[..., :columns]
        elif mask is not None:
            bias = mask[..., :columns] if bias is None else bias + mask[..., :columns]
    if bias is not None:
        bias = with_four_axes(bias, rows, columns)
    if s_aux is not None:
        sinks = s_aux.reshape(1, -1, 1, 1).expand(-1, -1, rows, -1)
    options = {"scale": scale, "softcap": softcap, "dropout": dropout}
    out = _over_patterns(patterns, q, k, v, keys, kept, bias, sinks, **options)
    if isinstance(mask, Mask) and sinks is None and (blind := _blind_rows(mask, heads)) is not None:
        count = int(blind.nonzero()[:, 2].max()) + 1  # Padding on the left puts them first.
        even = _evenly(q[:, :, :count], k, v, bias, scale, softcap).to(out.dtype)
        out = out.clone() if out.requires_grad else out
        out[:, :, :count] = even.where(blind[:, :, :count], out[:, :, :count])
    return out.transpose(1, 2).contiguous()
