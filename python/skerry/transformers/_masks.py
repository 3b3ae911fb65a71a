"""From Transformers' description of a mask to patterns, with nothing of size tokens x tokens."""

import inspect
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only
from transformers import masking_utils

import skerry as sk
from skerry.torch._bridge import placed_like, to_torch, untraced

ANY = 1 << 40  # A reach without a limit.

_STRIP_PLACES = 1 << 22

_sorted_edges: "weakref.WeakKeyDictionary[sk.Pattern, tuple[Tensor, Tensor]]"
_sorted_edges = weakref.WeakKeyDictionary()


class Mask(Tensor):
    """Stands for the [batch, 1, rows, columns] mask, which only an op on it would build."""

    patterns: list[sk.Pattern]  # One for all, or one for each item.
    keys: Tensor | None  # [batch, columns]: false for padding.

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __new__(
        cls, patterns: list[sk.Pattern], keys: Tensor | None, batch: int, device: Any
    ) -> Any:
        shape = (batch, 1, *patterns[0].shape)
        mask = Tensor._make_wrapper_subclass(cls, shape, dtype=torch.bool, device=device)
        mask.patterns, mask.keys = patterns, keys
        return mask

    def built(self) -> Tensor:
        dense = torch.zeros(len(self.patterns), *self.shape[1:], dtype=torch.bool, device="cpu")
        for matrix, pattern in zip(dense, self.patterns, strict=True):
            matrix[0][tuple(map(to_torch, pattern.edges()))] = True
        dense = dense.to(self.device).expand(self.shape)
        return dense.contiguous() if self.keys is None else dense & self.keys[:, None, None]

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        if func in (torch.ops.aten.detach.default, torch.ops.aten.alias.default):
            return Mask(args[0].patterns, args[0].keys, len(args[0]), args[0].device)
        if func._schema.is_mutable and isinstance(args[0], Mask):
            raise ValueError("skerry.transformers: this model writes to its mask: use 'sdpa'")
        args, kwargs = tree_map_only(Mask, Mask.built, (args, kwargs or {}))
        return func(*args, **kwargs)


def band(rows: range, columns: range, left: int, right: int) -> sk.Pattern:
    """Position i attends to those from i - left to i + right."""
    own = torch.arange(rows.start, rows.stop, device="cpu") - columns.start
    starts, ends = (x.clamp(0, len(columns)) for x in (own - left, own + right + 1))
    with placed_like(own):
        return sk.Pattern.from_ranges(starts, ends, len(columns))


def _reach(function: Any) -> tuple[int, int] | None:
    """To the left and the right, for the functions of Transformers' that are known to be bands."""
    if getattr(function, "__module__", None) != masking_utils.__name__:
        return None
    maker = function.__qualname__.partition(".")[0]
    given = inspect.getclosurevars(function).nonlocals
    if maker == "and_masks":
        parts: list[Any] = [_reach(part) for part in given["mask_functions"]]
        return (min(p[0] for p in parts), min(p[1] for p in parts)) if all(parts) else None
    window = given.get("sliding_window", 0)
    return {
        "causal_mask_function": (ANY, 0),
        "bidirectional_mask_function": (ANY, ANY),
        "sliding_window_overlay": (window - 1, ANY),
        "sliding_window_bidirectional_overlay": (window, window),
    }.get(maker)


def _evaluated(batch: int, rows: range, columns: range, **how: Any) -> list[sk.Pattern]:
    """Any other function is called on a strip of rows at a time."""

    def strips() -> Any:
        height = max(1, _STRIP_PLACES // (batch * len(columns)))
        for first in rows[::height]:
            sizes = min(height, rows.stop - first), len(columns), first, columns.start
            mask: Any = masking_utils.sdpa_mask(batch, *sizes, allow_is_causal_skip=False, **how)
            yield first - rows.start, mask[:, 0].cpu()

    ranges, is_ranges = [], True
    for _, mask in strips():
        starts, counts = mask.byte().argmax(2), mask.sum(2)
        ends = len(columns) - mask.flip(2).byte().argmax(2)
        is_ranges &= bool(((ends - starts == counts) | (counts == 0)).all())
        ranges.append(torch.stack([starts, starts + counts], 1))
    with placed_like(ranges[0]):
        if is_ranges:
            return [sk.Pattern.from_ranges(a, b, len(columns)) for a, b in torch.cat(ranges, 2)]
        places = [mask.nonzero() + ranges[0].new_tensor([0, top, 0]) for top, mask in strips()]
        items, i, j = torch.cat(places).T
        shape = len(rows), len(columns)
        return [sk.Pattern.from_edges(i[items == b], j[items == b], shape) for b in range(batch)]


def _part_of(pattern: sk.Pattern, rows: range, columns: range) -> sk.Pattern:
    if pattern.shape == (len(rows), len(columns)) and rows.start == columns.start == 0:
        return pattern
    if pattern.batch_shape or pattern.shape[0] < rows.stop:
        raise ValueError(
            f"skerry.transformers: the pattern must have no batch axes and at least {rows.stop} "
            f"rows, or fit the input exactly, got {pattern}"
        )
    if pattern not in _sorted_edges:
        i, j = map(to_torch, pattern.edges())
        i, order = i.sort(stable=True)
        _sorted_edges[pattern] = i, j[order]
    i, j = _sorted_edges[pattern]
    own = slice(*torch.searchsorted(i, i.new_tensor([rows.start, rows.stop])).tolist())
    i, j = i[own] - rows.start, j[own] - columns.start
    if (j < 0).any():
        raise ValueError(
            "skerry.transformers: the pattern reaches keys that the model's cache has dropped: "
            "give it a DynamicCache()"
        )
    inside = j < min(len(columns), rows.stop - columns.start)
    with placed_like(i):
        return sk.Pattern.from_edges(i[inside], j[inside], (len(rows), len(columns)))


@untraced
def make_mask(
    pattern: sk.Pattern | Callable[[int], sk.Pattern] | None,
    *,
    batch_size: int,
    q_length: int,
    kv_length: int,
    q_offset: Any = 0,
    kv_offset: Any = 0,
    mask_function: Any = masking_utils.causal_mask_function,
    attention_mask: Tensor | None = None,
    use_vmap: bool = False,
    device: Any = "cpu",
    config: Any = None,
    **_: Any,
) -> Mask:
    rows = range(int(q_offset), int(q_offset) + q_length)
    columns = range(int(kv_offset), int(kv_offset) + kv_length)
    keys = masking_utils.prepare_padding_mask(attention_mask, kv_length, columns.start)
    if keys is not None:
        keys = keys[:, columns.start : columns.stop].bool()
        keys = None if keys.all() else keys
    if pattern is not None:
        if getattr(config, "is_encoder_decoder", False):
            raise ValueError("skerry.transformers: a pattern cannot serve an encoder and a decoder")
        patterns = [_part_of(pattern(rows.stop) if callable(pattern) else pattern, rows, columns)]
    elif reach := _reach(mask_function):
        patterns = [band(rows, columns, *reach)]
    else:
        how = {"mask_function": mask_function, "use_vmap": use_vmap, "device": device}
        patterns = _evaluated(batch_size, rows, columns, **how)
    mask: Mask = Mask(patterns, keys, batch_size, device)
    return mask
