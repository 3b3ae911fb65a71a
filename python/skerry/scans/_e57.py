"""E57: several scans in one tree, each with its pose and fields, and images beside them."""

import contextlib
import os
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from skerry.scans._scan import AXES, CHUNK_POINTS, Column, Positions, Records, Scan, is_exact
from skerry.scans._splice import BLOCK_BYTES, read_range

# The standard has no field for a class, and leaves new fields to extensions.
PREFIX, NAMESPACE = "skerry", "urn:skerry:e57:labels:1"
_CARTESIAN = ("cartesianX", "cartesianY", "cartesianZ")
_SPHERICAL = ("sphericalRange", "sphericalAzimuth", "sphericalElevation")


class _Leaf(NamedTuple):
    """One of a record's values."""

    stored: np.dtype[Any]  # As it is copied: a scaled integer stays an integer.
    meant: np.dtype[Any]
    limits: tuple[int, int] | None = None  # Of a plain integer.


class _Station:
    """One of the file's scans."""

    def __init__(self, node: Any, number: int) -> None:
        self.name, self.path = f"its scan {number + 1}", node["points"].pathName()
        self.count = node["points"].childCount()
        self.leaves = _leaves(node["points"])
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
        return points + self._shift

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
        with _opened(path, "r") as image:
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
        with _opened(self.path, "r") as image:
            for station in (station for station in self._stations if station.count):
                names = {field: station.leaf_of(field) for field in others}
                if absent := [field for field in others if names[field] not in station.leaves]:
                    raise ValueError(
                        f"the field '{absent[0]}' is needed, and {station.name} has none"
                    )
                wanted = [*station.axes, *station.state, *names.values()]
                types = {name: _carrier(station.leaves[name]) for name in wanted}
                for values in _read(image, image.root()[station.path], types, is_scaled=True):
                    points = station.positions(values)
                    records = np.empty(len(points), dtype)
                    records["x"], records["y"], records["z"] = points.T
                    for field, name in names.items():
                        records[field] = values[name]
                    yield records

    def holds(self, field: str, values: Column) -> bool:
        def fits(leaf: _Leaf) -> bool:
            if leaf.limits is None:
                return leaf.stored == leaf.meant and is_exact(values, leaf.stored)
            return bool(((values >= leaf.limits[0]) & (values <= leaf.limits[1])).all())

        leaves = (station.leaves.get(station.leaf_of(field)) for station in self._stations)
        return all(fits(leaf) for leaf in leaves if leaf is not None)

    def write(self, file: BinaryIO, suffix: str, field: str, labels: Column) -> None:
        from pye57 import libe57
        from pye57.utils import copy_node

        # libE57 takes only a name, and the output has none until it is whole.
        with _opened(self.path, "r") as old, _opened(f"/dev/fd/{file.fileno()}", "w") as new:
            spaces = {
                old.extensionsPrefix(n): old.extensionsUri(n) for n in range(old.extensionsCount())
            }
            for prefix, uri in (spaces | {PREFIX: spaces.get(PREFIX, NAMESPACE)}).items():
                new.extensionsAdd(prefix, uri)
            parts = np.split(labels, np.cumsum([station.count for station in self._stations]))
            added = {
                s.path: (s.leaf_of(field), p) for s, p in zip(self._stations, parts, strict=False)
            }
            for child in (old.root()[n] for n in range(old.root().childCount())):
                copy, vectors, blobs = copy_node(child, new)
                new.root().set(child.elementName(), copy)
                for pair in vectors:
                    if labelled := added.get(pair["in"].pathName()):
                        record = libe57.StructureNode(pair["out"].prototype())
                        if labelled[0] not in _leaves(pair["in"]):
                            record.set(labelled[0], libe57.IntegerNode(new, 0, 0, 255))
                    _copy_records(old, pair["in"], new, pair["out"], labelled)
                for pair in blobs:
                    _copy_blob(pair["in"], pair["out"])
        file.seek(0, os.SEEK_END)


@contextlib.contextmanager
def _opened(path: str | Path, mode: str) -> Iterator[Any]:
    from pye57 import libe57

    try:
        image = libe57.ImageFile(os.fsencode(path), mode)
        try:
            yield image
        except BaseException:
            image.cancel()
            raise
        image.close()
    except libe57.E57Exception as error:
        raise ValueError(f"libE57 reports: {str(error).splitlines()[0]}") from error


def _numbers(node: Any, path: str, names: str, default: list[float]) -> list[float]:
    if not node.isDefined(path):
        return [float(value) for value in default]
    parts = (node[f"{path}/{name}"] for name in names)
    return [float(p.scaledValue() if hasattr(p, "scaledValue") else p.value()) for p in parts]


def _leaves(vector: Any) -> dict[str, _Leaf]:
    from pye57 import libe57

    def walk(node: Any) -> Iterator[tuple[str, _Leaf]]:
        name, whole = node.pathName().lstrip("/"), np.dtype(np.longlong)
        if isinstance(node, libe57.StructureNode | libe57.VectorNode):
            for number in range(node.childCount()):
                yield from walk(node[number])
        elif isinstance(node, libe57.FloatNode):
            dtype = np.dtype("f" if node.precision() == libe57.E57_SINGLE else "d")
            yield name, _Leaf(dtype, dtype)
        elif isinstance(node, libe57.ScaledIntegerNode):
            yield name, _Leaf(whole, np.dtype(np.float64))
        elif isinstance(node, libe57.IntegerNode):
            low, high = node.minimum(), node.maximum()
            kinds = (k for k in "BbHhIiq" if np.iinfo(k).min <= low and high <= np.iinfo(k).max)
            yield name, _Leaf(whole, np.dtype(next(kinds)), (low, high))
        else:
            yield name, _Leaf(np.dtype(object), np.dtype(object))

    return dict(walk(libe57.StructureNode(vector.prototype())))


def _carrier(leaf: _Leaf) -> np.dtype[Any]:
    """pye57 takes no 32-bit integers."""
    return leaf.meant if leaf.limits is None else leaf.stored


def _buffers(image: Any, arrays: dict[str, Column], is_scaled: bool) -> Any:
    from pye57 import libe57

    buffers = libe57.VectorSourceDestBuffer()
    for name, array in arrays.items():
        if array.dtype.hasobject:
            raise ValueError(f"the field '{name}' is text, which pye57 cannot read or copy")
        buffers.append(libe57.SourceDestBuffer(image, name, array, len(array), True, is_scaled))
    return buffers


def _read(
    image: Any, vector: Any, types: dict[str, np.dtype[Any]], is_scaled: bool
) -> Generator[dict[str, Column], None, None]:
    """Each part overwrites the one before it."""
    if (count := vector.childCount()) == 0:
        return
    arrays = {name: np.empty(min(count, CHUNK_POINTS), dtype) for name, dtype in types.items()}
    done, reader = 0, vector.reader(_buffers(image, arrays, is_scaled))
    with contextlib.closing(reader):
        while done < count and (size := reader.read()):
            done += size
            yield {name: array[:size] for name, array in arrays.items()}
    if done != count:
        raise ValueError(f"{vector.pathName()} counts {count} records, and has {done}")


def _copy_records(
    old: Any, source: Any, new: Any, target: Any, added: tuple[str, Column] | None
) -> None:
    size, done = min(max(source.childCount(), 1), CHUNK_POINTS), 0
    arrays = {name: np.zeros(size, leaf.stored) for name, leaf in _leaves(target).items()}
    types = {name: leaf.stored for name, leaf in _leaves(source).items()}
    writer = target.writer(_buffers(new, arrays, is_scaled=False))
    with contextlib.closing(writer), contextlib.closing(_read(old, source, types, False)) as parts:
        for values in parts:
            size = len(next(iter(values.values())))
            if added is not None:
                values[added[0]] = added[1][done : (done := done + size)]
            for name, column in values.items():
                arrays[name][:size] = column
            writer.write(size)
        if source.childCount() == 0:
            writer.write(0)


def _copy_blob(source: Any, target: Any) -> None:
    block = np.empty(BLOCK_BYTES, np.uint8)
    for start in range(0, source.byteCount(), BLOCK_BYTES):
        size = min(BLOCK_BYTES, source.byteCount() - start)
        source.read(block, start, size)
        target.write(block, start, size)
