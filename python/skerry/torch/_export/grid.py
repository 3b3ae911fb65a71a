"""Whether a model's grid follows its coordinates, as `coords.max(0) + 96` does.

That sum may pass through lists, NumPy or any other library, so it is found by trying.
"""

import contextlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from skerry.torch._export.arguments import changed
from skerry.torch._export.values import Sites

Move = Callable[[Tensor, int], Tensor]


def _far(column: Tensor, number: int) -> Tensor:
    """Finds a ceiling. Each axis moves by another amount, and by none that a grid is rounded to."""
    return column * (2 + number) + (37 if column.is_floating_point() else 4099)


def _near(column: Tensor, _: int) -> Tensor:
    """Finds a floor."""
    return column / 1024 if column.is_floating_point() else column % 2


def a_little(column: Tensor, number: int) -> Tensor:
    """Keeps sites apart, and a dense grid small."""
    return column + column // 8 + 1 + 2 * number


def moved(example: Sites, arguments: Any, move: Move) -> Any:
    """The model may turn any matrix into coordinates, so all move, but for batch columns."""
    assert example.coords is not None
    items = torch.unique(example.coords[:, 0]).tolist()

    def change(tensor: Tensor) -> Tensor:
        result, axes = tensor.clone(), len(example.shape)
        if tensor.ndim >= 2 and tensor.shape[-1] >= axes and tensor.dtype.itemsize > 1:
            for number, column in enumerate(result.unbind(-1)):
                if tensor.shape[-1] == axes or torch.unique(column).tolist() != items:
                    column.copy_(move(column, number))
        return result

    return changed(arguments, change)


def _margin(sites: Sites) -> list[int]:
    assert sites.coords is not None
    highest = sites.coords[:, 1:].amax(0).tolist()
    return [size - last for size, last in zip(sites.shape, highest, strict=True)]


def grid_fields(example: Sites, arguments: Any, input_of: Callable[[Any], Sites]) -> dict[str, Any]:
    """More fields for the step `input_sites`. `input_of` calls the model up to its input."""
    if not any(example.shape):
        return {}
    margin = _margin(example)
    fields = {"past_edge": True} if 0 in margin else {}
    # A grid that ends at the largest coordinates on every axis is no accident.
    if not any(margin):
        return fields | {"margin": margin}
    others = []
    for move in (_far, _near, a_little):
        other = moved(example, arguments, move)
        # The arguments are a guess, and the model may have no input for them.
        with contextlib.suppress(Exception):
            others.append(input_of(other))
    if all(other.shape == example.shape for other in others):
        return fields
    if all(_margin(other) == margin for other in others):
        return fields | {"margin": margin}
    return fields | {"needs_shape": True}
