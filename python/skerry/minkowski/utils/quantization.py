"""From points to distinct cells."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from skerry.torch._sites import unique_sites


def fnv_hash_vec(arr: NDArray[Any]) -> NDArray[np.uint64]:
    """64-bit FNV-1 of each row, a column at a time."""
    hashes = np.full(len(arr), 0xCBF29CE484222325, np.uint64)
    for column in arr.astype(np.int64).T.astype(np.uint64):
        hashes = hashes * np.uint64(0x100000001B3) ^ column
    return hashes


def ravel_hash_vec(arr: NDArray[Any]) -> NDArray[np.uint64]:
    """Each row's place in the box around them all."""
    places = (arr - arr.min(0)).astype(np.int64)
    return np.asarray(np.ravel_multi_index(tuple(places.T), places.max(0) + 1), np.uint64)


def unique_coordinate_map(coordinates: Tensor, tensor_stride: object = 1) -> tuple[Tensor, Tensor]:
    return unique_sites(coordinates)


def _cells_of(points: Any, size: Any) -> Tensor:
    if points.ndim != 2:
        raise ValueError(f"sparse_quantize: coordinates must be a matrix, got shape {points.shape}")
    if size is not None:
        # Each library divides by its own rules, so that points on a cell's edge fall as they did.
        as_own = np.asarray if isinstance(points, np.ndarray) else points.float().new_tensor
        points = points / (size if np.isscalar(size) else as_own([float(side) for side in size]))
    cells = torch.tensor(np.floor(points)) if isinstance(points, np.ndarray) else points.floor()
    if not (cells.abs() < 2**31).all():
        raise ValueError("sparse_quantize: the cells must be finite and fit int32")
    return cells.int()


def sparse_quantize(
    coordinates: Any,
    features: Any = None,
    labels: Any = None,
    ignore_label: int = -100,
    return_index: bool = False,
    return_inverse: bool = False,
    return_maps_only: bool = False,
    quantization_size: Any = None,
    device: Any = "cpu",
) -> Any:
    """The cells, and what is asked for of features, labels, first rows and each row's cell.

    A cell whose points disagree gets `ignore_label`. As in MinkowskiEngine, cells and rows are
    tensors, but for NumPy coordinates with labels, and labels turn `return_maps_only` off.
    """
    cells = _cells_of(coordinates, quantization_size).to(device)
    for name, given in (("features", features), ("labels", labels)):
        if given is not None and len(given) != len(cells):
            raise ValueError(f"sparse_quantize: {len(cells)} coordinates, but {len(given)} {name}")
    rows, inverse = unique_sites(cells)
    if return_maps_only and labels is None:
        return (rows, inverse) if return_inverse else rows
    results: list[Any] = [cells[rows]]
    if labels is not None:
        given = torch.as_tensor(labels, device=device).flatten().int()
        agreed = given[rows]
        agreed[inverse[agreed[inverse] != given]] = ignore_label
        results.append(agreed)
    results += [rows] * return_index + [inverse] * return_inverse
    if labels is not None and isinstance(coordinates, np.ndarray):
        results = [result.int().cpu().numpy() for result in results]
    if features is not None:
        is_numpy = isinstance(features, np.ndarray)
        results.insert(1, features[rows.cpu().numpy() if is_numpy else rows.to(features.device)])
    return results[0] if len(results) == 1 else tuple(results)
