"""Reads the functions of (item, head, query, key) by which Transformers describes a mask."""

import inspect
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from transformers import masking_utils

import skerry as sk
from skerry.torch._bridge import placed_like
from skerry.transformers._patterns import ANY, from_edges

_STRIP_PLACES = 1 << 22
_BASES = {"causal_mask_function": (ANY, 0), "bidirectional_mask_function": (ANY, ANY)}
_WINDOWS = ("sliding_window_overlay", "sliding_window_bidirectional_overlay")


def _opened(function: Any) -> tuple[str, Any]:
    """Which of Transformers' makers made `function`, and of what."""
    if getattr(function, "__module__", None) != masking_utils.__name__:
        return "", {}
    return function.__qualname__.partition(".")[0], inspect.getclosurevars(function).nonlocals


def _parts(function: Any) -> Iterator[tuple[str, Any]]:
    maker, given = _opened(function)
    yield maker, given
    for part in [*given.get("mask_functions", ()), given.get("mask_function")]:
        if part is not None:
            yield from _parts(part)


def reach(function: Any) -> tuple[int, int] | None:
    """To the left and the right, for the functions that are known to be bands."""
    maker, given = _opened(function)
    if maker == "and_masks":
        parts: list[Any] = [reach(part) for part in given["mask_functions"]]
        return (min(p[0] for p in parts), min(p[1] for p in parts)) if all(parts) else None
    window = given.get("sliding_window", 0)
    windows = zip(_WINDOWS, [(window - 1, ANY), (window, window)], strict=True)
    return (_BASES | dict(windows)).get(maker)


def documents(function: Any) -> Tensor | None:
    """For packed rows, the number of each token's document."""
    found = (given.get("packed_sequence_mask") for _, given in _parts(function))
    return next((numbers for numbers in found if numbers is not None), None)


def around_band(function: Any) -> tuple[Any, Any]:
    """What `function` keeps inside its causal or sliding band, and what it adds outside.

    Each is a function, or a bool that holds for every pair.
    """
    if not any(maker in _BASES for maker, _ in _parts(function)):
        return function, False
    return _with_band(function, True), _with_band(function, False)


def _with_band(function: Any, value: bool) -> Any:
    maker, given = _opened(function)
    if maker in _BASES:
        return value
    if "mask_function" in given:  # It only changes the positions.
        inner = _with_band(given["mask_function"], value)
        remake = getattr(masking_utils, maker)
        return remake(**{**given, "mask_function": inner}) if callable(inner) else inner
    if maker not in ("and_masks", "or_masks"):
        return function
    is_union = maker == "or_masks"
    parts = [p for p in given["mask_functions"] if is_union or _opened(p)[0] not in _WINDOWS]
    parts = [_with_band(part, value) for part in parts]
    if is_union in parts:
        return is_union
    parts = [part for part in parts if callable(part)]
    return getattr(masking_utils, maker)(*parts) if parts else not is_union


def keeps(function: Any, item: int, i: Tensor, j: Tensor, use_vmap: bool, device: Any) -> Tensor:
    """Whether `function` is true at each pair of `i` and `j`."""
    places = [x.to(device) for x in (torch.full_like(i, item), torch.zeros_like(i), i, j)]
    if not use_vmap:
        return function(*places).expand_as(i).cpu()  # type: ignore[no-any-return]
    with masking_utils.TransformGetItemToIndex():  # type: ignore[attr-defined]
        return torch.vmap(function)(*places).cpu()  # type: ignore[no-any-return]


def evaluated(
    function: Any, batch: int, rows: range, columns: range, **how: Any
) -> list[sk.Pattern]:
    """A pattern for each item. `function` is called on a strip of rows at a time."""

    def strips() -> Any:
        height = max(1, _STRIP_PLACES // (batch * len(columns)))
        for first in rows[::height]:
            sizes = min(height, rows.stop - first), len(columns), first, columns.start
            mask: Any = masking_utils.sdpa_mask(
                batch, *sizes, function, allow_is_causal_skip=False, **how
            )
            yield first - rows.start, mask[:, 0].cpu()

    ranges, is_ranges = [], True
    for _, mask in strips():
        starts, counts = mask.byte().argmax(2), mask.sum(2)
        ends = len(columns) - mask.flip(2).byte().argmax(2)
        is_ranges &= bool(((ends - starts == counts) | (counts == 0)).all())
        ranges.append(torch.stack([starts, starts + counts], 1))
    if is_ranges:
        with placed_like(ranges[0]):
            return [sk.Pattern.from_ranges(a, b, len(columns)) for a, b in torch.cat(ranges, 2)]
    places = [mask.nonzero() + ranges[0].new_tensor([0, top, 0]) for top, mask in strips()]
    items, i, j = torch.cat(places).T
    return [from_edges(i[items == b], j[items == b], len(rows), len(columns)) for b in range(batch)]
