"""The distinct sites among repeated ones, or among several levels on one grid."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import skerry as sk
from skerry.torch._bridge import check_tensors, placed_like, to_torch, untraced
from skerry.torch._export import hooks
from skerry.torch._pool import pool_rows, take_rows


class MergedSites:
    """What `merge_sites` gives: `coords`, ascending, on a grid of `shape`."""

    def __init__(self, coords: Tensor, shape: list[int], indices: Sequence[Tensor]) -> None:
        self.coords, self.shape, self._indices = coords, shape, indices

    def pool(self, features: Tensor, pooling: str = "sum", part: int = 0) -> Tensor:
        """For each site, the 'sum', 'mean' or 'max' of its rows in that part, or 0 without any."""
        return _pool(features, self.coords, self._index(part), part, pooling)

    def take(self, features: Tensor, part: int = 0) -> Tensor:
        """For each row of that part, the row of `features` that its site has."""
        return _take(features, self.coords, self._index(part), part)

    def _index(self, part: int) -> Tensor:
        if not 0 <= part < len(self._indices):
            last = len(self._indices) - 1
            raise IndexError(f"MergedSites: part must be from 0 to {last}, got {part}")
        return self._indices[part]


def merge_sites(
    parts: Any,
    *,
    axes: Sequence[int] | None = None,
    scales: Sequence[int] | None = None,
    shape: Sequence[int] | None = None,
    cell: int | Sequence[int] | None = None,
    from_lowest: bool = False,
) -> MergedSites:
    """The distinct sites of a `SparseConvTensor` whose coordinates repeat, or of a list of them.

    Each part's coordinates are multiplied by its entry of `scales`, and only the spatial `axes`
    are kept. By default `shape` is the first part's grid on those axes, times its scale. With
    `cell`, coordinates are divided by that instead, and cells start at 0 or `from_lowest` ones.
    """
    parts = [*parts] if isinstance(parts, list | tuple) else [parts]
    if not parts or not all(hasattr(part, "spatial_shape") for part in parts):
        raise TypeError("merge_sites: parts must be a SparseConvTensor, or a list of them")
    if (from_lowest and cell is None) or (cell is not None and (scales or shape)):
        raise ValueError("merge_sites: from_lowest needs a cell, which takes no scales or shape")
    cells = [cell] * len(axes or parts[0].spatial_shape) if isinstance(cell, int) else cell
    given = {"axes": axes, "scales": scales, "shape": shape, "cell": cells}
    fields: dict[str, Any] = {"from_lowest": True} if from_lowest else {}
    fields |= {key: [*map(operator.index, own)] for key, own in given.items() if own is not None}
    coords, *indices = _merge(parts, fields)
    return MergedSites(coords, moves_of(parts, fields)[2], indices)


def moves_of(parts: list[Any], fields: dict[str, list[int]]) -> tuple[list[int], ...]:
    """The axes, the scales and the shape."""
    grid = parts[0].spatial_shape
    axes, scales = fields.get("axes", [*range(len(grid))]), fields.get("scales", [1] * len(parts))
    if any(len(part.spatial_shape) != len(grid) for part in parts):
        raise ValueError("merge_sites: the parts must have the same number of axes")
    if not axes or not all(0 <= axis < len(grid) for axis in axes):
        raise ValueError(f"merge_sites: axes must be among the parts' {len(grid)}, got {axes}")
    if len(scales) != len(parts) or min(scales) < 1:
        raise ValueError(f"merge_sites: scales must be {len(parts)} positive numbers, got {scales}")
    cell = fields.get("cell", [1] * len(axes))
    if len(cell) != len(axes) or min(cell) < 1:
        raise ValueError(f"merge_sites: cell must be {len(axes)} positive numbers, got {cell}")
    sides = (-(-grid[axis] // size) for axis, size in zip(axes, cell, strict=True))
    shape = fields.get("shape", [side * scales[0] for side in sides])
    if len(shape) != len(axes):
        raise ValueError(f"merge_sites: shape must have {len(axes)} axes, got {shape}")
    return axes, scales, shape


@untraced
@hooks.with_rule
def _merge(parts: list[Any], fields: dict[str, list[int]]) -> tuple[Tensor, ...]:
    """The coordinates, and each part's index into them."""
    axes, scales, shape = moves_of(parts, fields)
    columns = [0, *(1 + axis for axis in axes)]
    moved = torch.cat(
        [
            part.indices[:, columns].long() * part.indices.new_tensor([1] + [scale] * len(axes))
            for part, scale in zip(parts, scales, strict=True)
        ]
    )
    if fields.get("from_lowest") and len(parts[0].indices):
        moved[:, 1:] -= moved[: len(parts[0].indices), 1:].amin(0)
    moved[:, 1:] //= moved.new_tensor(fields.get("cell", 1))
    outside = ((moved[:, 1:] < 0) | (moved[:, 1:] >= moved.new_tensor(shape))).any(1)
    if (fields or len(parts) > 1) and outside.any():
        site = moved[outside][0].tolist()
        raise IndexError(f"merge_sites: a site lands on {site}, which is outside shape {shape}")
    with placed_like(moved):
        first, inverse = (to_torch(own).long() for own in sk.unique_sites(moved, ascending=True))
    indices = torch.split(inverse, [len(part.indices) for part in parts])
    return moved[first].to(parts[0].indices.dtype), *indices


def _check_rows(op: str, features: Tensor, rows: int) -> None:
    check_tensors(op, features=features)
    if features.ndim != 2 or features.shape[0] != rows:
        shape = list(features.shape)
        raise ValueError(f"{op}: features must have shape [{rows}, channels], got {shape}")


# Only their rules read `part`.


@hooks.with_rule
def _pool(features: Tensor, coords: Tensor, index: Tensor, part: int, pooling: str) -> Tensor:
    _check_rows("MergedSites.pool", features, index.shape[0])
    return pool_rows(features, index, coords.shape[0], pooling)


@hooks.with_rule
def _take(features: Tensor, coords: Tensor, index: Tensor, part: int) -> Tensor:
    _check_rows("MergedSites.take", features, coords.shape[0])
    return take_rows(features, index)
