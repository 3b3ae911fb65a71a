"""The types of arguments, for the stubs."""

from collections.abc import Sequence
from typing import Any, Protocol, SupportsFloat, SupportsIndex, TypeAlias

from skerry._core import PackedWeight, SelectedRows


class SupportsDLPack(Protocol):
    def __dlpack_device__(self) -> Any: ...


class PointCloud2(Protocol):
    """`skerry.PointMessage`, or the message of ROS or rosbags."""

    @property
    def point_step(self) -> int: ...


ArrayLike: TypeAlias = SupportsDLPack | Sequence[Any] | complex
DTypeLike: TypeAlias = object  # A `DType`, one of NumPy or PyTorch, or its name.
GradientLike: TypeAlias = ArrayLike | SelectedRows
Integers: TypeAlias = SupportsIndex | Sequence[SupportsIndex] | SupportsDLPack
Numbers: TypeAlias = SupportsFloat | Sequence[Any] | SupportsDLPack
Offsets: TypeAlias = Sequence[Integers] | SupportsDLPack
ScanLike: TypeAlias = ArrayLike | PointCloud2
WeightLike: TypeAlias = ArrayLike | PackedWeight
