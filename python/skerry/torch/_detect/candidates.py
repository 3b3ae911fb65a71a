"""The cells of a head whose scores are worth a box."""

import dataclasses
import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from skerry.torch._detect.settings import Settings


class Head:
    """A head's maps: dense [batch, channels, y, x], or on the sites of a 2-axis sparse tensor."""

    def __init__(self, settings: Settings, name: str, first: Any) -> None:
        self._settings = settings
        self._is_dense = isinstance(first, Tensor)
        if self._is_dense and first.ndim == 4:
            self._shape = (first.shape[0], *first.shape[2:])
            axes = (torch.arange(size, device=first.device) for size in self._shape)
            self.cells: Tensor = torch.cartesian_prod(*axes)  # Item, y and x.
        elif len(getattr(first, "spatial_shape", ())) == 2:
            self.cells = first.indices.long()
        else:
            given = getattr(first, "shape", getattr(first, "spatial_shape", type(first).__name__))
            raise settings.refuse(name, "[batch, channels, y, x], or sparse with 2 axes", given)

    def rows(self, name: str, values: Any, rows: Tensor | None = None, width: int = 0) -> Tensor:
        """float64 [rows, channels], rounded to float32 as a network reads them."""
        tensor = getattr(values, "features", values)
        shape = tuple(getattr(tensor, "shape", ()))
        wanted = self._shape if self._is_dense else (len(self.cells),)
        if len(shape) < 2 or (shape[0], *shape[2:]) != wanted or shape[1] != (width or shape[1]):
            sizes = ", ".join(map(str, [wanted[0], width or "channels", *wanted[1:]]))
            raise self._settings.refuse(name, f"a tensor of shape [{sizes}]", shape)
        if tensor is not values and not torch.equal(values.indices.long(), self.cells):
            raise ValueError(f"{self._settings.layer}: {name} is on other sites than the scores")
        if rows is None:
            tensor = tensor.movedim(1, -1).flatten(0, -2)
        elif self._is_dense:
            item, y, x = self.cells[rows].T
            tensor = tensor[item, :, y, x]
        else:
            tensor = tensor[rows]
        exact: Tensor = tensor.float().double()
        return exact


class Candidates(NamedTuple):
    rows: Tensor  # Of `Head.cells`.
    anchors: Tensor
    classes: Tensor
    scores: Tensor


@dataclasses.dataclass(frozen=True)
class Picking:
    """The fields of the step `candidates` that a layer's settings decide."""

    top_k: int | None
    min_score: float | None
    classes: str
    anchor_major: bool
    logits: bool

    def pick(self, head: Head, values: Tensor) -> Candidates:
        """`values` is [cells, anchors, classes]."""
        scores = (values.sigmoid() if self.logits else values).float()
        entries = torch.arange(len(scores) * scores.shape[1], device=scores.device)
        chosen = [entries.new_zeros(0, 2)]
        by_cell, flat = entries.view(scores.shape[:2]), scores.flatten(0, 1)
        for item in torch.unique(head.cells[:, 0]):
            own = by_cell[head.cells[:, 0] == item]
            own = (own.T if self.anchor_major else own).flatten()
            rows, classes = self._pick_in_item(flat[own])
            chosen.append(torch.stack([own[rows], classes], 1))
        picked, classes = torch.cat(chosen).T
        anchors = scores.shape[1]
        return Candidates(picked // anchors, picked % anchors, classes, flat[picked, classes])

    def _pick_in_item(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        if self.classes == "each":
            tops = [self._top(column) for column in scores.T]
            return torch.cat(tops), torch.cat([top * 0 + own for own, top in enumerate(tops)])
        top = self._top(scores.amax(1))
        if self.classes == "best":
            return top, scores[top].argmax(1)
        places, classes = self._passes(scores[top]).nonzero().T
        return top[places], classes

    def _passes(self, scores: Tensor) -> Tensor:
        return scores >= (-math.inf if self.min_score is None else self.min_score)

    def _top(self, scores: Tensor) -> Tensor:
        rows = self._passes(scores).nonzero()[:, 0]
        return rows[scores[rows].argsort(descending=True, stable=True)[: self.top_k]]
