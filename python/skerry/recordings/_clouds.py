"""The points of a `PointCloud2`, and its twin with labels."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from skerry.recordings._messages import Codec
from skerry.scans._scan import Column, find_field

_TYPES = dict(enumerate(["i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8", "i8", "u8"], 1))
_UINT8 = 2

_AGE_NAMES = ("time", "timestamp", "time_lag", "t", "dt")
_MAX_SWEEPS, _MAX_AGE = 64, 10  # nuScenes's models read 10 sweeps, over half a second.


def tidied(cloud: Any) -> Any:
    """With a `row_step` that is true. Many drivers leave it 0, or stale after they drop points."""
    dense = cloud.width * cloud.point_step
    if cloud.height <= 1 or len(cloud.data) == cloud.height * dense:
        cloud.row_step = dense
    needed = (cloud.height - 1) * cloud.row_step + dense if size_of(cloud) else 0
    if cloud.row_step < dense or len(cloud.data) < needed or (size_of(cloud) and not dense):
        raise ValueError(
            f"it has {len(cloud.data)} bytes, which are not {cloud.height} rows of "
            f"{cloud.row_step} bytes with {cloud.width} points of {cloud.point_step} bytes each"
        )
    return cloud


def size_of(cloud: Any) -> int:
    return int(cloud.height * cloud.width)


def field_of(cloud: Any, name: str) -> Any:
    names = [field.name for field in cloud.fields]
    return None if (own := find_field(names, name)) is None else cloud.fields[names.index(own)]


def _grid(cloud: Any, dtype: np.dtype[Any], offset: int) -> NDArray[Any]:
    shape, strides = (cloud.height, cloud.width), (cloud.row_step, cloud.point_step)
    return np.ndarray(shape, dtype, cloud.data, offset, strides)


def column_of(cloud: Any, field: Any) -> Column:
    if field.datatype not in _TYPES:
        raise ValueError(f"its field '{field.name}' has the unknown type {field.datatype}")
    dtype = np.dtype(f"{'>' if cloud.is_bigendian else '<'}{_TYPES[field.datatype]}")
    if field.offset + dtype.itemsize > cloud.point_step:
        raise ValueError(
            f"its field '{field.name}' ends after its point's {cloud.point_step} bytes"
        )
    return _grid(cloud, dtype, field.offset).ravel()


def with_labels(codec: Codec, cloud: Any, name: str, labels: Column) -> Any:
    """Each point's bytes as they were, and then its label, which replaces a field of that name."""
    old = field_of(cloud, name)
    fields = [field for field in cloud.fields if field is not old]
    name = name if old is None else old.name
    fields.append(codec.new("sensor_msgs/PointField", name, cloud.point_step, _UINT8, 1))
    # Fields that were aligned stay so, since C++ nodes read them through pointers.
    widest = max(np.dtype(_TYPES.get(field.datatype, "u1")).itemsize for field in fields)
    step = cloud.point_step + (1 if cloud.point_step % widest else widest)
    data = np.zeros((size_of(cloud), step), np.uint8)
    if size_of(cloud):
        point = np.dtype((np.void, cloud.point_step))
        shape, strides = (cloud.height, cloud.width), (cloud.width * step, step)
        np.ndarray(shape, point, data, 0, strides)[...] = _grid(cloud, point, 0)
        data[:, cloud.point_step] = labels
    return dataclasses.replace(
        cloud, fields=fields, point_step=step, row_step=cloud.width * step, data=data.ravel()
    )


def check_ages(cloud: Any, used_columns: Sequence[str]) -> None:
    """A driver's `time` is when each beam fired, and a model of several sweeps would misread it."""
    for name in (name for name in used_columns if name.lower() in _AGE_NAMES):
        if (field := field_of(cloud, name)) is None:
            cause = f"it has only {', '.join(field.name for field in cloud.fields)}"
        else:
            ages = column_of(cloud, field)
            ages = np.unique(ages[np.isfinite(ages)])
            if len(ages) <= _MAX_SWEEPS and ((ages > -1e-3) & (ages < _MAX_AGE)).all():
                continue
            cause = f"its '{field.name}' has {len(ages)} values, from {ages[0]:g} to {ages[-1]:g}"
        raise ValueError(
            f"the model reads several sweeps, so each cloud must hold them all, moved into the "
            f"newest one's frame, with the age of each point's sweep in seconds as '{name}'; "
            f"{cause}"
        )
