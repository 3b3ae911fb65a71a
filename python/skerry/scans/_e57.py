"""E57: several scans in one tree, each with its pose and fields, and images beside them."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from skerry.scans._e57_tree import Leaf, copy_tree, leaves_of, opened, read_records
from skerry.scans._scan import AXES, Column, Positions, Records, Scan, is_exact
from skerry.scans._splice import read_range

# The standard has no field for a class, and leaves new fields to extensions.
PREFIX, NAMESPACE = "skerry", "urn:skerry:e57:labels:1"
_CARTESIAN = ("cartesianX", "cartesianY", "cartesianZ")
_SPHERICAL = ("sphericalRange", "sphericalAzimuth", "sphericalElevation")


class _Station:
    """One of the file's scans."""

    def __init__(self, node: Any, number: int) -> None:
        self.name, self.path = f"its scan {number + 1}", node["points"].pathName()
        self.count = node["points"].childCount()
        self.leaves = leaves_of(node["points"])
        kinds = [kind for kind in (_CARTESIAN, _SPHERICAL) if self.leaves.keys() >= set(kind)]
        if not kinds and self.count:
            raise ValueError(f"{self.name} has no coordinates")
        self.axes = kinds[0] if kinds else ()
        state = "cartesianInvalidState" if self.axes == _CARTESIAN else "sphericalInvalidState"
        self.state = [state] if state in self.leaves else []
        self._turn = np.array(_numbers(node, "pose/rotation", "wxyz", [1, 0, 0, 0]))
        self._shift = np.array(_numbers(node, "pose/translation", "xyz", [0, 0, 0]))
        if not (np.isfinite([*self._turn, *self._shift]).all() and self._turn.any()):
            raise ValueError(f"the pose of {self.name} is no rotation and translation")
        self._turn /= np.linalg.norm(self._turn)

    def positions(self, values: dict[str, Column]) -> Positions:
        """In the file's own frame. NaN where the scanner had no return."""
        a, b, c = (values[name].astype(np.float64) for name in self.axes)
        with np.errstate(invalid="ignore"):
            if self.axes == _SPHERICAL:
                a, b, c = a * np.cos(c) * np.cos(b), a * np.cos(c) * np.sin(b), a * np.sin(c)
            points: Positions = np.column_stack([a, b, c])
            if self._turn[1:].any():
                across = 2 * np.cross(self._turn[1:], points)
                points += self._turn[0] * across + np.cross(self._turn[1:], across)
        for state in self.state:
            points[values[state] != 0] = np.nan
        return np.asarray(points + self._shift)

    def leaf_of(self, field: str) -> str:
        return field if field in self.leaves else f"{PREFIX}:{field}"


class E57Scan(Scan):
    """All the file's scans, one after another, with x, y and z after each one's pose."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if read_range(path, 0, 8) != b"ASTM-E57":
            raise ValueError("it is not an E57 file")
        if int.from_bytes(read_range(path, 16, 8), "little") > path.stat().st_size:
            raise ValueError("it is cut short")
        with opened(path, "r") as image:
            scans = image.root()["data3D"] if image.root().isDefined("data3D") else []
            self._stations = [_Station(scans[n], n) for n in range(len(scans))]
        self.count = sum(station.count for station in self._stations)
        types = dict.fromkeys(AXES, np.dtype(np.float64))
        for station in self._stations:
            for name, leaf in station.leaves.items():
                if name not in (*_CARTESIAN, *_SPHERICAL):
                    field = name.removeprefix(f"{PREFIX}:")
                    types[field] = np.promote_types(types.get(field, leaf.meant), leaf.meant)
        self.dtype = np.dtype(list(types.items()))

    def chunks(self, fields: Sequence[str]) -> Iterator[Records]:
        others = [field for field in fields if field not in AXES]
        dtype = np.dtype([(name, self.dtype[name]) for name in (*AXES, *others)])
        if self.count == 0:
            yield np.empty(0, dtype)
        with opened(self.path, "r") as image:
            for station in (station for station in self._stations if station.count):
                names = {field: station.leaf_of(field) for field in others}
                if absent := [field for field in others if names[field] not in station.leaves]:
                    raise ValueError(
                        f"the field '{absent[0]}' is needed, and {station.name} has none"
                    )
                wanted = [*station.axes, *station.state, *names.values()]
                types = {name: _carrier(station.leaves[name]) for name in wanted}
                for values in read_records(
                    image, image.root()[station.path], types, is_scaled=True
                ):
                    points = station.positions(values)
                    records = np.empty(len(points), dtype)
                    records["x"], records["y"], records["z"] = points.T
                    for field, name in names.items():
                        records[field] = values[name]
                    yield records

    def holds(self, field: str, values: Column) -> bool:
        def fits(leaf: Leaf) -> bool:
            if leaf.limits is None:
                return leaf.stored == leaf.meant and is_exact(values, leaf.stored)
            return bool(((values >= leaf.limits[0]) & (values <= leaf.limits[1])).all())

        leaves = (station.leaves.get(station.leaf_of(field)) for station in self._stations)
        return all(fits(leaf) for leaf in leaves if leaf is not None)

    def write(self, file: BinaryIO, suffix: str, field: str, labels: Column) -> None:
        parts = np.split(labels, np.cumsum([station.count for station in self._stations]))
        added = {s.path: (s.leaf_of(field), p) for s, p in zip(self._stations, parts, strict=False)}
        # libE57 takes only a name, and the output has none until it is whole.
        with opened(self.path, "r") as old, opened(f"/dev/fd/{file.fileno()}", "w") as new:
            count = old.extensionsCount()
            spaces = {old.extensionsPrefix(n): old.extensionsUri(n) for n in range(count)}
            for prefix, uri in (spaces | {PREFIX: spaces.get(PREFIX, NAMESPACE)}).items():
                new.extensionsAdd(prefix, uri)
            copy_tree(old, new, added)
        file.seek(0, os.SEEK_END)


def _numbers(node: Any, path: str, names: str, default: list[float]) -> list[float]:
    if not node.isDefined(path):
        return [float(value) for value in default]
    parts = (node[f"{path}/{name}"] for name in names)
    return [float(p.scaledValue() if hasattr(p, "scaledValue") else p.value()) for p in parts]


def _carrier(leaf: Leaf) -> np.dtype[Any]:
    """pye57 takes no 32-bit integers."""
    return leaf.meant if leaf.limits is None else leaf.stored
