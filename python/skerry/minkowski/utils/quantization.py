"""From points to distinct cells."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from skerry.torch._drop_in import as_tensor, floor_to_int32, ravel_hash, sum_dtype, unique_sites


def fnv_hash_vec(arr: NDArray[Any]) -> NDArray[np.uint64]:
    """64-bit FNV-1 of each row, a column at a time."""
    hashes = np.full(len(arr), 0xCBF29CE484222325, np.uint64)
    for column in arr.astype(np.int64).T.astype(np.uint64):
        hashes = hashes * np.uint64(0x100000001B3) ^ column
    return hashes


ravel_hash_vec = ravel_hash


def unique_coordinate_map(coordinates: Tensor, tensor_stride: object = 1) -> tuple[Tensor, Tensor]:
    """Each site's first row and each row's site, which no tensor stride changes."""
    return unique_sites(floor_to_int32("unique_coordinate_map", coordinates))


def quantize(coords: Any) -> Any:
    """`unique_coordinate_map`, for NumPy too."""
    maps = unique_coordinate_map(as_tensor(coords))
    return [own.numpy() if isinstance(coords, np.ndarray) else own for own in maps]


def quantize_label(coords: Any, labels: Any, ignore_label: int) -> Any:
    """The same, and each site's label."""
    _, agreed, rows, inverse = sparse_quantize(coords, None, labels, ignore_label, True, True)
    return rows, inverse, agreed


def _cells_of(points: Any, size: Any) -> Tensor:
    if points.ndim != 2:
        raise ValueError(f"sparse_quantize: coordinates must be a matrix, got shape {points.shape}")
    if size is not None:
        # Each library divides by its own rules, so that points on a cell's edge fall as they did.
        sides = size if np.isscalar(size) else torch.as_tensor(size, dtype=torch.float64).tolist()
        if isinstance(points, np.ndarray):
            points = points.astype(np.float32) if points.dtype == np.float16 else points
            points = points / (sides if np.isscalar(size) else np.asarray(sides))
        else:
            points = _as_real(points)
            points = points / (sides if np.isscalar(size) else points.float().new_tensor(sides))
    return floor_to_int32("sparse_quantize", as_tensor(points))


def _as_real(points: Tensor) -> Tensor:
    """float32, as PyTorch divides integers in, unless that would change them."""
    if points.is_floating_point():
        return points.to(sum_dtype(points))
    wide = points.double()
    return wide.float() if (wide.abs() <= 2**24).all() else wide


def _agreed(labels: Tensor, rows: Tensor, inverse: Tensor, ignore_label: int) -> Tensor:
    """int32, unless that would change them."""
    wide = labels.flatten().to(torch.float64 if labels.is_floating_point() else torch.int64)
    agreed = wide[rows]
    agreed[inverse[agreed[inverse] != wide]] = ignore_label
    return agreed.int() if (agreed.int() == agreed).all() else agreed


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
        results.append(_agreed(as_tensor(labels).to(device), rows, inverse, ignore_label))
    maps = [rows] * return_index + [inverse] * return_inverse
    if labels is not None and isinstance(coordinates, np.ndarray):
        results = [result.cpu().numpy() for result in (*results, *(own.int() for own in maps))]
    else:
        results += maps
    if features is not None:
        is_numpy = isinstance(features, np.ndarray)
        results.insert(1, features[rows.cpu().numpy() if is_numpy else rows.to(features.device)])
    return results[0] if len(results) == 1 else tuple(results)
