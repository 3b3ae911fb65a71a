"""A sensor's bytes, described as ROS's PointCloud2 describes them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

# In the order of their numbers in ROS's PointField, from 1.
_TYPES = ("i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8", "i8", "u8")


class PointField(NamedTuple):
    name: str
    offset: int
    datatype: int


class PointMessage:
    """Points as they lie in `data`, for `Network.label` and `Network.detect`. Nothing is copied.

    `fields` has each name's offset in a point and its NumPy type, such as {"x": (0, "float32")}.
    By default the rows have no padding, and share out all of `data`. A PointCloud2 of ROS or
    rosbags needs no wrapping.
    """

    def __init__(
        self,
        data: Any,
        fields: Mapping[str, tuple[int, Any]],
        point_step: int,
        width: int | None = None,
        height: int = 1,
        row_step: int | None = None,
        is_bigendian: bool = False,
    ) -> None:
        self.data, self.point_step, self.is_bigendian = data, point_step, is_bigendian
        self.width, self.height, self.row_step = width, height, row_step
        self.fields = [
            PointField(name, offset, _number_of(name, np.dtype(dtype), is_bigendian))
            for name, (offset, dtype) in fields.items()
        ]


def _number_of(name: str, dtype: np.dtype[Any], is_bigendian: bool) -> int:
    order, code = dtype.str[0], dtype.str[1:]
    if code not in _TYPES:
        raise TypeError(
            f"PointMessage: the field '{name}' must be an integer, float32 or float64, got {dtype}"
        )
    if not dtype.isnative and (order == ">") != is_bigendian:
        raise ValueError(
            f"PointMessage: the field '{name}' is {dtype.str}, but is_bigendian is {is_bigendian}"
        )
    return 1 + _TYPES.index(code)
