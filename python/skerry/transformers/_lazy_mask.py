"""A tensor that stands for `eager`'s mask, and is built only if a model computes with it."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import skerry as sk
from skerry.torch._internals import is_mutating, no_torch_function, tree_map_only
from skerry.transformers._patterns import edges, part_of

aten = torch.ops.aten


@dataclasses.dataclass
class Origin:
    """What a mask shares with its slices."""

    has_users_pattern: bool
    is_exposed: bool = False  # The model has written to the built mask, or holds a view of it.


class Mask(Tensor):
    """[batch, 1, rows, columns]: 0 where a query sees a key, and else the dtype's least value."""

    patterns: list[sk.Pattern]  # One for all, or one for each item.
    keys: Tensor | None  # [batch, columns]: false for padding.
    origin: Origin
    blind_rows: Tensor | None  # True for queries that see no key. Set when first known.
    # With a user's pattern: the patterns for the documents that these `position_ids` show.
    for_positions: Callable[[Tensor], list[sk.Pattern]] | None = None
    _sliced_from: Callable[[], Tensor] | None = None

    __torch_function__ = no_torch_function  # type: ignore[assignment]

    def __new__(
        cls,
        patterns: list[sk.Pattern],
        keys: Tensor | None,
        batch: int,
        origin: Origin,
        **placement: Any,
    ) -> "Mask":
        mask: Mask = Tensor._make_wrapper_subclass(cls, (batch, 1, *patterns[0].shape), **placement)
        mask.patterns, mask.origin = patterns, origin
        mask.keys = None if keys is None else keys.to(mask.device)
        return mask

    def built(self) -> Tensor:
        kept = torch.zeros(len(self.patterns), *self.shape[1:], dtype=torch.bool, device="cpu")
        for matrix, pattern in zip(kept, self.patterns, strict=True):
            matrix[0][edges(pattern)] = True
        kept = kept.to(self.device).expand(self.shape)
        kept = kept if self.keys is None else kept & self.keys[:, None, None]
        dense = torch.zeros(self.shape, dtype=self.dtype, device=self.device)
        return dense.masked_fill_(~kept, torch.finfo(self.dtype).min)

    @functools.cached_property
    def dense(self) -> Tensor:
        return self._sliced_from() if self._sliced_from else self.built()

    def plain(self) -> Tensor:
        """With the gradient of whatever the model has written to it."""
        return self.clone() if self.requires_grad else self.dense

    def _sliced(self, axis: int = 0, *bounds: Any) -> "Mask":
        ranges = [range(size) for size in self.shape]
        ranges[axis] = ranges[axis][slice(*bounds or [None])]
        items, _, rows, columns = ranges
        patterns = self.patterns
        if len(patterns) > 1:
            patterns = patterns[items.start : items.stop]
        if (len(rows), len(columns)) != self.shape[2:]:
            patterns = [part_of(pattern, rows, columns) for pattern in patterns]
        keys = self.keys
        if keys is not None:
            keys = keys[items.start : items.stop, columns.start : columns.stop]
        part = Mask(patterns, keys, len(items), self.origin, dtype=self.dtype, device=self.device)
        part._sliced_from = lambda: self.dense[tuple(slice(r.start, r.stop) for r in ranges)]
        return part

    def _lazy_result(self, op: Any, arguments: Any, options: Any) -> "Mask | None":
        """For the ops that leave it a pattern."""
        if op in (aten.detach.default, aten.alias.default):
            return self._sliced()
        if op is aten.slice.Tensor and len(arguments) == 3 and not options:  # So the step is 1.
            axis, start, stop = arguments
            return self._sliced(*arguments) if range(self.shape[axis])[start:stop] else None
        dtype, device = options.get("dtype") or self.dtype, options.get("device") or self.device
        if op in (aten.clone.default, aten._to_copy.default) and dtype.is_floating_point:
            origin = dataclasses.replace(self.origin)
            return Mask(self.patterns, self.keys, len(self), origin, dtype=dtype, device=device)
        return None

    def _for_op(self, op: Any) -> Tensor:
        if self.origin.has_users_pattern:
            raise ValueError(
                f"skerry.transformers: this model computes with its mask ({op}), so it cannot take "
                "a pattern"
            )
        self.origin.is_exposed |= op.is_view or is_mutating(op)
        return self.dense

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        first, kwargs = args[0], kwargs or {}
        # Inference mode hands over such ops as `to` and `contiguous` whole.
        if (result := func.decompose(*args, **kwargs)) is not NotImplemented:
            return result
        if isinstance(first, Mask) and not first.origin.is_exposed:
            result = first._lazy_result(func, args[1:], kwargs)
            if result is not None:
                return result
        args, kwargs = tree_map_only(Mask, lambda mask: mask._for_op(func), (args, kwargs))
        return func(*args, **kwargs)
