"""From a survey's coordinates to the metres, with z upwards, that a network works in."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from skerry.scans._scan import Positions, ToMetres

UNITS = {"m": 1.0, "cm": 0.01, "mm": 0.001, "ft": 0.3048, "us-ft": 1200 / 3937}
SAY_UNITS = "if they are lengths, give their unit with --units"

# These stretch lengths by 1 / cos(latitude). Others are true to scale where they are used.
_STRETCHING = ("Mercator (", "Popular Visualisation", "Equidistant Cylindrical")
_MAX_STRETCH = 0.01
_MAX_DEGREES = 3  # From a survey's middle to most of its points: half a UTM zone.
_MAX_HEIGHT = 100_000

ToDegrees = Callable[[Positions], Positions]  # To longitude, latitude and height in metres.


@dataclasses.dataclass
class System:
    crs: Any = None  # pyproj's, without its vertical part.
    horizontal: float | None = None  # Metres in a unit, or for degrees and the like, radians.
    vertical: float | None = None  # Negative for depths.


def scaling(units: str | Sequence[str]) -> ToMetres:
    """For one unit, or a horizontal and a vertical one."""
    names = [units] if isinstance(units, str) else list(units)
    if len(names) not in (1, 2) or not UNITS.keys() >= set(names):
        raise ValueError(f"--units must be one or two of {', '.join(UNITS)}, got {names}")
    factors = [UNITS[names[0]], UNITS[names[0]], UNITS[names[-1]]]
    return lambda positions: positions * factors


def thinned(positions: Positions) -> Positions:
    """Enough of them to tell where they are."""
    return positions[:: len(positions) // 1000 + 1].copy()


def to_metres(system: System, sample: Positions) -> ToMetres | None:
    """None if the coordinates are metres already."""
    crs, across = system.crs, system.horizontal or 1.0
    is_angular = crs is not None and crs.is_geographic
    up = system.vertical or (1.0 if is_angular else across)
    if is_angular:
        degrees = math.degrees(across)
        return _projecting(crs, lambda positions: positions * (degrees, degrees, up), sample)
    if crs is not None and crs.is_geocentric:
        return _projecting(crs, _from_geocentric(crs, across), sample)
    if crs is not None and _is_stretched(crs, across, sample):
        return _projecting(crs, _from_map(crs, across, up), sample)
    return None if across == up == 1 else lambda positions: positions * (across, across, up)


def _ellipsoid(crs: Any) -> str:
    return f"+a={crs.ellipsoid.semi_major_metre} +b={crs.ellipsoid.semi_minor_metre}"


def _from_geocentric(crs: Any, unit: float) -> ToDegrees:
    import pyproj

    step = pyproj.Transformer.from_pipeline(f"+proj=cart +inv {_ellipsoid(crs)}")
    return lambda positions: np.column_stack(step.transform(*(positions * unit).T))


def _from_map(crs: Any, across: float, up: float) -> ToDegrees:
    import pyproj

    projection, unit = pyproj.Proj(crs), across / crs.axis_info[0].unit_conversion_factor

    def to_degrees(positions: Positions) -> Positions:
        x, y, z = positions.T
        return np.column_stack([*projection(x * unit, y * unit, inverse=True), z * up])

    return to_degrees


def _is_stretched(crs: Any, across: float, sample: Positions) -> bool:
    import pyproj

    if not (crs.is_projected and crs.coordinate_operation.method_name.startswith(_STRETCHING)):
        return False
    # Two short steps on the map, measured on the ground.
    corners = np.median(sample, axis=0) + np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0]]) / across
    longitudes, latitudes, _ = _from_map(crs, across, 1)(corners[[1, 0, 2]]).T
    lengths = pyproj.Geod(_ellipsoid(crs)).line_lengths(longitudes, latitudes)
    return not np.allclose(lengths, 1, 0, _MAX_STRETCH)


def _projecting(crs: Any, to_degrees: ToDegrees, sample: Positions) -> ToMetres:
    """Onto the sample's UTM zone, so that neighbouring files share one grid."""
    import pyproj

    places = to_degrees(sample)
    longitude, latitude, height = middle = np.quantile(places, 0.5, axis=0, method="lower")
    apart = np.abs((places[:, :2] - middle[:2] + 180) % 360 - 180)
    apart[:, 0] *= np.cos(np.radians(latitude))
    is_on_earth = abs(longitude) <= 360 and abs(latitude) <= 90 and abs(height) < _MAX_HEIGHT
    if not (is_on_earth and np.median(apart.max(axis=1)) < _MAX_DEGREES):
        kind = crs.type_name.split()[0].lower()
        raise ValueError(
            f"its coordinate system, '{crs.name}', is {kind}, but points such as "
            f"{sample[len(sample) // 2].round(6).tolist()} are no survey in it: {SAY_UNITS}"
        )
    # Spelled out, since PROJ's own UTM refuses a sphere.
    zone = f"+lon_0={longitude // 6 * 6 + 3} +x_0=500000 +y_0={0 if latitude >= 0 else 10**7}"
    utm = pyproj.Transformer.from_pipeline(f"+proj=tmerc +k=0.9996 {zone} {_ellipsoid(crs)}")

    def project(positions: Positions) -> Positions:
        longitudes, latitudes, heights = to_degrees(positions).T
        return np.column_stack([*utm.transform(longitudes, latitudes), heights])

    return project
