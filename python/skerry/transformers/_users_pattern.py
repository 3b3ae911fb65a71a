"""Lays a user's pattern over each document of a batch, and joins it with the model's mask."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import masking_utils

import skerry as sk
from skerry.transformers import _mask_functions as functions
from skerry.transformers._formula import with_four_axes
from skerry.transformers._lazy_mask import Mask, Origin
from skerry.transformers._patterns import edges, edges_in, from_edges

UsersPattern = sk.Pattern | Callable[[int], sk.Pattern]


def _laid_out(
    pattern_for: Callable[[int], sk.Pattern], starts: Sequence[int], rows: range, columns: range
) -> tuple[Tensor, Tensor]:
    """The entries of `rows`, when the pattern begins anew at each of `starts`."""
    pieces = []
    for start, stop in itertools.pairwise([*starts, rows.stop]):
        pattern, length = pattern_for(stop - start), stop - start
        if pattern.shape[0] < length:
            raise ValueError(
                f"skerry.transformers: the pattern must have at least {length} rows, or fit the "
                f"input exactly, got {pattern}"
            )
        own = range(rows.start - start, length)
        pieces.append(torch.stack(edges_in(pattern, own, min(stop, columns.stop) - start)) + start)
    i, j = torch.cat(pieces, 1)
    if (j < columns.start).any():
        raise ValueError(
            "skerry.transformers: the pattern reaches keys that the model's cache has dropped: "
            "give it a DynamicCache()"
        )
    return i, j


def _sized(pattern: UsersPattern) -> Callable[[int], sk.Pattern]:
    """Asks a function once for each length."""
    known: dict[int, sk.Pattern] = {}

    def pattern_for(length: int) -> sk.Pattern:
        if length not in known:
            known[length] = pattern(length) if callable(pattern) else pattern
        return known[length]

    return pattern_for


def _starts(numbers: Tensor) -> tuple[int, ...]:
    return 0, *(numbers.diff().nonzero()[:, 0] + 1).tolist()


def with_function(
    pattern: UsersPattern,
    function: Any,
    padding: Tensor | None,
    batch: int,
    rows: range,
    columns: range,
    **how: Any,
) -> list[sk.Pattern]:
    """The mask of `function`, with `pattern` in place of its causal or sliding band."""
    starts: list[tuple[int, ...]] = [(0,)] * batch
    if (numbers := functions.documents(function)) is not None:
        starts = [_starts(row) for row in numbers]
    elif padding is not None:
        starts = [(min(first, rows.stop - 1),) for first in padding.byte().argmax(1).tolist()]
    kept, added = functions.around_band(function)
    pattern_for, shape = _sized(pattern), (len(rows), len(columns))
    if kept is True and added is False:
        whole = pattern_for(rows.stop)
        fits = whole.shape == shape and rows.start == columns.start == 0
        # One with batch axes was made for this very batch, padding and all.
        if fits and (set(starts) == {(0,)} or whole.batch_shape):
            return [whole]
        starts = starts[:1] if len(set(starts)) == 1 else starts
    extras = [] if added is False else functions.evaluated(added, batch, rows, columns, **how)
    patterns = []
    for item, own in enumerate(starts):
        i, j = _laid_out(pattern_for, own, rows, columns)
        if kept is not True:
            stays = functions.keeps(kept, item, i, j, **how)
            i, j = i[stays], j[stays]
        i, j = i - rows.start, j - columns.start
        if extras:
            more_i, more_j = edges(extras[item])
            places = torch.unique(torch.cat([i, more_i]) * len(columns) + torch.cat([j, more_j]))
            i, j = places // len(columns), places % len(columns)
        patterns.append(from_edges(i, j, *shape))
    return patterns


def with_positions(
    pattern: UsersPattern, function: Any, batch: int, positions: Tensor, **how: Any
) -> list[sk.Pattern]:
    """For rows in which a document starts at each position 0."""
    positions, tokens = positions.expand(batch, -1), range(positions.shape[1])
    packed = masking_utils.and_masks(
        masking_utils.remap_positions_for_packed_sequence(function, positions),
        masking_utils.packed_sequence_mask_function((positions == 0).cumsum(1)),
    )
    return with_function(pattern, packed, None, batch, tokens, tokens, **how)


def _starts_in(kept: Tensor) -> tuple[int, ...]:
    """In a square mask, a document starts where no entry joins the tokens before and after."""
    kept = kept & kept.any(0)[:, None]  # A token that none sees is padding, whatever it sees.
    own = torch.arange(len(kept), device=kept.device)
    furthest = ((kept | kept.T) * own).amax(1).maximum(own).cummax(0).values
    return 0, *((furthest == own)[:-1].nonzero()[:, 0] + 1).tolist()


def with_tensor(pattern: UsersPattern, mask: Tensor | None, query: Tensor, columns: int) -> Tensor:
    """For a layer that is given no mask, or one that the model or its caller built."""
    if query.shape[2] != columns:
        raise ValueError(
            f"skerry.transformers: a pattern cannot be placed between {query.shape[2]} queries and "
            f"{columns} keys, since their mask does not come from Transformers' mask functions"
        )
    tokens, placement = range(columns), {"dtype": query.dtype, "device": query.device}
    if mask is None:
        whole = masking_utils.bidirectional_mask_function
        patterns = with_function(pattern, whole, None, len(query), tokens, tokens)
        return Mask(patterns, None, len(query), Origin(has_users_pattern=True), **placement)
    mask = with_four_axes(mask, columns, columns)
    hidden = False if mask.dtype == torch.bool else torch.finfo(mask.dtype).min
    inside = torch.zeros(len(mask), 1, columns, columns, dtype=torch.bool, device=mask.device)
    pattern_for = _sized(pattern)
    for matrix, kept in zip(inside, (mask > hidden / 2).any(1), strict=True):
        matrix[0][_laid_out(pattern_for, _starts_in(kept), tokens, tokens)] = True
    return mask.masked_fill(~inside, hidden)
