"""Tokens come before heads here. Masks align at the bottom right."""

from typing import Any

import torch
from torch import Tensor

import skerry as sk
import skerry.torch as skt
from skerry.torch._bridge import check_tensors, placed_like


def _attend(
    op: str,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    query_offsets: Tensor,
    key_offsets: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
) -> Tensor:
    """Every result repeats, so `deterministic` has nothing to choose."""
    asked = {
        "softcap": softcap > 0,
        "alibi_slopes": alibi_slopes is not None,
        "return_attn_probs": return_attn_probs,
        "block_table": block_table is not None,
    }
    if refused := [name for name, is_asked in asked.items() if is_asked]:
        raise NotImplementedError(f"{op}: Skerry's drop-in does not take {refused[0]}")
    places = torch.arange(q.shape[1], device=q.device)
    # Tokens after the last sequence get an empty one.
    item = torch.searchsorted(query_offsets, places, right=True) - 1
    keys = torch.cat([key_offsets, key_offsets[-1:]])
    first, end = keys[item], keys[item + 1]
    diagonal = end - (torch.cat([query_offsets, query_offsets[-1:]])[item + 1] - places)
    left, right = window_size[0], 0 if causal else window_size[1]
    starts = (diagonal - left).clamp(first, end) if left >= 0 else first
    ends = (diagonal + right + 1).clamp(starts, end) if right >= 0 else end
    with placed_like(q):
        pattern = sk.Pattern.from_ranges(starts, ends, k.shape[1])
    q, k, v = (own.transpose(1, 2) for own in (q, k, v))
    out: Tensor = skt.sparse_attention(q, k, v, pattern, softmax_scale, dropout=dropout_p)
    return out.transpose(1, 2).to(q.dtype).contiguous()


def _check_axes(op: str, axes: int, **tensors: Tensor) -> None:
    check_tensors(op, **tensors)
    for name, own in tensors.items():
        if own.ndim != axes:
            raise ValueError(f"{op}: {name} must have {axes} axes, got shape {list(own.shape)}")


def _offsets(op: str, name: str, offsets: Tensor, tokens: Tensor) -> Tensor:
    _check_axes(op, 1, **{name: offsets})
    given = offsets.tolist()  # One wait for a GPU, and not one for each check.
    if not given or given[0] != 0 or given[-1] > len(tokens) or given != sorted(given):
        raise ValueError(f"{op}: {name} must ascend from 0 to at most {len(tokens)}, got {offsets}")
    return offsets.to(tokens.device, torch.int64).contiguous()


def flash_attn_func(q: Tensor, k: Tensor, v: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """They are [batch, tokens, heads, width]."""
    op = "flash_attn_func"
    _check_axes(op, 4, q=q, k=k, v=v)
    queries, keys = (torch.arange(2, device=q.device) * own.shape[1] for own in (q, k))
    return _attend(op, q, k, v, queries, keys, *args, **kwargs)


def flash_attn_kvpacked_func(q: Tensor, kv: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    k, v = kv.unbind(2)
    return flash_attn_func(q, k, v, *args, **kwargs)


def flash_attn_qkvpacked_func(qkv: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    q, k, v = qkv.unbind(2)
    return flash_attn_func(q, k, v, *args, **kwargs)


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    *args: Any,
    **kwargs: Any,
) -> Tensor:
    """They are [tokens, heads, width]. The offsets alone give each sequence's length."""
    op = "flash_attn_varlen_func"
    _check_axes(op, 3, q=q, k=k, v=v)
    queries = _offsets(op, "cu_seqlens_q", cu_seqlens_q, q)
    is_shared = cu_seqlens_k is cu_seqlens_q and len(k) == len(q)
    keys = queries if is_shared else _offsets(op, "cu_seqlens_k", cu_seqlens_k, k)
    if len(queries) != len(keys):
        raise ValueError(
            f"{op}: cu_seqlens_q and cu_seqlens_k must be equally long, got {len(queries)} and "
            f"{len(keys)}"
        )
    return _attend(op, q[None], k[None], v[None], queries, keys, *args, **kwargs)[0]


def flash_attn_varlen_kvpacked_func(q: Tensor, kv: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    k, v = kv.unbind(1)
    return flash_attn_varlen_func(q, k, v, *args, **kwargs)


def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor, cu_seqlens: Tensor, max_seqlen: int, *args: Any, **kwargs: Any
) -> Tensor:
    q, k, v = qkv.unbind(1)
    lengths = (cu_seqlens, cu_seqlens, max_seqlen, max_seqlen)
    return flash_attn_varlen_func(q, k, v, *lengths, *args, **kwargs)
