"""The fields of a LAS point: those of its format, and its extra bytes."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from skerry.scans._las_layout import Layout
from skerry.scans._scan import AXES, Column, Records, distinct

EXTRA_BYTES = (b"LASF_Spec", 4)

_DESCRIPTOR = np.dtype(
    [
        *[("reserved", "V2"), ("type", "u1"), ("options", "u1"), ("name", "S32")],
        *[("unused", "V76"), ("scale", "<f8", 3), ("offset", "<f8", 3), ("description", "S32")],
    ]
)
_TYPES = ["u1", "i1", "<u2", "<i2", "<u4", "<i4", "<u8", "<i8", "<f4", "<f8"]
_HAS_RANGE, _HAS_SCALE, _HAS_OFFSET = 0x6, 0x8, 0x10
_UNDESCRIBED = "ExtraBytes"  # As laspy calls them.
_MAX_RECORD_BYTES = 65_535


class PointFields:
    def __init__(self, layout: Layout) -> None:
        import laspy

        self.format_id, size = (
            int(layout.header["point_format"]) & 0x3F,
            layout.header["point_size"],
        )
        if self.format_id not in laspy.supported_point_formats():
            raise ValueError(f"its point format is {self.format_id}, and LAS has 0 to 10")
        self._format = laspy.PointFormat(self.format_id)
        self.extra_size = int(size) - self._format.size
        if self.extra_size < 0:
            raise ValueError(f"its points have {size} bytes, too few for format {self.format_id}")
        self._descriptors = _descriptors(layout, self.extra_size)
        standard = [n.lower() if n.lower() in AXES else n for n in self._format.dimension_names]
        given = [_text(name) for name in self._descriptors["name"]]
        self.names = distinct(["standard bytes", *standard, *given])[1:]
        self._extra = dict(zip(self.names[len(standard) :], self._descriptors, strict=True))
        extra_types = [(name, _type_of(each)) for name, each in self._extra.items()]
        self.stored = np.dtype([("standard bytes", self._format.dtype()), *extra_types])
        self._scaling = {name: _scaling_of(each) for name, each in self._extra.items()}
        scales, offsets = layout.header["scales"], layout.header["offsets"]
        if not (np.isfinite([scales, offsets]).all() and scales.all()):
            raise ValueError(f"its header has the scales {scales} and the offsets {offsets}")
        self._scaling |= zip(AXES, zip(scales, offsets, strict=True), strict=True)

    def _view(self, points: Records, name: str) -> Any:
        import laspy

        if name in self._extra:
            return points[name]
        standard = laspy.PackedPointRecord(points["standard bytes"], self._format)
        return standard[name.upper() if name in AXES else name]

    def get(self, points: Records, name: str) -> Column:
        values, scaling = np.asarray(self._view(points, name)), self._scaling.get(name)
        return values if scaling is None else values * scaling[0] + scaling[1]

    def set(self, points: Records, name: str, values: Column) -> None:
        """Flags that share a byte with the field stay as they are."""
        if (scaling := self._scaling.get(name)) is not None:
            values = np.rint((values - scaling[1]) / scaling[0])
        self._view(points, name)[:] = values

    def describing(self, field: str) -> bytes | None:
        """The extra-bytes record once the labels are in `field`, if that changes it."""
        descriptors = self._descriptors.copy()
        if field not in self.names:
            if max(descriptors.nbytes + _DESCRIPTOR.itemsize, self.stored.itemsize + 1) > (
                _MAX_RECORD_BYTES
            ):
                raise ValueError("its points have as many extra fields as LAS can hold")
            return descriptors.tobytes() + _descriptor(field, 1, 0, "Skerry's class").tobytes()
        if field not in self._extra or not self._extra[field]["options"] & _HAS_RANGE:
            return None
        descriptors["options"][list(self._extra).index(field)] &= 0xFF ^ _HAS_RANGE
        return descriptors.tobytes()


def _text(name: bytes) -> str:
    return name.partition(b"\0")[0].decode("utf-8", "surrogateescape") or "unnamed"


def _descriptor(name: str, kind: int, options: int, description: str = "") -> Records:
    result = np.zeros(1, _DESCRIPTOR)
    result[["type", "options", "name", "description"]] = kind, options, name, description
    return result


def _descriptors(layout: Layout, extra_size: int) -> Records:
    """For all of the extra bytes. Some writers leave a record behind when they drop the bytes."""
    records = layout.find(EXTRA_BYTES) if extra_size else []
    data = b"".join(layout.data_of(record) for record in records)
    if len(data) % _DESCRIPTOR.itemsize:
        raise ValueError("its extra-bytes record is damaged")
    given = np.frombuffer(data, _DESCRIPTOR)
    described = sum(_type_of(each).itemsize for each in given)
    if described > extra_size:
        raise ValueError(f"it describes {described} extra bytes, and its points have {extra_size}")
    return np.concatenate([given, *_undescribed(extra_size - described)])


def _undescribed(size: int) -> Iterator[Records]:
    for done in range(0, size, 255):
        yield _descriptor(f"{_UNDESCRIBED}{done or ''}", 0, min(size - done, 255))


def _type_of(descriptor: Any) -> np.dtype[Any]:
    kind = int(descriptor["type"])
    if kind > 3 * len(_TYPES):
        raise ValueError(f"its extra field '{_text(descriptor['name'])}' has the type {kind}")
    more, code = divmod(kind - 1, len(_TYPES)) if kind else (int(descriptor["options"]) - 1, 0)
    return np.dtype((_TYPES[code], (more + 1,) if more else ()))


def _scaling_of(descriptor: Any) -> tuple[Any, Any] | None:
    options = descriptor["options"] if descriptor["type"] else 0
    if not options & (_HAS_SCALE | _HAS_OFFSET):
        return None
    shape = _type_of(descriptor).shape
    used = slice(shape[0]) if shape else 0
    return (
        descriptor["scale"][used] if options & _HAS_SCALE else np.float64(1),
        descriptor["offset"][used] if options & _HAS_OFFSET else np.float64(0),
    )
