"""Takes boxes from the network's metres back to a file's own coordinates."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from skerry.scans._metres import thinned
from skerry.scans._options import Options
from skerry.scans._read import _find_values, _placing, _table
from skerry.scans._scan import AXES, Positions, Scan, ToMetres

_NEWTON_STEPS = 4  # Over a detector's range a map is so nearly linear that each gains five digits.


def in_own_coordinates(boxes: NDArray[np.float32], scan: Scan, options: Options) -> NDArray[Any]:
    """Each number has the fewest digits that tell it from its neighbours in float32.

    A centre that has been moved has micrometres. In a file of degrees, sizes stay in metres.
    """
    system = scan.system() if options.units is None else None
    crs = None if system is None else system.crs
    if crs is not None and crs.is_geocentric:
        raise ValueError("a box cannot stand upright in geocentric coordinates: project the file")
    result, axes = _shortest(boxes), _find_values(scan, AXES)
    sample = thinned(_table(next(scan.chunks([axis.field for axis in axes])), axes))
    place = _placing(scan, sample, options.origin, options.units) if len(sample) else None
    if place is None or len(boxes) == 0:
        return result
    is_angular = crs is not None and crs.is_geographic
    finite = sample[np.isfinite(sample).all(axis=1)]
    start = options.origin if options.origin is not None else finite[0] if len(finite) else [0] * 3
    centres = np.array([start], float)
    slopes = _slopes(place, centres, 1e-5 if is_angular else 1)
    back, units = np.linalg.inv(slopes), np.linalg.norm(slopes, axis=1)
    for _ in range(_NEWTON_STEPS):
        centres = centres + (result[:, :3] - place(centres)) @ back
    turn = np.arctan2(slopes[0, 1], slopes[0, 0])  # Of the file's x, in the network's frame.
    scales = np.ones(3) if is_angular else units[[0, 0, 2]]
    result[:, 3:6] /= scales
    result[:, 6] -= turn
    if result.shape[1] >= 9:
        velocities = (result[:, 7] + 1j * result[:, 8]) * np.exp(-1j * turn) / scales[0]
        result[:, 7], result[:, 8] = velocities.real, velocities.imag
    result = _shortest(result)
    for axis, unit in enumerate(units):
        result[:, axis] = centres[:, axis].round(6 + round(np.log10(unit)))
    return result


def _slopes(place: ToMetres, point: Positions, step: float) -> NDArray[np.float64]:
    """For each of the file's axes, the metres that one unit along it moves a point."""
    return (place(point + step * np.eye(3)) - place(point.copy())) / step


def _shortest(values: NDArray[Any]) -> NDArray[np.float64]:
    return values.astype(np.float32).astype(str).astype(np.float64)
