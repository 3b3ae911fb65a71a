"""A LAS file's coordinate system, from its WKT or its GeoTIFF keys."""

import contextlib
import dataclasses
import math
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from skerry.scans._las_layout import USES_WKT, Layout
from skerry.scans._metres import SAY_UNITS, System

_PROJECTION = b"LASF_Projection"
_WKT = (_PROJECTION, 2112), (b"liblas", 2112)
_KEYS, _KEY_NUMBERS = (_PROJECTION, 34735), (_PROJECTION, 34736)

# GeoTIFF's keys. The size of a unit of one's own is in the key after the unit's.
_MODEL, _GEODETIC, _GEOCENTRIC_UNIT, _ANGULAR_UNIT = 1024, 2048, 2052, 2054
_PROJECTED, _PROJECTED_UNIT, _VERTICAL, _VERTICAL_UNIT = 3072, 3076, 4096, 4099
_IS_PROJECTED, _IS_GEOGRAPHIC, _IS_GEOCENTRIC = 1, 2, 3
_OWN = 32767  # In place of an EPSG code.
_WGS_84, _WGS_84_GEOCENTRIC = 4326, 4978


def system_of(layout: Layout, beside: list[Path]) -> System | None:
    """The header says whether WKT or the keys count. The other, and then a .prj, fills the gaps."""
    readers = [partial(_from_keys, _keys_of(layout)), partial(_from_wkt, layout.first_data(*_WKT))]
    if layout.header["encoding"] & USES_WKT:
        readers.reverse()
    readers += [partial(_from_wkt, path.read_bytes()) for path in beside]
    systems, errors = list[System](), list[ValueError]()
    for read in readers:
        try:
            systems.append(read())
        except ValueError as error:
            errors.append(error)
    first = next((system for system in systems if system.horizontal), System())
    # A record with another horizontal unit is left over from before a conversion.
    unit = first.horizontal or 1
    agreeing = (
        each for each in systems if math.isclose(each.horizontal or unit, unit, rel_tol=1e-4)
    )
    vertical = next((system.vertical for system in agreeing if system.vertical), None)
    if first.horizontal:
        return dataclasses.replace(first, vertical=vertical)
    if errors:
        raise errors[0]
    across, _, up = np.abs(layout.header["scales"])
    if across <= 1e-6 and up >= 1e3 * across:
        raise ValueError(
            f"it has no coordinate system, and x and y in steps of {across:g}, with z in steps of "
            f"{up:g}, look like degrees: give it one, or {SAY_UNITS}"
        )
    # A vertical unit alone is the best evidence for the other axes too.
    return None if vertical is None else System(None, abs(vertical), vertical)


def _from_crs(crs: Any) -> System:
    system = System()
    for part in crs.sub_crs_list or [crs]:
        part = part.source_crs if part.is_bound else part
        if part.is_compound:
            return _from_crs(part)
        for axis in part.axis_info:
            if axis.direction in ("up", "down"):
                system.vertical = axis.unit_conversion_factor * (
                    1 if axis.direction == "up" else -1
                )
            else:
                system.crs, system.horizontal = part, axis.unit_conversion_factor
    return system


def _from_wkt(data: bytes) -> System:
    text = data.partition(b"\0")[0].decode("utf-8-sig", "replace").strip()
    if "UNIT" not in text.upper():  # A name alone, or an empty record.
        return System()
    import pyproj

    try:
        return _from_crs(pyproj.CRS.from_wkt(text))
    except pyproj.exceptions.CRSError:
        raise ValueError(
            f"the units of its coordinates are in WKT that is not valid, {text[:60]!r}: {SAY_UNITS}"
        ) from None


def _keys_of(layout: Layout) -> dict[int, float]:
    directory, data = layout.first_data(_KEYS), layout.first_data(_KEY_NUMBERS)
    numbers = np.frombuffer(data, "<f8", len(data) // 8).tolist()
    entries = np.frombuffer(directory, "<u2", len(directory) // 8 * 4).reshape(-1, 4).tolist()
    keys = {}
    for key, place, _, value in entries[1:]:
        if place == _KEY_NUMBERS[1] and value < len(numbers):
            keys[key] = numbers[value]
        elif place == 0 and value not in (0, _OWN):
            keys[key] = value
    return keys


def _from_code(code: float | None) -> System:
    import pyproj

    if code is not None:
        with contextlib.suppress(pyproj.exceptions.CRSError):
            return _from_crs(pyproj.CRS.from_epsg(int(code)))
    return System()


def _unit(keys: dict[int, float], key: int, category: str = "linear") -> float | None:
    import pyproj

    if key not in keys:
        return keys.get(key + 1)
    units = pyproj.database.get_units_map("EPSG", category, allow_deprecated=True).values()
    sizes = {int(unit.code): unit.conv_factor for unit in units}
    # Some writers put a whole system's code here.
    system = System() if keys[key] in sizes else _from_code(keys[key])
    if not (size := sizes.get(int(keys[key])) or system.horizontal or system.vertical):
        raise ValueError(f"its coordinates are in the unknown unit {keys[key]}: {SAY_UNITS}")
    return size


def _from_keys(keys: dict[int, float]) -> System:
    """A unit's own key outranks the unit of a system's code, as it does in GDAL and LAStools."""
    if not keys:
        return System()
    model = keys.get(_MODEL, _IS_GEOGRAPHIC if _GEODETIC in keys else _IS_PROJECTED)
    if _PROJECTED in keys or model not in (_IS_GEOGRAPHIC, _IS_GEOCENTRIC):
        system = _from_code(keys.get(_PROJECTED))
    else:
        system = _from_code(keys.get(_GEODETIC))
        if model == _IS_GEOCENTRIC:
            system = _from_code(_WGS_84_GEOCENTRIC)
        elif system.crs is None:
            system = _from_code(_WGS_84)
    if system.crs is not None and system.crs.is_geographic:
        unit = _unit(keys, _ANGULAR_UNIT, "angular")
    else:
        unit = _unit(keys, _GEOCENTRIC_UNIT if model == _IS_GEOCENTRIC else _PROJECTED_UNIT)
    system.horizontal = unit or system.horizontal
    if system.horizontal is None and _PROJECTED in keys:
        raise ValueError(f"its coordinates are in the unknown EPSG:{keys[_PROJECTED]}: {SAY_UNITS}")
    system.vertical = _from_code(keys.get(_VERTICAL)).vertical or system.vertical
    if unit := _unit(keys, _VERTICAL_UNIT):
        system.vertical = math.copysign(unit, system.vertical or 1)
    return system
