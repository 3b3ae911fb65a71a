"""Compares a network with its model, so that a rule which misreads a class is found out.

Boxes alone are poor evidence. There may be none, and one rounding at a threshold or a tie can
change many of them through NMS. So the layers and the post-processing are judged apart first.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

import skerry as sk
from skerry.convert._matching import is_among, is_tied
from skerry.convert._replay import Replay, values_of, with_values
from skerry.convert._source import Found, Points, Source, State
from skerry.torch._bridge import to_torch

# Of an output's spread about its channels' means, and of its size. Rounding stays below a tenth.
_SPREAD_ERROR, _SIZE_ERROR = 2e-3, 2e-5
# Candidates in each head, and the share of boxes that may differ. A few show the thresholds, and
# many the limits. Among many, some IoU lies within a rounding of the threshold.
_TRIALS = ((60, 0.0), (6000, 0.02))
_SEEDS = 4
_NO_CANDIDATE = -60.0  # A logit whose score is negligible even after a cube root.


class LayersDifferError(Exception):
    """Up to the heads' outputs."""


class BoxesDifferError(Exception):
    """After them."""


def turned(points: Points, bounds: Any) -> Points:
    """By half a radian, about a point within the bounds, so that some points stay there."""
    low, high = np.reshape(bounds, (2, 3))
    inside = points[((points[:, :3] >= low) & (points[:, :3] < high)).all(1), :2]
    pivot = inside[np.abs(inside - np.median(inside, 0)).sum(1).argmin()]
    cos, sin, result = math.cos(0.5), math.sin(0.5), points.copy()
    result[:, :2] = (points[:, :2] - pivot) @ np.array([[cos, sin], [-sin, cos]]) + pivot
    return result


def compare(source: Source, points: Points, scan: str, raw: State, found: Found | None) -> None:
    """`raw` and `found` are the network's results."""
    model = Replay(source, points, scan)
    for name in source.scores | source.codes:
        if name not in model.raw:
            raise BoxesDifferError(f"the model never calls {name}")
        _compare_output(name, raw[name], model.raw[name], scan)
    if found is not None:
        _compare_post_processing(model)
        _compare_boxes(model, found)


def _by_site(output: Any) -> tuple[Tensor, Tensor]:
    """Rows of channels, and where they are."""
    if not hasattr(output, "features"):
        values = to_torch(output)
        return values.movedim(1, -1).flatten(0, -2), torch.tensor(values.shape)
    coords = output.coords if isinstance(output, sk.SparseOutput) else output.indices
    sites = to_torch(coords).long()
    order = torch.from_numpy(np.lexsort(sites.numpy().T))
    return to_torch(output.features)[order], sites[order]


def _compare_output(name: str, own_output: Any, right_output: Any, scan: str) -> None:
    (own, own_sites), (right, right_sites) = _by_site(own_output), _by_site(right_output)
    if not right.isfinite().all():
        raise ValueError(f"on {scan}, the model's own {name} is not finite")
    if own.shape != right.shape or not torch.equal(own_sites, right_sites):
        raise LayersDifferError(f"on {scan}, {name} is on other cells than the model's")
    own, right = own.double(), right.double()
    error, spread = torch.dist(own, right), torch.dist(right, right.mean(0))
    if not error <= _SPREAD_ERROR * spread + _SIZE_ERROR * right.norm():
        raise LayersDifferError(
            f"on {scan}, {name} differs from the model's by {error / spread:.2g} of its spread"
        )


def _compare_post_processing(model: Replay) -> None:
    """On made-up outputs. A near decision is gone with the next seed, and a fork is not."""
    for candidates, share in _TRIALS:
        for seed in range(_SEEDS):
            raw = _made_up(model, candidates, torch.Generator().manual_seed(seed))
            right, own = map(_scored, (model.post_process(raw), model.source.decode(raw)))
            shared = min(int(is_among(a, b, 2e-3).sum()) for a, b in ((own, right), (right, own)))
            if shared >= (1 - share) * max(len(own.scores), len(right.scores)):
                break
        else:
            raise BoxesDifferError(
                f"from the same outputs of its layers, the model makes {len(right.scores)} boxes "
                f"and Skerry's rule {len(own.scores)}, of which {shared} are the same"
            )


def _scored(found: Any) -> Found:
    """Without a threshold, the cells that are no candidates tie."""
    kept = (found.scores.abs() > 1e-6) & (found.scores > _NO_CANDIDATE)
    return Found(*(part[kept] for part in found[:3]))


def _made_up(model: Replay, candidates: int, generator: torch.Generator) -> State:
    """The model's best cells, which lie close together, get scores that are all well apart."""
    raw, heads = {}, len(model.source.scores)
    phase = torch.rand((), generator=generator)
    for head, name in enumerate(model.source.scores):
        real = values_of(model.raw[name]).transpose(0, 1)
        rows = real.flatten(1)
        best = rows.topk(min(math.ceil(candidates / len(rows)), rows.shape[1])).indices
        ranks = torch.randperm(best.numel(), generator=generator) + (head + phase) / heads
        logits = (0.01 + 0.98 * ranks / best.numel()).logit().view(best.shape).to(rows)
        made = torch.full_like(rows, _NO_CANDIDATE).scatter(1, best, logits).view(real.shape)
        raw[name] = with_values(model.raw[name], made.transpose(0, 1).contiguous())
    for name in model.source.codes:
        real = values_of(model.raw[name])
        codes = torch.rand(real.shape, generator=generator) * 1.8 - 0.9
        # Half of the cells have much the same large box, which gives NMS work.
        is_alike = torch.arange(real[:, 0].numel()).view(real[:, :1].shape) % 4 < 2
        made = torch.where(is_alike, 0.8 + 0.2 * codes, codes)
        raw[name] = with_values(model.raw[name], made.to(real))
    return raw


def _compare_boxes(model: Replay, own: Found) -> None:
    """A box counts unless it is tied, or the model itself loses it under a little noise."""
    right, tolerance = model.found, 0.02
    lost, most = ~is_among(right, own, tolerance) & ~is_tied(right, 1e-5), len(right.scores)
    # Noise finds most near decisions, but not every one that follows from them.
    allowed = 2 + most // 10
    shaken = (_shaken(model, seed, sign) for seed in range(_SEEDS) for sign in (1, -1))
    while max(int(lost.sum()), len(own.scores) - most) > allowed:
        if (other := next(shaken, None)) is None:
            raise BoxesDifferError(
                f"on {model.scan}, the model finds {len(right.scores)} boxes and the network "
                f"{len(own.scores)}, which lacks {int(lost.sum())} of the model's"
            )
        lost, most = lost & is_among(right, other, tolerance), max(most, len(other.scores))


def _shaken(model: Replay, seed: int, sign: int) -> Found:
    generator, raw = torch.Generator().manual_seed(seed), {}
    for name, output in model.raw.items():
        values = values_of(output)
        noise = sign * 1e-4 * torch.randn(values.shape, generator=generator).to(values)
        raw[name] = with_values(output, values + noise)
    return model.post_process(raw)
