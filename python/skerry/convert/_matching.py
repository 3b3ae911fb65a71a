"""Which boxes two lists share."""

import torch
from torch import Tensor

from skerry.convert._source import Found


def is_among(own: Found, others: Found, tolerance: float) -> Tensor:
    """For each box, whether `others` has it: to `tolerance` in metres, radians or relative size."""
    result = torch.zeros(len(own.scores), dtype=torch.bool)
    if own.boxes.shape[1:] != others.boxes.shape[1:]:
        return result
    for label in torch.unique(own.labels):
        rows, candidates = own.labels == label, _places(others)[others.labels == label]
        if len(candidates):
            distances = torch.cdist(_places(own)[rows], candidates, p=torch.inf)
            result[rows] = distances.amin(1) <= tolerance
    return result


def _places(found: Found) -> Tensor:
    centres, sizes, headings, rest = found.boxes.tensor_split([3, 6, 7], 1)
    parts = [centres, sizes.asinh(), headings.cos(), headings.sin(), rest.asinh()]
    # Scores span a tenth of what the others do.
    return torch.cat([*parts, 10 * found.scores[:, None]], 1).nan_to_num(0, 1e30, -1e30)


def is_tied(found: Found, gap: float) -> Tensor:
    scores, order = found.scores.sort()
    is_close, result = scores.diff() <= gap, torch.zeros(len(scores), dtype=torch.bool)
    result[order[1:][is_close]] = result[order[:-1][is_close]] = True
    return result
